//! Plain scalars, typed by the YAML 1.1 rules of the Go library under kubectl and Helm.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Number, Value};

use super::Problem;

/// The value of an unquoted scalar without a tag.
pub(super) fn plain(text: &str) -> Result<Value, Problem> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" => return Err(Problem::NotFinite),
        _ if matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => return Err(Problem::NotFinite),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

/// The value of a scalar with the tag `!!<tag>`.
pub(super) fn tagged(tag: &str, text: &str) -> Result<Value, Problem> {
    let checked = |fits: fn(&Value) -> bool| Some(plain(text)?).filter(fits).ok_or(Problem::Tag);
    match tag {
        "null" => checked(Value::is_null),
        "bool" => checked(Value::is_boolean),
        "int" => checked(|value| value.is_i64() || value.is_u64()),
        "float" => checked(Value::is_number),
        "binary" => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\n', '\r'], "")).map_err(|_| Problem::Tag)?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        _ => Ok(text.into()),
    }
}

/// JSON keys are strings, so the key `on` becomes "true" and `0x10` becomes "16".
pub(super) fn key(value: Value) -> Result<String, Problem> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => Err(Problem::Key),
    }
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| float(&text))
}

fn integer(text: &str) -> Option<Number> {
    let (radix, digits) = match unsigned(text).split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned(text).starts_with('0') => (8, unsigned(text)),
        _ => (10, unsigned(text)),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// Go writes a whole float without a fraction, so `1.0` and `1e3` reach the API server as integers.
fn float(text: &str) -> Option<Number> {
    let value = text.parse::<f64>().ok().filter(|value| value.is_finite())?;
    value.to_string().parse::<i64>().map(Number::from).ok().or_else(|| Number::from_f64(value))
}
