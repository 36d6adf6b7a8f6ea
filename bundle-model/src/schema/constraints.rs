//! The rules for a value that has the right type: allowed values, formats, patterns and bounds.

use std::{collections::BTreeMap, sync::LazyLock};

use base64::{DecodeError, Engine, prelude::BASE64_STANDARD};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use super::{fault::Rule, node::Schema, suggestion};
use crate::api::Time;

/// A pattern that is larger once compiled is not checked.
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// What the server's parser takes, which is more than it documents: even the digits may be absent.
static QUANTITY: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^[+-]?[0-9]*(\.[0-9]*)?([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]+)?$").ok());

/// Compiled patterns, by their text. `None` stands for one that is not checked.
pub(super) type Patterns = BTreeMap<String, Option<Regex>>;

/// The first rule that the value breaks.
pub(super) fn broken_rule(value: &Value, schema: &Schema, patterns: &mut Patterns) -> Option<Rule> {
    outside_enum(value, &schema.r#enum).or_else(|| match value {
        Value::String(text) => wrong_format(text, &schema.format)
            .or_else(|| wrong_length(text.chars().count(), schema.min_length, schema.max_length, "characters"))
            .or_else(|| unmatched(text, &schema.pattern, patterns)),
        Value::Number(number) => out_of_bounds(number.as_f64()?, schema),
        Value::Array(items) => wrong_length(items.len(), schema.min_items, schema.max_items, "items"),
        _ => None,
    })
}

/// A mapping or a list is not compared, since the server first adds its defaults.
fn outside_enum(value: &Value, allowed: &[Value]) -> Option<Rule> {
    let is_same = |other: &Value| other == value || value.is_number() && other.as_f64() == value.as_f64();
    if allowed.is_empty() || value.is_object() || value.is_array() || allowed.iter().any(is_same) {
        return None;
    }
    let nearest = value.as_str().and_then(|text| suggestion::nearest(text, allowed.iter().filter_map(Value::as_str)));
    Some(Rule::Enum { allowed: allowed.iter().map(Value::to_string).collect(), nearest: nearest.map(Into::into) })
}

fn wrong_format(text: &str, format: &str) -> Option<Rule> {
    match format {
        Schema::QUANTITY => {
            let is_quantity =
                !text.is_empty() && QUANTITY.as_ref().is_none_or(|rule| rule.is_match(text.trim().as_bytes()));
            (!is_quantity).then_some(Rule::Quantity)
        }
        "date-time" => Time::parse(text).is_none().then_some(Rule::Time),
        // Go's decoder skips line breaks and tolerates stray bits after the last byte.
        "byte" => match BASE64_STANDARD.decode(text.replace(['\n', '\r'], "")) {
            Ok(_) | Err(DecodeError::InvalidLastSymbol { .. }) => None,
            Err(_) => Some(Rule::Base64),
        },
        _ => None,
    }
}

fn wrong_length(length: usize, least: Option<usize>, most: Option<usize>, unit: &'static str) -> Option<Rule> {
    let broken = |bound, limit| Rule::Length(bound, limit, if limit == 1 { unit.trim_end_matches('s') } else { unit });
    let too_short = least.filter(|least| length < *least).map(|least| broken("at least", least));
    too_short.or_else(|| most.filter(|most| length > *most).map(|most| broken("at most", most)))
}

fn out_of_bounds(number: f64, schema: &Schema) -> Option<Rule> {
    let (bound, limit) = match (schema.minimum, schema.maximum) {
        (Some(least), _) if schema.exclusive_minimum && number <= least => ("more than", least),
        (Some(least), _) if number < least => ("at least", least),
        (_, Some(most)) if schema.exclusive_maximum && number >= most => ("less than", most),
        (_, Some(most)) if number > most => ("at most", most),
        _ => return None,
    };
    Some(Rule::Bound(bound, limit.to_string()))
}

/// Patterns are compiled for ASCII, which is all that Go's `\w` and `\d` cover, so other text is not judged.
fn unmatched(text: &str, pattern: &str, patterns: &mut Patterns) -> Option<Rule> {
    if pattern.is_empty() || !text.is_ascii() {
        return None;
    }
    let regex = patterns.entry(pattern.into()).or_insert_with(|| compile(pattern)).as_ref()?;
    (!regex.is_match(text.as_bytes())).then(|| Rule::Pattern(pattern.into()))
}

/// Returns `None` for a pattern that Go reads differently: here a class may hold set operators and other classes,
/// `\<` and `\>` are word boundaries, and `{1, 2}` is a count.
fn compile(pattern: &str) -> Option<Regex> {
    let has_inner_class = || {
        let (mut is_open, mut chars) = (false, pattern.chars().peekable());
        while let Some(char) = chars.next() {
            match char {
                '\\' => drop(chars.next()),
                '[' if is_open && chars.peek() != Some(&':') => return true,
                '[' | ']' => is_open = char == '[',
                _ => {}
            }
        }
        false
    };
    let differs = ["&&", "--", "~~", r"\<", r"\>", ", "].iter().any(|part| pattern.contains(part)) || has_inner_class();
    if differs { None } else { RegexBuilder::new(pattern).unicode(false).size_limit(MAX_PATTERN_BYTES).build().ok() }
}
