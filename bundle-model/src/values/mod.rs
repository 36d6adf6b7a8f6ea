//! Helm values, from weakest to strongest.
//!
//! A scan merges each `valuesFiles` into the `values` beside it, and targeting merges a target's over
//! the bundle's. [`expand`] then fills in what depends on the Cluster. Last, in the cluster itself,
//! come the [`Inputs`] that `valuesFrom` names.

mod expand;
mod inputs;
mod stored;
pub mod template;

pub use expand::{ExpandError, expand};
pub use inputs::{Input, InputError, InputKind, Inputs, Origin, copies_of};
use serde_json::{Map, Value};

pub use self::stored::StoredValues;
use crate::{sops, yaml};

/// The first document of a file of values. The error never quotes the file.
pub fn parse(bytes: &[u8]) -> Result<Map<String, Value>, (usize, String)> {
    match yaml::documents(bytes).map_err(|error| (error.line, error.problem.to_string()))?.into_iter().next() {
        None => Ok(Map::new()),
        Some(yaml::Document { value: Value::Object(values), line }) if sops::is_encrypted(&values) => {
            Err((line, sops::REFUSAL.into()))
        }
        Some(yaml::Document { value: Value::Object(values), .. }) => Ok(values),
        Some(document) => Err((document.line, "values must be a mapping".into())),
    }
}
