//! Reads the Services and the route that a policy names. The agent gives it live steering, and
//! `ballast validate` those of a folder.

use kube_core::ResourceExt;
use serde_json::Value;

use super::{Observed, Policy, ReferenceFault, RouteReading, Side, objects};
use crate::api::{Rollout, TrafficObject};

impl Observed {
    /// Notes what each object says, or that it cannot be steered. Returns every fault, and keeps the first.
    pub fn read_references<'a>(
        &mut self,
        rollout: &Rollout,
        policy: &Policy,
        find: impl Fn(&TrafficObject) -> Option<&'a Value>,
    ) -> Vec<ReferenceFault> {
        let (name, mut faults) = (rollout.name_any(), Vec::new());
        let find = |object: TrafficObject| find(&object).ok_or(ReferenceFault::Missing(object));
        for side in Side::BOTH {
            let Some(found) = policy.service(side).map(&find) else { continue };
            let fault = found.clone().and_then(|live| steering::check_service(live, rollout)).err();
            // The template's labels may be what is wrong. The Service still selects the revision that it did.
            let is_usable = |live: &&Value| fault.is_none() || steering::is_steered_by(live, &name);
            match found.ok().filter(is_usable) {
                Some(live) => self.read_service(side, live, &name),
                None => self.missing_services.push(side),
            }
            faults.extend(fault);
        }
        if let Some(route) = policy.route() {
            match find(route.object()).and_then(|live| Ok((live, route.read(live)?))) {
                Ok((live, reading)) => {
                    let is_marked = steering::marked_route(live, &name).as_ref() == Some(route);
                    self.route = RouteReading { exact: reading.exact && is_marked, ..reading };
                    // Marked for other Services, whose backends must be given back their weights first.
                    self.leftovers.extend((!is_marked && steering::is_steered_by(live, &name)).then(|| route.object()));
                }
                Err(fault) => {
                    self.route = RouteReading::MISSING;
                    faults.push(fault);
                }
            }
        }
        self.faults.reference = faults.first().cloned();
        faults
    }

    fn read_service(&mut self, side: Side, live: &Value, rollout: &str) {
        let selects = if side == Side::Stable { &mut self.stable_selects } else { &mut self.canary_selects };
        *selects = steering::selected_hash(live).map(Into::into);
        if selects.is_some() && !steering::is_steered_by(live, rollout) {
            self.unmarked = Some(side);
        }
    }
}
