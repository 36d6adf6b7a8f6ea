//! Reads steps.

use std::time::Duration;

use serde_json::Value;

use super::fields::bounded;
use crate::{
    api::{AnalysisUse, CanaryStep},
    invalid_spec::InvalidSpec,
    names,
    rollout::policy::{FixedScale, Step},
};

pub(super) fn step(step: &CanaryStep, field: &str, full: i64, routed: bool) -> Result<Step, InvalidSpec> {
    InvalidSpec::if_any(&step.other, field)?;
    let weight = |weight| {
        InvalidSpec::unless((0..=full).contains(&weight), field, &format!("must have a weight from 0 to {full}"))
            .map(|()| weight)
    };
    let ambiguous = || {
        InvalidSpec::new(
            field,
            "must have exactly one of setWeight, pause, setCanaryScale, setHeaderRoute and analysis",
        )
    };
    match (step.set_weight, &step.pause, &step.set_canary_scale, &step.analysis) {
        (None, None, None, None) if step.set_header_route.is_some() => Ok(Step::HeaderRoute),
        _ if step.set_header_route.is_some() => Err(ambiguous()),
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
        _ => Err(ambiguous()),
    }
}

fn parse_duration(value: &Value) -> Option<Duration> {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    text.parse().ok().map(Duration::from_secs).or_else(|| humantime::parse_duration(&text).ok())
}

pub(super) fn check_analysis(analysis: &AnalysisUse, field: &str) -> Result<(), InvalidSpec> {
    InvalidSpec::if_any(&analysis.other, field)?;
    let are_named = analysis.templates.iter().all(|template| names::is_dns_subdomain(&template.template_name));
    InvalidSpec::unless(are_named && !analysis.templates.is_empty(), field, "must name its templates")
}
