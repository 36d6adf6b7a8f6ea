//! The part of the expr language that Argo's users write conditions in.

mod evaluate;
mod parse;

use std::{collections::BTreeMap, fmt};

use itertools::Itertools;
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
}

/// A JSON value that may also be NaN or infinite, as Prometheus' are.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    Nil,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Datum>),
    Map(BTreeMap<String, Datum>),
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

impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("nil"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => f.write_str(text),
            Self::List(items) => write!(f, "[{}]", items.iter().format(",")),
            Self::Map(map) => {
                write!(f, "{{{}}}", map.iter().format_with(",", |(key, item), f| f(&format_args!("{key}:{item}"))))
            }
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
    /// An operator or a function, by its usual spelling. `[]` indexes, and `neg` is the unary minus.
    Apply(&'static str, Vec<Expression>),
}

impl Expression {
    pub fn calls(&self, functions: &[&str]) -> bool {
        match self {
            Self::Apply(name, operands) => {
                functions.contains(name) || operands.iter().any(|operand| operand.calls(functions))
            }
            Self::List(items) => items.iter().any(|item| item.calls(functions)),
            _ => false,
        }
    }
}
