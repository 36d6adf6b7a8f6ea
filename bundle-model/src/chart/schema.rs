//! Helm follows a `$ref` in `values.schema.json` to any file or URL, and quotes what it finds there in
//! its error. A chart with such a schema is therefore rendered without the check.

use serde_json::Value;

use crate::{content::Files, path};

/// The first schema of a chart or its unpacked dependencies that refers to another document. One that
/// cannot be read here counts, since Helm may yet be able to read it.
pub(crate) fn outward_schema(files: &Files, chart: &str) -> Option<String> {
    let is_outward = |bytes: &[u8]| serde_json::from_slice(bytes).map_or(true, |schema| refers_outward(&schema));
    let mut schemas = files.below(chart).filter(|(name, _)| path::split(name).1 == "values.schema.json");
    schemas.find(|(_, bytes)| !bytes.is_empty() && is_outward(bytes)).map(|(name, _)| name.into())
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
