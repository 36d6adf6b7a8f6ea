//! What the other bundles of a cluster have recorded.

use std::{collections::BTreeMap, sync::Arc};

use super::{Entry, EntryState, Inventory};
use crate::{api::ResourceRef, object::ObjectId};

/// The inventories of the cluster's other bundles, by name. `None` is one that cannot be read.
#[derive(Debug, Default)]
pub struct Neighbours(pub BTreeMap<String, Option<Arc<Inventory>>>);

impl Neighbours {
    /// Leaves out the bundle's own inventory, and those whose BundleDeployment has gone: they claim nothing.
    pub fn of<'a>(
        bundle: &str,
        inventories: impl IntoIterator<Item = (&'a String, &'a Result<Arc<Inventory>, String>)>,
        exists: impl Fn(&str) -> bool,
    ) -> Self {
        let others = inventories.into_iter().filter(|(name, _)| *name != bundle && exists(name));
        Self(others.map(|(name, inventory)| (name.clone(), inventory.clone().ok())).collect())
    }

    fn readable(&self) -> impl Iterator<Item = (&str, &Inventory)> {
        self.0.iter().filter_map(|(name, inventory)| Some((name.as_str(), inventory.as_deref()?)))
    }

    /// Another bundle's object, as this bundle may name it.
    pub fn mask_name(&self, object: ResourceRef) -> ResourceRef {
        self.readable().fold(object, |object, (_, inventory)| inventory.secret_words.mask_name(object))
    }

    /// Whether a bundle wants an object. One whose inventory cannot be read is assumed to.
    pub fn is_wanted_by(&self, bundle: &str, id: &ObjectId) -> bool {
        self.0.get(bundle).is_some_and(|inventory| inventory.as_ref().is_none_or(|inventory| inventory.wants(id)))
    }

    pub fn is_leaving(&self, bundle: &str, id: &ObjectId) -> bool {
        let entry = self.0.get(bundle).and_then(|inventory| inventory.as_ref()?.entries.get(id));
        entry.is_some_and(|entry| matches!(entry.state, EntryState::Leaving | EntryState::Retained))
    }

    pub(super) fn claimants_of(&self, id: &ObjectId) -> impl Iterator<Item = &str> {
        self.readable().filter(|(_, inventory)| inventory.wants(id)).map(|(name, _)| name)
    }

    /// The bundles that may have objects to keep or prune in a namespace, each with whether it still wants one.
    pub(super) fn occupants(&self, namespace: &str) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().filter_map(move |(name, inventory)| {
            let Some(inventory) = inventory else { return Some((name.as_str(), true)) };
            let mut within = inventory.entries.iter().filter(|(id, _)| id.namespace == namespace);
            let has_objects = within.any(|(_, entry)| entry.state != EntryState::Retained);
            has_objects.then(|| (name.as_str(), wants_in(inventory, namespace)))
        })
    }

    /// A note for each object of this inventory that another bundle is trying to apply.
    pub fn rival_claims(&self, own: &Inventory) -> Vec<String> {
        let holds = |id| own.entries.get(id).is_some_and(Entry::is_applied);
        let claims =
            self.readable().flat_map(|(name, other)| other.in_state(EntryState::Pending).map(move |e| (name, e)));
        let rivals = claims.filter(|(_, (id, entry))| !entry.chart_crd && holds(*id));
        rivals.map(|(name, (id, _))| format!("{id} is also claimed by bundle {name}")).collect()
    }
}

pub(super) fn wants_in(inventory: &Inventory, namespace: &str) -> bool {
    inventory
        .entries
        .iter()
        .any(|(id, entry)| id.namespace == namespace && (entry.is_wanted() || entry.is_left_in_git()))
}
