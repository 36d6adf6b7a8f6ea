//! Go's built-in functions, and Sprig's for logic, numbers, lists and dictionaries.

use std::cmp::Ordering;

use itertools::Itertools;
use serde_json::{
    Map, Value,
    Value::{Array, Bool, Null, Object, String as Text},
};

use super::{TemplateError, error::Result, format::display, text, text::size};
use crate::object::merged;

/// Every function, so that a call with wrong arguments can be told from one to no function at all.
const NAMES: &str = "add add1 all and any append atoi b64dec b64enc camelcase cat ceil coalesce compact concat contains \
    default dict dig div empty eq fail first float64 floor fromJson ge get gt has hasKey hasPrefix hasSuffix indent index \
    initial int int64 join kebabcase keys kindIs kindOf last le len list lower lt max merge mergeOverwrite min mod mul ne \
    nindent nospace not omit or pick pluck prepend print printf quote regexFind regexFindAll regexMatch regexReplaceAll \
    regexReplaceAllLiteral regexSplit repeat replace rest reverse semverCompare sha1sum sha256sum slice snakecase sortAlpha \
    split splitList squote sub substr ternary title toJson toPrettyJson toRawJson toString toStrings trim trimAll \
    trimPrefix trimSuffix trunc uniq until untilStep upper values without";

pub(super) fn call(name: &str, arguments: &[Value]) -> Result<Value> {
    if let ("fail", [Text(message)]) = (name, arguments) {
        return Err(TemplateError::Failed(message.clone()));
    }
    // Sprig's `mustX` differs from `x` only in reporting errors, which all of these do.
    let name = name.strip_prefix("must").map_or(name.into(), |rest| text::with_first(rest, char::to_lowercase));
    if !NAMES.split_whitespace().contains(name.as_str()) {
        return Err(TemplateError::UnknownFunction(name));
    }
    if text::overflows(&name, arguments) {
        return Err(TemplateError::TooLarge);
    }
    let families = [logic, numbers, lists, dictionaries, text::strings, text::patterns, text::encodings];
    families.iter().find_map(|family| family(&name, arguments)).ok_or(TemplateError::Arguments(name))
}

pub(super) fn is_true(value: &Value) -> bool {
    match value {
        Null => false,
        Bool(truth) => *truth,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Text(text) => !text.is_empty(),
        Array(items) => !items.is_empty(),
        Object(map) => !map.is_empty(),
    }
}

fn logic(name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        ("and" | "or", [.., last]) => last.clone(),
        ("not" | "empty", [value]) => Bool(!is_true(value)),
        ("all", _) => Bool(arguments.iter().all(is_true)),
        ("any", _) => Bool(arguments.iter().any(is_true)),
        ("eq", [first, others @ ..]) if !others.is_empty() => Bool(others.contains(first)),
        ("ne", [a, b]) => Bool(a != b),
        ("lt", [a, b]) => Bool(compare(a, b)?.is_lt()),
        ("le", [a, b]) => Bool(compare(a, b)?.is_le()),
        ("gt", [a, b]) => Bool(compare(a, b)?.is_gt()),
        ("ge", [a, b]) => Bool(compare(a, b)?.is_ge()),
        ("default", [fallback, given]) => if is_true(given) { given } else { fallback }.clone(),
        ("coalesce", _) => arguments.iter().find(|value| is_true(value)).cloned().unwrap_or_default(),
        ("ternary", [yes, no, Bool(test)]) => if *test { yes } else { no }.clone(),
        ("kindOf", [value]) => kind_of(value).into(),
        ("kindIs", [Text(kind), value]) => Bool(kind == kind_of(value)),
        _ => return None,
    })
}

fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Text(a), Text(b)) => Some(a.cmp(b)),
        _ => a.as_f64()?.partial_cmp(&b.as_f64()?),
    }
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Null => "invalid",
        Bool(_) => "bool",
        Value::Number(number) if number.is_f64() => "float64",
        Value::Number(_) => "int64",
        Text(_) => "string",
        Array(_) => "slice",
        Object(_) => "map",
    }
}

/// Sprig reads anything as a number, and what is none as zero.
fn integer(value: &Value) -> i64 {
    let text = display(value);
    text.split('.').next().and_then(|whole| whole.parse().ok()).unwrap_or(i64::from(*value == true))
}

fn float(value: &Value) -> f64 {
    display(value).parse().ok().filter(|number: &f64| number.is_finite()).unwrap_or_default()
}

fn numbers(name: &str, arguments: &[Value]) -> Option<Value> {
    let mut all = arguments.iter().map(integer);
    Some(match (name, arguments) {
        ("int" | "int64" | "atoi", [value]) => integer(value).into(),
        ("float64", [value]) => float(value).into(),
        ("floor", [value]) => float(value).floor().into(),
        ("ceil", [value]) => float(value).ceil().into(),
        ("add", _) => all.try_fold(0, i64::checked_add)?.into(),
        ("mul", _) => all.try_fold(1, i64::checked_mul)?.into(),
        ("max", _) => all.max()?.into(),
        ("min", _) => all.min()?.into(),
        ("add1", [value]) => integer(value).checked_add(1)?.into(),
        ("sub", [a, b]) => integer(a).checked_sub(integer(b))?.into(),
        ("div", [a, b]) => integer(a).checked_div(integer(b))?.into(),
        ("mod", [a, b]) => integer(a).checked_rem(integer(b))?.into(),
        ("until", [end]) => sequence(0, end.as_i64()?, end.as_i64()?.signum()),
        ("untilStep", [start, end, step]) => sequence(start.as_i64()?, end.as_i64()?, step.as_i64()?),
        _ => return None,
    })
}

