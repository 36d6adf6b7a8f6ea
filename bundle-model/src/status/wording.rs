//! The one-line texts of status entries, as Fleet words them and as the command line does.

use std::fmt;

use serde_json::Value;

use crate::{
    api::{ModifiedStatus, NonReadyStatus, ResourceRef},
    object::qualified_name,
    text::some_of,
};

impl ResourceRef {
    /// Fleet's order: bytewise on the joined fields.
    pub(crate) fn sort_key(&self) -> String {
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

impl ResourceRef {
    /// As our own messages name it.
    pub fn title(&self) -> String {
        format!("{} {}", self.kind, qualified_name(&self.namespace, &self.name))
    }
}

impl NonReadyStatus {
    pub fn plainly(&self) -> String {
        format!("{}: {}", self.object.title(), self.summary.message.join(", "))
    }
}

impl ModifiedStatus {
    /// What is the matter with it, with the fields of its patch and not their values.
    pub fn difference(&self) -> String {
        fn paths(patch: &Value, above: &str) -> Vec<String> {
            let Some(map) = patch.as_object().filter(|map| !map.is_empty()) else { return vec![above.into()] };
            map.iter().flat_map(|(key, inner)| paths(inner, format!("{above}.{key}").trim_start_matches('.'))).collect()
        }
        match (self, serde_json::from_str::<Value>(&self.patch)) {
            (Self { exist: true, .. }, _) => "it exists, but is not this bundle's".into(),
            (Self { missing: true, .. }, _) => "it is in Git, but not in the cluster".into(),
            (Self { delete: true, .. }, _) => "it has left Git, but is still in the cluster".into(),
            (_, Ok(patch)) if self.patch != "{}" => format!("differs from Git in {}", some_of(paths(&patch, ""), ", ")),
            _ => "differs from Git".into(),
        }
    }

    pub fn plainly(&self) -> String {
        format!("{}: {}", self.object.title(), self.difference())
    }
}
