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
    match first_mapping(bytes)? {
        (line, values) if sops::is_encrypted(&values) => Err(YamlError { line, problem: Problem::Encrypted }),
        (_, values) => Ok(values),
    }
}

/// The same for a file of `helm.valuesFiles`, which may be encrypted.
pub(crate) fn parse_file(path: &str, bytes: &[u8]) -> Result<Map<String, Value>, YamlError> {
    let (_, mut values) = first_mapping(bytes)?;
    sops::carry(path, bytes, &mut values);
    Ok(values)
}

fn first_mapping(bytes: &[u8]) -> Result<(usize, Map<String, Value>), YamlError> {
    match yaml::documents(bytes)?.into_iter().next() {
        None => Ok((1, Map::new())),
        Some(Document { value: Value::Object(values), line }) => Ok((line, values)),
        Some(Document { line, .. }) => Err(YamlError { line, problem: Problem::NotValues }),
    }
}
