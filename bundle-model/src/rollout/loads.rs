//! Records which revisions have traffic, and which may still get it from a proxy that lags (G4).
//!
//! The status is written before anything else in a reconcile, which makes at most one change to
//! traffic. So every share that the route ever gave is recorded before it can drop.

use super::{
    Acceptance, Side,
    planner::{Direction, Planner},
};
use crate::api::{Load, RevisionLoad, SideStatus, Weights};

impl Load {
    /// The most traffic that may be arriving.
    pub(super) fn carried(&self) -> i64 {
        self.given().max(self.draining_from)
    }

    /// What the route gives. A header route counts as the least share, which needs one pod.
    pub(super) fn given(&self) -> i64 {
        self.weight.max(self.by_header.into())
    }
}

impl<'a> Planner<'a> {
    /// The revision behind a Service. Behind one that is missing there is a revision with no name and no pod.
    pub(super) fn selected(&self, side: Side) -> Option<&'a str> {
        if !self.has_service(side) {
            return Some("");
        }
        if side == Side::Stable { &self.observed.stable_selects } else { &self.observed.canary_selects }.as_deref()
    }

    pub(super) fn has_service(&self, side: Side) -> bool {
        !self.observed.missing_services.contains(&side)
    }

    /// Whether the router has accepted the route, if there is one.
    pub(super) fn is_accepted(&self) -> bool {
        self.policy.routes().is_empty() || self.observed.route.acceptance != Acceptance::Pending
    }

    pub(super) fn weight_of(&self, side: Side) -> i64 {
        if side == Side::Stable { self.policy.full - self.observed.route.weight } else { self.observed.route.weight }
    }

    /// The share that the route gives a revision through the Services that select it alone.
    pub(super) fn share(&self, hash: &str) -> i64 {
        self.share_through(|selects| selects == Some(hash))
    }

    fn share_through(&self, chosen: impl Fn(Option<&str>) -> bool) -> i64 {
        Side::BOTH.into_iter().filter(|side| chosen(self.selected(*side))).map(|side| self.weight_of(side)).sum()
    }

    pub(super) fn load_of(&self, hash: &str) -> Option<&RevisionLoad> {
        self.status.canary.revisions.iter().find(|revision| revision.pod_template_hash == hash)
    }

    pub(super) fn carried(&self, hash: &str) -> i64 {
        self.load_of(hash).map_or(0, |revision| revision.load.carried())
    }

    pub(super) fn carried_by(&self, side: Side) -> i64 {
        let weights = self.status.canary.weights.as_ref();
        weights.map_or(0, |weights| if side == Side::Stable { &weights.stable } else { &weights.canary }.load.carried())
    }

    pub(super) fn record_loads(&mut self) {
        let before = self.status.canary.weights.take().unwrap_or_default();
        self.record_repointing(&before.stable.pod_template_hash);
        if self.policy.is_basic() {
            self.status.canary.revisions.clear();
            return;
        }
        let (stable, canary) =
            (self.side_status(Side::Stable, &before.stable.load), self.side_status(Side::Canary, &before.canary.load));
        self.status.canary.weights = Some(Weights { canary, stable, verified: self.is_accepted() });

        let mut revisions = Vec::new();
        for set in &self.observed.sets {
            let before = self.load_of(&set.hash).cloned().unwrap_or_default();
            let share = self.share_through(|selects| selects.is_none_or(|hash| hash == set.hash));
            let weight = if set.size == 0 { self.share(&set.hash) } else { share };
            let load = self.follow(&before.load, weight, self.selected(Side::Canary) == Some(&set.hash));
            let is_idle = !self.is_active(&set.hash) && load.weight == 0 && set.size > 0;
            // An aborted revision is the fallback until the stable one has all its replicas.
            let may_start =
                self.direction() != Direction::Aborted || self.serving(self.stable()) >= self.policy.replicas;
            let idle_since = before.idle_since.or(may_start.then_some(self.now)).filter(|_| is_idle);
            if load.carried() > 0 || idle_since.is_some() {
                revisions.push(RevisionLoad { pod_template_hash: set.hash.clone(), load, idle_since });
            }
        }
        revisions.sort_by(|a, b| a.pod_template_hash.cmp(&b.pod_template_hash));
        self.status.canary.revisions = revisions;
    }

    fn record_repointing(&mut self, before: &str) {
        let canary = &mut self.status.canary;
        let is_new = |hash: &String| if self.policy.is_basic() { !canary.taken_over } else { hash != before };
        if self.observed.stable_selects.as_ref().is_some_and(is_new) {
            (canary.repointed_at, canary.repointed_from, canary.taken_over) = (Some(self.now), before.into(), true);
        }
        if self.status.canary.repointed_at.is_some_and(|since| self.has_elapsed(since, self.policy.drain)) {
            (self.status.canary.repointed_at, self.status.canary.repointed_from) = (None, String::new());
        }
    }

    fn side_status(&mut self, side: Side, before: &Load) -> SideStatus {
        let service = if side == Side::Stable { &self.policy.stable_service } else { &self.policy.canary_service };
        SideStatus {
            service_name: service.clone().unwrap_or_default(),
            pod_template_hash: self.selected(side).unwrap_or_default().into(),
            load: self.follow(before, self.weight_of(side), side == Side::Canary),
        }
    }

    /// The delay runs from the last drop, and only while the router accepts the route.
    fn follow(&mut self, before: &Load, weight: i64, is_canary_side: bool) -> Load {
        let load = Load { weight, by_header: is_canary_side && !self.observed.headers.is_empty(), ..Load::default() };
        let dropped_at = before.dropped_at.filter(|_| load.given() >= before.given()).unwrap_or(self.now);
        let dropped_at = self.is_accepted().then_some(dropped_at);
        if before.carried() <= load.given()
            || dropped_at.is_some_and(|since| self.has_elapsed(since, self.policy.drain))
        {
            return load;
        }
        Load { draining_from: before.carried(), dropped_at, ..load }
    }
}
