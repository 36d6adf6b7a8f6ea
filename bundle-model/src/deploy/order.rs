//! The order in which a bundle's objects are applied.

use super::Agent;
use crate::object::ObjectId;

/// The order in which objects are applied. They are pruned in reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// CustomResourceDefinitions and Namespaces.
    Foundations,
    /// What pods need to start, and what must bind them from their first moment.
    Configuration,
    Workloads,
    /// After their operator, so that on removal it is still there to finalize them.
    CustomResources,
    /// After the routes and templates that they refer to.
    Rollouts,
    /// Webhooks and aggregated APIs, which would reject the rest until their own pods run.
    Interceptors,
    /// Applying this may end the agent.
    OwnDeployment,
}

impl Agent {
    pub fn stage_of(&self, id: &ObjectId) -> Stage {
        match id.group_kind() {
            _ if id.is_crd() || id.is_namespace() => Stage::Foundations,
            ("apps", "Deployment") if self.depends_on(id) => Stage::OwnDeployment,
            ("apps" | "batch" | "autoscaling", _) | ("", "Pod" | "ReplicationController") => Stage::Workloads,
            ("ballast.dev", "Rollout") => Stage::Rollouts,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Stage::Interceptors,
            _ if id.is_built_in() => Stage::Configuration,
            _ => Stage::CustomResources,
        }
    }
}
