//! Helm follows a `$ref` in `values.schema.json` to any file or URL, and quotes what it finds there in
//! its error. A chart with such a schema is therefore rendered without the check.

use serde_json::Value;

use crate::{content::Files, path};

/// How deep packed charts may lie within one another.
const MAX_NESTING: usize = 5;

/// The first file of a chart or its dependencies with a schema that refers to another document.
pub(crate) fn outward_schema(files: &Files, chart: &str) -> Option<String> {
    search(files, chart, MAX_NESTING).map(Into::into)
}

/// What cannot be read here counts as referring outward, since Helm may yet be able to read it.
fn search<'a>(files: &'a Files, chart: &str, nesting: usize) -> Option<&'a str> {
    let is_outward = |(name, bytes): &(&str, &[u8])| match path::split(name) {
        (_, "values.schema.json") => serde_json::from_slice(bytes).map_or(true, |schema| refers_outward(&schema)),
        (folder, base) if path::split(folder).1 == "charts" && path::has_extension(base, &["tgz"]) => {
            nesting == 0
                || super::archive::entries(bytes).map_or(true, |inner| search(&inner, "", nesting - 1).is_some())
        }
        _ => false,
    };
    files.below(chart).find(is_outward).map(|(name, _)| name)
}

fn refers_outward(schema: &Value) -> bool {
    // The validator has these built in.
    let is_standard =
        |url: &str| ["http", "https"].iter().any(|scheme| url.starts_with(&format!("{scheme}://json-schema.org/")));
    match schema {
        Value::Object(map) => map.iter().any(|(key, value)| match (key.as_str(), value) {
            ("$ref" | "$dynamicRef" | "$recursiveRef" | "$schema", Value::String(url)) => {
                !url.starts_with('#') && !is_standard(url)
            }
            _ => refers_outward(value),
        }),
        Value::Array(items) => items.iter().any(refers_outward),
        _ => false,
    }
}
