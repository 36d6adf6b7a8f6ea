//! The agent's own installation, and what follows from it: whose rights a bundle has, and the order of applying.

use crate::{api::Options, object::ObjectId};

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

/// The account of every bundle that names none, if it exists.
pub const DEFAULT_ACCOUNT: &str = "fleet-default";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TenantError {
    #[error("serviceAccount must be set, since the agent runs with --require-service-account")]
    Required,
    #[error("serviceAccount must not be the agent's own, since the agent runs with --require-service-account")]
    AgentsOwn,
    #[error("serviceAccount: there is no ServiceAccount {name:?} in the namespace {namespace}")]
    Missing { namespace: String, name: String },
}

impl Agent {
    /// The user to impersonate, or `None` for the agent itself. `exists` knows the accounts of the agent's namespace.
    pub fn user_for(&self, options: &Options, exists: impl Fn(&str) -> bool) -> Result<Option<String>, TenantError> {
        let name = match options.service_account.as_str() {
            "" if self.requires_account => return Err(TenantError::Required),
            "" if exists(DEFAULT_ACCOUNT) => DEFAULT_ACCOUNT,
            "" => return Ok(None),
            name if self.requires_account && name == self.name => return Err(TenantError::AgentsOwn),
            name if exists(name) => name,
            name => return Err(TenantError::Missing { namespace: self.namespace.clone(), name: name.into() }),
        };
        Ok(Some(format!("system:serviceaccount:{}:{name}", self.namespace)))
    }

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
