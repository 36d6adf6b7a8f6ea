//! Values as Go prints them.

use itertools::Itertools;
use serde_json::Value;

/// `%v`.
pub(super) fn display(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(display).join(" ")),
        Value::Object(map) => {
            format!("map[{}]", map.iter().map(|(key, item)| format!("{key}:{}", display(item))).join(" "))
        }
        other => other.to_string(),
    }
}

/// `%q`.
pub(super) fn quoted(value: &Value) -> String {
    Value::from(display(value)).to_string()
}

/// A space goes between two arguments unless one is a string.
pub(super) fn print(arguments: &[Value]) -> String {
    let gaps = arguments.iter().tuple_windows().map(|(a, b)| if a.is_string() || b.is_string() { "" } else { " " });
    arguments.iter().map(display).interleave(gaps.map(Into::into)).collect()
}

/// The verbs `%s %v %q %d %x %f %t %%`, with width, precision and the flags `-` and `0`.
pub(super) fn printf(format: &str, arguments: &[Value]) -> Option<String> {
    let (mut output, mut rest, mut arguments) = (String::new(), format, arguments.iter());
    while let Some((literal, after)) = rest.split_once('%') {
        output.push_str(literal);
        let (flags, after) = after.split_at(after.find(|c: char| !c.is_ascii_digit() && !"-.".contains(c))?);
        let (verb, after) = after.split_at_checked(1)?;
        rest = after;
        if verb == "%" {
            output.push('%');
            continue;
        }
        let sizes = flags.trim_start_matches('-');
        let (width, precision) = sizes.split_once('.').unwrap_or((sizes, ""));
        let size = |digits: &str| digits.parse::<u8>().ok().map(usize::from);
        let text = match (verb, arguments.next()?, size(precision)) {
            ("s" | "v" | "t", value, limit) => display(value).chars().take(limit.unwrap_or(usize::MAX)).collect(),
            ("q", value, _) => quoted(value),
            ("d", value, _) => value.as_i64()?.to_string(),
            ("x", value, _) => format!("{:x}", value.as_i64()?),
            ("f", value, digits) => format!("{:.*}", digits.unwrap_or(6), value.as_f64()?),
            _ => return None,
        };
        let gap = size(width).unwrap_or(0).saturating_sub(text.chars().count());
        output.push_str(&match flags.chars().next() {
            Some('-') => text + &" ".repeat(gap),
            Some('0') if text.starts_with('-') => ["-", &"0".repeat(gap), &text[1..]].concat(),
            Some('0') => "0".repeat(gap) + &text,
            _ => " ".repeat(gap) + &text,
        });
    }
    arguments.next().is_none().then(|| output + rest)
}
