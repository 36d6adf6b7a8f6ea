//! Go's built-in functions, and Sprig's for logic, lists and dictionaries.

use std::cmp::Ordering;

use itertools::Itertools;
use serde_json::{
    Map, Value,
    Value::{Array, Bool, Null, Object, String as Text},
};

use super::{
    TemplateError, case,
    encodings::encodings,
    error::Result,
    format::display,
    numbers::{integer, numbers},
    patterns::patterns,
    text,
    text::size,
};
use crate::object::merged;

/// Every function, so that a call with wrong arguments can be told from one to no function at all.
const NAMES: &str = "\
    abbrev add add1 all and any append atoi b64dec b64enc camelcase cat ceil chunk coalesce compact concat contains \
    deepCopy deepEqual default dict dig div empty eq fail first float64 floor fromJson ge get gt has hasKey \
    hasPrefix hasSuffix indent index initial initials int int64 join kebabcase keys kindIs kindOf last le len list \
    lower lt max maxf merge mergeOverwrite min minf mod mul mustFromJson ne nindent nospace not omit or pick pluck \
    plural prepend print printf println push quote regexFind regexFindAll regexMatch regexQuoteMeta regexReplaceAll \
    regexReplaceAllLiteral regexSplit repeat replace rest reverse round semver semverCompare seq sha1sum sha256sum \
    sha512sum slice snakecase sortAlpha split splitList splitn squote sub substr swapcase ternary title toDecimal \
    toJson toPrettyJson toRawJson toString toStrings trim trimAll trimPrefix trimSuffix trunc tuple uniq until \
    untilStep untitle upper values without";

pub(super) fn call(name: &str, arguments: &[Value]) -> Result<Value> {
    if let ("fail", [Text(message)]) = (name, arguments) {
        return Err(TemplateError::Failed(message.clone()));
    }
    // Sprig's `mustX` differs from `x` only in reporting errors, which all of these but `fromJson` do.
    let plain = name.strip_prefix("must").filter(|rest| *rest != "FromJson");
    let name = plain.map_or(name.into(), |rest| case::with_first(rest, case::lower));
    if !NAMES.split_whitespace().contains(name.as_str()) {
        return Err(TemplateError::UnknownFunction(name));
    }
    if text::overflows(&name, arguments) {
        return Err(TemplateError::TooLarge);
    }
    let families = [logic, numbers, lists, dictionaries, text::strings, case::cases, patterns, encodings];
    families.iter().find_map(|family| family(&name, arguments)).ok_or(TemplateError::Arguments(name))
}

pub(super) fn is_true(value: &Value) -> bool {
    match value {
        Null => false,
        Bool(truth) => *truth,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Text(text) => !text.is_empty(),
        Array(items) => !items.is_empty(),
        Object(map) => !map.is_empty(),
    }
}

fn logic(name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        ("and" | "or", [.., last]) => last.clone(),
        ("not" | "empty", [value]) => Bool(!is_true(value)),
        ("all", _) => Bool(arguments.iter().all(is_true)),
        ("any", _) => Bool(arguments.iter().any(is_true)),
        ("eq", [first, others @ ..]) if !others.is_empty() => Bool(
            others
                .iter()
                .map(|other| equals(first, other))
                .find(|found| *found != Some(false))
                .unwrap_or(Some(false))?,
        ),
        ("ne", [a, b]) => Bool(!equals(a, b)?),
        ("deepEqual", [a, b]) => Bool(a == b),
        ("deepCopy", [value]) => value.clone(),
        ("lt", [a, b]) => Bool(compare(a, b)?.is_lt()),
        ("le", [a, b]) => Bool(compare(a, b)?.is_le()),
        ("gt", [a, b]) => Bool(compare(a, b)?.is_gt()),
        ("ge", [a, b]) => Bool(compare(a, b)?.is_ge()),
        ("default", [fallback]) => fallback.clone(),
        ("default", [fallback, given, ..]) => if is_true(given) { given } else { fallback }.clone(),
        ("coalesce", _) => arguments.iter().find(|value| is_true(value)).cloned().unwrap_or_default(),
        ("ternary", [yes, no, Bool(test)]) => if *test { yes } else { no }.clone(),
        ("kindOf", [value]) => kind_of(value).into(),
        ("kindIs", [Text(kind), value]) => Bool(kind == kind_of(value) || kind == "int" && value.is_i64()),
        _ => return None,
    })
}

/// `None` for values of different types, so that comparing a label with a number is an error and not just false.
fn equals(a: &Value, b: &Value) -> Option<bool> {
    match (a, b) {
        (Null, _) | (_, Null) | (Bool(_), Bool(_)) => Some(a == b),
        _ => compare(a, b).map(Ordering::is_eq),
    }
}

fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Text(a), Text(b)) => Some(a.cmp(b)),
        _ if a.is_i64() && b.is_i64() => Some(a.as_i64().cmp(&b.as_i64())),
        _ => a.as_f64()?.partial_cmp(&b.as_f64()?),
    }
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Null => "invalid",
        Bool(_) => "bool",
        Value::Number(number) if number.is_f64() => "float64",
        Value::Number(_) => "int64",
        Text(_) => "string",
        Array(_) => "slice",
        Object(_) => "map",
    }
}

fn lists(name: &str, arguments: &[Value]) -> Option<Value> {
    let place = |value| usize::try_from(integer(value)).ok();
    Some(match (name, arguments) {
        ("list" | "tuple", _) => arguments.into(),
        ("len", [Array(items)]) => items.len().into(),
        ("first", [Array(items)]) => items.first().cloned().unwrap_or_default(),
        ("last", [Array(items)]) => items.last().cloned().unwrap_or_default(),
        ("rest", [Array(items)]) => items.iter().skip(1).cloned().collect(),
        ("initial", [Array(items)]) => items[..items.len().saturating_sub(1)].into(),
        ("slice", [Array(items), ..]) if items.is_empty() => Null,
        ("slice", [items @ Array(_)]) => items.clone(),
        ("slice", [Array(items), start]) => items.get(place(start)?..)?.into(),
        ("slice", [Array(items), start, end]) => items.get(place(start)?..place(end)?)?.into(),
        ("chunk", [length, Array(items)]) => items.chunks(size(length).filter(|length| *length > 0)?).collect(),
        ("append" | "push", [Array(items), item]) => items.iter().chain([item]).cloned().collect(),
        ("prepend", [Array(items), item]) => [item].into_iter().chain(items).cloned().collect(),
        ("concat", _) if arguments.iter().all(Value::is_array) => {
            arguments.iter().filter_map(Value::as_array).flatten().cloned().collect()
        }
        ("reverse", [Array(items)]) => items.iter().rev().cloned().collect(),
        ("uniq", [Array(items)]) => items.iter().unique().cloned().collect(),
        ("compact", [Array(items)]) => items.iter().filter(|item| is_true(item)).cloned().collect(),
        ("without", [Array(items), unwanted @ ..]) => {
            items.iter().filter(|item| !unwanted.contains(item)).cloned().collect()
        }
        ("has", [item, Array(items)]) => Bool(items.contains(item)),
        ("has", [_, Null]) => Bool(false),
        _ => return None,
    })
}

fn dictionaries(name: &str, arguments: &[Value]) -> Option<Value> {
    let maps = || arguments.iter().map(Value::as_object).collect::<Option<Vec<_>>>();
    Some(match (name, arguments) {
        ("dict", _) => {
            let entry = |pair: &[Value]| (display(&pair[0]), pair.get(1).cloned().unwrap_or_else(|| "".into()));
            arguments.chunks(2).map(entry).collect()
        }
        ("len", [Object(map)]) => map.len().into(),
        ("index", [start, keys @ ..]) => keys.iter().try_fold(start, index)?.clone(),
        ("get", [Object(map), Text(key)]) => map.get(key).cloned().unwrap_or_else(|| "".into()),
        ("hasKey", [Object(map), Text(key)]) => Bool(map.contains_key(key)),
        ("dig", [keys @ .., fallback, start @ Object(_)]) if !keys.is_empty() => {
            keys.iter().try_fold(start, |value, key| value.get(key.as_str()?)).unwrap_or(fallback).clone()
        }
        ("keys", _) => maps()?.into_iter().flat_map(Map::keys).cloned().collect(),
        ("values", [Object(map)]) => map.values().cloned().collect(),
        ("pluck", [Text(key), maps @ ..]) => maps.iter().filter_map(|map| map.get(key)).cloned().collect(),
        ("pick" | "omit", [Object(map), keys @ ..]) => {
            let is_kept = |key: &str| keys.iter().any(|named| named == key) == (name == "pick");
            map.clone().into_iter().filter(|(key, _)| is_kept(key)).collect()
        }
        ("merge", [Object(first), ..]) => maps()?.into_iter().skip(1).fold(first.clone(), filled).into(),
        ("mergeOverwrite", _) => maps()?.into_iter().fold(Map::new(), merged).into(),
        _ => return None,
    })
}

/// A key that a mapping lacks is nil, but an index past a list's end is an error.
fn index<'a>(collection: &'a Value, key: &Value) -> Option<&'a Value> {
    match (collection, key) {
        (Object(_), Text(key)) => Some(&collection[key]),
        (Array(items), at) => items.get(size(at)?),
        _ => None,
    }
}

/// Takes from `more` only what `own` lacks or leaves empty, and is not nil.
fn filled(mut own: Map<String, Value>, more: &Map<String, Value>) -> Map<String, Value> {
    for (key, value) in more.iter().filter(|(_, value)| !value.is_null()) {
        let kept = match (own.remove(key).filter(is_true), value) {
            (Some(Object(inner)), Object(deeper)) => filled(inner, deeper).into(),
            (kept, _) => kept.unwrap_or_else(|| value.clone()),
        };
        own.insert(key.clone(), kept);
    }
    own
}
