//! Reads `strategy.canary`.

use std::time::Duration;

use serde_json::Value;

use super::{
    fields::{abort_delay, allowance, bounded, seconds, service},
    steps::{check_analysis, step},
};
use crate::{
    api::{AnalysisUse, CanaryStrategy, Rollout},
    budget::Allowance,
    invalid_spec::InvalidSpec,
    rollout::{
        policy::{Policy, Step, Strategy},
        router::Route,
    },
};

const FIELD: &str = "strategy.canary";

pub(super) fn policy(
    rollout: &Rollout,
    canary: &CanaryStrategy,
    replicas: i64,
    deadline: Duration,
) -> Result<Policy, InvalidSpec> {
    InvalidSpec::if_any(&canary.other, FIELD)?;
    let routing = canary.traffic_routing.as_ref();
    let route = routing.map(|routing| Route::of(routing, canary, rollout.metadata.namespace.as_deref())).transpose()?;
    let full = route.as_ref().map_or(100, |route| route.full);
    check_routed_only(canary)?;
    let steps = canary.steps.iter().enumerate();
    let steps = steps.map(|(index, each)| step(each, &format!("{FIELD}.steps[{index}]"), full, route.is_some()));
    let steps: Vec<Step> = steps.collect::<Result<_, _>>()?;
    let (surge, unavailable) = allowances(canary, replicas)?;
    let usual_delay = if canary.dynamic_stable_scale { 0 } else { 30 };
    Ok(Policy {
        stable_service: service("stableService", &canary.stable_service)?,
        canary_service: service("canaryService", &canary.canary_service)?,
        strategy: route.map_or(Strategy::Basic, Strategy::Routed),
        dynamic: canary.dynamic_stable_scale,
        min_pods: bounded("minPodsPerReplicaSet", canary.min_pods_per_replica_set.unwrap_or(0))?.min(replicas),
        drain: seconds("drainSeconds", canary.drain_seconds, 30)?,
        scale_down_delay: seconds("scaleDownDelaySeconds", canary.scale_down_delay_seconds, usual_delay)?,
        abort_delay: abort_delay(canary.abort_scale_down_delay_seconds, usual_delay)?,
        background_from: canary.analysis.as_ref().map(|analysis| background(analysis, steps.len())).transpose()?,
        replicas,
        full,
        steps,
        surge,
        unavailable,
        deadline,
    })
}

/// The fields that are set and have no effect without a router. Argo accepts these, and refuses the others.
pub(in crate::rollout) fn idle_fields(canary: &CanaryStrategy) -> impl Iterator<Item = &'static str> {
    let fields = [
        ("minPodsPerReplicaSet", canary.min_pods_per_replica_set),
        ("abortScaleDownDelaySeconds", canary.abort_scale_down_delay_seconds),
    ];
    fields.into_iter().filter(|(_, value)| value.is_some() && canary.traffic_routing.is_none()).map(|(field, _)| field)
}

fn check_routed_only(canary: &CanaryStrategy) -> Result<(), InvalidSpec> {
    let routed_only = [
        ("dynamicStableScale", canary.dynamic_stable_scale),
        ("scaleDownDelaySeconds", canary.scale_down_delay_seconds.is_some()),
    ];
    for (field, is_set) in routed_only {
        InvalidSpec::unless(!is_set || canary.traffic_routing.is_some(), field, "needs trafficRouting")?;
    }
    let is_distinct = canary.stable_service.is_empty() || canary.stable_service != canary.canary_service;
    InvalidSpec::unless(is_distinct, "canaryService", "must differ from stableService")?;
    let has_both = canary.dynamic_stable_scale && canary.scale_down_delay_seconds.is_some();
    InvalidSpec::unless(!has_both, "scaleDownDelaySeconds", "cannot be combined with dynamicStableScale")
}

/// Surge and unavailability in pods. One of them is always above zero, or nothing could move.
fn allowances(canary: &CanaryStrategy, replicas: i64) -> Result<(i64, i64), InvalidSpec> {
    let read = |field, value: &Option<Value>| allowance(field, value.as_ref(), Allowance::Percent(25));
    let (surge, unavailable) = (read("maxSurge", &canary.max_surge)?, read("maxUnavailable", &canary.max_unavailable)?);
    let can_move = surge.rounded_up(100) + unavailable.rounded_up(100) > 0;
    InvalidSpec::unless(can_move, "maxUnavailable", "cannot be 0 when maxSurge is")?;
    Ok(match (surge.rounded_up(replicas), unavailable.rounded_down(replicas)) {
        (0, 0) => (0, replicas.min(1)),
        (surge, unavailable) => (surge, unavailable.min(replicas)),
    })
}

fn background(analysis: &AnalysisUse, steps: usize) -> Result<usize, InvalidSpec> {
    check_analysis(analysis, "strategy.canary.analysis")?;
    let first = usize::try_from(analysis.starting_step).ok().filter(|first| *first < steps.max(1));
    first.ok_or_else(|| InvalidSpec::new("strategy.canary.analysis.startingStep", "must be the index of a step"))
}
