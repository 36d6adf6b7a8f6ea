//! The operators and functions that work on values alone.

use std::ops::RangeInclusive;

use itertools::Itertools;
use k8s_openapi::jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use regex::{Regex, RegexBuilder};

use super::Datum::{self, Bool, Duration, List, Map, Nil, Number, Text, Time};

/// Of a compiled regular expression.
const MAX_PATTERN_BYTES: usize = 1 << 18;

/// They take a list, and an expression about each item.
pub(super) const WITH_PREDICATE: [&str; 7] = ["all", "any", "none", "one", "filter", "count", "map"];

/// The name of a function, and how many arguments it takes.
pub(super) fn find(name: &str) -> Option<(&'static str, RangeInclusive<usize>)> {
    let groups: [(&[&'static str], _); 7] = [
        (&["now"], 0..=0),
        (&["abs", "asInt", "asFloat", "int", "float", "isNaN", "isInf", "isNil", "round", "ceil", "floor"], 1..=1),
        (&["len", "first", "last", "sum", "keys", "values", "string", "lower", "upper", "trim"], 1..=1),
        (&["date", "duration"], 1..=1),
        (&["default", "hasPrefix", "hasSuffix"], 2..=2),
        (&WITH_PREDICATE, 2..=2),
        (&["min", "max", "mean", "median"], 1..=usize::MAX),
    ];
    groups.into_iter().find_map(|(names, arity)| Some((*names.iter().find(|known| **known == name)?, arity)))
}

pub(super) fn pattern(text: &str) -> Option<Regex> {
    RegexBuilder::new(text).size_limit(MAX_PATTERN_BYTES).build().ok()
}

/// `None` if the operands are not of the types that it takes.
pub(super) fn apply(name: &str, operands: &[&Datum]) -> Option<Datum> {
    match (name, operands) {
        ("min" | "max" | "mean" | "median" | "sum", _) => aggregate(name, operands),
        (_, [operand]) => unary(name, operand),
        (_, [left, right]) => binary(name, left, right),
        _ => None,
    }
}

pub(super) fn count(length: usize) -> Option<Datum> {
    u32::try_from(length).ok().map(|length| Number(length.into()))
}

/// No numbers have no mean or extreme. That is nil, which fails a comparison with an error and not in silence.
fn aggregate(name: &str, operands: &[&Datum]) -> Option<Datum> {
    let items = operands.iter().flat_map(|it| if let List(items) = it { items } else { std::slice::from_ref(*it) });
    let mut numbers: Vec<f64> =
        items.map(|item| if let Number(number) = item { Some(*number) } else { None }).collect::<Option<_>>()?;
    numbers.sort_by(f64::total_cmp);
    let (length, sum) = (numbers.len(), numbers.iter().sum::<f64>());
    Some(Number(match name {
        "sum" => sum,
        _ if length == 0 => return Some(Nil),
        _ if numbers.iter().any(|number| number.is_nan()) => f64::NAN,
        "min" => numbers[0],
        "max" => numbers[length - 1],
        "mean" => sum / f64::from(u32::try_from(length).ok()?),
        _ => numbers[(length - 1) / 2].midpoint(numbers[length / 2]),
    }))
}

fn unary(name: &str, operand: &Datum) -> Option<Datum> {
    Some(match (name, operand) {
        ("!", Bool(flag)) => Bool(!flag),
        ("isNil", _) => Bool(*operand == Nil),
        ("isNaN", Number(number)) => Bool(number.is_nan()),
        ("isInf", Number(number)) => Bool(number.is_infinite()),
        ("neg", Number(number)) => Number(-number),
        ("abs", Number(number)) => Number(number.abs()),
        ("round", Number(number)) => Number(number.round()),
        ("ceil", Number(number)) => Number(number.ceil()),
        ("floor", Number(number)) => Number(number.floor()),
        ("asFloat" | "float", Number(number)) => Number(*number),
        ("asInt" | "int", Number(number)) => Number(number.trunc()),
        ("asFloat" | "float", Text(text)) => Number(text.trim().parse().ok()?),
        ("asInt" | "int", Text(text)) => Number(text.trim().parse().ok().filter(|it: &f64| it.fract() == 0.0)?),
        ("len", List(items)) => count(items.len())?,
        ("len", Map(map)) => count(map.len())?,
        ("len", Text(text)) => count(text.chars().count())?,
        ("first", List(items)) => items.first().cloned().unwrap_or(Nil),
        ("last", List(items)) => items.last().cloned().unwrap_or(Nil),
        ("keys", Map(map)) => List(map.keys().cloned().map(Text).collect_vec()),
        ("values", Map(map)) => List(map.values().cloned().collect_vec()),
        ("string", _) => Text(operand.to_string()),
        ("lower", Text(text)) => Text(text.to_lowercase()),
        ("upper", Text(text)) => Text(text.to_uppercase()),
        ("trim", Text(text)) => Text(text.trim().into()),
        ("duration", Text(text)) => Duration(text.parse().ok()?),
        ("date", Text(text)) => Time(date(text)?),
        _ => return None,
    })
}

/// A date with no offset is in UTC.
fn date(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

fn binary(name: &str, left: &Datum, right: &Datum) -> Option<Datum> {
    Some(match (name, left, right) {
        ("==", ..) => Bool(left == right),
        ("!=", ..) => Bool(left != right),
        ("in", _, List(items)) => Bool(items.contains(left)),
        ("in", Text(key), Map(map)) => Bool(map.contains_key(key)),
        ("contains", Text(text), Text(part)) => Bool(text.contains(part)),
        ("startsWith" | "hasPrefix", Text(text), Text(part)) => Bool(text.starts_with(part)),
        ("endsWith" | "hasSuffix", Text(text), Text(part)) => Bool(text.ends_with(part)),
        ("matches", Text(text), Text(wanted)) => Bool(pattern(wanted)?.is_match(text)),
        ("+", Number(a), Number(b)) => Number(a + b),
        ("-", Number(a), Number(b)) => Number(a - b),
        ("*", Number(a), Number(b)) => Number(a * b),
        ("/", Number(a), Number(b)) => Number(a / b),
        ("%", Number(a), Number(b)) => Number(a % b),
        ("**", Number(a), Number(b)) => Number(a.powf(*b)),
        ("+", Text(a), Text(b)) => Text(format!("{a}{b}")),
        ("+", Time(time), Duration(span)) => Time(time.checked_add(*span).ok()?),
        ("-", Time(time), Duration(span)) => Time(time.checked_sub(*span).ok()?),
        ("-", Time(a), Time(b)) => Duration(a.duration_since(*b)),
        (_, Number(a), Number(b)) => compare(name, a, b)?,
        (_, Text(a), Text(b)) => compare(name, a, b)?,
        (_, Time(a), Time(b)) => compare(name, a, b)?,
        (_, Duration(a), Duration(b)) => compare(name, a, b)?,
        _ => return None,
    })
}

fn compare<T: PartialOrd>(name: &str, a: &T, b: &T) -> Option<Datum> {
    Some(Bool(match name {
        "<" => a < b,
        "<=" => a <= b,
        ">" => a > b,
        ">=" => a >= b,
        _ => return None,
    }))
}
