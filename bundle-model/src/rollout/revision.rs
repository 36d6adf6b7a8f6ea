//! Which revision is current and which is stable, and the history of the others.

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{
    Write,
    objects::{hash_of, step_hash, template_digest},
    planner::{Direction, Planner},
};
use crate::api::keys;

/// The widest rollback window.
const REMEMBERED: usize = 32;

impl Planner<'_> {
    pub(super) fn follow_template(&mut self) {
        let digest = template_digest(self.rollout);
        // Templates that differ only in defaults have two revisions, of which each keeps its own.
        let existing = self.observed.sets.iter().filter(|set| set.is_of(&digest)).min_by_key(|set| {
            (set.digest != digest, set.hash != self.current(), set.hash != self.stable(), -set.revision)
        });
        let hash = existing.map_or_else(|| hash_of(self.rollout), |set| set.hash.clone());
        let is_new = hash != self.status.current_pod_hash;
        self.follows_template = !is_new || self.may_start(&hash);
        let steps = if self.is_fallback { self.status.current_step_hash.clone() } else { step_hash(self.rollout) };
        // New steps restart an update, but not one that was aborted: its revision is as bad as before.
        let has_new_steps = steps != self.status.current_step_hash && self.direction() != Direction::Aborted;
        self.status.current_step_hash = steps;
        if is_new && self.follows_template {
            self.status.current_pod_hash = hash;
        }
        if is_new && self.follows_template || has_new_steps {
            self.start_over();
            self.status.promote_full = self.is_in_rollback_window(is_new);
        }
        self.follow_rollback();

        // A stable revision that never took the traffic is nothing to protect. One that did, and has been
        // deleted, is no reason to skip the steps or to forget an abort.
        let is_unselected =
            !self.policy.is_basic() && !self.status.canary.taken_over && self.observed.stable_selects.is_none();
        let has_served = self.status.stable_history.contains(&self.status.stable_rs);
        if self.observed.set(self.stable()).is_none() && !has_served
            || is_unselected && (self.serving(self.stable()) == 0 || self.status.promote_full)
        {
            self.status.stable_rs = self.status.current_pod_hash.clone();
        }
        if self.serving(self.stable()) > 0 && self.status.stable_history.last() != Some(&self.status.stable_rs) {
            let history = &mut self.status.stable_history;
            history.retain(|hash| *hash != self.status.stable_rs);
            history.push(self.status.stable_rs.clone());
            history.drain(..history.len().saturating_sub(REMEMBERED));
        }
    }

    /// Skips the steps once for each `ballast rollback`. A later change of the template takes them again.
    fn follow_rollback(&mut self) {
        let rollback = self.rollout.annotations().get(keys::ROLLBACK);
        let Some(name) = rollback.filter(|it| self.follows_template && **it != self.status.last_rollback) else {
            return;
        };
        self.status.last_rollback.clone_from(name);
        if self.current() != self.stable() {
            self.clear_controls();
            self.status.promote_full = true;
        }
    }

    /// Whether the API server is known to accept the template.
    fn is_template_accepted(&self) -> bool {
        self.observed.faults.template.is_none() && !self.observed.faults.unchecked && !self.rollout.awaits_workload()
    }

    /// Whether the template's revision may become the current one. Under an invalid spec, only a former stable one may.
    fn may_start(&self, hash: &str) -> bool {
        let was_stable = hash == self.stable() || self.status.stable_history.iter().any(|earlier| earlier == hash);
        let has_set = self.observed.set(hash).is_some();
        was_stable && has_set || self.is_template_accepted() && (was_stable || !self.is_fallback)
    }

    /// Back to the first step, with nothing carried over.
    pub(super) fn start_over(&mut self) {
        self.clear_controls();
        self.status.current_step_index = 0;
        self.status.attempt += 1;
        self.status.awaiting_progress_since = None;
    }

    pub(super) fn clear_controls(&mut self) {
        self.unpause();
        let status = &mut self.status;
        (status.abort, status.abort_now, status.aborted_at, status.promote_full) = (false, false, None, false);
        status.abort_reason.clear();
        status.canary.background_analysis_waived = false;
    }

    /// Only a revision that was once promoted may skip its steps. Under blue-green the last such one does, if it still
    /// has its pods when it is pushed.
    fn is_in_rollback_window(&self, is_just_pushed: bool) -> bool {
        let earlier = self.status.stable_history.iter().rev().filter(|hash| *hash != self.stable());
        let window =
            self.rollout.spec.rollback_window.as_ref().map_or(0, |window| window.revisions.try_into().unwrap_or(0));
        let is_standing_by = self.policy.is_blue_green() && is_just_pushed && self.observed.size(self.current()) > 0;
        earlier.take(window.max(is_standing_by.into())).any(|hash| hash == self.current())
    }

    /// Returns whether the current revision's ReplicaSet is as it should be.
    pub(super) fn ensure_current_set(&mut self) -> bool {
        let hash = self.current().to_owned();
        let others = self.observed.sets.iter().filter(|set| set.hash != hash);
        let next = others.map(|set| set.revision).max().unwrap_or(0).saturating_add(1);
        match self.observed.set(&hash) {
            _ if self.observed.name_taken && self.follows_template => self.status.collision_count += 1,
            None if !self.follows_template || !self.is_template_accepted() => return true,
            None => self.writes.push(Write::Create { hash, revision: next }),
            Some(set) if set.revision < next || set.min_ready_seconds != self.rollout.spec.min_ready_seconds => {
                self.writes.push(Write::Revise { hash, revision: set.revision.max(next) });
            }
            Some(_) => return true,
        }
        false
    }

    pub(super) fn prune_history(&mut self) {
        let selected = [self.observed.stable_selects.as_deref(), self.observed.canary_selects.as_deref()];
        let is_named = |hash: &str| hash == self.stable() || hash == self.current() || selected.contains(&Some(hash));
        let old = self.observed.sets.iter().filter(|set| !is_named(&set.hash));
        let old = old.sorted_by_key(|set| (-set.revision, &set.hash));
        let limit = usize::try_from(self.rollout.spec.revision_history_limit.unwrap_or(10)).unwrap_or(0);
        let surplus = old.skip(limit).filter(|set| set.size == 0 && set.pods == 0);
        self.writes.extend(surplus.map(|set| Write::Delete { hash: set.hash.clone() }));
    }

    /// Releases what the spec no longer names.
    ///
    /// A released Service selects every pod, and a route sends all to the stable Service. So
    /// stable gets all its replicas first, and no step is taken meanwhile. Returns whether the reconcile must end.
    pub(super) fn release_leftovers(&mut self) -> bool {
        if self.observed.leftovers.is_empty() {
            return false;
        }
        let (stable, replicas) = (self.stable().to_owned(), self.policy.replicas);
        if self.serving(&stable) >= replicas || self.status.promote_full && self.serving(self.current()) >= replicas {
            self.writes.extend(self.observed.leftovers.iter().cloned().map(Write::Cleanup));
            return true;
        }
        if !self.status.promote_full {
            self.hold_for_stable();
            self.resize(vec![(stable.clone(), replicas.max(self.observed.size(&stable)))]);
        }
        !self.status.promote_full
    }
}
