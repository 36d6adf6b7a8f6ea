//! Replica counts that an autoscaler decides.

use std::sync::Arc;

use serde_json::Value;

use super::{Autoscaler, Entry, IgnoreRule, Inventory, Live, fields};
use crate::{
    manifest::Manifest,
    object::{Lookup, ObjectId, set},
    render::Rendered,
    rollout::steering,
};

/// Every HorizontalPodAutoscaler in the cluster, and the other autoscalers that bundles have deployed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Autoscalers(pub Vec<Arc<Autoscaler>>);

impl Autoscalers {
    pub fn new<'a>(mut live: Vec<Arc<Autoscaler>>, inventories: impl IntoIterator<Item = &'a Inventory>) -> Self {
        for inventory in inventories {
            let is_applied = |it: &&Autoscaler| inventory.entries.get(&it.id).is_some_and(Entry::is_applied);
            live.extend(inventory.autoscalers.iter().filter(is_applied).cloned().map(Arc::new));
        }
        Self(live)
    }

    /// The autoscalers as they will be once a render has been applied and the rest pruned.
    pub fn after(mut self, inventory: &Inventory, rendered: &Rendered) -> Self {
        self.0.retain(|live| !inventory.entries.contains_key(&live.id) && rendered.get(&live.id).is_none());
        self.0.extend(rendered.manifests.iter().filter_map(Autoscaler::declared_by).map(Arc::new));
        self
    }

    /// Of several, the one that may scale the furthest down.
    pub fn of(&self, workload: &ObjectId) -> Option<&Autoscaler> {
        self.0.iter().filter(|it| it.target == *workload).min_by_key(|it| it.min).map(AsRef::as_ref)
    }

    /// The count in Git, if the live one differs from it and no autoscaler's range allows that.
    pub fn replica_drift(&self, id: &ObjectId, entry: &Entry, live: &Live) -> Option<i64> {
        let actual = live.replicas?;
        let allowed = self.of(id).is_some_and(|autoscaler| (autoscaler.min..=autoscaler.max).contains(&actual));
        entry.replicas.filter(|wanted| *wanted != actual && !allowed)
    }

    /// A workload that takes over from its counterpart starts at the count that the autoscaler had reached.
    pub fn inherit_count(&self, manifest: &Manifest, predecessor: &Live) -> Option<Manifest> {
        let (autoscaler, count) = self.of(&manifest.id).zip(predecessor.replicas)?;
        let mut successor = manifest.clone();
        set(&mut successor.body, &["spec", "replicas"], count.clamp(autoscaler.min, autoscaler.max));
        Some(successor)
    }

    /// What to apply over a live object: the manifest, with the live values of the `kept` fields and of what a Rollout
    /// or an autoscaler owns. Leaving out a replica count that we own would reset it, so the live one is carried along.
    pub fn desired(&self, manifest: &Manifest, live: &Value, kept: &IgnoreRule) -> Value {
        let mut body = manifest.body.clone();
        steering::overlay(&mut body, live);
        let in_git = body.integer("/spec/replicas");
        if let Some((autoscaler, count)) = self.of(&manifest.id).zip(live.integer("/spec/replicas"))
            && (in_git.is_some() || fields::owns_replicas(live))
        {
            let count = if in_git == Some(count) { count } else { count.clamp(autoscaler.min, autoscaler.max) };
            set(&mut body, &["spec", "replicas"], count);
        }
        kept.keep_live_values(&mut body, live);
        body
    }
}
