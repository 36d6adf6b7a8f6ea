//! What deleting a Namespace would delete with it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{owned_data::is_ephemeral, protection::is_protected};
use crate::{
    api::{ResourceRef, keys},
    object::{Lookup, ObjectId},
};

/// How many objects are remembered by name.
const MAX_NAMED: usize = 10;

#[derive(Debug, Default)]
pub struct Contents {
    /// The first claims, and objects that neither a bundle nor Kubernetes put there.
    pub data: BTreeSet<ObjectId>,
    /// How many of those there are in all.
    pub data_count: usize,
    /// For each bundle, the first object that it has here: retained, or yet to be pruned.
    pub deployed: BTreeMap<String, ResourceRef>,
    /// The first long-running workload that no bundle deployed.
    pub workload: Option<ResourceRef>,
    pub has_protected: bool,
}

impl Contents {
    /// Whether objects of a kind matter at all. Controllers write these all the time, and write them again if they are lost.
    pub fn counts_kind(group: &str, kind: &str) -> bool {
        !matches!((group, kind), ("" | "events.k8s.io", "Event") | ("", "Endpoints") | ("coordination.k8s.io", "Lease"))
    }

    /// The names in [`Self::data`], and how many more there are.
    pub fn describe_data(&self) -> String {
        let named = itertools::join(self.data.iter().map(|id| format!("{} {}", id.kind, id.name)), ", ");
        match self.data_count.saturating_sub(MAX_NAMED) {
            0 => named,
            more => format!("{named} and {more} more"),
        }
    }

    /// Adds one object, of which only the metadata is read.
    pub fn add(&mut self, id: ObjectId, api_version: &str, object: &Value) {
        if !object.text("/metadata/deletionTimestamp").is_empty() {
            return;
        }
        let is_data = id.is_storage() && !is_ephemeral(object);
        let is_builtin = matches!(
            (id.group_kind(), id.name.as_str()),
            (("", "ServiceAccount"), "default") | (("", "ConfigMap"), "kube-root-ca.crt")
        );
        // An object that has an owner is judged by that owner. Its annotations may be copies of the owner's.
        if !is_data && (is_builtin || !object.items("/metadata/ownerReferences").is_empty()) {
            return;
        }
        self.has_protected |= is_protected(object);
        let bundle = object.label(keys::OWNER);
        if let Some(bundle) = bundle.filter(|_| is_data || object.annotation(keys::HOOK_RUN).is_none()) {
            let reference = id.reference(api_version);
            let first = self.deployed.entry(bundle.into()).or_insert_with(|| reference.clone());
            *first = reference.min(first.clone());
        }
        if bundle.is_none()
            && matches!(id.kind.as_str(), "Deployment" | "StatefulSet" | "DaemonSet" | "CronJob" | "Rollout")
        {
            self.workload = self.workload.take().into_iter().chain([id.reference(api_version)]).min();
        }
        if is_data || bundle.is_none() {
            self.data_count += 1;
            self.data.insert(id);
            if self.data.len() > MAX_NAMED {
                self.data.pop_last();
            }
        }
    }
}
