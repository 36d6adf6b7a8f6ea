//! Sprig's functions on numbers. They read anything as a number, and what is none as zero.

use itertools::Itertools;
use serde_json::{Value, Value::String as Text};

use super::{MAX_BYTES, format::display, literal};

const MAX_NUMBERS: usize = MAX_BYTES / size_of::<Value>();

pub(super) fn numbers(name: &str, arguments: &[Value]) -> Option<Value> {
    let mut all = arguments.iter().map(integer);
    Some(match (name, arguments) {
        ("int" | "int64", [value]) => integer(value).into(),
        ("atoi", [value]) => display(value).parse::<i64>().unwrap_or(0).into(),
        ("toDecimal", [value]) => i64::from_str_radix(&display(value), 8).unwrap_or(0).into(),
        ("float64", [value]) => float(value).into(),
        ("floor", [value]) => float(value).floor().into(),
        ("ceil", [value]) => float(value).ceil().into(),
        ("round", [value, places]) => rounded(float(value), places.as_i64()?, 0.5)?,
        ("round", [value, places, threshold]) => rounded(float(value), places.as_i64()?, threshold.as_f64()?)?,
        ("add", _) => all.try_fold(0, i64::checked_add)?.into(),
        ("mul", [_, ..]) => all.try_fold(1, i64::checked_mul)?.into(),
        ("max", _) => all.max()?.into(),
        ("min", _) => all.min()?.into(),
        ("maxf", _) => arguments.iter().map(float).reduce(f64::max)?.into(),
        ("minf", _) => arguments.iter().map(float).reduce(f64::min)?.into(),
        ("add1", [value]) => integer(value).checked_add(1)?.into(),
        ("sub", [a, b]) => integer(a).checked_sub(integer(b))?.into(),
        ("div", [a, b]) => integer(a).checked_div(integer(b))?.into(),
        ("mod", [a, b]) => integer(a).checked_rem(integer(b))?.into(),
        ("until", [end]) => sequence(0, end.as_i64()?, end.as_i64()?.signum()).collect(),
        ("untilStep", [start, end, step]) => sequence(start.as_i64()?, end.as_i64()?, step.as_i64()?).collect(),
        ("seq", _) => inclusive(&arguments.iter().map(Value::as_i64).collect::<Option<Vec<_>>>()?)?.into(),
        _ => return None,
    })
}

/// Text is read as a Go literal, so `010` is 8. It may end in `.0`, but `1.5` is no whole number.
#[expect(clippy::cast_possible_truncation, reason = "a float loses its fraction, as in Go")]
pub(super) fn integer(value: &Value) -> i64 {
    match value {
        Text(text) => {
            let is_zero = |fraction: &str| !fraction.is_empty() && fraction.bytes().all(|digit| digit == b'0');
            let whole = text.rsplit_once('.').filter(|(_, fraction)| is_zero(fraction));
            literal::integer(whole.map_or(text.as_str(), |(whole, _)| whole)).unwrap_or(0)
        }
        _ => value.as_i64().unwrap_or_else(|| float(value) as i64),
    }
}

fn float(value: &Value) -> f64 {
    match value {
        Text(text) => text.parse().ok().filter(|number: &f64| number.is_finite()).unwrap_or_default(),
        _ => value.as_f64().unwrap_or(f64::from(*value == true)),
    }
}

/// Sprig rounds every negative number down.
fn rounded(number: f64, places: i64, threshold: f64) -> Option<Value> {
    let scale = 10_f64.powi(places.try_into().ok()?);
    let scaled = number * scale;
    let whole = if scaled.fract() >= threshold { scaled.ceil() } else { scaled.floor() };
    Some(whole / scale).filter(|result| result.is_finite()).map(Value::from)
}

/// It is cut off at a length that exceeds the budget.
pub(super) fn sequence(start: i64, end: i64, step: i64) -> impl Iterator<Item = i64> {
    let numbers = std::iter::successors(Some(start), move |number| number.checked_add(step));
    numbers.take_while(move |number| step != 0 && end.cmp(number) == step.cmp(&0)).take(MAX_NUMBERS)
}

/// As the program `seq`, on one line.
fn inclusive(arguments: &[i64]) -> Option<String> {
    let (start, step, end) = match *arguments {
        [end] => (1, None, end),
        [start, end] => (start, None, end),
        [start, step, end] => (start, Some(step), end),
        _ => return Some(String::new()),
    };
    let direction = if end < start { -1 } else { 1 };
    let numbers = sequence(start, end.checked_add(direction)?, step.unwrap_or(direction)).collect_vec();
    (numbers.len() < MAX_NUMBERS).then(|| numbers.iter().join(" "))
}
