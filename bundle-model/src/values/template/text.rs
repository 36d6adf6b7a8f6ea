//! Sprig's functions on text. One whose result could outgrow the budget refuses before it allocates.

use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use regex::{NoExpand, Regex, RegexBuilder};
use serde_json::{
    Value,
    Value::{Array, Bool, String as Text},
};
use sha1::{Digest, Sha1};

use super::{
    MAX_BYTES,
    format::{display, print, printf, quoted},
};
use crate::digest::{hex, sha256_hex};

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

fn fits(count: usize, bytes_each: usize) -> bool {
    count.saturating_mul(bytes_each) <= MAX_BYTES
}

pub(super) fn strings(name: &str, arguments: &[Value]) -> Option<Value> {
    let present = || arguments.iter().filter(|value| !value.is_null());
    Some(match (name, arguments) {
        ("print", _) => print(arguments).into(),
        ("printf", [Text(format), rest @ ..]) => printf(format, rest)?.into(),
        ("toString", [value]) => display(value).into(),
        ("cat", _) => present().map(display).join(" ").into(),
        ("quote", _) => present().map(quoted).join(" ").into(),
        ("squote", _) => present().map(|value| format!("'{}'", display(value))).join(" ").into(),
        ("len", [Text(text)]) => text.len().into(),
        ("upper", [Text(text)]) => text.to_uppercase().into(),
        ("lower", [Text(text)]) => text.to_lowercase().into(),
        ("title", [Text(text)]) => {
            let words = text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
            words.map(|word| with_first(word, char::to_uppercase)).join("").into()
        }
        ("snakecase", [Text(text)]) => words(text).join("_").into(),
        ("kebabcase", [Text(text)]) => words(text).join("-").into(),
        ("camelcase", [Text(text)]) => {
            words(text).iter().map(|word| with_first(word, char::to_uppercase)).join("").into()
        }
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
        ("substr", [start, end, Text(text)]) => {
            text.get(size(start).unwrap_or(0)..size(end).unwrap_or(text.len()).min(text.len()))?.into()
        }
        ("repeat", [count, Text(text)]) => text.repeat(size(count)?).into(),
        ("replace", [Text(old), Text(new), Text(text)]) => text.replace(old, new).into(),
        ("indent" | "nindent", [width, Text(text)]) => {
            let margin = format!("\n{}", " ".repeat(size(width)?));
            format!("\n{text}").replace('\n', &margin)[usize::from(name == "indent")..].into()
        }
        ("join", [Text(separator), Array(items)]) => items.iter().map(display).join(separator).into(),
        ("splitList", [Text(separator), Text(text)]) => pieces(text, separator)?.collect(),
        ("split", [Text(separator), Text(text)]) => {
            pieces(text, separator)?.enumerate().map(|(at, piece)| (format!("_{at}"), piece)).collect()
        }
        _ => return None,
    })
}

fn pieces<'a>(text: &'a str, separator: &'a str) -> Option<impl Iterator<Item = &'a str>> {
    let pieces = text.split(separator).filter(|piece| !separator.is_empty() || !piece.is_empty());
    fits(pieces.clone().count(), size_of::<Value>()).then_some(pieces)
}

pub(super) fn with_first<C: Iterator<Item = char>>(word: &str, change: impl Fn(char) -> C) -> String {
    word.chars().take(1).flat_map(change).chain(word.chars().skip(1)).collect()
}

/// In lower case. A word ends at a separator, or before a capital that follows a small letter or ends an acronym.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c, after) in format!(" {text} ").chars().tuple_windows() {
        let starts_a_word =
            c.is_uppercase() && (before.is_lowercase() || before.is_uppercase() && after.is_lowercase());
        spaced.extend(starts_a_word.then_some(' ').into_iter().chain(c.to_lowercase()));
    }
    spaced.split([' ', '_', '-']).filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// Go's `\w`, `\d` and `\s` are ASCII. Unicode's would also be far slower to compile.
fn with_ascii_classes(pattern: &str) -> String {
    let classes = [("w", "word"), ("d", "digit"), ("s", "space"), ("W", "^word"), ("D", "^digit"), ("S", "^space")];
    let rewrite = |part: &str| {
        classes.iter().fold(part.to_owned(), |part, (letter, class)| {
            part.replace(&format!("\\{letter}"), &format!("[[:{class}:]]"))
        })
    };
    pattern.split(r"\\").map(rewrite).join(r"\\")
}

pub(super) fn patterns(name: &str, arguments: &[Value]) -> Option<Value> {
    const MAX_SUBJECT: usize = 64 << 10;
    let [Text(pattern), Text(text), rest @ ..] = arguments else { return None };
    if name == "semverCompare" {
        return crate::version::satisfies(text, pattern).map(Bool);
    }
    if !name.starts_with("regex") || text.len() > MAX_SUBJECT {
        return None;
    }
    let regex: Regex = RegexBuilder::new(&with_ascii_classes(pattern)).size_limit(256 << 10).build().ok()?;
    let limit = |count| size(count).unwrap_or(usize::MAX);
    Some(match (name, rest) {
        ("regexMatch", []) => Bool(regex.is_match(text)),
        ("regexFind", []) => regex.find(text).map_or("", |found| found.as_str()).into(),
        ("regexFindAll", [count]) => regex.find_iter(text).take(limit(count)).map(|found| found.as_str()).collect(),
        ("regexSplit", [count]) => regex.splitn(text, limit(count)).collect(),
        ("regexReplaceAll", [Text(new)]) if fits(text.len(), new.len()) => regex.replace_all(text, new).into(),
        ("regexReplaceAllLiteral", [Text(new)]) if fits(text.len(), new.len()) => {
            regex.replace_all(text, NoExpand(new)).into()
        }
        _ => return None,
    })
}

pub(super) fn encodings(name: &str, arguments: &[Value]) -> Option<Value> {
    // Go's encoder escapes what would mean something in HTML.
    let escaped = |json: String| json.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
    Some(match (name, arguments) {
        ("toRawJson", [value]) => value.to_string().into(),
        ("toJson", [value]) => escaped(value.to_string()).into(),
        ("toPrettyJson", [value]) => escaped(format!("{value:#}")).into(),
        ("fromJson", [Text(json)]) => serde_json::from_str(json).unwrap_or_default(),
        ("b64enc", [Text(text)]) => BASE64_STANDARD.encode(text).into(),
        ("b64dec", [Text(text)]) => String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()?.into(),
        ("sha1sum", [Text(text)]) => hex(Sha1::digest(text)).into(),
        ("sha256sum", [Text(text)]) => sha256_hex(text).into(),
        _ => return None,
    })
}

pub(super) fn size(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}
