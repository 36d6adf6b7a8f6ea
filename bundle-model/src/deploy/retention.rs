//! The entries of an inventory that have left Git and stay in the cluster, also after their bundle has gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{
    BundleContext, Consumer, Entry, EntryState, Inventory, Live, Neighbours, RemovedBundle, neighbours::wants_in,
};
use crate::{
    api::{BundleDeployment, DeletionReason, RetainedResource, RetainingBundle, Time, keys},
    cause::{Cause, Reason},
    digest::Digest,
    object::ObjectId,
    text::{MAX_LISTED, MAX_ROLLUP_BYTES, count, within_budget},
};

/// How long a removal waits for pods to stop using the bundle's objects. What is in use after that is pruned later.
const REMOVAL_WAIT: Duration = Duration::from_mins(1);

impl RemovedBundle {
    /// A deleted BundleDeployment with the rights and options that the real one had.
    pub fn stand_in(&self, name: &str) -> BundleDeployment {
        let mut deployment = BundleDeployment::blank(&self.namespace, name);
        deployment.metadata.deletion_timestamp =
            Some(k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(k8s_openapi::jiff::Timestamp::UNIX_EPOCH));
        let labels = [(keys::BUNDLE_NAMESPACE, &self.workspace), (keys::REPO_NAME, &self.repo)];
        deployment.labels_mut().extend(labels.map(|(key, value)| (key.into(), value.clone())));
        deployment.spec.options.service_account.clone_from(&self.service_account);
        deployment.spec.options.delete_data = self.deletes_data;
        deployment.spec.staged_options = deployment.spec.options.clone();
        deployment
    }
}

impl BundleDeployment {
    /// Whether data that leaves it is deleted. The request must stand in the newest options too.
    pub fn deletes_data(&self) -> bool {
        self.spec.options.delete_data && self.spec.staged_options.delete_data
            || self.is_being_removed() && DeletionReason::of(self) == Some(DeletionReason::WholeRepoAndData)
    }
}

impl Entry {
    /// For a claim, volume or Namespace that was never among the bundle's objects.
    fn of_data(state: EntryState) -> Self {
        Self { state, api_version: "v1".into(), desired: Digest::of(&serde_json::Value::Null), ..Self::default() }
    }
}

impl Inventory {
    pub fn retained(&self) -> impl Iterator<Item = RetainedResource> {
        self.in_state(EntryState::Retained).map(|(id, entry)| RetainedResource {
            object: id.reference(&entry.api_version),
            used_by: entry.used_by.as_ref().map(|consumer| consumer.object.clone()),
        })
    }

    /// The retained objects that go once nothing uses them.
    pub fn in_use(&self) -> impl Iterator<Item = (&ObjectId, &Consumer)> {
        self.in_state(EntryState::Retained).filter_map(|(id, entry)| Some((id, entry.used_by.as_ref()?)))
    }

    /// Whether the Secrets that are leaving count as data: storage leaves with them, and the chart reads Secrets. Such a
    /// chart makes up a password once and looks it up ever after, and a revert could not open the storage without it.
    pub fn has_secrets_of_data(&self) -> bool {
        self.is_sensitive() && self.in_state(EntryState::Leaving).any(|(id, _)| id.is_storage())
    }

    /// Whether some consumer is none of the bundle's own objects, so that no watch shows it change.
    pub fn has_unwatched_consumers(&self) -> bool {
        self.in_use().any(|(_, consumer)| !self.wants(&(&consumer.object).into()))
    }

    /// Marks an object as retained: for its consumer, or as data if it has none.
    pub fn retain(&mut self, id: &ObjectId, used_by: Option<Consumer>) {
        if let Some(entry) = self.entries.get_mut(id) {
            (entry.state, entry.used_by) = (EntryState::Retained, used_by);
        }
    }

    /// Lists a claim or volume that a hook made, and that its deletion policy may not delete.
    pub fn retain_from_hook(&mut self, id: &ObjectId) {
        self.entries.entry(id.clone()).or_insert_with(|| Entry::of_data(EntryState::Retained));
    }

    /// Marks some retained objects as leaving, so that the next prune decides about them again.
    pub fn reconsider(&mut self, chosen: impl Fn(&Entry) -> bool) {
        for entry in self.entries.values_mut().filter(|entry| entry.state == EntryState::Retained && chosen(entry)) {
            (entry.state, entry.used_by) = (EntryState::Leaving, None);
        }
    }

