//! Sprig's functions on text. One whose result could outgrow the budget refuses before it allocates.

use itertools::Itertools;
use serde_json::{
    Value,
    Value::{Array, Bool, String as Text},
    json,
};

use super::{
    MAX_BYTES,
    format::{display, print, quoted},
    printf::printf,
};
use crate::version;

/// Whether a call would multiply its text past the limit. That must be known before it is made.
pub(super) fn overflows(name: &str, arguments: &[Value]) -> bool {
    let (count, bytes_each) = match (name, arguments) {
        ("repeat", [count, Text(text)]) => (size(count).unwrap_or(0), text.len()),
        ("replace", [Text(old), Text(new), Text(text)]) => (text.matches(old).count(), new.len()),
        ("indent" | "nindent", [width, Text(text)]) => (size(width).unwrap_or(0), text.split('\n').count()),
        ("join", [Text(separator), Array(items)]) => (items.len(), separator.len()),
        _ => return false,
    };
    !fits(count, bytes_each)
}

pub(super) fn fits(count: usize, bytes_each: usize) -> bool {
    count.saturating_mul(bytes_each) <= MAX_BYTES
}

pub(super) fn strings(name: &str, arguments: &[Value]) -> Option<Value> {
    let present = || arguments.iter().filter(|value| !value.is_null());
    Some(match (name, arguments) {
        ("print", _) => print(arguments).into(),
        ("println", _) => format!("{}\n", arguments.iter().map(display).join(" ")).into(),
        ("printf", [Text(format), rest @ ..]) => printf(format, rest)?.into(),
        ("toString", [value]) => display(value).into(),
        ("cat", _) => present().map(display).join(" ").into(),
        ("quote", _) => present().map(|value| quoted(&display(value), '"', false)).join(" ").into(),
        ("squote", _) => present().map(|value| format!("'{}'", display(value))).join(" ").into(),
        ("len", [Text(text)]) => text.len().into(),
        ("plural", [one @ Text(_), many @ Text(_), count]) => if count.as_i64()? == 1 { one } else { many }.clone(),
        ("initials", [Text(text)]) => Text(text.split_whitespace().filter_map(|word| word.chars().next()).collect()),
        ("abbrev", [width, Text(text)]) => match usize::try_from(width.as_i64()?) {
            Ok(width) if (4..text.len()).contains(&width) => format!("{}...", text.get(..width - 3)?).into(),
            _ => text.as_str().into(),
        },
        ("nospace", [Text(text)]) => text.split_whitespace().join("").into(),
        ("trim", [Text(text)]) => text.trim().into(),
        ("trimAll", [Text(cut), Text(text)]) => text.trim_matches(|c| cut.contains(c)).into(),
        ("trimPrefix", [Text(prefix), Text(text)]) => text.strip_prefix(prefix).unwrap_or(text).into(),
        ("trimSuffix", [Text(suffix), Text(text)]) => text.strip_suffix(suffix).unwrap_or(text).into(),
        ("contains", [Text(part), Text(text)]) => Bool(text.contains(part)),
        ("hasPrefix", [Text(prefix), Text(text)]) => Bool(text.starts_with(prefix)),
        ("hasSuffix", [Text(suffix), Text(text)]) => Bool(text.ends_with(suffix)),
        ("trunc", [length, Text(text)]) => {
            let kept = usize::try_from(length.as_i64()?.unsigned_abs()).ok()?.min(text.len());
            if length.is_u64() { text.get(..kept) } else { text.get(text.len() - kept..) }?.into()
        }
        ("substr", [start, end, Text(text)]) if start.is_i64() && end.is_i64() => {
            text.get(size(start).unwrap_or(0)..size(end).unwrap_or(text.len()).min(text.len()))?.into()
        }
        ("repeat", [count, Text(text)]) => text.repeat(size(count)?).into(),
        ("replace", [Text(old), Text(new), Text(text)]) => text.replace(old, new).into(),
        ("indent" | "nindent", [width, Text(text)]) => {
            let margin = format!("\n{}", " ".repeat(size(width)?));
            format!("\n{text}").replace('\n', &margin)[usize::from(name == "indent")..].into()
        }
        ("join", [Text(separator), items]) => texts(items).join(separator).into(),
        ("toStrings", [items]) => texts(items).into(),
        ("sortAlpha", [items @ Array(_)]) => texts(items).into_iter().sorted().collect(),
        ("sortAlpha", [other]) => json!([display(other)]),
        ("splitList", [Text(separator), Text(text)]) => pieces(text, separator, usize::MAX)?.into(),
        ("split", [Text(separator), Text(text)]) => numbered(pieces(text, separator, usize::MAX)?),
        ("splitn", [Text(separator), count, Text(text)]) if count.is_i64() => {
            numbered(pieces(text, separator, size(count).unwrap_or(usize::MAX))?)
        }
        ("semverCompare", [Text(range), Text(version)]) => Bool(version::satisfies(version, range)?),
        ("semver", [Text(text)]) => {
            let semver::Version { major, minor, patch, pre, build } = version::parse(text)?;
            let (pre, build) = (pre.as_str(), build.as_str());
            json!({"Major": major, "Minor": minor, "Patch": patch, "Prerelease": pre, "Metadata": build, "Original": text})
        }
        _ => return None,
    })
}

/// The items of a list that are not nil, or else the one value, as text.
fn texts(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter(|item| !item.is_null()).map(display).collect()
}

/// At most `limit` pieces. An empty separator splits between characters.
fn pieces<'a>(text: &'a str, separator: &str, limit: usize) -> Option<Vec<&'a str>> {
    let pieces = text.splitn(limit.saturating_add(usize::from(separator.is_empty())), separator);
    let pieces = pieces.filter(|piece| !separator.is_empty() || !piece.is_empty()).take(limit);
    fits(pieces.clone().count(), size_of::<Value>()).then(|| pieces.collect())
}

fn numbered(pieces: Vec<&str>) -> Value {
    pieces.into_iter().enumerate().map(|(at, piece)| (format!("_{at}"), piece)).collect()
}

pub(super) fn size(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}
