//! Checks a Rollout's spec, and makes a [`Policy`] of it.

mod blue_green;
mod canary;
mod fields;
mod headers;
mod pods;
mod steps;

pub(super) use canary::idle_fields;

use self::{
    fields::{bounded, seconds},
    pods::check_template,
};
use super::policy::Policy;
use crate::{
    api::{Rollout, WorkloadRef},
    invalid_spec::InvalidSpec,
    names,
};

impl Policy {
    pub fn of(rollout: &Rollout) -> Result<Self, InvalidSpec> {
        let policy = Self::ignoring_template(rollout)?;
        match &rollout.spec.workload_ref {
            Some(reference) if rollout.awaits_workload() => Err(reference.missing()),
            _ => check_template(&rollout.spec).map(|()| policy),
        }
    }

    /// For a Rollout whose workload may be somewhere that the caller cannot see.
    pub fn without_workload(rollout: &Rollout) -> Result<Self, InvalidSpec> {
        if rollout.awaits_workload() { Self::ignoring_template(rollout) } else { Self::of(rollout) }
    }

    pub(super) fn ignoring_template(rollout: &Rollout) -> Result<Self, InvalidSpec> {
        let spec = &rollout.spec;
        let name = rollout.metadata.name.as_deref().unwrap_or_default();
        InvalidSpec::unless(
            names::is_short_name(name),
            "metadata.name",
            "must be at most 63 lower-case letters, digits, dashes and dots",
        )?;
        InvalidSpec::if_any(&spec.other, "spec")?;
        InvalidSpec::if_any(&spec.strategy.other, "strategy")?;
        spec.workload_ref.as_ref().map(WorkloadRef::gvk).transpose()?;
        let replicas = bounded("spec.replicas", spec.replicas.unwrap_or(1))?;
        let deadline = seconds("spec.progressDeadlineSeconds", spec.progress_deadline_seconds, 600)?;
        let outlasts_readiness = deadline > seconds("spec.minReadySeconds", Some(spec.min_ready_seconds), 0)?;
        InvalidSpec::unless(outlasts_readiness, "spec.progressDeadlineSeconds", "must be more than minReadySeconds")?;
        match (&spec.strategy.canary, &spec.strategy.blue_green) {
            (Some(canary), None) => canary::policy(rollout, canary, replicas, deadline),
            (None, Some(blue_green)) => blue_green::policy(rollout, blue_green, replicas, deadline),
            _ => Err(InvalidSpec::new("strategy", "must have exactly one of canary and blueGreen")),
        }
    }
}
