//! Sprig's functions on regular expressions.

use regex::{NoExpand, Regex, RegexBuilder};
use serde_json::{
    Value,
    Value::{Bool, String as Text},
};

use super::text::{fits, size};

const MAX_SUBJECT: usize = 64 << 10;

pub(super) fn patterns(name: &str, arguments: &[Value]) -> Option<Value> {
    if let ("regexQuoteMeta", [Text(text)]) = (name, arguments) {
        let escaped = |c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
        return Some(Text(text.chars().flat_map(escaped).collect()));
    }
    let [Text(pattern), Text(text), rest @ ..] = arguments else { return None };
    if !name.starts_with("regex") || text.len().max(pattern.len()) > MAX_SUBJECT {
        return None;
    }
    let regex: Regex = RegexBuilder::new(&from_go(pattern)).octal(true).size_limit(256 << 10).build().ok()?;
    let limit = |count: &Value| count.is_i64().then(|| size(count).unwrap_or(usize::MAX));
    Some(match (name, rest) {
        ("regexMatch", []) => Bool(regex.is_match(text)),
        ("regexFind", []) => regex.find(text).map_or("", |found| found.as_str()).into(),
        ("regexFindAll", [count]) => regex.find_iter(text).take(limit(count)?).map(|found| found.as_str()).collect(),
        ("regexSplit", [count]) => split(&regex, text, limit(count)?).into(),
        ("regexReplaceAll", [Text(new)]) if fits(text.len(), new.len()) => regex.replace_all(text, new).into(),
        ("regexReplaceAllLiteral", [Text(new)]) if fits(text.len(), new.len()) => {
            regex.replace_all(text, NoExpand(new)).into()
        }
        _ => return None,
    })
}

/// Go, unlike the library, makes no empty piece for an empty match at either end.
fn split<'a>(regex: &Regex, text: &'a str, limit: usize) -> Vec<&'a str> {
    if limit == 0 || text.is_empty() && regex.as_str().is_empty() {
        return Vec::new();
    }
    let is_inner = |found: &regex::Match<'_>| !found.is_empty() || (1..text.len()).contains(&found.start());
    let (mut pieces, mut start) = (Vec::new(), 0);
    for found in regex.find_iter(text).filter(is_inner).take(limit - 1) {
        pieces.push(&text[start..found.start()]);
        start = found.end();
    }
    pieces.push(&text[start..]);
    pieces
}

/// Rewrites what the library reads otherwise than Go. Go's `\w`, `\d`, `\s` and `\b` are ASCII, it has `\Q…\E`,
/// its classes do not nest, and a brace that starts no count is itself.
fn from_go(pattern: &str) -> String {
    let (mut output, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(c) = rest.chars().next() {
        let up_to = |end: &str| rest.find(end).map(|at| at + end.len());
        let second = rest.chars().nth(1);
        let (length, replacement) = match (c, second) {
            ('\\', Some('Q')) => {
                let (quoted, after) = rest[2..].split_once(r"\E").unwrap_or((&rest[2..], ""));
                (rest.len() - after.len(), Some(regex::escape(quoted)))
            }
            ('\\', Some('p' | 'P' | 'x')) if rest[2..].starts_with('{') => (up_to("}").unwrap_or(rest.len()), None),
            ('\\', Some(letter)) => (1 + letter.len_utf8(), escape_from_go(letter)),
            ('[', Some(':')) if in_class && rest.contains(":]") => (up_to(":]").unwrap_or(1), None),
            ('[' | '&' | '~', _) if in_class => (1, Some(format!("\\{c}"))),
            ('[', _) => {
                in_class = true;
                // A bracket that comes first is a member.
                let opening = ["[^]", "[]", "["].into_iter().find(|opening| rest.starts_with(opening));
                (opening.map_or(1, str::len), None)
            }
            (']', _) => {
                in_class = false;
                (1, None)
            }
            ('{', _) if !starts_with_count(&rest[1..]) => (1, Some(r"\{".into())),
            _ => (c.len_utf8(), None),
        };
        output.push_str(replacement.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    output
}

fn escape_from_go(letter: char) -> Option<String> {
    let negation = if letter.is_uppercase() { "^" } else { "" };
    match letter {
        'w' | 'W' => Some(format!("[[:{negation}word:]]")),
        'd' | 'D' => Some(format!("[[:{negation}digit:]]")),
        's' | 'S' => Some(format!(r"[{negation}\t\n\f\r ]")),
        'b' | 'B' => Some(format!(r"(?-u:\{letter})")),
        '<' | '>' => Some(letter.into()),
        _ => None,
    }
}

/// `2}`, `2,}` or `2,5}`.
fn starts_with_count(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let after = text.trim_start_matches(is_digit);
    text.starts_with(is_digit) && after.strip_prefix(',').unwrap_or(after).trim_start_matches(is_digit).starts_with('}')
}
