//! What the other bundles of a cluster have recorded.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Entry, EntryState, Inventory};
use crate::{api::ResourceRef, object::ObjectId};

/// The inventories of a cluster's bundles. What every step of every plan asks is indexed, so that a step costs the same
/// among any number of bundles.
#[derive(Clone, Debug, Default)]
pub struct ClusterInventories {
    /// By bundle. `None` is one that cannot be read.
    stored: BTreeMap<String, Option<Arc<Inventory>>>,
    /// The bundles that have a BundleDeployment.
    deployed: BTreeSet<String>,
    with_pending: BTreeSet<String>,
    with_autoscalers: BTreeSet<String>,
}

impl ClusterInventories {
    pub fn insert(&mut self, bundle: &str, inventory: Option<Arc<Inventory>>) {
        let is = |test: fn(&Inventory) -> bool| inventory.as_deref().is_some_and(test);
        set_member(&mut self.with_pending, bundle, is(|it| it.in_state(EntryState::Pending).next().is_some()));
        set_member(&mut self.with_autoscalers, bundle, is(|it| !it.autoscalers.is_empty()));
        self.stored.insert(bundle.into(), inventory);
    }

    pub fn remove(&mut self, bundle: &str) {
        self.with_pending.remove(bundle);
        self.with_autoscalers.remove(bundle);
        self.stored.remove(bundle);
    }

    pub fn set_deployed(&mut self, bundle: &str, is_deployed: bool) {
        set_member(&mut self.deployed, bundle, is_deployed);
    }
}

fn set_member(set: &mut BTreeSet<String>, bundle: &str, is_member: bool) {
    if is_member {
        set.insert(bundle.into());
    } else {
        set.remove(bundle);
    }
}

/// The inventories of the cluster's other bundles. Those whose BundleDeployment has gone are left out: they claim nothing.
#[derive(Debug, Default)]
pub struct Neighbours {
    own: String,
    all: Arc<ClusterInventories>,
}

impl Neighbours {
    pub fn new(bundle: &str, all: Arc<ClusterInventories>) -> Self {
        Self { own: bundle.into(), all }
    }

    /// For a caller that keeps no [`ClusterInventories`]. `exists` says whether a bundle has a BundleDeployment.
    pub fn of<'a>(
        bundle: &str,
        inventories: impl IntoIterator<Item = (&'a String, &'a Result<Arc<Inventory>, String>)>,
        exists: impl Fn(&str) -> bool,
    ) -> Self {
        let mut all = ClusterInventories::default();
        for (name, inventory) in inventories.into_iter().filter(|(name, _)| *name != bundle) {
            all.insert(name, inventory.clone().ok());
            all.set_deployed(name, exists(name));
        }
        Self::new(bundle, all.into())
    }

    /// Whether a bundle is a neighbour, and has an inventory.
    pub(super) fn includes(&self, bundle: &str) -> bool {
        bundle != self.own && self.all.deployed.contains(bundle) && self.all.stored.contains_key(bundle)
    }

    /// `None` also if it cannot be read.
    pub(super) fn get(&self, bundle: &str) -> Option<&Inventory> {
        self.all.stored.get(bundle).filter(|_| self.includes(bundle))?.as_deref()
    }

    fn among<'a>(&'a self, bundles: &'a BTreeSet<String>) -> impl Iterator<Item = (&'a str, &'a Inventory)> {
        bundles.iter().filter_map(|name| Some((name.as_str(), self.get(name)?)))
    }

    fn readable(&self) -> impl Iterator<Item = (&str, &Inventory)> {
        self.among(&self.all.deployed)
    }

    /// Those that have autoscalers of a custom kind.
    pub fn with_autoscalers(&self) -> impl Iterator<Item = &Inventory> {
        self.among(&self.all.with_autoscalers).map(|(_, inventory)| inventory)
    }

    /// Another bundle's object, as this bundle may name it.
    pub fn mask_name(&self, object: ResourceRef) -> ResourceRef {
        self.readable().fold(object, |object, (_, inventory)| inventory.secret_words.mask_name(object))
    }

    /// Whether a bundle wants an object. One whose inventory cannot be read is assumed to.
    pub fn is_wanted_by(&self, bundle: &str, id: &ObjectId) -> bool {
        self.includes(bundle) && self.get(bundle).is_none_or(|inventory| inventory.wants(id))
    }

    pub fn is_leaving(&self, bundle: &str, id: &ObjectId) -> bool {
        let entry = self.get(bundle).and_then(|inventory| inventory.entries.get(id));
        entry.is_some_and(|entry| matches!(entry.state, EntryState::Leaving | EntryState::Retained))
    }

    pub(super) fn claimants_of(&self, id: &ObjectId) -> impl Iterator<Item = &str> {
        self.readable().filter(|(_, inventory)| inventory.wants(id)).map(|(name, _)| name)
    }

    /// The bundles that may have objects to keep or prune in a namespace, each with whether it still wants one.
    pub(super) fn occupants(&self, namespace: &str) -> impl Iterator<Item = (&str, bool)> {
        self.all.stored.iter().filter(|(name, _)| self.includes(name)).filter_map(move |(name, inventory)| {
            let Some(inventory) = inventory else { return Some((name.as_str(), true)) };
            let mut within = inventory.entries.iter().filter(|(id, _)| id.namespace == namespace);
            let has_objects = within.any(|(_, entry)| entry.state != EntryState::Retained);
            has_objects.then(|| (name.as_str(), wants_in(inventory, namespace)))
        })
    }

    /// A note for each object of this inventory that another bundle is trying to apply.
    pub fn rival_claims(&self, own: &Inventory) -> Vec<String> {
        let holds = |id| own.entries.get(id).is_some_and(Entry::is_applied);
        let claims = self
            .among(&self.all.with_pending)
            .flat_map(|(name, other)| other.in_state(EntryState::Pending).map(move |e| (name, e)));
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
