//! What a rule can look for in an object, and how it says what it found.

use itertools::Itertools;
use serde_json::Value;

use super::subject::Subject;
use crate::object::Lookup;

type Word = &'static str;
type Words = &'static [&'static str];
/// A JSON pointer from the object's root.
type Pointer = &'static str;

/// A condition is named by its type and then its status. It shows nothing while it is about an earlier generation.
#[derive(Clone, Copy)]
pub(super) enum Sign {
    Is(Word, Word),
    /// The condition has one of these reasons.
    Because(Word, Word, Words),
    /// The condition has none of these reasons.
    Unless(Word, Word, Words),
    /// The condition is False with the severity Error.
    Severe(Word),
    /// The condition is True, or this version of the operator does not report it.
    TrueIfSet(Word),
    /// The condition is there, whatever it says.
    Has(Word),
    /// A string, number or boolean is one of these.
    Field(Pointer, Words),
    /// A field is there, and is not an empty string.
    Set(Pointer),
    /// The first count is lower than the second. One that is absent is zero, and `*` sums over a list.
    Below(Pointer, Pointer),
    /// A string such as `3-a1b2` starts with an earlier generation than the object's.
    Behind(Pointer),
    Annotation(Word, Word),
    /// The annotation is there, be it empty.
    Annotated(Word),
    Label(Word, Word),
    All(&'static [Sign]),
    Any(&'static [Sign]),
    Not(&'static Sign),
}

impl Sign {
    /// `report` has the conditions. `if_waived` is the answer about one that the bundle disregards.
    pub fn shows<'a>(self, subject: &Subject<'a>, report: &'a Value, if_waived: bool) -> bool {
        if self.condition_type().is_some_and(|kind| subject.waives(report, kind)) {
            return if_waived;
        }
        let object = subject.object;
        let current = |kind, status: &str| {
            subject.condition(report, kind).filter(|it| it["status"] == status && subject.lag(it).is_none())
        };
        let shows = |sign: &Self| sign.shows(subject, report, if_waived);
        match self {
            Self::Is(kind, status) => current(kind, status).is_some(),
            Self::Because(kind, status, reasons) => {
                current(kind, status).is_some_and(|it| reasons.contains(&it.text("/reason")))
            }
            Self::Unless(kind, status, reasons) => {
                current(kind, status).is_some_and(|it| !reasons.contains(&it.text("/reason")))
            }
            Self::Severe(kind) => current(kind, "False").is_some_and(|it| it["severity"] == "Error"),
            Self::TrueIfSet(kind) => subject.condition(report, kind).is_none() || current(kind, "True").is_some(),
            Self::Has(kind) => subject.condition(report, kind).is_some(),
            Self::Field(pointer, values) => values.contains(&scalar(object, pointer).as_str()),
            Self::Set(pointer) => object.pointer(pointer).is_some_and(|field| !field.is_null() && field != ""),
            Self::Below(count, wanted) => counted(object, count) < counted(object, wanted),
            Self::Behind(pointer) => lag_at(subject, pointer).is_some(),
            Self::Annotation(key, value) => object.annotation(key) == Some(value),
            Self::Annotated(key) => object.annotation(key).is_some(),
            Self::Label(key, value) => object.label(key) == Some(value),
            Self::All(signs) => signs.iter().all(shows),
            Self::Any(signs) => signs.iter().any(shows),
            Self::Not(sign) => !shows(sign),
        }
    }

    /// What the object says at the place that the sign looks at. `None` if it says nothing there.
    pub fn describe<'a>(self, subject: &Subject<'a>, report: &'a Value) -> Option<String> {
        if let Some(kind) = self.condition_type() {
            let condition = subject.condition(report, kind)?;
            return Some(subject.lag(condition).unwrap_or_else(|| subject.explain(condition)));
        }
        let object = subject.object;
        match self {
            Self::Field(pointer, values) => {
                let value = Some(scalar(object, pointer)).filter(|value| !value.is_empty())?;
                let shown = if values.contains(&value.as_str()) { Some(value) } else { subject.quote(&value) };
                let state = shown.unwrap_or_else(|| format!("not {}", values.iter().join(" or ")));
                Some(subject.with_detail(format!("{} is {state}", name(pointer))))
            }
            Self::Set(pointer) => {
                object.pointer(pointer).map(|_| subject.with_detail(format!("{} is set", name(pointer))))
            }
            Self::Below(count, wanted) => {
                Some(format!("{}: {}/{}", name(count), counted(object, count), counted(object, wanted)))
            }
            Self::Behind(pointer) => lag_at(subject, pointer),
            Self::All(signs) | Self::Any(signs) => signs.iter().find_map(|sign| sign.describe(subject, report)),
            _ => None,
        }
    }

    fn condition_type(self) -> Option<Word> {
        match self {
            Self::Is(kind, _)
            | Self::Because(kind, ..)
            | Self::Unless(kind, ..)
            | Self::Severe(kind)
            | Self::TrueIfSet(kind)
            | Self::Has(kind) => Some(kind),
            _ => None,
        }
    }
}

fn scalar(object: &Value, pointer: &str) -> String {
    match object.pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        Some(other @ (Value::Bool(_) | Value::Number(_))) => other.to_string(),
        _ => String::new(),
    }
}

fn counted(object: &Value, pointer: &str) -> i64 {
    match pointer.split_once("/*") {
        Some((list, rest)) => object.items(list).iter().map(|item| counted(item, rest)).fold(0, i64::saturating_add),
        None => object.integer(pointer).unwrap_or(0),
    }
}

fn lag_at(subject: &Subject<'_>, pointer: &str) -> Option<String> {
    subject.lag_of(subject.object.text(pointer).split_once('-')?.0.parse().ok()?)
}

/// `/status/error/message` as `error.message`.
fn name(pointer: &str) -> String {
    pointer.trim_start_matches("/status/").trim_start_matches('/').replace('/', ".")
}
