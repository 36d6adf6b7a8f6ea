//! Go's `printf`. Where Go would write a complaint such as `%!d(string=a)` into the result, this fails.

use itertools::Itertools;
use serde_json::Value;

use super::{
    MAX_BYTES,
    format::{compact, display, quoted, scientific},
};
use crate::digest::hex;

/// Of a width or a precision.
const MAX_SIZE: usize = 1024;

pub(super) fn printf(format: &str, arguments: &[Value]) -> Option<String> {
    let (mut output, mut reader) = (String::new(), Reader { rest: format, arguments, next: 0, is_reordered: false });
    while let Some((literal, after)) = reader.rest.split_once('%') {
        output.push_str(literal);
        reader.rest = after;
        match reader.directive()? {
            Directive { verb: '%', .. } => output.push('%'),
            directive => directive.write(reader.argument()?, &mut output)?,
        }
    }
    (reader.is_reordered || reader.next == arguments.len()).then(|| output + reader.rest)
}

struct Reader<'a> {
    rest: &'a str,
    arguments: &'a [Value],
    next: usize,
    /// Some directive has named its argument, as in `%[2]s`. Others may then go unused.
    is_reordered: bool,
}

impl<'a> Reader<'a> {
    fn directive(&mut self) -> Option<Directive> {
        let mut flags: String = self.take_while(|c| "+-# 0".contains(c)).chars().unique().collect();
        let width = self.size()?;
        flags.extend((width < 0).then_some('-'));
        let precision = if self.eat('.') { usize::try_from(self.size()?).ok() } else { None };
        self.position()?;
        let verb = self.rest.chars().next()?;
        self.eat(verb);
        Some(Directive { flags, width: width.unsigned_abs().try_into().ok()?, precision, verb })
    }

    /// Digits, or `*` for the next argument. It is 0 if there is neither.
    fn size(&mut self) -> Option<i64> {
        self.position()?;
        let size = match self.take_while(|c| c.is_ascii_digit()) {
            "" if self.eat('*') => self.argument()?.as_i64()?,
            "" => 0,
            digits => digits.parse().ok()?,
        };
        (size.unsigned_abs() <= MAX_SIZE as u64).then_some(size)
    }

    fn position(&mut self) -> Option<()> {
        if self.eat('[') {
            let (number, rest) = self.rest.split_once(']')?;
            (self.next, self.rest, self.is_reordered) = (number.parse::<usize>().ok()?.checked_sub(1)?, rest, true);
        }
        Some(())
    }

    fn argument(&mut self) -> Option<&'a Value> {
        let argument = self.arguments.get(self.next)?;
        self.next += 1;
        Some(argument)
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !is_wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }
}

struct Directive {
    flags: String,
    width: usize,
    precision: Option<usize>,
    verb: char,
}

impl Directive {
    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    /// The directive applies to each item of a list or a mapping.
    fn write(&self, value: &Value, output: &mut String) -> Option<()> {
        let (opening, entries): (_, Vec<_>) = match value {
            Value::Array(items) => ("[", items.iter().map(|item| (None, item)).collect()),
            Value::Object(map) => ("map[", map.iter().map(|(key, item)| (Some(key), item)).collect()),
            scalar => {
                output.push_str(&self.scalar(scalar)?);
                return (output.len() <= MAX_BYTES).then_some(());
            }
        };
        if self.verb == 'v' && self.has('#') {
            // Go would name its own types.
            return None;
        }
        output.push_str(opening);
        for (at, (key, item)) in entries.into_iter().enumerate() {
            output.extend((at > 0).then_some(' '));
            if let Some(key) = key {
                output.push_str(&self.text(key)?);
                output.push(':');
            }
            self.write(item, output)?;
        }
        output.push(']');
        Some(())
    }

    fn scalar(&self, value: &Value) -> Option<String> {
        match (self.verb, value) {
            (_, Value::String(text)) => self.text(text),
            // Go refuses `%s` for what is not text, but its meaning is plain.
            ('s', _) => self.text(&display(value)),
            ('v' | 't', Value::Bool(_)) | ('v', Value::Null) => Some(self.padded(&display(value))),
            // A cluster's whole numbers are floats in Fleet, so they may meet either kind of verb.
            ('e' | 'E' | 'f' | 'F' | 'g' | 'G', _) => self.float(value.as_f64()?),
            _ if value.is_f64() => self.float(value.as_f64()?),
            _ => self.integer(value.as_i64()?),
        }
    }

