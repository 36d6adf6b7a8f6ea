//! The one-line texts of status entries, as Fleet words them.

use std::fmt;

use crate::{
    api::{ModifiedStatus, NonReadyStatus, ResourceRef},
    object::qualified_name,
};

impl ResourceRef {
    /// Fleet's order: bytewise on the joined fields.
    pub(super) fn sort_key(&self) -> String {
        format!("{}/{}/{}/{}", self.api_version, self.kind, self.namespace, self.name)
    }
}

impl fmt::Display for ResourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = self.api_version.split('/').next().unwrap_or_default();
        write!(f, "{}.{group} {}", self.kind.to_lowercase(), qualified_name(&self.namespace, &self.name))
    }
}

impl fmt::Display for ModifiedStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { exist: true, .. } => write!(f, "{} is not owned by us", self.object)?,
            Self { missing: true, .. } => write!(f, "{} missing", self.object)?,
            Self { delete: true, .. } => write!(f, "{} extra", self.object)?,
            Self { patch, .. } => write!(f, "{} modified {patch}", self.object)?,
        }
        if self.message.is_empty() { Ok(()) } else { write!(f, " ({})", self.message) }
    }
}

impl fmt::Display for NonReadyStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = if self.summary.error { "error" } else { "progressing" };
        write!(f, "{} [{flag}] {}", self.object, self.summary.message.join(", "))
    }
}
