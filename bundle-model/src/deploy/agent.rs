//! The agent's own installation, and whose rights a bundle has.

use crate::{api::Options, object::ObjectId};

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
}
