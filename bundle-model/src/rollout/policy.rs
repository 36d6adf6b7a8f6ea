//! A Rollout's spec, checked and with its defaults filled in.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::{Side, router::Route};
use crate::{
    api::{AnalysisUse, CanaryStep, CanaryStrategy, Rollout, RolloutSpec, TrafficKind, TrafficObject},
    budget::Allowance,
    invalid_spec::InvalidSpec,
    names,
    object::Lookup,
};

const CANARY: &str = "strategy.canary";
/// Keeps every product of a count and a weight far inside 64 bits.
const LARGEST: i64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Weight(i64),
    Pause(Option<Duration>),
    /// `None` follows the weight again.
    Scale(Option<FixedScale>),
    Analysis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FixedScale {
    Pods(i64),
    Weight(i64),
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub replicas: i64,
    /// The weight of all traffic.
    pub full: i64,
    pub steps: Vec<Step>,
    pub surge: i64,
    pub unavailable: i64,
    pub stable_service: Option<String>,
    pub canary_service: Option<String>,
    pub route: Option<Route>,
    pub dynamic: bool,
    pub min_pods: i64,
    pub drain: Duration,
    pub scale_down_delay: Duration,
    /// `None` keeps aborted pods for ever.
    pub abort_delay: Option<Duration>,
    pub deadline: Duration,
    /// The step at which the background analysis starts, if there is one.
    pub background_from: Option<usize>,
}

impl Policy {
    pub fn of(rollout: &Rollout) -> Result<Self, InvalidSpec> {
        let policy = Self::ignoring_template(rollout)?;
        check_template(&rollout.spec).map(|()| policy)
    }

    pub(super) fn ignoring_template(rollout: &Rollout) -> Result<Self, InvalidSpec> {
        let spec = &rollout.spec;
        let name = rollout.metadata.name.as_deref().unwrap_or_default();
        InvalidSpec::unless(names::is_short_name(name), "metadata.name", "must be at most 63 characters")?;
        InvalidSpec::if_any(&spec.other, "spec")?;
        InvalidSpec::if_any(&spec.strategy.other, "strategy")?;
        let canary = spec.strategy.canary.as_ref().ok_or_else(|| InvalidSpec::new(CANARY, "is required"))?;
        InvalidSpec::if_any(&canary.other, CANARY)?;

        let replicas = bounded("spec.replicas", spec.replicas.unwrap_or(1))?;
        let routing = canary.traffic_routing.as_ref();
        let route =
            routing.map(|routing| Route::of(routing, canary, rollout.metadata.namespace.as_deref())).transpose()?;
        let full = route.as_ref().map_or(100, |route| route.full);
        check_routed_only(canary)?;
        let steps = canary.steps.iter().enumerate();
        let steps = steps.map(|(index, each)| step(each, &format!("{CANARY}.steps[{index}]"), full, route.is_some()));
        let steps: Vec<Step> = steps.collect::<Result<_, _>>()?;
        let (surge, unavailable) = allowances(canary, replicas)?;

        let seconds = |field, value: Option<i64>, default| {
            bounded(field, value.unwrap_or(default)).map(|n| Duration::from_secs(n.unsigned_abs()))
        };
        let usual_delay = if canary.dynamic_stable_scale { 0 } else { 30 };
        let abort_delay = seconds("abortScaleDownDelaySeconds", canary.abort_scale_down_delay_seconds, usual_delay)?;
        let deadline = seconds("spec.progressDeadlineSeconds", spec.progress_deadline_seconds, 600)?;
        let outlasts_readiness = deadline > seconds("spec.minReadySeconds", Some(spec.min_ready_seconds), 0)?;
        InvalidSpec::unless(outlasts_readiness, "spec.progressDeadlineSeconds", "must be more than minReadySeconds")?;
        Ok(Self {
            stable_service: service("stableService", &canary.stable_service)?,
            canary_service: service("canaryService", &canary.canary_service)?,
            dynamic: canary.dynamic_stable_scale,
            min_pods: bounded("minPodsPerReplicaSet", canary.min_pods_per_replica_set.unwrap_or(0))?.min(replicas),
            drain: seconds("drainSeconds", canary.drain_seconds, 30)?,
            scale_down_delay: seconds("scaleDownDelaySeconds", canary.scale_down_delay_seconds, usual_delay)?,
            abort_delay: (canary.abort_scale_down_delay_seconds != Some(0)).then_some(abort_delay),
            background_from: canary.analysis.as_ref().map(|analysis| background(analysis, steps.len())).transpose()?,
            replicas,
            full,
            steps,
            surge,
            unavailable,
            route,
            deadline,
        })
    }

    /// The pods that a share of the traffic needs.
    pub fn need(&self, share: i64) -> i64 {
        (self.replicas * share.min(self.full) + self.full - 1) / self.full
    }

    /// The share that some pods can carry.
    pub fn capacity(&self, pods: i64) -> i64 {
        (self.full * pods).checked_div(self.replicas).map_or(self.full, |share| share.min(self.full))
    }

    /// The weight in force at a step: the latest so far, and everything after the last step.
    pub fn weight_at(&self, index: usize) -> i64 {
        let Some(so_far) = self.steps.get(..=index) else { return self.full };
        let weight = |step: &Step| if let Step::Weight(weight) = step { Some(*weight) } else { None };
        so_far.iter().rev().find_map(weight).unwrap_or(0)
    }

    /// Whether a step is a pause that only a person ends.
    pub fn awaits_promotion_at(&self, index: usize) -> bool {
        self.steps.get(index) == Some(&Step::Pause(None))
    }

