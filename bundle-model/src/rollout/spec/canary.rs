//! Reads `strategy.canary`.

use std::time::Duration;

use serde_json::Value;

use super::{
    fields::{abort_delay, allowance, bounded, revision_limit, seconds, service},
    headers::header_routes,
    steps::{check_analysis, step},
};
use crate::{
    api::{AnalysisUse, CanaryStrategy, PingOrPong, Rollout, TrafficKind},
    budget::Allowance,
    invalid_spec::InvalidSpec,
    rollout::{
        policy::{PingPong, Policy, Step, Strategy},
        router::{Route, Subsets},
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
    let ping_pong = ping_pong(canary)?;
    let [stable_service, canary_service] = services(rollout, canary, &ping_pong);
    let mut routes = Route::all_of(rollout, canary, [stable_service, canary_service])?;
    if let PingPong::Fixed(of_alb) = &ping_pong {
        for route in routes.iter_mut().filter(|route| route.is_alb()) {
            [route.stable, route.canary] = of_alb.clone();
        }
    }
    let istio = canary.traffic_routing.as_ref().and_then(|routing| routing.istio.as_ref());
    let subsets = istio.map(Subsets::of).transpose()?.flatten();
    let goes_by_subset = |route: &Route| subsets.is_some() && route.object().kind == TrafficKind::VirtualService;
    let has_sides = routes.iter().all(|it| !it.stable.is_empty() && !it.canary.is_empty() || goes_by_subset(it));
    InvalidSpec::unless(has_sides, "trafficRouting", "needs stableService and canaryService")?;
    let full = routes.first().map_or(100, |route| route.full);
    check_routed_only(canary)?;
    let steps = canary.steps.iter().enumerate();
    let steps = steps.map(|(index, each)| step(each, &format!("{FIELD}.steps[{index}]"), full, !routes.is_empty()));
    let steps: Vec<Step> = steps.collect::<Result<_, _>>()?;
    let (surge, unavailable) = allowances(canary, replicas)?;
    let usual_delay = if canary.dynamic_stable_scale { 0 } else { 30 };
    Ok(Policy {
        stable_service: service("stableService", stable_service)?,
        canary_service: service("canaryService", canary_service)?,
        header_routes: header_routes(canary, &routes)?,
        strategy: if routes.is_empty() { Strategy::Basic } else { Strategy::Routed(routes) },
        ping_pong,
        subsets,
        dynamic: canary.dynamic_stable_scale,
        min_pods: bounded("minPodsPerReplicaSet", canary.min_pods_per_replica_set.unwrap_or(0))?.min(replicas),
        drain: seconds("drainSeconds", canary.drain_seconds, 30)?,
        scale_down_delay: seconds("scaleDownDelaySeconds", canary.scale_down_delay_seconds, usual_delay)?,
        delayed_revisions: revision_limit(canary.scale_down_delay_revision_limit)?,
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

fn ping_pong(canary: &CanaryStrategy) -> Result<PingPong, InvalidSpec> {
    let Some(pair) = &canary.ping_pong else { return Ok(PingPong::Off) };
    let (ping, pong) = (&pair.ping_service, &pair.pong_service);
    let are_named = service("pingService", ping)?.and(service("pongService", pong)?).is_some();
    let others = [&canary.stable_service, &canary.canary_service];
    let are_distinct = ping != pong && !others.contains(&ping) && !others.contains(&pong);
    InvalidSpec::unless(are_named && are_distinct, "pingPong", "needs two Services of its own")?;
    let routing =
        canary.traffic_routing.as_ref().ok_or_else(|| InvalidSpec::new("pingPong", "needs trafficRouting"))?;
    let has_subsets = routing.istio.as_ref().is_some_and(|it| it.destination_rule.is_some());
    if others.iter().all(|name| name.is_empty()) && !has_subsets {
        InvalidSpec::unless(routing.nginx.is_none(), "pingPong", "cannot swap the Services of nginx")?;
        return Ok(PingPong::Swapping);
    }
    let problem = "can be combined with stableService, canaryService or subsets only under alb";
    InvalidSpec::unless(routing.alb.is_some(), "pingPong", problem)?;
    Ok(PingPong::Fixed([pong.clone(), ping.clone()]))
}

/// The Service that the stable side has now, and the canary side's. Either may be empty.
fn services<'a>(rollout: &Rollout, canary: &'a CanaryStrategy, ping_pong: &PingPong) -> [&'a str; 2] {
    let stable = rollout.status.as_ref().and_then(|status| status.canary.stable_ping_pong);
    match canary.ping_pong.as_ref().filter(|_| *ping_pong == PingPong::Swapping) {
        None => [&canary.stable_service, &canary.canary_service],
        Some(pair) if stable == Some(PingOrPong::Ping) => [&pair.ping_service, &pair.pong_service],
        Some(pair) => [&pair.pong_service, &pair.ping_service],
    }
}

/// The fields that are set and have no effect without a router. Argo accepts these, and refuses the others.
pub(in crate::rollout) fn idle_fields(canary: &CanaryStrategy) -> impl Iterator<Item = &'static str> {
    let fields = [
        ("minPodsPerReplicaSet", canary.min_pods_per_replica_set),
        ("abortScaleDownDelaySeconds", canary.abort_scale_down_delay_seconds),
        ("scaleDownDelayRevisionLimit", canary.scale_down_delay_revision_limit),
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
