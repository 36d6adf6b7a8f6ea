//! JSONPath, limited to fields and indexes.
//!
//! Wildcards, filters, unions and descent are refused, since nothing bounds the time and memory that they take.

use jsonpath_rust::{
    parser::{
        model::{JpQuery, Segment, Selector},
        parse_json_path,
    },
    query::js_path_process,
};
use regex::Regex;
use serde_json::Value;

const MAX_LENGTH: usize = 1024;

/// Reads a path such as `{$.a.b-c[0]['d.e']}`. As in kubectl, the braces and the dollar are optional.
pub(super) fn parse(path: &str) -> Option<JpQuery> {
    // A filter is refused before it is parsed, since nested ones take the parser exponential time.
    if path.len() > MAX_LENGTH || path.contains(['*', '?']) || path.contains("..") {
        return None;
    }
    let steps = path.trim().trim_start_matches(['{', '$']).trim_end_matches(['}', '.']);
    // kubectl allows any name after a dot. The standard, which the parser follows, wants most in brackets.
    let step = Regex::new(r#"\.?(?:\[([^\]'",:]+)\]|(\[[^\]]*\])|([^.\[]+))"#).ok()?;
    let bracketed = step.replace_all(steps, |found: &regex::Captures<'_>| match found.get(1).or(found.get(3)) {
        Some(name) => format!("[{}]", Value::from(name.as_str())),
        None => found[2].to_owned(),
    });
    let is_single = |segment: &Segment| matches!(segment, Segment::Selector(Selector::Name(_)));
    parse_json_path(&format!("${bracketed}")).ok().filter(|query| query.segments.iter().all(is_single))
}

/// The value at a path, if the path is valid and there is one. A number is an index of an array, or a key of an object.
pub(super) fn find<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    parse(path)?.segments.into_iter().try_fold(value, |value, segment| {
        let Segment::Selector(Selector::Name(name)) = &segment else { return None };
        let index = name.trim_matches(['"', '\'']).parse().ok().filter(|_| value.is_array());
        let step = JpQuery::new(vec![index.map_or(segment, |it: i32| Segment::Selector(Selector::Index(it.into())))]);
        Some(js_path_process(&step, value).ok()?.pop()?.val)
    })
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_and_indexes_are_found_in_each_spelling() {
        let value = json!({"a": {"b-c": [1, {"d.e": 2}], "5xx": 3, "200": 4}});
        for (path, found) in [
            ("", &value),
            ("{$}", &value),
            ("{.}", &value),
            ("{$.a.b-c[0]}", &json!(1)),
            ("a.b-c[1]['d.e']", &json!(2)),
            (r#"{.a["b-c"].[-1]["d.e"]}"#, &json!(2)),
            ("$.a.5xx", &json!(3)),
            ("$.a[5xx]", &json!(3)),
            ("$.a[200]", &json!(4)),
            ("$.a.b-c.0", &json!(1)),
        ] {
            assert_eq!(find(&value, path), Some(found), "{path}");
        }
        assert_eq!(find(&value, "$.a.b-c[2]"), None);
    }

    #[test]
    fn a_path_that_could_match_many_values_is_refused() {
        for path in ["$..a", "$.*", "$[*]", "$[0,0]", "$[0:2]", "$[?(@.a)]", "$[", &".a".repeat(600)] {
            assert!(parse(path).is_none(), "{path}");
        }
    }

    proptest! {
        #[test]
        fn no_path_panics(path in r#"([-0-9.aué$@{}\[\]'"\\,: ]|\[-?9007199254740991\]){0,16}"#) {
            find(&json!({"a": [[0]]}), &path);
        }
    }
}
