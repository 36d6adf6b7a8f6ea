//! Which workload an autoscaler scales, and within what range.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::keys,
    manifest::Manifest,
    object::{Lookup, ObjectId, group_of},
};

const HPA: (&str, &str) = ("autoscaling", "HorizontalPodAutoscaler");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Autoscaler {
    pub id: ObjectId,
    pub target: ObjectId,
    pub(super) min: i64,
    pub(super) max: i64,
}

impl Autoscaler {
    /// Reads any version of a HorizontalPodAutoscaler. One that KEDA made stands for its ScaledObject.
    pub fn of(object: &Value) -> Self {
        let (namespace, name) = (object.text("/metadata/namespace"), object.text("/metadata/name"));
        let target = target_of(namespace, &object["spec"]["scaleTargetRef"]);
        let by_name = || name.strip_prefix("keda-hpa-").filter(|_| object.annotation(keys::SET_ID).is_none());
        if let Some(maker) = object.label("scaledobject.keda.sh/name").or_else(by_name) {
            return Self::unbounded(ObjectId::new("keda.sh", "ScaledObject", namespace, maker), target);
        }
        let min = object.integer("/spec/minReplicas").unwrap_or(1);
        let max = object.integer("/spec/maxReplicas").unwrap_or(min).max(min);
        Self { id: ObjectId::new(HPA.0, HPA.1, namespace, name), target, min, max }
    }

    /// A HorizontalPodAutoscaler, any custom resource that names a workload to scale as one does, or a Rollout that
    /// scales its `workloadRef` down.
    pub fn declared_by(Manifest { id, body, .. }: &Manifest) -> Option<Self> {
        let field = match id.group_kind() {
            HPA => return Some(Self::of(body)),
            _ if id.is_built_in() => return None,
            ("datadoghq.com", "DatadogPodAutoscaler") => "targetRef",
            ("ballast.dev" | "argoproj.io", "Rollout")
                if !matches!(body.text("/spec/workloadRef/scaleDown"), "" | "never") =>
            {
                "workloadRef"
            }
            _ => "scaleTargetRef",
        };
        let reference = body["spec"].get(field).filter(|it| !it.text("/name").is_empty())?;
        Some(Self::unbounded(id.clone(), target_of(&id.namespace, reference)))
    }

    /// Such an autoscaler also sets counts outside its stated range: when it is idle, paused or without metrics.
    fn unbounded(id: ObjectId, target: ObjectId) -> Self {
        Self { id, target, min: 0, max: i32::MAX.into() }
    }
}

/// What a Rollout's `workloadRef` names.
pub(super) fn referenced_workload(rollout: &Value) -> Option<ObjectId> {
    Some(target_of(rollout.text("/metadata/namespace"), rollout["spec"].get("workloadRef")?))
}

/// KEDA takes a target without a kind for a Deployment, and one without an API version for a kind of `apps`.
fn target_of(namespace: &str, reference: &Value) -> ObjectId {
    let or = |field, default| Some(reference.text(field)).filter(|it| !it.is_empty()).unwrap_or(default);
    ObjectId::new(group_of(or("/apiVersion", "apps/v1")), or("/kind", "Deployment"), namespace, reference.text("/name"))
}
