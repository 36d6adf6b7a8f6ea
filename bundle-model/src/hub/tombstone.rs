//! The hub's word that a bundle is to be removed from a cluster.
//!
//! A BundleDeployment that is merely absent proves nothing: the hub may have been emptied, restored or
//! rebuilt. The tombstone is a ConfigMap in the cluster's namespace, and outlasts the BundleDeployment
//! for as long as the agent is away. The agent deletes it when it has done.

use std::collections::BTreeMap;

use kube_core::ResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{Bundle, BundleDeployment, DeletionReason, keys},
    object::Lookup,
    push,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tombstone {
    pub bundle: String,
    /// `None` stands for [`DeletionReason::Removed`].
    pub deletion_reason: Option<DeletionReason>,
    /// The commit that dropped the bundle.
    pub commit: Option<String>,
    /// The objects may have moved to bundles that changed in this push or later. See [`keys::FIRST_PUSH`].
    pub first_push: Option<String>,
}

impl Tombstone {
    pub const STORE: &str = "tombstone";

    /// `earlier` is the one that is stored for this deployment, if any.
    pub fn of(bundle: &Bundle, deployment: &BundleDeployment, earlier: Option<&Self>) -> Self {
        let deletion_reason = match DeletionReason::of(bundle).filter(|stated| *stated != DeletionReason::Removed) {
            Some(DeletionReason::WholeRepo | DeletionReason::WholeRepoAndData) | None
                if bundle.spec.options.keep_resources =>
            {
                Some(DeletionReason::Keep)
            }
            deletion_reason => deletion_reason,
        };
        let commit = bundle.labels().get(keys::COMMIT).cloned();
        let first_push =
            earlier.map_or_else(|| push::first_undeployed(deployment, bundle), |earlier| earlier.first_push.clone());
        Self { bundle: bundle.name_any(), deletion_reason, commit, first_push }
    }

    /// What a BundleDeployment must be told before it is deleted, as a patch of its metadata. Its own
    /// options may be older than the Bundle's.
    pub fn deletion_patch(&self, deployment: &impl ResourceExt) -> Option<Value> {
        let labels = BTreeMap::from([(keys::COMMIT, &self.commit), (keys::FIRST_PUSH, &self.first_push)]);
        let is_labelled = labels.iter().all(|(key, value)| deployment.labels().get(*key) == value.as_ref());
        let deletion_reason = self.deletion_reason.unwrap_or(DeletionReason::Removed);
        (DeletionReason::of(deployment) != Some(deletion_reason) || !is_labelled)
            .then(|| json!({"labels": labels, "annotations": {keys::DELETION_REASON: deletion_reason}}))
    }

    pub fn name(bundle: &str) -> String {
        format!("removed-{bundle}")
    }

    pub fn config_map(&self, namespace: &str) -> Value {
        let metadata = json!({
            "namespace": namespace,
            "name": Self::name(&self.bundle),
            "labels": {keys::STORE: Self::STORE},
            "annotations": {keys::FORMAT: "1"},
        });
        let mut data = json!({
            "bundle": self.bundle,
            "departure": self.deletion_reason,
            "commit": self.commit,
            "firstPush": self.first_push,
        });
        data.as_object_mut().into_iter().for_each(|data| data.retain(|_, value| !value.is_null()));
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    }

    /// `None` for one that this release cannot read, which then removes nothing.
    pub fn read(config_map: &Value) -> Option<Self> {
        let data = Some(&config_map["data"]).filter(|_| config_map.annotation(keys::FORMAT) == Some("1"))?;
        Some(Self {
            bundle: data["bundle"].as_str()?.into(),
            deletion_reason: serde_json::from_value(data["departure"].clone()).ok()?,
            commit: data["commit"].as_str().map(Into::into),
            first_push: data["firstPush"].as_str().map(Into::into),
        })
    }
}