    /// Takes in data that is about to be released from a pruned owner, so that it is judged and listed like the bundle's
    /// own. Returns whether it did: what some bundle wants is that bundle's.
    pub fn adopt_released(&mut self, id: &ObjectId, owner: &ObjectId, neighbours: &Neighbours) -> bool {
        let is_free = !self.wants(id) && neighbours.claimants_of(id).next().is_none();
        if is_free {
            let released = Entry { released_from: Some(owner.clone()), ..Entry::of_data(EntryState::Leaving) };
            self.entries.entry(id.clone()).or_insert(released);
        }
        is_free
    }

    /// Drops the retained objects that are `lost` to the bundle, and those that have a purpose again: released data
    /// whose owner is back in Git with a pod for it, and a Namespace that a bundle deploys to.
    pub fn forget_retained(
        &mut self,
        neighbours: &Neighbours,
        lost: &BTreeSet<ObjectId>,
        live: &BTreeMap<ObjectId, Arc<Live>>,
    ) {
        let is_back = |owner: &ObjectId, data: &ObjectId| {
            let has_pod = owner.kind != "StatefulSet" || live.get(owner).is_some_and(|set| !set.is_scaled_away(data));
            self.wants(owner) && has_pod || neighbours.claimants_of(owner).next().is_some()
        };
        let is_lived_in = |name: &str| wants_in(self, name) || neighbours.occupants(name).any(|(_, wants)| wants);
        let over = self.in_state(EntryState::Retained).filter(|(id, entry)| {
            lost.contains(id)
                || entry.released_from.as_ref().is_some_and(|owner| is_back(owner, id))
                || id.is_namespace() && is_lived_in(&id.name)
        });
        for id in over.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.entries.remove(&id);
        }
    }

    /// What a removal waits for before it ends, and until when: an object whose consumer is about to go too.
    pub fn await_consumers(&self, context: &BundleContext<'_>, now: Time) -> Option<(Cause, Time)> {
        let own = context.deployment;
        let deadline = Time::parse(&own.metadata.deletion_timestamp.as_ref()?.0.to_string())? + REMOVAL_WAIT;
        let is_going = |other: &&BundleDeployment| {
            other.is_being_removed()
                || DeletionReason::of(own).is_some_and(DeletionReason::is_of_whole_repo)
                    && other.source() == own.source()
        };
        let goes_too = |consumer: &Consumer| {
            !consumer.is_lasting
                || context.others.iter().any(|other| other.metadata.name == consumer.bundle && is_going(other))
        };
        let (id, consumer) = self.in_use().find(|(_, consumer)| goes_too(consumer)).filter(|_| now < deadline)?;
        let message = format!("waiting for {} to stop using {id}", consumer.object.title());
        Some((Cause::new(Reason::Pruning, message), deadline))
    }

    /// What is left to record once the bundle has been removed, if anything. Should it return, it is installed anew.
    pub fn after_removal(&self, deployment: &BundleDeployment) -> Option<Self> {
        let removed = RemovedBundle {
            namespace: deployment.namespace().unwrap_or_default(),
            workspace: deployment.label(keys::BUNDLE_NAMESPACE).into(),
            repo: deployment.label(keys::REPO_NAME).into(),
            service_account: deployment.spec.options.service_account.clone(),
            deletes_data: deployment.deletes_data(),
        };
        (!self.entries.is_empty()).then(|| Self {
            entries: self.entries.clone(),
            sensitive: Some(self.is_sensitive()),
            secret_words: self.secret_words.clone(),
            removed: Some(removed),
            ..Self::default()
        })
    }
}

impl RetainingBundle {
    /// Data comes first, since only a person can deal with it.
    pub fn of_inventory(name: &str, repo: &str, inventory: &Inventory) -> Self {
        let mask = |object| inventory.secret_words.mask_name(object);
        let all =
            inventory.retained().map(|it| RetainedResource { object: mask(it.object), used_by: it.used_by.map(mask) });
        let all = all.sorted_by_key(|it| it.used_by.is_some());
        let retained_count = count(all.len());
        let workspace = inventory.removed.as_ref().map(|it| it.workspace.clone()).unwrap_or_default();
        Self {
            name: name.into(),
            repo: repo.into(),
            workspace,
            retained: all.take(MAX_LISTED).collect(),
            retained_count,
        }
    }
}

/// What a cluster reports of its inventories, which are given by bundle in the order of their names.
pub fn removed_bundles<'a>(inventories: impl Iterator<Item = (&'a str, &'a Inventory)>) -> Vec<RetainingBundle> {
    let removed = inventories.filter_map(|(name, inventory)| {
        Some(RetainingBundle::of_inventory(name, &inventory.removed.as_ref()?.repo, inventory))
    });
    within_budget(removed.filter(|bundle| bundle.retained_count > 0), MAX_ROLLUP_BYTES)
}