    fn text(&self, text: &str) -> Option<String> {
        let limit = self.precision.unwrap_or(usize::MAX);
        let cut: String = text.chars().take(limit).collect();
        Some(self.padded(&match self.verb {
            'q' if self.has('#') && !cut.contains(|c: char| c == '`' || c.is_control() && c != '\t') => {
                format!("`{cut}`")
            }
            'q' => quoted(&cut, '"', self.has('+')),
            'v' if self.has('#') => quoted(&cut, '"', false),
            's' | 'v' => cut,
            'x' | 'X' => {
                let bytes = &text.as_bytes()[..limit.min(text.len())];
                let groups = bytes.chunks(if self.has(' ') { 1 } else { usize::MAX }).map(hex);
                let prefix = if self.has('#') { "0x" } else { "" };
                self.cased(groups.map(|group| format!("{prefix}{group}")).join(" "))
            }
            _ => return None,
        }))
    }

    fn integer(&self, number: i64) -> Option<String> {
        let magnitude = number.unsigned_abs();
        let character = || u32::try_from(number).ok().and_then(char::from_u32).unwrap_or('\u{fffd}').to_string();
        let (prefix, digits) = match self.verb {
            'd' | 'v' => ("", magnitude.to_string()),
            'b' => ("0b", format!("{magnitude:b}")),
            'o' => (if number == 0 { "" } else { "0" }, format!("{magnitude:o}")),
            'O' => ("0o", format!("{magnitude:o}")),
            'x' | 'X' => ("0x", format!("{magnitude:x}")),
            'c' => return Some(self.padded(&character())),
            'q' => return Some(self.padded(&quoted(&character(), '\'', self.has('+')))),
            'U' if !self.has('#') => {
                return Some(self.padded(&format!("U+{number:0least$X}", least = self.precision.unwrap_or(0).max(4))));
            }
            _ => return None,
        };
        let sign = self.sign(number < 0);
        let least = self.precision.unwrap_or_else(|| self.zero_filled_width(sign));
        let digits =
            if number == 0 && self.precision == Some(0) { String::new() } else { format!("{digits:0>least$}") };
        let has_prefix = self.verb == 'O' || self.has('#') && !(self.verb == 'o' && digits.starts_with('0'));
        Some(self.filled(&self.cased([sign, if has_prefix { prefix } else { "" }, &digits].concat()), " "))
    }

    fn float(&self, number: f64) -> Option<String> {
        let digits = match self.verb {
            _ if self.has('#') && self.verb != 'v' => return None,
            'e' | 'E' => scientific(number.abs(), self.precision.or(Some(6))),
            'f' | 'F' => format!("{:.*}", self.precision.unwrap_or(6), number.abs()),
            'g' | 'G' | 'v' => compact(number.abs(), self.precision),
            _ => return None,
        };
        let sign = self.sign(number.is_sign_negative());
        Some(self.filled(&self.cased(format!("{sign}{digits:0>width$}", width = self.zero_filled_width(sign))), " "))
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        let signs = [(is_negative, "-"), (self.has('+') && self.verb != 'v', "+"), (self.has(' '), " ")];
        signs.into_iter().find_map(|(applies, sign)| applies.then_some(sign)).unwrap_or_default()
    }

    fn zero_filled_width(&self, sign: &str) -> usize {
        if self.has('0') && !self.has('-') { self.width.saturating_sub(sign.len()) } else { 0 }
    }

    fn cased(&self, text: String) -> String {
        if "XEG".contains(self.verb) { text.to_uppercase() } else { text }
    }

    fn padded(&self, text: &str) -> String {
        self.filled(text, if self.has('0') { "0" } else { " " })
    }

    fn filled(&self, text: &str, filler: &str) -> String {
        let gap = self.width.saturating_sub(text.chars().count());
        if self.has('-') { [text, &" ".repeat(gap)].concat() } else { filler.repeat(gap) + text }
    }
}
