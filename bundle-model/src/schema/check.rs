//! Walks an object beside its schema.

use serde_json::{Map, Value};

use super::{
    built_in::BuiltIn,
    constraints::{Patterns, broken_rule},
    fault::{Fault, Problem, Suggestion},
    node::{Additional, Schema, Type},
    suggestion,
};
use crate::yaml::Segment;

/// For one object.
const MAX_FAULTS: usize = 100;

/// How the server reads a part of an object. That decides what becomes of an unknown field.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    /// By one of Kubernetes' types. An unknown field is refused.
    BuiltIn,
    /// By a type with a decoder of its own, as the `items` of a CRD's schema is. An unknown field is skipped.
    Lenient,
    /// By a CRD. An unknown field is refused.
    Custom,
    /// By a CRD, below a mapping that preserves unknown fields. One further in is accepted, and then pruned.
    BelowPreserved,
}

impl Reading {
    fn is_built_in(self) -> bool {
        matches!(self, Self::BuiltIn | Self::Lenient)
    }
}

pub(super) fn faults_of(object: &Value, schema: &Schema, types: &BuiltIn, patterns: &mut Patterns) -> Vec<Fault> {
    let mut walk = Walk { types, patterns, path: Vec::new(), mappings: Vec::new(), faults: Vec::new() };
    walk.value(object, schema, Reading::Custom);
    walk.faults
}

struct Walk<'a> {
    types: &'a BuiltIn,
    patterns: &'a mut Patterns,
    path: Vec<Segment>,
    /// The schemas of the mappings that are open, each with the length of its path.
    mappings: Vec<(usize, &'a Schema)>,
    faults: Vec<Fault>,
}

impl<'a> Walk<'a> {
    fn value(&mut self, value: &Value, schema: &'a Schema, reading: Reading) {
        let (schema, reading) = self.effective(value, schema, reading);
        let found = Type::of(value);
        match found {
            // Go reads a null item of a list as an empty one.
            None if reading.is_built_in() => return self.mapping(&Map::new(), schema, reading),
            None if schema.nullable || schema.default.is_some() => return,
            _ => {}
        }
        if let Some(expected) = schema.mismatch(found) {
            let is_scalar = matches!(found, Some(Type::Integer | Type::Number | Type::Boolean));
            let needs_quotes = is_scalar && schema.r#type == Some(Type::String);
            let problem = Problem::Type { expected, found: found.map_or("null", Type::name), needs_quotes };
            return self.report(None, problem, reading);
        }
        if let Some(rule) = broken_rule(value, schema, self.patterns) {
            self.report(None, Problem::Value { rule, is_empty: value == "" }, reading);
        }
        match (value, &schema.items) {
            (Value::Object(map), _) => self.mapping(map, schema, reading),
            (Value::Array(items), Some(item_schema)) => {
                for (index, item) in items.iter().enumerate() {
                    self.enter(Segment::Index(index), item, item_schema, reading);
                }
            }
            _ => {}
        }
    }

    /// Follows a reference to a built-in type. If that has several forms, it takes the one that fits the value.
    fn effective(&self, value: &Value, schema: &'a Schema, reading: Reading) -> (&'a Schema, Reading) {
        let types = self.types;
        let Some(referent) = types.referent(schema) else {
            let starts_preserving = reading == Reading::Custom && schema.preserves_unknown_fields;
            return (schema, if starts_preserving { Reading::BelowPreserved } else { reading });
        };
        let forms = || referent.one_of.iter().map(|form| types.resolve(form));
        match forms().find(|form| form.mismatch(Type::of(value)).is_none()).or_else(|| forms().next()) {
            Some(form) => (form, Reading::Lenient),
            None => (referent, if reading == Reading::Lenient { reading } else { Reading::BuiltIn }),
        }
    }

    fn enter(&mut self, segment: Segment, value: &Value, schema: &'a Schema, reading: Reading) {
        self.path.push(segment);
        self.value(value, schema, reading);
        self.path.pop();
    }

    fn mapping(&mut self, map: &Map<String, Value>, schema: &'a Schema, reading: Reading) {
        self.mappings.push((self.path.len(), schema));
        let mut misspelt = Vec::new();
        for (key, value) in map {
            match (schema.properties.get(key), &schema.additional_properties) {
                // A null that the schema forbids is taken out before the object is applied.
                (Some(_), _) | (None, Some(Additional::Schema(_))) if value.is_null() => {}
                (Some(field), _) => self.enter(Segment::Key(key.clone()), value, field, reading),
                (None, Some(Additional::Schema(entry))) => self.enter(Segment::Key(key.clone()), value, entry, reading),
                (None, Some(Additional::Allowed(true))) => {}
                (None, _) => misspelt.extend(self.unknown(key, value, schema, reading)),
            }
        }
        // One slip gets one fault: a required field that is misspelt is not also missing.
        for key in schema.required.iter().filter(|key| !misspelt.contains(*key)) {
            let field = schema.properties.get(key);
            let is_set = map.get(key).is_some_and(|value| !value.is_null() || field.is_some_and(|it| it.nullable));
            if !is_set && field.is_none_or(|it| it.default.is_none()) {
                self.report(Some(key), Problem::Missing, reading);
            }
        }
        self.mappings.pop();
    }

    /// Reports a field that its mapping's schema does not have. Returns the name that it is refused as a misspelling of.
    fn unknown(&mut self, key: &str, value: &Value, schema: &Schema, reading: Reading) -> Option<String> {
        // It may be one of Argo's, which the agent names if the object is used. Only a misspelling is certain to be a slip.
        if schema.is_checked_by_agent
            && let Some(meant) = suggestion::nearest(key, schema.properties.keys().map(String::as_str))
        {
            self.report(Some(key), Problem::Kept(Suggestion::Spelling(meant.into())), reading);
        }
        let is_free_form = schema.r#type.is_none() || schema.preserves_unknown_fields;
        if is_free_form || self.faults.len() >= MAX_FAULTS {
            return None;
        }
        // An apply takes any field where the schema lists none.
        let is_refused = matches!(reading, Reading::BuiltIn | Reading::Custom) && !schema.properties.is_empty();
        if !is_refused && (reading.is_built_in() || value.is_null()) {
            return None;
        }
        let suggestion = suggestion::for_field(key, &self.path, &self.mappings, self.types);
        let meant = match &suggestion {
            Some(Suggestion::Spelling(meant)) if is_refused => Some(meant.clone()),
            _ => None,
        };
        let problem = if is_refused { Problem::Unknown(suggestion) } else { Problem::Dropped(suggestion) };
        self.report(Some(key), problem, reading);
        meant
    }

    /// Reports a fault of the current value, or of one of its fields.
    fn report(&mut self, key: Option<&str>, problem: Problem, reading: Reading) {
        if self.faults.len() < MAX_FAULTS {
            let path = self.path.iter().cloned().chain(key.map(|key| Segment::Key(key.into()))).collect();
            self.faults.push(Fault { path, problem, definition: None, is_built_in: reading.is_built_in() });
        }
    }
}
