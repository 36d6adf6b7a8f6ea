//! The steps of a Rollout in words, and how far it has got.

use itertools::Itertools;
use serde_json::Value;

use crate::api::{CanaryScale, CanaryStep, Rollout};

#[derive(Debug, PartialEq, Eq)]
pub struct Step {
    pub text: String,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    Current,
    Ahead,
}

impl Step {
    /// No step of an aborted update is current, since a retry starts from the first.
    pub fn all_of(rollout: &Rollout) -> Vec<Self> {
        let (strategy, status) = (&rollout.spec_in_force().strategy, rollout.status.clone().unwrap_or_default());
        let routing = strategy.canary.as_ref().and_then(|it| it.traffic_routing.as_ref());
        let unit = routing
            .and_then(|it| it.max_traffic_weight)
            .filter(|full| *full != 100)
            .map_or("%".into(), |full| format!("/{full}"));
        let progress = |index: usize| match index {
            _ if status.abort || status.current_pod_hash.is_empty() => Progress::Ahead,
            _ if status.stable_rs == status.current_pod_hash || index < status.current_step_index => Progress::Done,
            _ if index == status.current_step_index => Progress::Current,
            _ => Progress::Ahead,
        };
        let steps = strategy.steps();
        steps
            .iter()
            .enumerate()
            .map(|(index, step)| Self {
                text: describe(step, &unit, strategy.blue_green.is_some()),
                progress: progress(index),
            })
            .collect()
    }
}

fn describe(step: &CanaryStep, unit: &str, is_blue_green: bool) -> String {
    match step {
        CanaryStep { set_weight: Some(0), .. } if is_blue_green => "Preview, with no traffic".into(),
        CanaryStep { set_weight: Some(_), .. } if is_blue_green => "Switch all traffic".into(),
        CanaryStep { set_weight: Some(weight), .. } => format!("{weight}{unit} of traffic"),
        CanaryStep { pause: Some(pause), .. } => match &pause.duration {
            None => "Pause until promoted".into(),
            Some(Value::String(text)) if text.parse::<u64>().is_err() => format!("Pause for {text}"),
            Some(seconds) => format!("Pause for {}s", seconds.to_string().trim_matches('"')),
        },
        CanaryStep { set_canary_scale: Some(scale), .. } => match scale {
            CanaryScale { replicas: Some(pods), .. } => format!("Scale the canary to {pods}"),
            CanaryScale { weight: Some(weight), .. } => format!("Scale the canary for {weight}{unit}"),
            _ => "Scale the canary with its traffic".into(),
        },
        CanaryStep { set_header_route: Some(route), .. } if route.matches.is_empty() => {
            format!("Remove the header route {}", route.name)
        }
        CanaryStep { set_header_route: Some(route), .. } => format!("Add the header route {}", route.name),
        CanaryStep { analysis: Some(analysis), .. } => {
            format!("Analysis {}", analysis.templates.iter().map(|it| &it.template_name).join(", "))
        }
        _ => "A step that is not valid".into(),
    }
}
