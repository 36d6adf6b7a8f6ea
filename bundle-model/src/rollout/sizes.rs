//! The size of each revision, where traffic does not depend on the number of pods.

use super::{Set, planner::Planner};
use crate::text::count;

impl Planner<'_> {
    /// Heads for the targets of the two sides. The canary side has none until it may start.
    pub(super) fn resize_for_traffic(&mut self, stable: i64, canary: Option<i64>) {
        let sizes = self.observed.sets.iter().map(|set| (set.hash.clone(), self.size_for(set, stable, canary)));
        let sizes = sizes.collect();
        self.resize(sizes);
    }

    pub(super) fn at_least_min(&self, pods: i64) -> i64 {
        if pods == 0 { 0 } else { pods.max(self.policy.min_pods) }
    }

    /// What a revision is meant to have, but never less than its traffic needs (G4).
    fn size_for(&mut self, set: &Set, stable: i64, canary: Option<i64>) -> i64 {
        let may_start = canary.is_some();
        let target = match set.hash.as_str() {
            hash if hash == self.stable() => stable,
            hash if self.is_active(hash) && may_start => canary.unwrap_or_default(),
            hash if self.is_active(hash) || self.is_within_scale_down_delay(set) => set.size,
            _ => 0,
        };
        let needed = target.max(self.policy.need(self.share(&set.hash)));
        let draining = self.at_least_min(self.policy.need(self.carried(&set.hash))).min(set.size);
        // One pod more is what lets a restart evict another.
        let spare =
            i64::from(needed > 0 && (may_start || set.hash == self.stable()) && self.has_pod_to_restart(&set.hash));
        (needed + spare).max(draining)
    }

    /// Whether a revision that is no longer wanted is within its scale-down delay.
    fn is_within_scale_down_delay(&mut self, set: &Set) -> bool {
        let delay =
            if set.hash == self.current() { self.policy.abort_delay } else { Some(self.policy.scale_down_delay) };
        let is_newer = |it: &&Set| {
            it.revision > set.revision && it.size > 0 && ![self.stable(), self.current()].contains(&it.hash.as_str())
        };
        if set.hash != self.current()
            && count(self.observed.sets.iter().filter(is_newer).count()) >= self.policy.delayed_revisions
        {
            return false;
        }
        let idle_since = self.load_of(&set.hash).and_then(|revision| revision.idle_since);
        delay.is_none_or(|delay| {
            set.available > 0 && !delay.is_zero() && idle_since.is_none_or(|since| !self.has_elapsed(since, delay))
        })
    }
}
