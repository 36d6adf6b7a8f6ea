//! The state that the parts of the planner share during one reconcile.

use std::time::Duration;

use super::{Hold, Observed, Policy, Side, Write};
use crate::api::{Rollout, RolloutStatus, Time};

/// Where the pods and the traffic are going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    /// The current revision is the stable one.
    Rest,
    Forward,
    Aborted,
}

pub(super) struct Planner<'a> {
    /// With the spec that is in force.
    pub rollout: &'a Rollout,
    pub policy: Policy,
    /// Whether the spec in force is the last valid one, and not the Rollout's own.
    pub is_fallback: bool,
    /// The fault that the Rollout's author must fix, if any.
    pub fault: Option<String>,
    /// If that fault is a refused pod template, the API server's own words.
    pub fault_detail: Option<&'a str>,
    /// The current revision is the template's, and not one that stays because the template's cannot start.
    pub follows_template: bool,
    pub observed: &'a Observed,
    pub now: Time,
    pub status: RolloutStatus,
    pub writes: Vec<Write>,
    pub hold: Option<Hold>,
    /// The side that has all traffic only because the other serves nothing (G3).
    pub overloaded: Option<Side>,
    /// The step's weight and pods are all there (G6).
    pub established: bool,
    pub requeue_after: Option<Duration>,
}

impl Planner<'_> {
    pub fn direction(&self) -> Direction {
        match &self.status {
            status if status.stable_rs == status.current_pod_hash => Direction::Rest,
            // A retry counts once it has been taken up, which clears the time.
            status if status.abort || status.aborted_at.is_some() => Direction::Aborted,
            _ => Direction::Forward,
        }
    }

    /// Whether the update goes back to a revision that was stable before. No fault in the spec holds that up.
    pub fn is_rollback(&self) -> bool {
        self.follows_template && self.status.stable_history.contains(&self.status.current_pod_hash)
    }

    /// Whether a fault keeps the update at its step.
    pub fn is_blocked(&self) -> bool {
        let has_fault = self.fault.is_some() && !self.is_rollback() || self.observed.faults.unchecked;
        has_fault && self.direction() != Direction::Rest && !self.status.promote_full
    }

    /// Whether the update has yet to begin, and cannot be analysed. It then gets no pod and no traffic.
    pub fn awaits_analysis(&self) -> bool {
        let is_unanalysed = self.observed.faults.analysis.is_some() && !self.is_rollback();
        is_unanalysed && self.status.current_step_index == 0 && !self.status.promote_full
    }

    pub fn stable(&self) -> &str {
        &self.status.stable_rs
    }

    pub fn current(&self) -> &str {
        &self.status.current_pod_hash
    }

    pub fn serving(&self, hash: &str) -> i64 {
        self.observed.serving(hash)
    }

    /// Whether a revision is the stable one or an advancing canary. Any other is kept only while it drains.
    pub fn is_active(&self, hash: &str) -> bool {
        hash == self.stable() || hash == self.current() && self.direction() == Direction::Forward
    }

    /// The step whose weight and scale apply. The last one's do until the background analysis has evidence.
    pub fn step_in_force(&self) -> usize {
        let last = self.policy.steps.len().saturating_sub(1);
        if self.lacks_background_evidence() {
            self.status.current_step_index.min(last)
        } else {
            self.status.current_step_index
        }
    }

    /// The canary weight that the steps ask for.
    pub fn wanted_weight(&self) -> i64 {
        if self.direction() == Direction::Forward && !self.awaits_analysis() {
            self.policy.weight_at(self.step_in_force())
        } else {
            0
        }
    }

    /// Whether a delay has run out. If not, a reconcile is queued for when it does.
    pub fn has_elapsed(&mut self, since: Time, delay: Duration) -> bool {
        let left = self.now.until(since + delay);
        if !left.is_zero() {
            self.requeue_after = Some(self.requeue_after.map_or(left, |sooner| sooner.min(left)));
        }
        left.is_zero()
    }

    /// Records a hold. Only the first of a reconcile is reported.
    pub fn hold(&mut self, hold: Hold) {
        self.hold.get_or_insert(hold);
    }

    /// Whether a revision has the pods. If not, that is the hold.
    pub fn require(&mut self, side: Side, hash: &str, needed: i64) -> bool {
        let present = self.serving(hash);
        if present < needed {
            self.hold(Hold::Capacity { side, needed, present });
        }
        present >= needed
    }

    /// Reports the stable revision's shortfall, if it has one.
    pub(super) fn hold_for_stable(&mut self) {
        let stable = self.stable().to_owned();
        self.require(Side::Stable, &stable, self.policy.replicas);
    }

    /// Shrinking goes first, so that stopping halfway never exceeds a surge limit.
    pub fn resize(&mut self, sizes: Vec<(String, i64)>) {
        // A pause holds an update or a first install. The way back to stable and a failover need their pods.
        let is_advancing = self.direction() == Direction::Forward || self.status.stable_history.is_empty();
        if self.rollout.spec.paused && is_advancing && self.overloaded.is_none() {
            return;
        }
        let mut growth = Vec::new();
        for (hash, size) in sizes {
            match self.observed.set(&hash) {
                Some(set) if size < set.size => self.writes.push(Write::Scale { hash, size }),
                // Its status still counts pods of an earlier size. Growing now would pass those off as serving.
                Some(set) if size > set.size && set.available <= set.size => growth.push(Write::Scale { hash, size }),
                _ => {}
            }
        }
        self.writes.extend(growth);
    }
}
