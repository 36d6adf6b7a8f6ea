//! The hub's order to remove a bundle from a cluster.
//!
//! A BundleDeployment that is merely absent proves nothing: the hub may have been emptied, restored or
//! rebuilt. The tombstone is a ConfigMap in the cluster's namespace, and outlasts the BundleDeployment
//! for as long as the agent is away. The agent deletes it once the bundle is removed.

use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{Bundle, DeletionReason, keys},
    record::Record,
};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone {
    pub bundle: String,
    /// `None` stands for [`DeletionReason::Removed`].
    #[serde(rename = "departure")]
    pub deletion_reason: Option<DeletionReason>,
    /// The commit that dropped the bundle.
    pub commit: Option<String>,
}

impl Record for Tombstone {
    const STORE: &str = "tombstone";
    const PREFIX: &str = "removed-";

    fn subject(&self) -> &str {
        &self.bundle
    }
}

impl Tombstone {
    pub fn of(bundle: &Bundle) -> Self {
        let stated = DeletionReason::of(bundle).filter(|stated| *stated != DeletionReason::Removed);
        let keeps = bundle.spec.options.keep_resources && stated.is_none_or(DeletionReason::is_of_whole_repo);
        let deletion_reason = if keeps { Some(DeletionReason::Keep) } else { stated };
        Self { bundle: bundle.name_any(), deletion_reason, commit: bundle.labels().get(keys::COMMIT).cloned() }
    }

    /// The patch of a BundleDeployment's metadata that states the reason for its deletion, unless it has that already.
    pub fn deletion_patch(&self, deployment: &impl ResourceExt) -> Option<Value> {
        let reason = self.deletion_reason.unwrap_or(DeletionReason::Removed);
        (DeletionReason::of(deployment) != Some(reason)
            || deployment.labels().get(keys::COMMIT) != self.commit.as_ref())
        .then(|| json!({"labels": {keys::COMMIT: self.commit}, "annotations": {keys::DELETION_REASON: reason}}))
    }
}
