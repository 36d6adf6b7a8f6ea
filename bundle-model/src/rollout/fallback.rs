//! Which spec is in force: the Rollout's own, or the last valid one, which its status records.

use std::{borrow::Cow, collections::BTreeMap};

use itertools::Itertools;
use serde_json::{Map, Value};

use super::{
    Faults, Policy,
    marks::Mark,
    objects::{hash_of, step_hash},
    router::Route,
    selector::selected_hash,
};
use crate::api::{
    CanaryStep, CanaryStrategy, Rollout, RolloutSpec, RolloutStatus, Strategy, TrafficKind, TrafficObject, Unsupported,
};

/// Bounds what [`recover_spec`] builds from a step index.
const MAX_RECOVERED_STEPS: usize = 1000;

/// What the planner acts on.
pub struct InForce<'a> {
    /// With the spec that is in force.
    pub rollout: Cow<'a, Rollout>,
    pub policy: Policy,
    /// Whether the spec in force is the last valid one, and not the Rollout's own.
    pub is_fallback: bool,
}

impl<'a> InForce<'a> {
    /// `None` if the spec cannot be used and there never was one that could.
    pub fn of(rollout: &'a Rollout, faults: &Faults) -> Option<Self> {
        Self::own(rollout, faults).or_else(|| Self::last_valid(rollout))
    }

    /// The Rollout's own spec, unless it is invalid or these faults rule it out.
    pub fn own(rollout: &'a Rollout, faults: &Faults) -> Option<Self> {
        // New steps restart an update. If that could not go ahead, it stays where the old steps put it.
        let would_stall = |status: &RolloutStatus| {
            let is_stuck = faults.template.is_some()
                || faults.unchecked
                || faults.analysis.is_some() && hash_of(rollout) == status.current_pod_hash;
            is_stuck && status.current_pod_hash != status.stable_rs && step_hash(rollout) != status.current_step_hash
        };
        let is_usable = faults.reference.is_none() && !rollout.status.as_ref().is_some_and(would_stall);
        let policy = Policy::of(rollout).ok().filter(|_| is_usable)?;
        Some(Self { rollout: Cow::Borrowed(rollout), policy, is_fallback: false })
    }

    /// The recorded spec, with the template, replica count, pause and restart that the Rollout has now.
    pub fn last_valid(rollout: &Rollout) -> Option<Self> {
        Self::with_spec(rollout, rollout.status.as_ref()?.last_valid_spec.as_deref()?.clone())
    }

    fn with_spec(rollout: &Rollout, recorded: RolloutSpec) -> Option<Self> {
        let RolloutSpec { template, replicas, paused, restart_at, .. } = rollout.spec.clone();
        let last_count = rollout.status.as_ref().map(|status| status.desired_replicas);
        let mut rollout = Rollout { spec: RolloutSpec { template, paused, restart_at, ..recorded }, ..rollout.clone() };
        let policy = [replicas, last_count].into_iter().find_map(|count| {
            rollout.spec.replicas = count;
            Policy::ignoring_template(&rollout).ok()
        })?;
        Some(Self { rollout: Cow::Owned(rollout), policy, is_fallback: true })
    }
}

/// The part of a spec that the status records.
pub(super) fn recorded_part(spec: &RolloutSpec) -> Box<RolloutSpec> {
    Box::new(RolloutSpec {
        replicas: None,
        template: Map::new(),
        paused: false,
        restart_at: None,
        other: Unsupported::new(),
        ..spec.clone()
    })
}

/// A last valid spec for a Rollout whose status records none, as those of earlier releases do not.
///
/// The Services and the route are those that carry its marks, and the steps keep the weight that it
/// has. The other settings are the spec's if they are valid, and else the defaults.
pub fn recover_spec(rollout: &Rollout, marked: &BTreeMap<TrafficObject, Value>) -> Option<Box<RolloutSpec>> {
    let status = rollout.status.as_ref().filter(|status| !status.stable_rs.is_empty())?;
    let written = rollout.spec.strategy.canary.clone().unwrap_or_default();
    let route = marked.values().find_map(|object| match Mark::of(object, rollout)? {
        Mark::Route { route, .. } => Some(*route),
        _ => None,
    });
    let (stable_service, canary_service) = match &route {
        Some(route) => (route.stable.clone(), route.canary.clone()),
        None => services_without_route(&written, status, marked),
    };
    let steps =
        if step_hash(rollout) == status.current_step_hash { written.steps.clone() } else { holding_steps(status) };
    let core = CanaryStrategy {
        dynamic_stable_scale: written.dynamic_stable_scale && route.is_some(),
        traffic_routing: route.map(Route::into_routing),
        stable_service,
        canary_service,
        steps,
        ..CanaryStrategy::default()
    };
    let tuned = CanaryStrategy {
        steps: core.steps.clone(),
        stable_service: core.stable_service.clone(),
        canary_service: core.canary_service.clone(),
        traffic_routing: core.traffic_routing.clone(),
        other: Unsupported::new(),
        ..written
    };
    let held = CanaryStrategy { steps: holding_steps(status), ..core.clone() };
    let plain = || RolloutSpec { selector: rollout.spec.selector.clone(), ..RolloutSpec::default() };
    let own = || *recorded_part(&rollout.spec);
    let with_canary =
        |(spec, canary)| RolloutSpec { strategy: Strategy { canary: Some(canary), ..Strategy::default() }, ..spec };
    let candidates = [(own(), tuned), (own(), core.clone()), (plain(), core), (plain(), held)].map(with_canary);
    candidates.into_iter().find(|spec| InForce::with_spec(rollout, spec.clone()).is_some()).map(Box::new)
}

/// Steps that keep both the step index and the share of the traffic.
fn holding_steps(status: &RolloutStatus) -> Vec<CanaryStep> {
    if status.current_pod_hash == status.stable_rs {
        return Vec::new();
    }
    let by_pods = status.updated_replicas.saturating_mul(100).checked_div(status.replicas).unwrap_or(0).clamp(0, 100);
    let weight = status.canary.weights.as_ref().map_or(by_pods, |weights| weights.canary.load.weight);
    let step = CanaryStep { set_weight: Some(weight), ..CanaryStep::default() };
    vec![step; status.current_step_index.min(MAX_RECOVERED_STEPS) + 1]
}

/// The stable and the canary Service. One that the spec still names has that side; another goes by what it selects.
fn services_without_route(
    written: &CanaryStrategy,
    status: &RolloutStatus,
    marked: &BTreeMap<TrafficObject, Value>,
) -> (String, String) {
    let services = marked.iter().filter(|(object, _)| object.kind == TrafficKind::Service);
    let is_named = |name: &String| [&written.stable_service, &written.canary_service].contains(&name);
    let (mut stable, mut canary) = (String::new(), String::new());
    for (TrafficObject { name, .. }, live) in services.sorted_by_key(|(object, _)| !is_named(&object.name)) {
        let is_stable = if is_named(name) {
            *name == written.stable_service
        } else {
            stable.is_empty() && selected_hash(live) == Some(&status.stable_rs)
        };
        name.clone_into(if is_stable { &mut stable } else { &mut canary });
    }
    (stable, canary)
}
