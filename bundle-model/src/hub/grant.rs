//! The right to read one bundle's files. They are stored once, however many clusters there are.

use std::collections::BTreeSet;

use kube_core::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::membership::{RBAC, binding};
use crate::api::{Bundle, keys};

#[derive(Debug, Default)]
pub struct Grant {
    /// The Secrets of every version that some cluster has or is to have.
    pub secrets: BTreeSet<String>,
    /// The namespaces of those clusters.
    pub readers: BTreeSet<String>,
}

impl Grant {
    pub const STORE: &str = "grant";

    /// A Role and its binding, which go when the Bundle does.
    pub fn objects(&self, bundle: &Bundle) -> [Value; 2] {
        let name = format!("ballast-files-{}", bundle.name_any());
        let metadata = json!({
            "namespace": bundle.namespace(),
            "name": name,
            "labels": {keys::BUNDLE_NAME: bundle.name_any(), keys::STORE: Self::STORE},
            "ownerReferences": bundle.owner_ref(&()).into_iter().collect::<Vec<_>>(),
        });
        // A rule that names no Secret would allow every one.
        let rule =
            json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": self.secrets});
        let rules = if self.secrets.is_empty() { json!([]) } else { json!([rule]) };
        [
            json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}),
            binding(&metadata, &name, self.readers.iter().map(String::as_str)),
        ]
    }
}
