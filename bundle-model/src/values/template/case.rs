//! Sprig's functions that change the case of text, and the words that they find in it.

use itertools::Itertools;
use serde_json::Value;

pub(super) fn cases(name: &str, arguments: &[Value]) -> Option<Value> {
    let [Value::String(text)] = arguments else { return None };
    let after_each = |is_gap: fn(char) -> bool, change: fn(char) -> char| {
        text.split_inclusive(is_gap).map(|word| with_first(word, change)).join("")
    };
    Some(Value::String(match name {
        "upper" => text.chars().map(upper).collect(),
        "lower" => text.chars().map(lower).collect(),
        "title" => after_each(|c| c.is_whitespace() || c.is_ascii() && !c.is_alphanumeric() && c != '_', upper),
        "untitle" => after_each(char::is_whitespace, lower),
        "swapcase" => text.chars().map(|c| if c.is_uppercase() { lower(c) } else { upper(c) }).collect(),
        "snakecase" => joined(text, '_'),
        "kebabcase" => joined(text, '-'),
        "camelcase" => camel(text),
        _ => return None,
    }))
}

/// Go maps one character to one, so `ß` stays.
fn upper(c: char) -> char {
    c.to_uppercase().exactly_one().unwrap_or(c)
}

pub(super) fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

pub(super) fn with_first(word: &str, change: fn(char) -> char) -> String {
    word.chars().take(1).map(change).chain(word.chars().skip(1)).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Connector,
    Punctuation,
    /// Capitals, or one capital and the small letters after it.
    Upper,
    Lower,
    Number,
    /// Symbols and ideographs.
    Other,
}

impl Kind {
    fn of(c: char) -> Self {
        match c {
            _ if c == '-' || c == '_' || c.is_whitespace() => Self::Connector,
            '$' | '+' | '<'..='>' | '^' | '`' | '|' | '~' | '\u{3400}'..='\u{9fff}' => Self::Other,
            '\u{2010}'..='\u{2027}' | '\u{3001}'..='\u{3003}' | '¡' | '«' | '·' | '»' | '¿' => Self::Punctuation,
            _ if c.is_ascii_punctuation() => Self::Punctuation,
            _ if c.is_uppercase() => Self::Upper,
            _ if c.is_alphabetic() => Self::Lower,
            _ if c.is_numeric() => Self::Number,
            _ => Self::Other,
        }
    }
}

/// Each character, with the kind of its word and whether it starts that word.
fn words(text: &str) -> Vec<(char, Kind, bool)> {
    let kinds = text.chars().map(Kind::of);
    let (mut word, mut previous) = (None, None);
    let classify = |((c, own), next): ((char, Kind), Option<Kind>)| {
        let continues = match (word, own) {
            // The last capital of `HTTPServer` starts the next word.
            (Some(Kind::Upper), Kind::Upper) => previous == Some(Kind::Upper) && next != Some(Kind::Lower),
            (Some(Kind::Upper), Kind::Lower) => true,
            (Some(Kind::Punctuation), Kind::Connector) => !c.is_whitespace(),
            _ => word == Some(own),
        };
        let kind = word.filter(|_| continues).unwrap_or(own);
        (word, previous) = (Some(kind), Some(own));
        (c, kind, !continues)
    };
    text.chars().zip(kinds.clone()).zip(kinds.skip(1).map(Some).chain([None])).map(classify).collect()
}

/// A number belongs to the small letters after it, as in `http_2xx`, or else to the word before it, as in `http2_server`.
fn joined(text: &str, connector: char) -> String {
    let (characters, mut output) = (words(text), String::new());
    let (mut previous, mut follows_number) = (Kind::Connector, false);
    for (at, &(c, kind, starts_word)) in characters.iter().enumerate() {
        if starts_word {
            let next = || characters[at + 1..].iter().find(|(_, _, starts)| *starts).map(|(_, kind, _)| *kind);
            let is_apart = match kind {
                _ if matches!(previous, Kind::Connector | Kind::Punctuation) => false,
                Kind::Connector | Kind::Punctuation => false,
                Kind::Number => !follows_number && next() == Some(Kind::Lower),
                Kind::Lower => !follows_number,
                Kind::Upper | Kind::Other => true,
            };
            output.extend(is_apart.then_some(connector));
            (previous, follows_number) = (kind, kind == Kind::Number || follows_number && kind == Kind::Lower);
        }
        output.push(if kind == Kind::Connector { connector } else { lower(c) });
    }
    output
}

/// Drops one connector before each word but the first. The capitals that a word starts with become one.
fn camel(text: &str) -> String {
    let (mut output, mut starts_word, mut is_first, mut in_capitals) = (String::new(), true, true, false);
    for c in text.chars() {
        if Kind::of(c) == Kind::Connector {
            starts_word = true;
            output.push(c);
        } else if starts_word {
            if !is_first {
                output.pop();
            }
            (starts_word, is_first, in_capitals) = (false, false, c.is_uppercase());
            output.push(upper(c));
        } else {
            in_capitals &= c.is_uppercase();
            output.push(if in_capitals { lower(c) } else { c });
        }
    }
    output
}