fn sequence(start: i64, end: i64, step: i64) -> Value {
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    let before_end = numbers.take_while(|number| step != 0 && end.cmp(number) == step.cmp(&0));
    before_end.take(super::MAX_BYTES / size_of::<Value>()).collect()
}

fn lists(name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        ("list", _) => arguments.into(),
        ("len", [Array(items)]) => items.len().into(),
        ("first", [Array(items)]) => items.first().cloned().unwrap_or_default(),
        ("last", [Array(items)]) => items.last().cloned().unwrap_or_default(),
        ("rest", [Array(items)]) => items.iter().skip(1).cloned().collect(),
        ("initial", [Array(items)]) => items[..items.len().saturating_sub(1)].into(),
        ("slice", [Array(items), start]) => items.get(size(start)?..)?.into(),
        ("slice", [Array(items), start, end]) => items.get(size(start)?..size(end)?)?.into(),
        ("append", [Array(items), item]) => items.iter().chain([item]).cloned().collect(),
        ("prepend", [Array(items), item]) => [item].into_iter().chain(items).cloned().collect(),
        ("concat", _) if arguments.iter().all(Value::is_array) => {
            arguments.iter().filter_map(Value::as_array).flatten().cloned().collect()
        }
        ("reverse", [Array(items)]) => items.iter().rev().cloned().collect(),
        ("uniq", [Array(items)]) => items.iter().unique().cloned().collect(),
        ("compact", [Array(items)]) => items.iter().filter(|item| is_true(item)).cloned().collect(),
        ("without", [Array(items), unwanted @ ..]) => {
            items.iter().filter(|item| !unwanted.contains(item)).cloned().collect()
        }
        ("has", [item, Array(items)]) => Bool(items.contains(item)),
        ("has", [_, Null]) => Bool(false),
        ("toStrings", [Array(items)]) => items.iter().map(display).collect(),
        ("sortAlpha", [Array(items)]) => items.iter().map(display).sorted().collect(),
        _ => return None,
    })
}

fn dictionaries(name: &str, arguments: &[Value]) -> Option<Value> {
    let maps = || arguments.iter().map(Value::as_object).collect::<Option<Vec<_>>>();
    Some(match (name, arguments) {
        ("dict", _) => arguments.iter().tuples().map(|(key, value)| (display(key), value.clone())).collect(),
        ("len", [Object(map)]) => map.len().into(),
        ("index", [start, keys @ ..]) => keys.iter().try_fold(start, index)?.clone(),
        ("get", [Object(map), Text(key)]) => map.get(key).cloned().unwrap_or_else(|| "".into()),
        ("hasKey", [Object(map), Text(key)]) => Bool(map.contains_key(key)),
        ("dig", [keys @ .., fallback, start @ Object(_)]) => {
            keys.iter().try_fold(start, |value, key| value.get(key.as_str()?)).unwrap_or(fallback).clone()
        }
        ("keys", _) => maps()?.into_iter().flat_map(Map::keys).cloned().collect(),
        ("values", [Object(map)]) => map.values().cloned().collect(),
        ("pluck", [Text(key), maps @ ..]) => maps.iter().filter_map(|map| map.get(key)).cloned().collect(),
        ("pick" | "omit", [Object(map), keys @ ..]) => {
            let is_kept = |key: &str| keys.iter().any(|named| named == key) == (name == "pick");
            map.clone().into_iter().filter(|(key, _)| is_kept(key)).collect()
        }
        ("merge", _) => maps()?.into_iter().fold(Map::new(), filled).into(),
        ("mergeOverwrite", _) => maps()?.into_iter().fold(Map::new(), merged).into(),
        _ => return None,
    })
}

/// A key that a mapping lacks is nil, but an index past a list's end is an error.
fn index<'a>(collection: &'a Value, key: &Value) -> Option<&'a Value> {
    match (collection, key) {
        (Object(_), Text(key)) => Some(&collection[key]),
        (Array(items), at) => items.get(size(at)?),
        _ => None,
    }
}

/// Takes from `more` only what `own` lacks or leaves empty.
fn filled(mut own: Map<String, Value>, more: &Map<String, Value>) -> Map<String, Value> {
    for (key, value) in more {
        let kept = match (own.remove(key).filter(is_true), value) {
            (Some(Object(inner)), Object(deeper)) => filled(inner, deeper).into(),
            (kept, _) => kept.unwrap_or_else(|| value.clone()),
        };
        own.insert(key.clone(), kept);
    }
    own
}
