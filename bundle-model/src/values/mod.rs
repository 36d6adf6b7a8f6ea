//! Helm values, from weakest to strongest.
//!
//! A scan merges each `valuesFiles` into the `values` beside it, and targeting merges a target's over
//! the bundle's. [`expand`] then fills in what depends on the Cluster. Last, in the cluster itself,
//! come the [`Inputs`] that `valuesFrom` names.

mod expand;
mod inputs;
mod secret;
mod stored;
pub mod template;

pub use expand::{ExpandError, expand};
pub use inputs::{Input, InputError, InputKind, Inputs, Origin, Versions, copies_of};
pub use secret::ValuesSecret;
use serde_json::{Map, Value};
pub use stored::StoredValues;

use crate::{
    sops,
    yaml::{self, Document, Problem, YamlError},
};

/// The first document of a file of values. The error never quotes the file.
pub fn parse(bytes: &[u8]) -> Result<Map<String, Value>, YamlError> {
    let Some(Document { value, line }) = yaml::documents(bytes)?.into_iter().next() else { return Ok(Map::new()) };
    match value {
        Value::Object(values) if sops::is_encrypted(&values) => Err(YamlError { line, problem: Problem::Encrypted }),
        Value::Object(values) => Ok(values),
        _ => Err(YamlError { line, problem: Problem::NotValues }),
    }
}
