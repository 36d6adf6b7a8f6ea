//! What makes a bundle be reconciled. Keys are bundle names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bundle_model::{
    deploy::{EntryState, Live},
    object::ObjectId,
    readiness::Health,
};
use parking_lot::Mutex;

use super::context::Context;
use crate::{
    runtime::{cache::Change, queue::Queue},
    storage::hub::delay_for_bundles,
};

pub struct Triggers {
    pub queue: Arc<Queue<String>>,
    /// Bundles that are being reconciled or have work left, which another bundle's progress may unblock.
    pub unsettled: Mutex<BTreeSet<String>>,
    /// See [`bundle_model::deploy::planner::Observed::prerequisites`].
    pub prerequisites: AtomicU64,
    /// Jobs that were complete when they were deleted, by bundle, until its next reconcile.
    pub finished_jobs: Mutex<BTreeMap<String, BTreeSet<ObjectId>>>,
}

impl Triggers {
    pub fn new() -> Arc<Self> {
        let (unsettled, finished_jobs) = (Mutex::default(), Mutex::default());
        Arc::new(Self { queue: Queue::new(), unsettled, prerequisites: 0.into(), finished_jobs })
    }

    fn wake_unsettled(&self) {
        let unsettled = self.unsettled.lock();
        let delay = delay_for_bundles(unsettled.len());
        unsettled.iter().for_each(|bundle| self.queue.add_after(bundle.clone(), delay));
    }

    fn prerequisite_appeared(&self) {
        self.prerequisites.fetch_add(1, Ordering::Relaxed);
        self.wake_unsettled();
    }

    pub fn live_changed(&self, id: &ObjectId, change: &Change<'_, Live>) {
        let finished = change
            .old
            .filter(|old| change.new.is_none() && old.health == Health::Ready && id.group_kind() == ("batch", "Job"));
        if let Some(owner) = finished.and_then(|job| job.owner.clone()) {
            self.finished_jobs.lock().entry(owner).or_default().insert(id.clone());
        }
        if change.old == change.new
            || change.alters(|live| {
                (
                    &live.uid,
                    live.owned,
                    live.whole,
                    live.replicas,
                    &live.health,
                    live.is_repointing,
                    live.work,
                    &live.commands,
                )
            })
        {
            change.sides().filter_map(|live| live.owner.clone()).for_each(|owner| self.queue.add(owner));
        }
        let is_usable = |live: &Live| matches!(live.health, Health::Ready | Health::Unjudged);
        if (id.is_crd() || id.is_namespace()) && change.new.is_some_and(is_usable) && !change.old.is_some_and(is_usable)
        {
            self.prerequisite_appeared();
        }
    }

    pub fn subscribe(self: &Arc<Self>, context: &Context) {
        let (this, namespace) = (self.clone(), context.upstream.cluster_namespace.clone());
        context.upstream.deployments.on_change(move |change| {
            if change.key.namespace == namespace {
                this.queue.add(change.key.name.clone());
                this.wake_unsettled();
            }
        });
        let (this, watches) = (self.clone(), context.watches.clone());
        context.inventories.cache.on_change(move |change| {
            for stored in change.sides() {
                this.queue.add(stored.bundle.clone());
                // Whoever has an object that this bundle claims says so in its status.
                let claims = stored.inventory.iter().flat_map(|inventory| inventory.in_state(EntryState::Pending));
                let scaled = stored.inventory.iter().flat_map(|inventory| &inventory.autoscalers).map(|it| &it.target);
                let objects = claims.map(|(id, _)| id).chain(scaled);
                objects.filter_map(|id| watches.owner_of(id)).for_each(|owner| this.queue.add(owner));
            }
            this.wake_unsettled();
        });
        let (this, watches) = (self.clone(), context.watches.clone());
        context.autoscalers.on_change(move |change| {
            change.sides().filter_map(|hpa| watches.owner_of(&hpa.target)).for_each(|owner| this.queue.add(owner));
        });
        let (this, watches) = (self.clone(), context.watches.clone());
        context.storage_classes.on_change(move |change| {
            watches.owners_of_idle_claims(&change.key.name).into_iter().for_each(|owner| this.queue.add(owner));
        });
        let this = self.clone();
        context.upstream.indexes.cache.on_change(move |_| this.wake_unsettled());
        let this = self.clone();
        context.accounts.on_change(move |_| this.prerequisite_appeared());
    }
}
