//! Sprig's functions for JSON, base64 and digests.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::PAD},
};
use serde_json::{Value, Value::String as Text};
use sha1::{Digest, Sha1};
use sha2::Sha512;

use crate::digest::{hex, sha256_hex};

const BASE64: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));

pub(super) fn encodings(name: &str, arguments: &[Value]) -> Option<Value> {
    // Go's encoder escapes the line separators of JavaScript, and by default what would mean something in HTML.
    let raw = |json: String| json.replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029");
    let escaped = |json: String| raw(json).replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
    Some(match (name, arguments) {
        ("toRawJson", [value]) => raw(with_numbers(value, without_zero_fraction).to_string()).into(),
        ("toJson", [value]) => escaped(with_numbers(value, without_zero_fraction).to_string()).into(),
        ("toPrettyJson", [value]) => escaped(format!("{:#}", with_numbers(value, without_zero_fraction))).into(),
        ("fromJson", [Text(json)]) => from_json(json).unwrap_or_default(),
        ("mustFromJson", [Text(json)]) => from_json(json)?,
        ("b64enc", [Text(text)]) => BASE64.encode(text).into(),
        ("b64dec", [Text(text)]) => String::from_utf8(BASE64.decode(text.replace(['\r', '\n'], "")).ok()?).ok()?.into(),
        ("sha1sum", [Text(text)]) => hex(Sha1::digest(text)).into(),
        ("sha256sum", [Text(text)]) => sha256_hex(text).into(),
        ("sha512sum", [Text(text)]) => hex(Sha512::digest(text)).into(),
        _ => return None,
    })
}

/// Go reads every number as a float.
fn from_json(json: &str) -> Option<Value> {
    Some(with_numbers(&serde_json::from_str(json).ok()?, |number| number.as_f64().into()))
}

/// Go writes the float 2 as `2`, and not `2.0`.
fn without_zero_fraction(number: &Value) -> Value {
    let whole = number.as_f64().filter(|_| number.is_f64()).and_then(|float| float.to_string().parse::<i64>().ok());
    whole.map_or_else(|| number.clone(), Value::from)
}

fn with_numbers(value: &Value, change: fn(&Value) -> Value) -> Value {
    match value {
        Value::Number(_) => change(value),
        Value::Array(items) => items.iter().map(|item| with_numbers(item, change)).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (key.clone(), with_numbers(item, change))).collect(),
        other => other.clone(),
    }
}
