//! Recognises what is still encrypted, so that it is never applied as the password.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};

use super::value::{STAND_IN, START};
use crate::object::{Lookup, ObjectId};

/// The base64 of as much of [`START`] as fills whole groups.
const ENCODED_START: &str = "RU5DW0FFUzI1Nl9HQ00sZGF0";

/// Whether a document is a whole SOPS file, by the metadata that SOPS adds.
pub fn is_encrypted(document: &Map<String, Value>) -> bool {
    document.get("sops").is_some_and(|metadata| metadata.text("/mac").starts_with(START))
}

/// The MAC of a file that SOPS has encrypted as binary.
pub fn mac_if_opaque(document: &Value) -> Option<&str> {
    let is_opaque = |map: &Map<String, Value>| map.len() == 2 && is_encrypted(map) && document["data"].is_string();
    document.as_object().is_some_and(is_opaque).then(|| document.text("/sops/mac"))
}

/// Whether a kind carries ciphertext on purpose, as SopsSecret does. No built-in kind has that word.
pub(super) fn is_for_an_operator(kind: &str) -> bool {
    kind.contains("Sops")
}

/// Whether a text that stands in for an encrypted one is somewhere in a value, as it is or as base64.
pub fn has_stand_in(value: &Value) -> bool {
    let decoded = |text: &str| BASE64_STANDARD.decode(text.replace(['\n', '\r'], "")).unwrap_or_default();
    match value {
        Value::String(text) => text.contains(STAND_IN) || String::from_utf8_lossy(&decoded(text)).contains(STAND_IN),
        Value::Array(items) => items.iter().any(has_stand_in),
        Value::Object(map) => map.values().any(has_stand_in),
        _ => false,
    }
}

/// The first encrypted value in an object, unless an operator decrypts it.
pub fn ciphertext_in(id: &ObjectId, object: &Value) -> Option<String> {
    if id.is_crd() || is_for_an_operator(&id.kind) {
        return None;
    }
    let encoded = [&object["binaryData"]].into_iter().chain(id.is_secret().then(|| &object["data"]));
    let mut encoded = encoded.filter_map(Value::as_object).flat_map(Map::values).filter_map(Value::as_str);
    encoded.find_map(in_base64).or_else(|| in_value(object))
}

fn in_value(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if text.starts_with(ENCODED_START) => in_base64(text),
        Value::String(text) => in_text(text),
        Value::Array(items) => items.iter().find_map(in_value),
        Value::Object(map) => map.values().find_map(in_value),
        _ => None,
    }
}

fn in_base64(text: &str) -> Option<String> {
    in_value(&String::from_utf8_lossy(&BASE64_STANDARD.decode(text.replace(['\n', '\r'], "")).ok()?).into())
}

/// Only a whole value counts, so that a policy or a script may mention how one starts.
fn in_text(text: &str) -> Option<String> {
    let is_whole = |value: &&str| {
        let parts: Vec<&str> = value.splitn(5, ',').collect();
        let is_base64 = |part: &str| !part.is_empty() && BASE64_STANDARD.decode(part).is_ok();
        matches!(parts[..], [_, iv, tag, kind] if iv.strip_prefix("iv:").is_some_and(is_base64) && tag.starts_with("tag:") && kind.starts_with("type:"))
    };
    text.split(START).skip(1).filter_map(|rest| Some(rest.split_once(']')?.0)).find(is_whole).map(Into::into)
}
