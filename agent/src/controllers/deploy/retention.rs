//! Follows the objects that a bundle retains, also after the bundle has gone.

use std::collections::BTreeSet;

use bundle_model::{
    api::keys,
    deploy::{Entry, EntryState, Inventory, Progress, UsageCheck},
    object::Lookup,
    status::{Event, EventReason},
};
use tracing::info;

use super::{
    error::DeployError,
    pass::{Pass, RECHECK},
    watches::key_of,
};
use crate::runtime::{printable, time};

impl Pass<'_> {
    /// Drops the retained objects that have been deleted, protected, or taken by another bundle. In doubt it drops none.
    pub async fn forget_retained(&mut self) {
        // A kind that cannot be watched is reported when the bundle is inspected.
        if self.watch(|_, entry| entry.state == EntryState::Retained).await.is_err() {
            return;
        }
        let mut lost = BTreeSet::new();
        for (id, entry) in self.inventory.in_state(EntryState::Retained) {
            let is_lost = match self.watch_of(id, entry).map(|watch| (watch, watch.get(id))) {
                None => true,
                Some((_, Some(live))) if live.is_owned_by(&self.bundle) => live.keep,
                // The watch may have yet to show a claim that was just labelled.
                Some((watch, _)) => (watch.endpoint(&self.deployer.kube).get(&key_of(id)).await)
                    .is_ok_and(|object| object.is_none_or(|object| object.label(keys::OWNER) != Some(&self.bundle))),
            };
            lost.extend(is_lost.then(|| id.clone()));
        }
        self.inventory.forget_retained(&self.neighbours, &lost);
    }

    /// Hands the retained objects that may have become free to delete back to the prune.
    pub fn reconsider_retained(&mut self) {
        let deletes_data = self.deployment.deletes_data();
        let may_go = |entry: &Entry| entry.used_by.is_some() || deletes_data;
        let has_candidates = self.inventory.in_state(EntryState::Retained).any(|(_, entry)| may_go(entry));
        let is_held = has_candidates && self.hold().is_some();
        if is_held {
            self.wake_after(RECHECK);
        }
        if is_held || !has_candidates && self.inventory.in_state(EntryState::Leaving).next().is_none() {
            self.memory.usage_check = None;
            return;
        }
        let wanted = self.inventory.entries.iter().filter(|(_, entry)| entry.is_wanted());
        let seen =
            wanted.filter_map(|(id, entry)| self.live(id, entry)).map(|it| (it.whole, it.health.clone())).collect();
        let check =
            UsageCheck::next(self.memory.usage_check.as_ref(), seen, self.inventory.has_unwatched_consumers(), time());
        self.inventory.reconsider(|entry| if entry.used_by.is_some() { check.is_some() } else { deletes_data });
        self.memory.usage_check = check.or(self.memory.usage_check.take());
    }

    /// How a prune ends that has nothing more to delete now.
    pub fn finish_prune(&mut self) -> Progress {
        if let Some(check) = self.memory.usage_check.as_ref().filter(|_| self.inventory.has_unwatched_consumers()) {
            self.wake_by(check.next_at());
        }
        match self.with_prune_context(|context| self.inventory.await_consumers(context, time())) {
            Some((cause, deadline)) => {
                self.wake_by(deadline);
                Progress::Pruning(cause)
            }
            None => Progress::Complete,
        }
    }

    /// Leaves an Event for the objects that were not retained, or not as data, in the inventory that was stored `before`.
    pub fn record_retained(&self, before: &Inventory) {
        let known: Vec<_> = before.retained().map(|it| (it.object, it.used_by.is_some())).collect();
        let new = self.inventory.retained().filter(|it| !known.contains(&(it.object.clone(), it.used_by.is_some())));
        let new = new.inspect(|it| info!(bundle = self.bundle, "retained {}", printable(it)));
        for event in Event::listing(EventReason::Retained, "no longer in Git, and retained:", new) {
            self.deployer.upstream.deployments.events.record(&*self.deployment, &event);
        }
    }

    /// The pass over a bundle that has been removed. Returns whether only its own objects can change what it does next.
    pub async fn prune_after_removal(&mut self) -> Result<bool, DeployError> {
        self.forget_retained().await;
        let pruned = self.prune().await;
        self.release_unused_watches();
        if self.inventory.entries.is_empty() {
            return self.delete_inventory().await.map(|()| true);
        }
        self.save().await.and(pruned)?;
        let is_final = |entry: &Entry| entry.state == EntryState::Retained && entry.released_from.is_none();
        Ok(self.inventory.entries.values().all(is_final))
    }
}