    pub fn service(&self, side: Side) -> Option<TrafficObject> {
        let name = if side == Side::Stable { &self.stable_service } else { &self.canary_service };
        Some(TrafficObject { kind: TrafficKind::Service, name: name.clone()? })
    }

    /// The Services and the route that the spec names, sorted.
    pub fn steered(&self) -> Vec<TrafficObject> {
        let services = Side::BOTH.into_iter().filter_map(|side| self.service(side));
        itertools::sorted(services.chain(self.route.as_ref().map(Route::object))).collect()
    }
}

fn bounded(field: &str, value: i64) -> Result<i64, InvalidSpec> {
    InvalidSpec::unless((0..=LARGEST).contains(&value), field, "is negative or too large").map(|()| value)
}

fn service(field: &str, name: &str) -> Result<Option<String>, InvalidSpec> {
    InvalidSpec::unless(name.is_empty() || names::is_dns_label(name), field, "is not the name of a Service")?;
    Ok((!name.is_empty()).then(|| name.into()))
}

fn check_template(spec: &RolloutSpec) -> Result<(), InvalidSpec> {
    InvalidSpec::unless(!spec.template.is_empty(), "spec.template", "is required")?;
    let selector = spec.selector.as_ref().filter(|selector| !crate::api::is_zero(*selector));
    let labels = spec.template.get("metadata").and_then(|metadata| metadata["labels"].as_object());
    let labels: BTreeMap<_, _> =
        labels.into_iter().flatten().map(|(key, value)| (key.clone(), value.text("").into())).collect();
    let selects_template = selector.is_some_and(|selector| selector.matches(&labels));
    InvalidSpec::unless(selects_template, "spec.selector", "must match the template's labels")
}

/// The fields that are set and have no effect without a router. Argo accepts these, and refuses the others.
pub(super) fn idle_fields(canary: &CanaryStrategy) -> impl Iterator<Item = &'static str> {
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
    let read = |field, value: &Option<Value>| {
        let allowance = value.as_ref().map_or(Some(Allowance::Percent(25)), Allowance::parse);
        allowance.ok_or_else(|| InvalidSpec::new(field, "must be a number or a percentage"))
    };
    let (surge, unavailable) = (read("maxSurge", &canary.max_surge)?, read("maxUnavailable", &canary.max_unavailable)?);
    let can_move = surge.rounded_up(100) + unavailable.rounded_up(100) > 0;
    InvalidSpec::unless(can_move, "maxUnavailable", "cannot be 0 when maxSurge is")?;
    Ok(match (surge.rounded_up(replicas), unavailable.rounded_down(replicas)) {
        (0, 0) => (0, replicas.min(1)),
        (surge, unavailable) => (surge, unavailable.min(replicas)),
    })
}

fn step(step: &CanaryStep, field: &str, full: i64, routed: bool) -> Result<Step, InvalidSpec> {
    InvalidSpec::if_any(&step.other, field)?;
    let weight = |weight| {
        InvalidSpec::unless((0..=full).contains(&weight), field, &format!("must have a weight from 0 to {full}"))
            .map(|()| weight)
    };
    match (step.set_weight, &step.pause, &step.set_canary_scale, &step.analysis) {
        (Some(share), None, None, None) => weight(share).map(Step::Weight),
        (None, Some(pause), None, None) => {
            InvalidSpec::if_any(&pause.other, &format!("{field}.pause"))?;
            let read = |value| {
                parse_duration(value).ok_or_else(|| InvalidSpec::new(field, "must have a duration such as 30s or 10m"))
            };
            pause.duration.as_ref().map(read).transpose().map(Step::Pause)
        }
        (None, None, Some(_), None) if !routed => {
            Err(InvalidSpec::new(&format!("{field}.setCanaryScale"), "needs trafficRouting"))
        }
        (None, None, Some(scale), None) => {
            Ok(Step::Scale(match (scale.replicas, scale.weight, scale.match_traffic_weight) {
                (Some(pods), None, false) => Some(FixedScale::Pods(bounded(field, pods)?)),
                (None, Some(share), false) => Some(FixedScale::Weight(weight(share)?)),
                (None, None, true) => None,
                _ => return Err(InvalidSpec::new(field, "must set one of replicas, weight and matchTrafficWeight")),
            }))
        }
        (None, None, None, Some(analysis)) => {
            check_analysis(analysis, &format!("{field}.analysis")).map(|()| Step::Analysis)
        }
        _ => Err(InvalidSpec::new(field, "must have exactly one of setWeight, pause, setCanaryScale and analysis")),
    }
}

fn parse_duration(value: &Value) -> Option<Duration> {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    text.parse().ok().map(Duration::from_secs).or_else(|| humantime::parse_duration(&text).ok())
}

fn check_analysis(analysis: &AnalysisUse, field: &str) -> Result<(), InvalidSpec> {
    InvalidSpec::if_any(&analysis.other, field)?;
    let are_named = analysis.templates.iter().all(|template| names::is_dns_subdomain(&template.template_name));
    InvalidSpec::unless(are_named && !analysis.templates.is_empty(), field, "must name its templates")
}

fn background(analysis: &AnalysisUse, steps: usize) -> Result<usize, InvalidSpec> {
    check_analysis(analysis, "strategy.canary.analysis")?;
    let first = usize::try_from(analysis.starting_step).ok().filter(|first| *first < steps.max(1));
    first.ok_or_else(|| InvalidSpec::new("strategy.canary.analysis.startingStep", "must be the index of a step"))
}
