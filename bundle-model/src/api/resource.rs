//! The entries of a status that describe one object, and their one-line texts.

use std::fmt;

use serde_json::Value;

use crate::{
    object::{ObjectId, group_of, qualified_name},
    text::some_of,
};

api_structs!(
    /// Names an object.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct ResourceRef {
        /// Its API version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
        /// Its namespace.
        pub namespace: String,
        /// Its name.
        pub name: String,
    }

    /// An object that differs from Git.
    pub struct ModifiedStatus {
        #[serde(flatten)]
        pub object: ResourceRef,
        /// It is in Git, but this bundle has no such object in the cluster.
        pub missing: bool,
        /// With missing: it exists, but is not this bundle's.
        pub exist: bool,
        /// It has left Git, but is still in the cluster.
        pub delete: bool,
        /// A JSON merge patch from the cluster to Git. Secret values are masked, and long ones cut.
        pub patch: String,
        /// Why the difference persists, where that is known.
        pub message: String,
    }

    /// An object that is not ready.
    pub struct NonReadyStatus {
        #[serde(flatten)]
        pub object: ResourceRef,
        /// Its UID.
        pub uid: String,
        /// Why it is not ready.
        pub summary: HealthSummary,
    }

    /// Why an object is not ready.
    pub struct HealthSummary {
        /// A word for its state.
        pub state: String,
        /// For a Rollout that needs a person, AwaitingPromotion or Aborted.
        pub reason: String,
        /// It has failed.
        pub error: bool,
        /// It may yet become ready unaided.
        pub transitioning: bool,
        /// The causes.
        pub message: Vec<String>,
    }

    /// An object that the bundle deployed.
    pub struct DeployedResource {
        #[serde(flatten)]
        pub object: ResourceRef,
        /// When it was created.
        pub created_at: String,
        /// It is still in the form of an earlier version.
        pub wait_applied: bool,
    }

    /// An object that has left Git, and stays in the cluster.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct RetainedResource {
        #[serde(flatten)]
        pub object: ResourceRef,
        /// The workload or pod that still refers to it. Without one, it is retained as data.
        pub used_by: Option<ResourceRef>,
    }
);

impl ObjectId {
    pub fn reference(&self, api_version: &str) -> ResourceRef {
        let Self { kind, namespace, name, .. } = self.clone();
        ResourceRef { api_version: api_version.into(), kind, namespace, name }
    }
}

impl From<&ResourceRef> for ObjectId {
    fn from(object: &ResourceRef) -> Self {
        Self::new(group_of(&object.api_version), &object.kind, &object.namespace, &object.name)
    }
}

impl ResourceRef {
    /// `Kind namespace/name`, as Ballast's own messages name it. `Display` gives Fleet's form.
    pub fn title(&self) -> String {
        format!("{} {}", self.kind, qualified_name(&self.namespace, &self.name))
    }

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

impl NonReadyStatus {
    pub fn plainly(&self) -> String {
        format!("{}: {}", self.object.title(), self.summary.message.join(", "))
    }
}

impl ModifiedStatus {
    /// Describes how it differs from Git. It names the fields of its patch, and not their values.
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

impl fmt::Display for RetainedResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.used_by {
            Some(user) => write!(f, "{} (in use by {})", self.object.title(), user.title()),
            None => write!(f, "{} (data)", self.object.title()),
        }
    }
}
