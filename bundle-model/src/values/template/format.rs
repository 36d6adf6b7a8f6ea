//! Values as Go prints them.

use itertools::Itertools;
use serde_json::Value;

/// `%v`.
pub(super) fn display(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => compact(number.as_f64().unwrap_or_default(), None),
        Value::Array(items) => format!("[{}]", items.iter().map(display).join(" ")),
        Value::Object(map) => {
            format!("map[{}]", map.iter().map(|(key, item)| format!("{key}:{}", display(item))).join(" "))
        }
        other => other.to_string(),
    }
}

/// `%e`. With no precision it has the fewest digits that identify the number.
pub(super) fn scientific(number: f64, precision: Option<usize>) -> String {
    let (mantissa, exponent) = decompose(number, precision);
    format!("{mantissa}e{exponent:+03}")
}

/// `%g`, with at most this many significant digits.
pub(super) fn compact(number: f64, digits: Option<usize>) -> String {
    let digits = digits.map(|digits| digits.max(1));
    let rounded = digits.and_then(|digits| scientific(number, Some(digits - 1)).parse().ok()).unwrap_or(number);
    let limit = digits.and_then(|digits| i32::try_from(digits).ok()).unwrap_or(6);
    if (-4..limit).contains(&decompose(rounded, None).1) { rounded.to_string() } else { scientific(rounded, None) }
}

fn decompose(number: f64, precision: Option<usize>) -> (String, i32) {
    let text = precision.map_or_else(|| format!("{number:e}"), |precision| format!("{number:.precision$e}"));
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, ""));
    (mantissa.into(), exponent.parse().unwrap_or(0))
}

/// `%q`, between these marks. With `is_ascii`, every other character is escaped too.
pub(super) fn quoted(text: &str, mark: char, is_ascii: bool) -> String {
    // Rust escapes what Go does not print, and also a combining mark if that comes first.
    let is_printable = |c: char| !is_ascii && format!("a{c}").escape_debug().nth(1) == Some(c);
    let escaped = text.chars().map(|c| match (c, "\x07\x08\x0c\n\r\t\x0b".find(c)) {
        (_, Some(at)) => format!("\\{}", &"abfnrtv"[at..=at]),
        _ if c == mark || c == '\\' => format!("\\{c}"),
        (' '..='~', _) => c.into(),
        ('\0'..='\x7f', _) => format!("\\x{:02x}", u32::from(c)),
        _ if is_printable(c) => c.into(),
        ('\0'..='\u{ffff}', _) => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("{mark}{}{mark}", escaped.format(""))
}

/// A space goes between two arguments unless one is a string.
pub(super) fn print(arguments: &[Value]) -> String {
    let gaps = arguments.iter().tuple_windows().map(|(a, b)| if a.is_string() || b.is_string() { "" } else { " " });
    arguments.iter().map(display).interleave(gaps.map(Into::into)).collect()
}
