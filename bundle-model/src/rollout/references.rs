//! Reads the Services and the routes that a policy names. The agent gives it live objects, and
//! `ballast validate` those of a folder.

use serde_json::Value;

use super::{
    Observed, Policy, ReferenceFault, RouteReading, Side,
    marks::Mark,
    router::{Acceptance, Route},
    steering::{marked_headers, route_changes, route_object},
};
use crate::api::{Rollout, TrafficObject};

impl Observed {
    /// Notes what each object says, or that it cannot be steered. Returns every fault, and keeps the first.
    pub fn read_references<'a>(
        &mut self,
        rollout: &Rollout,
        policy: &Policy,
        find: impl Fn(&TrafficObject) -> Option<&'a Value>,
    ) -> Vec<ReferenceFault> {
        let mut faults: Vec<_> =
            Side::BOTH.into_iter().flat_map(|side| self.read_side(rollout, policy, side, &find)).collect();
        if !policy.routes().is_empty() {
            faults.extend(self.read_routes(rollout, policy.routes(), &find));
        }
        self.faults.reference = faults.first().cloned();
        faults
    }

    fn read_side<'a>(
        &mut self,
        rollout: &Rollout,
        policy: &Policy,
        side: Side,
        find: &impl Fn(&TrafficObject) -> Option<&'a Value>,
    ) -> Vec<ReferenceFault> {
        let (mut faults, mut selected, mut is_marked) = (Vec::new(), Vec::new(), true);
        for selector in policy.selectors(side) {
            let found = find(&selector.object()).ok_or_else(|| ReferenceFault::Missing(selector.object()));
            let fault = found.clone().and_then(|live| selector.check(live, rollout)).err();
            let mark = found.as_ref().ok().and_then(|live| Mark::of(live, rollout));
            // The template's labels may be what is wrong. The Service still selects the revision that it did.
            let is_usable = fault.is_none() || mark.is_some() && !matches!(fault, Some(ReferenceFault::Subset { .. }));
            if fault.is_none() && found.as_ref().is_ok_and(|live| selector.is_unrecorded(live)) {
                self.unrecorded = Some(side);
            }
            match found.ok().filter(|_| is_usable) {
                Some(live) => selected.push(selector.selected(live)),
                None => self.missing_services.push(side),
            }
            is_marked &= mark.is_some();
            self.leftovers.extend(mark.filter(|mark| *mark != selector.mark()).map(|_| selector.object()));
            faults.extend(fault);
        }
        // They are written in this order, so the first has the last word.
        let first = selected.first().copied().flatten();
        if first.is_some()
            && !self.missing_services.contains(&side)
            && !(is_marked && selected.iter().all(|it| *it == first))
        {
            self.unmarked = Some(side);
        }
        *(if side == Side::Stable { &mut self.stable_selects } else { &mut self.canary_selects }) =
            first.map(Into::into);
        faults
    }

    /// Routes that differ are in the middle of a change. No size changes until they are all written again.
    fn read_routes<'a>(
        &mut self,
        rollout: &Rollout,
        routes: &[Route],
        find: &impl Fn(&TrafficObject) -> Option<&'a Value>,
    ) -> Vec<ReferenceFault> {
        let (mut faults, mut weight, mut acceptance) = (Vec::new(), 0, Acceptance::Accepted);
        for route in routes {
            match route_object(rollout, route, find).and_then(|live| Ok((route.read(&live)?, live))) {
                Ok((own, live)) => {
                    (weight, acceptance) = (weight.max(own), acceptance.min(route.acceptance(&live)));
                    if self.headers.is_empty() {
                        self.headers = marked_headers(&live, rollout);
                    }
                    // Marked for other Services, whose backends must be given back their weights first.
                    let is_other = |mark| !matches!(mark, Mark::Route { route: it, .. } if route.is_same_as(&it));
                    self.leftovers.extend(Mark::of(&live, rollout).is_some_and(is_other).then(|| route.object()));
                }
                Err(fault) => faults.push(fault),
            }
        }
        let exact = route_changes(rollout, routes, (weight, &self.headers), find).is_empty();
        self.route = if faults.is_empty() {
            RouteReading { weight, exact, acceptance, missing: false }
        } else {
            RouteReading::MISSING
        };
        faults
    }
}
