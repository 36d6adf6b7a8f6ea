//! The labels and annotations that pods have while they are on one side. They are no part of a revision.

use super::{
    Set, Side, Write,
    planner::{Direction, Planner},
};

impl Planner<'_> {
    /// Labels a revision before it has pods, so that they start with their metadata. Returns whether that is needed.
    pub(super) fn label_new_revision(&mut self) -> bool {
        let new =
            self.observed.set(self.current()).filter(|set| set.size == 0 && self.direction() != Direction::Aborted);
        let write = new.and_then(|set| self.label(set));
        self.writes.extend(write.clone());
        write.is_some()
    }

    pub(super) fn label_running_revisions(&mut self) {
        let writes: Vec<_> =
            self.observed.sets.iter().filter(|set| set.size > 0).filter_map(|set| self.label(set)).collect();
        self.writes.extend(writes);
    }

    fn label(&self, set: &Set) -> Option<Write> {
        let stable = self.selected(Side::Stable).filter(|_| self.policy.is_blue_green()).unwrap_or(self.stable());
        let side = [stable, self.current()].iter().position(|hash| *hash == set.hash);
        let both = self.rollout.spec.strategy.pod_metadata();
        let metadata = both.zip(side).map(|(both, side)| both[side].clone()).unwrap_or_default();
        let is_stale = set.has_stale_pods || set.pod_metadata.clone().unwrap_or_default() != metadata;
        is_stale.then(|| Write::Label { hash: set.hash.clone(), metadata })
    }
}
