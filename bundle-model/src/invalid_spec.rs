//! The error for a field of a Rollout or an analysis that cannot be used.

use crate::api::Unsupported;

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{field} {problem}")]
pub struct InvalidSpec {
    pub field: String,
    pub problem: String,
}

impl InvalidSpec {
    pub(crate) fn new(field: &str, problem: &str) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    pub(crate) fn unless(holds: bool, field: &str, problem: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(field, problem)) }
    }

    /// Refuses the first field that Ballast lacks, unless it says nothing.
    pub(crate) fn if_any(other: &Unsupported, parent: &str) -> Result<(), Self> {
        let set = other.iter().find(|(_, value)| !value.is_null() && **value != false);
        set.map_or(Ok(()), |(key, _)| Err(Self::new(&format!("{parent}.{key}"), "is not supported")))
    }
}
