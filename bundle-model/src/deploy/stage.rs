//! The order in which objects are applied. They are pruned in reverse.

use std::collections::BTreeSet;

use super::{EntryState, Inventory};
use crate::{object::ObjectId, readiness::Health};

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

/// The agent's own installation.
#[derive(Clone, Debug)]
pub struct Agent {
    pub namespace: String,
    /// The name of its Deployment, ServiceAccount, roles and bindings.
    pub name: String,
    /// The namespaces of its GitRepos and BundleDeployments.
    pub work_namespaces: Vec<String>,
    /// No bundle may act with its rights.
    pub requires_account: bool,
}

impl Agent {
    /// Whether the agent would be stuck without this object.
    pub fn depends_on(&self, id: &ObjectId) -> bool {
        let is_named = id.name == self.name && (id.namespace.is_empty() || id.namespace == self.namespace);
        match id.group_kind() {
            ("apps", "Deployment") | ("", "ServiceAccount") | ("rbac.authorization.k8s.io", _) => is_named,
            ("", "Namespace") => id.name == self.namespace || self.work_namespaces.contains(&id.name),
            _ => id.is_crd() && matches!(id.name.split_once('.'), Some((_, "fleet.cattle.io" | "ballast.dev"))),
        }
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

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Apply these, in any order or all at once.
    Apply(Vec<ObjectId>),
    /// This definition is not established, so nothing later can be applied yet.
    AwaitDefinition(ObjectId),
    Done,
}

/// The earliest stage with objects to apply, leaving out those that are `set_aside`.
pub fn next_step(
    inventory: &Inventory,
    agent: &Agent,
    set_aside: &BTreeSet<ObjectId>,
    health: impl Fn(&ObjectId) -> Option<Health>,
) -> Step {
    let pending = || inventory.in_state(EntryState::Pending).map(|(id, _)| id).filter(|id| !set_aside.contains(id));
    let Some(stage) = pending().map(|id| agent.stage_of(id)).min() else { return Step::Done };
    let applied = inventory.entries.iter().filter(|(_, entry)| entry.is_applied());
    let mut definitions = applied.map(|(id, _)| id).filter(|id| id.is_crd() && stage > Stage::Foundations);
    match definitions.find(|id| health(id).is_some_and(|health| health != Health::Ready)) {
        Some(definition) => Step::AwaitDefinition(definition.clone()),
        None => Step::Apply(pending().filter(|id| agent.stage_of(id) == stage).cloned().collect()),
    }
}
