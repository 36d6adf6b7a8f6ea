//! The order in which a bundle's objects are applied.

use super::Agent;
use crate::{
    manifest::Manifest,
    object::{Lookup, ObjectId},
};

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

/// The objects of one turn are applied at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub wave: i64,
    pub stage: Stage,
    /// Kubernetes treats it differently if another object of its stage is not there yet.
    is_dependent: bool,
}

impl Agent {
    pub fn turn_of(&self, manifest: &Manifest) -> Turn {
        let is_dependent = match manifest.id.group_kind() {
            // The token of an account that does not exist is deleted.
            ("", "Secret") => manifest.body.text("/type") == "kubernetes.io/service-account-token",
            // These are given the default class when they are created, and a claim a new volume if none fits.
            ("", "PersistentVolumeClaim") | ("networking.k8s.io", "Ingress")
            // A tenant may bind only a role that exists.
            | ("rbac.authorization.k8s.io", "RoleBinding" | "ClusterRoleBinding") => true,
            _ => false,
        };
        Turn { wave: manifest.wave, stage: self.stage_of(&manifest.id), is_dependent }
    }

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
