//! The part of an OpenAPI schema that is checked.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

/// The schema of one value, from a CRD or from a type of k8s-openapi. The default accepts anything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "OpenAPI's keywords")]
pub(super) struct Schema {
    /// The name of the built-in type that stands here.
    #[serde(rename = "$ref")]
    pub reference: Option<String>,
    pub r#type: Option<Type>,
    pub format: String,
    pub nullable: bool,
    pub default: Option<Value>,
    pub properties: BTreeMap<String, Schema>,
    pub additional_properties: Option<Additional>,
    pub required: BTreeSet<String>,
    pub items: Option<Box<Schema>>,
    pub one_of: Vec<Schema>,
    pub r#enum: Vec<Value>,
    pub pattern: String,
    pub minimum: Option<f64>,
    pub maximum: Option<f64>,
    pub exclusive_minimum: bool,
    pub exclusive_maximum: bool,
    pub min_length: Option<usize>,
    pub max_length: Option<usize>,
    pub min_items: Option<usize>,
    pub max_items: Option<usize>,
    #[serde(rename = "x-kubernetes-int-or-string")]
    pub is_int_or_string: bool,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    pub preserves_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    pub is_embedded_resource: bool,
    /// A mapping of Ballast's that preserves unknown fields only so that the agent can refuse them by name.
    #[serde(skip)]
    pub is_checked_by_agent: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub(super) enum Additional {
    Allowed(bool),
    Schema(Box<Schema>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Type {
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
}

impl Type {
    /// The narrowest type of a value, or `None` for null. The server takes `1.0` for an integer.
    pub fn of(value: &Value) -> Option<Self> {
        Some(match value {
            Value::Null => return None,
            Value::Object(_) => Self::Object,
            Value::Array(_) => Self::Array,
            Value::String(_) => Self::String,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() != 0.0) => Self::Number,
            Value::Number(_) => Self::Integer,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Object => "a mapping",
            Self::Array => "a list",
            Self::String => "a string",
            Self::Integer => "an integer",
            Self::Number => "a number",
            Self::Boolean => "a boolean",
        }
    }
}

impl Schema {
    /// The `format` that marks a resource quantity. It has a space, so that no CRD has it by chance.
    pub const QUANTITY: &str = "resource quantity";

    pub fn of_type(r#type: Type) -> Self {
        Self { r#type: Some(r#type), ..Self::default() }
    }

    pub fn referring_to(name: &str) -> Self {
        Self { reference: Some(name.into()), ..Self::default() }
    }

    /// Changes this schema, and then those of its fields, entries and items at every depth.
    pub fn change_each(&mut self, change: fn(&mut Self)) {
        change(self);
        let entry = match &mut self.additional_properties {
            Some(Additional::Schema(entry)) => Some(&mut **entry),
            _ => None,
        };
        for inner in self.properties.values_mut().chain(self.items.as_deref_mut()).chain(entry) {
            inner.change_each(change);
        }
    }

    /// What the value should be, if it is of another type.
    pub fn mismatch(&self, found: Option<Type>) -> Option<&'static str> {
        let (fits, expected) = match self.r#type {
            _ if self.format == Self::QUANTITY => {
                (matches!(found, Some(Type::String | Type::Integer | Type::Number)), "a quantity")
            }
            _ if self.is_int_or_string => {
                (matches!(found, Some(Type::String | Type::Integer)), "an integer or a string")
            }
            Some(Type::Number) => (matches!(found, Some(Type::Integer | Type::Number)), Type::Number.name()),
            Some(wanted) => (found == Some(wanted), wanted.name()),
            None => return None,
        };
        (!fits).then_some(expected)
    }
}
