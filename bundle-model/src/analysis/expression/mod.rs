//! The part of the expr language that Argo's users write conditions in.

mod evaluate;
mod functions;
mod parse;

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpressionError {
    #[error("unexpected {0}")]
    Syntax(String),
    #[error("{0} is not a known name or function")]
    Unknown(String),
    #[error("it is too long or too deeply nested")]
    TooComplex,
    #[error("{0} cannot be applied to a value of that type")]
    Type(&'static str),
    #[error("the result has no such item")]
    Index,
    #[error("{0:?} is not what {1} takes")]
    Literal(String, &'static str),
    #[error("it is not a time, such as now() - duration(\"5m\")")]
    NotATime,
}

/// A JSON value that may also be NaN or infinite, as Prometheus' are; or what a date function gives.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Datum {
    #[display("nil")]
    Nil,
    Bool(bool),
    Number(f64),
    Text(String),
    #[display("[{}]", _0.iter().format(","))]
    List(Vec<Datum>),
    #[display("{{{}}}", _0.iter().map(|(key, item)| format!("{key}:{item}")).format(","))]
    Map(BTreeMap<String, Datum>),
    Time(Timestamp),
    Duration(SignedDuration),
}

impl Datum {
    /// Whether it is nil or empty, a list with such an item, or a map with no other.
    pub(super) fn lacks_data(&self) -> bool {
        match self {
            Self::Nil => true,
            Self::List(items) => items.is_empty() || items.iter().any(Self::lacks_data),
            Self::Map(map) => map.values().all(Self::lacks_data),
            _ => false,
        }
    }

    pub(super) fn has_nan(&self) -> bool {
        match self {
            Self::Number(number) => number.is_nan(),
            Self::List(items) => items.iter().any(Self::has_nan),
            _ => false,
        }
    }
}

impl From<&Value> for Datum {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Nil,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => Self::Number(number.as_f64().unwrap_or(f64::NAN)),
            Value::String(text) => Self::Text(text.clone()),
            Value::Array(items) => Self::List(items.iter().map(Into::into).collect()),
            Value::Object(map) => Self::Map(map.iter().map(|(key, item)| (key.clone(), item.into())).collect()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Literal(Datum),
    Result,
    /// `#`, the item that a predicate is asked about.
    Item,
    List(Vec<Expression>),
    /// An operator or a function, by its usual spelling. `[]` indexes, `?` chooses, and `neg` is the unary minus.
    Apply(&'static str, Vec<Expression>),
    /// One comparison or several in a row, such as `0 < result < 1`.
    Chain(Box<Expression>, Vec<(&'static str, Expression)>),
}

impl Expression {
    pub fn calls(&self, functions: &[&str]) -> bool {
        match self {
            Self::Apply(name, operands) => {
                functions.contains(name) || operands.iter().any(|operand| operand.calls(functions))
            }
            Self::List(items) => items.iter().any(|item| item.calls(functions)),
            Self::Chain(first, others) => first.calls(functions) || others.iter().any(|(_, it)| it.calls(functions)),
            _ => false,
        }
    }
}
