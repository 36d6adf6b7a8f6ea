//! `workloadRef`: a Rollout that takes its template from another workload, and may take over from that.

use std::borrow::Cow;

use kube_core::GroupVersionKind;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{LabelSelector, Rollout, ScaleDown, WorkloadRef},
    invalid_spec::InvalidSpec,
    names,
    object::{Lookup, group_of},
};

const FIELD: &str = "spec.workloadRef";

/// What the planner is told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Workload {
    pub generation: i64,
    pub size: i64,
}

impl Workload {
    pub fn of(object: &Value) -> Self {
        let count = |pointer| object.integer(pointer).unwrap_or(0);
        Self { generation: count("/metadata/generation"), size: count("/spec/replicas") }
    }
}

impl WorkloadRef {
    pub fn gvk(&self) -> Result<GroupVersionKind, InvalidSpec> {
        let is_known = matches!(
            (self.api_version.as_str(), self.kind.as_str()),
            ("apps/v1", "Deployment" | "ReplicaSet") | ("v1", "PodTemplate")
        );
        let is_named = is_known && names::is_dns_subdomain(&self.name);
        InvalidSpec::unless(
            is_named,
            FIELD,
            "must name a Deployment or ReplicaSet of apps/v1, or a PodTemplate of v1",
        )?;
        let can_shrink = self.scale_down == ScaleDown::Never || self.kind == "Deployment";
        InvalidSpec::unless(can_shrink, FIELD, "can scale down only a Deployment")?;
        Ok(GroupVersionKind::gvk(group_of(&self.api_version), "v1", &self.kind))
    }

    pub(super) fn missing(&self) -> InvalidSpec {
        InvalidSpec::new(FIELD, &format!("names the {} {}, which does not exist", self.kind, self.name))
    }
}

impl Rollout {
    /// Whether its template has yet to be taken from its workload.
    pub fn awaits_workload(&self) -> bool {
        self.spec.workload_ref.is_some() && self.spec.template.is_empty()
    }

    pub fn with_workload(&self, workload: Option<&Value>) -> Cow<'_, Self> {
        let Some(workload) = workload.filter(|_| self.awaits_workload()) else { return Cow::Borrowed(self) };
        // A PodTemplate has no spec.
        let (spec, mut rollout) = (workload.get("spec").unwrap_or(workload), self.clone());
        rollout.spec.template = spec["template"].as_object().cloned().unwrap_or_default();
        rollout.spec.selector =
            rollout.spec.selector.or_else(|| LabelSelector::deserialize(spec.get("selector")?).ok());
        Cow::Owned(rollout)
    }
}
