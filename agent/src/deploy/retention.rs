//! Follows the objects that a bundle retains, also after the bundle has gone.

use std::time::Duration;

use bundle_model::{
    deploy::{Entry, EntryState, Inventory},
    digest::Digest,
    object::ObjectId,
    readiness::Health,
    status::{Event, Progress, Reason},
};
use tokio::time::Instant;
use tracing::info;

use super::{error::DeployError, pass::Pass};
use crate::shared::{backoff::Backoff, printable, time};

const FIRST_RECHECK: Duration = Duration::from_millis(500);
const LONGEST_RECHECK: Duration = Duration::from_mins(5);

/// When to ask again whether retained objects are in use. No watch shows pods, so it is whenever one of
/// the bundle's own objects changes, and otherwise ever more rarely.
pub struct UsageCheck {
    /// The bundle's own objects at the last check.
    seen: Vec<(Digest, Health)>,
    due: Instant,
    backoff: Backoff,
}

impl Pass<'_> {
    /// Drops the retained objects that have been deleted, or taken by another bundle.
    pub async fn forget_retained(&mut self) {
        // A kind that cannot be watched is reported when the bundle is inspected.
        if self.watch(|_, entry| entry.state == EntryState::Retained).await.is_ok() {
            let mut inventory = std::mem::take(&mut self.inventory);
            let is_ours =
                |id: &ObjectId, entry: &Entry| self.live(id, entry).is_some_and(|it| it.is_owned_by(&self.bundle));
            inventory.forget_retained(&self.neighbours, is_ours);
            self.inventory = inventory;
        }
    }

    /// Hands the retained objects that may have become free to delete back to the prune.
    pub fn reconsider_retained(&mut self) {
        let is_due = self.is_usage_check_due();
        let deletes_data = self.deployment.deletes_data();
        self.inventory.reconsider(|entry| if entry.used_by.is_some() { is_due } else { deletes_data });
    }

    /// If it is, the next one is scheduled.
    fn is_usage_check_due(&mut self) -> bool {
        if self.inventory.in_use().next().is_none() && self.inventory.in_state(EntryState::Leaving).next().is_none() {
            self.memory.usage_check = None;
            return false;
        }
        let wanted = self.inventory.entries.iter().filter(|(_, entry)| entry.is_wanted());
        let seen: Vec<_> =
            wanted.filter_map(|(id, entry)| self.live(id, entry)).map(|it| (it.whole, it.health.clone())).collect();
        let mut backoff = match self.memory.usage_check.take().filter(|check| check.seen == seen) {
            Some(check) if Instant::now() < check.due || !self.has_unwatched_users() => {
                self.memory.usage_check = Some(check);
                return false;
            }
            Some(check) => check.backoff,
            None => Backoff::new(FIRST_RECHECK, LONGEST_RECHECK),
        };
        self.memory.usage_check = Some(UsageCheck { seen, due: Instant::now() + backoff.next_delay(), backoff });
        true
    }

    fn has_unwatched_users(&self) -> bool {
        self.inventory.in_use().any(|(_, user)| !self.inventory.wants(&(&user.object).into()))
    }

    /// How a prune ends that has nothing more to delete now.
    pub fn await_users(&mut self) -> Progress {
        if let Some(due) =
            self.memory.usage_check.as_ref().map(|check| check.due).filter(|_| self.has_unwatched_users())
        {
            self.wake_at(due);
        }
        match self.with_prune_context(|context| self.inventory.await_users(context, time())) {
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
        for event in Event::listing(Reason::Retained, "no longer in Git, and retained:", new) {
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
