//! Numbers and strings as Go spells them.

use serde_json::Value;

/// A whole number, whose prefix gives its base: `0x`, `0b`, and `0o` or just `0`. Underscores may separate digits.
pub(super) fn integer(text: &str) -> Option<i64> {
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let is_plain = !digits.contains(['+', '-']) && unsigned.split('_').all(|group| !group.is_empty());
    i64::from_str_radix(&[sign, &digits.replace('_', "")].concat(), radix).ok().filter(|_| is_plain)
}

/// The number that `text` starts with, and the rest.
pub(super) fn number(text: &str) -> Option<(Value, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c)).unwrap_or(text.len());
    let (word, rest) = text.split_at(end);
    let float =
        || word.replace('_', "").parse::<f64>().ok().filter(|it| it.is_finite() && word.contains(['.', 'e', 'E']));
    Some((integer(word).map(Value::from).or_else(|| float().map(Value::from))?, rest))
}

/// The string or character that `text` starts with, and the rest. A character is its number.
pub(super) fn quoted(text: &str) -> Option<(Value, &str)> {
    let (mut characters, mut bytes) = (text.chars(), Vec::new());
    let mark = characters.next()?;
    loop {
        let c = match characters.next().filter(|c| *c != '\n')? {
            c if c == mark => break,
            '\\' => {
                let rest = characters.as_str();
                let (start, end, radix) = match characters.next()? {
                    'x' => (1, 3, 16),
                    'u' => (1, 5, 16),
                    'U' => (1, 9, 16),
                    '0'..='7' => (0, 3, 8),
                    c if c == mark => {
                        bytes.extend(c.to_string().bytes());
                        continue;
                    }
                    c => {
                        bytes.push(b"\x07\x08\x0c\n\r\t\x0b\\"["abfnrtv\\".find(c)?]);
                        continue;
                    }
                };
                let code = u32::from_str_radix(rest.get(start..end)?, radix).ok()?;
                characters = rest[end..].chars();
                if end == 3 && mark == '"' {
                    bytes.push(code.try_into().ok()?);
                    continue;
                }
                char::from_u32(code)?
            }
            c => c,
        };
        bytes.extend(c.to_string().bytes());
    }
    let text = String::from_utf8(bytes).ok()?;
    let value = if mark == '"' { text.into() } else { u32::from(text.parse::<char>().ok()?).into() };
    Some((value, characters.as_str()))
}
