//! A canary whose traffic a route splits. A reconcile changes at most one thing about traffic, and then shrinks nothing.

use super::{
    Acceptance, Hold, Set, Side, Write,
    planner::{Direction, Planner},
    policy::{FixedScale, PingPong, Step},
};
use crate::api::HeaderRoute;

impl Planner<'_> {
    pub(super) fn plan_with_route(&mut self) {
        let may_start = self.canary_may_start();
        let forced = if self.observed.route.missing { None } else { self.forced_weight() };
        let change = match forced {
            // The Services can still be pointed back at stable.
            None if self.observed.route.missing => self.repoint(may_start),
            _ if self.due_headers().is_empty() && !self.observed.headers.is_empty() => Some(Write::Headers(Vec::new())),
            Some(weight) if weight != self.observed.route.weight => Some(Write::Route { weight }),
            Some(_) => self.repoint(may_start),
            None => self.repoint(may_start).or_else(|| self.shift()),
        };
        let weight = self.observed.route.weight;
        let rewrite = (!self.observed.route.exact).then_some(Write::Route { weight });
        self.resize_for_traffic(self.stable_target(), may_start.then(|| self.canary_target()));
        if let Some(change) = change.or(rewrite) {
            // Pods are added first, so that a route which refuses every write does not keep a side from growing.
            let observed = self.observed;
            self.writes.retain(|write| matches!(write, Write::Scale { hash, size } if *size > observed.size(hash)));
            return self.writes.push(change);
        }

        // Last, so that a header route which is refused does not hold up a change of weight.
        if self.writes.is_empty() && !self.observed.route.missing && self.due_headers() != self.observed.headers {
            self.writes.push(Write::Headers(self.due_headers().into()));
        }
        if self.direction() == Direction::Forward {
            self.established = self.is_established(may_start);
        }
    }

    /// The header routes that the steps ask for.
    fn wanted_headers(&self) -> &[HeaderRoute] {
        let is_stepping = self.direction() == Direction::Forward && !self.awaits_analysis();
        self.policy.header_routes.get(self.step_in_force()).filter(|_| is_stepping).map_or(&[], Vec::as_slice)
    }

    /// They carry traffic at any weight, so they are in place only while the canary side has a pod (G1).
    fn due_headers(&self) -> &[HeaderRoute] {
        let has_pod = self.selected(Side::Canary) == Some(self.current()) && self.serving(self.current()) > 0;
        if has_pod { self.wanted_headers() } else { &[] }
    }

    /// A new revision waits until the one that it supersedes has drained, unless no side is left to protect.
    fn canary_may_start(&self) -> bool {
        let canary_side = self.selected(Side::Canary);
        let is_draining = |set: &Set| !self.is_active(&set.hash) && self.carried(&set.hash) > 0;
        let is_clear =
            self.selected(Side::Stable) == Some(self.stable()) && !self.observed.sets.iter().any(is_draining);
        let canary_side_is_free =
            self.observed.route.weight == 0 || canary_side.is_some_and(|hash| self.serving(hash) == 0);
        self.direction() == Direction::Forward
            && (is_clear
                || canary_side == Some(self.current())
                || self.status.promote_full
                || self.serving(self.stable()) == 0 && canary_side_is_free)
    }

    /// The weight to head for, given what the Services select now.
    fn goal(&self) -> i64 {
        match self.selected(Side::Canary) {
            Some(hash) if hash == self.stable() && self.selected(Side::Stable) != Some(hash) => self.policy.full,
            Some(hash) if hash == self.current() => self.wanted_weight(),
            _ => 0,
        }
    }

    /// The weight that gives all traffic to one side, if only that side has serving pods (G3).
    fn forced_weight(&mut self) -> Option<i64> {
        let serves = |side| self.selected(side).map(|hash| self.serving(hash) > 0);
        let (side, weight) = match (serves(Side::Stable)?, serves(Side::Canary)?) {
            (true, false) => (Side::Stable, 0),
            (false, true) => (Side::Canary, self.policy.full),
            _ => return None,
        };
        self.overloaded = (weight != self.goal()).then_some(side);
        Some(weight)
    }

    fn repoint(&mut self, may_start: bool) -> Option<Write> {
        let (stable, current) = (self.stable().to_owned(), self.current().to_owned());
        if self.selected(Side::Stable) != Some(&stable) && self.may_point(Side::Stable, &stable) {
            return Some(Write::Select { side: Side::Stable, hash: stable });
        }
        let from = self.selected(Side::Canary);
        if may_start && from == Some(&current) {
            return None;
        }
        // By way of the stable revision, so that a lagging proxy finds pods behind the Service throughout.
        if from != Some(&stable) && self.may_point(Side::Canary, &stable) {
            return Some(Write::Select { side: Side::Canary, hash: stable });
        }
        // Traffic that an untried revision takes over must come from the steps, unless it is lost anyway.
        let is_free = self.observed.route.weight == 0
            || self.status.promote_full
            || from.is_none_or(|hash| self.serving(hash) == 0);
        let is_needed = self.canary_target() > 0 || self.serving(&current) > 0;
        (may_start && is_free && is_needed && self.may_point(Side::Canary, &current)
            || may_start && self.policy.replicas == 0 && self.has_service(Side::Canary))
        .then_some(Write::Select { side: Side::Canary, hash: current })
    }

    /// Whether a side's Service may be pointed at a revision (G5).
    fn may_point(&mut self, side: Side, to: &str) -> bool {
        let serving = self.serving(to);
        if serving == 0 && self.policy.replicas > 0 || !self.has_service(side) {
            return false;
        }
        let moved = self.carried_by(side);
        let has_nothing_to_lose = self.selected(side).is_some_and(|from| self.serving(from) == 0);
        let must_drain = self.policy.ping_pong != PingPong::Off && side == Side::Canary && !self.observed.route.missing;
        moved == 0 || has_nothing_to_lose || !must_drain && self.policy.need(self.share(to) + moved) <= serving
    }

    /// The write that moves the weight towards its goal, as far as serving pods allow (G1 and G2).
    fn shift(&mut self) -> Option<Write> {
        let (stable_side, canary_side) = (self.selected(Side::Stable)?, self.selected(Side::Canary)?);
        let (now, goal, full) = (self.observed.route.weight, self.goal(), self.policy.full);
        let capacity = |hash| self.policy.capacity(self.serving(hash));
        let weight = if goal < now && !self.status.canary.repointed_from.is_empty() {
            // Proxies may still have the stable Service's former pods as its endpoints.
            now
        } else if stable_side == canary_side || self.status.abort && self.status.abort_now {
            goal
        } else if goal < now {
            (full - capacity(stable_side)).clamp(goal, now)
        } else if self.status.promote_full && self.policy.dynamic {
            capacity(canary_side).clamp(now, goal)
        } else if capacity(canary_side) >= goal {
            goal
        } else {
            now
        };
        (weight != now).then_some(Write::Route { weight })
    }

    fn canary_target(&self) -> i64 {
        let so_far = self.policy.steps.get(..=self.step_in_force()).unwrap_or_default();
        let scale = |step: &Step| if let Step::Scale(scale) = step { Some(*scale) } else { None };
        let pods = match so_far.iter().rev().find_map(scale).flatten() {
            _ if self.awaits_analysis() => 0,
            Some(FixedScale::Pods(pods)) if !self.policy.dynamic => pods,
            Some(FixedScale::Pods(pods)) => self.at_least_min(pods),
            Some(FixedScale::Weight(weight)) => self.at_least_min(self.policy.need(weight)),
            None => self.at_least_min(self.policy.need(self.wanted_weight())),
        };
        if self.wanted_headers().is_empty() { pods } else { pods.max(self.at_least_min(self.policy.need(1))) }
    }

    fn stable_target(&self) -> i64 {
        let has_canary = self.direction() == Direction::Forward
            && self.selected(Side::Canary) == Some(self.current())
            && self.serving(self.current()) > 0;
        if self.policy.dynamic && has_canary {
            self.at_least_min(self.policy.need(self.policy.full - self.wanted_weight()))
        } else {
            self.policy.replicas
        }
    }

    /// Whether the step has its pods, and the route its weight (G6). If not, records the hold.
    fn is_established(&mut self, may_start: bool) -> bool {
        let (stable, current, wanted) = (self.stable().to_owned(), self.current().to_owned(), self.wanted_weight());
        let weight = self.observed.route.weight;
        if !may_start {
            self.hold_for_stable();
            self.hold(if self.is_accepted() { Hold::Drain } else { Hold::Acceptance });
            return false;
        }
        if !self.require(Side::Canary, &current, self.canary_target().max(self.policy.need(wanted))) {
            return false;
        }
        let is_routed = weight == wanted && (wanted == 0 || self.selected(Side::Canary) == Some(&current));
        if weight > wanted {
            self.require(Side::Stable, &stable, self.policy.need(self.policy.full - wanted));
        }
        let has_headers = self.observed.headers == self.wanted_headers() || self.policy.replicas == 0;
        let hold = match self.observed.route.acceptance {
            Acceptance::Pending => Hold::Acceptance,
            _ if !is_routed || !has_headers => Hold::Drain,
            Acceptance::Unreported if self.carried_by(Side::Stable) > self.weight_of(Side::Stable) => Hold::Unconfirmed,
            _ => return self.overloaded.is_none(),
        };
        self.hold(hold);
        false
    }
}
