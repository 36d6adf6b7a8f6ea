//! A blue-green update: the active Service moves from one whole revision to another.
//!
//! The active Service is the stable side's, and the preview Service the canary side's. The steps give the new revision
//! a weight of none or all. It becomes the stable one only after the last, so the old side stays whole until then.

use super::{
    Hold, Side, Write,
    planner::{Direction, Planner},
};
use crate::api::BlueGreenStatus;

impl Planner<'_> {
    pub(super) fn plan_blue_green(&mut self, preview_pods: i64) {
        if let Some(change) = self.move_active_service().or_else(|| self.move_preview_service()) {
            return self.writes.push(change);
        }
        // A Service that selects no revision would send traffic to the preview's pods.
        let may_start = self.direction() == Direction::Forward && self.selected(Side::Stable).is_some();
        let new_pods = match () {
            () if self.awaits_analysis() => 0,
            () if self.is_past_preview() => self.policy.replicas,
            () => preview_pods,
        };
        self.overloaded = self.failover();
        self.resize_for_traffic(self.policy.replicas, may_start.then_some(new_pods));
        if may_start {
            let current = self.current().to_owned();
            self.established = self.require(Side::Canary, &current, new_pods) && self.has_switched();
        } else if self.direction() == Direction::Forward {
            self.hold_for_stable();
        }
    }

    /// Whether the steps give the new revision the traffic.
    pub(super) fn is_past_preview(&self) -> bool {
        self.wanted_weight() > 0
    }

    fn wanted_active(&self) -> &str {
        if self.is_past_preview() { self.current() } else { self.stable() }
    }

    /// The stable side, if it has taken the traffic back while the new revision is being analysed.
    fn failover(&self) -> Option<Side> {
        let has_fallen_back = self.is_past_preview() && self.selected(Side::Stable) == Some(self.stable());
        (has_fallen_back && self.step_run().is_some()).then_some(Side::Stable)
    }

    /// Whether the active Service is where the step wants it, and proxies have had time to follow. An analysis that
    /// began sooner could measure the other revision.
    fn has_switched(&mut self) -> bool {
        if self.selected(Side::Stable) != Some(self.wanted_active()) {
            self.hold_for_stable();
            return false;
        }
        let is_awaited = self.is_past_preview() && self.step().is_some() && self.carried(self.stable()) > 0;
        if is_awaited {
            self.hold(Hold::Drain);
        }
        !is_awaited
    }

    /// It moves only to a revision that can carry everything (G5), unless the one that it has serves nothing (G3). Even
    /// then it passes no gate.
    fn move_active_service(&mut self) -> Option<Write> {
        let (wanted, stable) = (self.wanted_active().to_owned(), self.stable().to_owned());
        let from = self.selected(Side::Stable).filter(|_| self.has_service(Side::Stable));
        let has_nothing_to_lose = match from {
            Some(hash) => self.serving(hash) == 0,
            // Something has stripped the selector, so the preview's pods have traffic.
            None => self.status.canary.taken_over && self.direction() != Direction::Rest,
        };
        let is_urgent = has_nothing_to_lose || self.status.abort && self.status.abort_now;
        let is_whole = self.serving(&wanted) >= self.policy.replicas && self.observed.set(&wanted).is_some();
        // In an emergency a revision that lacks pods will do, and the stable one is preferred.
        let candidates = [stable, wanted.clone()].into_iter().filter(|hash| is_urgent && self.serving(hash) > 0);
        let hash = is_whole.then_some(wanted).into_iter().chain(candidates).next()?;
        (self.has_service(Side::Stable) && from != Some(&hash)).then_some(Write::Select { side: Side::Stable, hash })
    }

    /// It selects a new revision before that has pods, since a load balancer may gate only the pods that it finds
    /// behind a Service when they start.
    fn move_preview_service(&self) -> Option<Write> {
        let hash = if self.direction() == Direction::Forward { self.current() } else { self.stable() };
        let exists = self.policy.canary_service.is_some() && self.has_service(Side::Canary);
        // At first it selects every pod, which may be those of a Deployment that is being replaced.
        let may_move = self.selected(Side::Stable).is_some() && self.observed.set(hash).is_some();
        (exists && may_move && self.selected(Side::Canary) != Some(hash))
            .then(|| Write::Select { side: Side::Canary, hash: hash.into() })
    }

    /// How far an update is, in words.
    pub(super) fn blue_green_position(&self) -> &'static str {
        match (self.is_past_preview(), self.selected(Side::Stable) == Some(self.current())) {
            (false, _) => "preview",
            (true, false) => "promoting",
            (true, true) => "switched",
        }
    }

    pub(super) fn blue_green_status(&self) -> BlueGreenStatus {
        let run = |is_due: bool| self.status.canary.current_step_analysis_run_status.clone().filter(|_| is_due);
        BlueGreenStatus {
            active_selector: self.selected(Side::Stable).unwrap_or_default().into(),
            preview_selector: self.selected(Side::Canary).unwrap_or_default().into(),
            pre_promotion_analysis_run_status: run(!self.is_past_preview()),
            post_promotion_analysis_run_status: run(self.is_past_preview()),
        }
    }
}
