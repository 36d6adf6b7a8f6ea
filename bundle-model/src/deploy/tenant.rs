//! Whose rights a bundle has.

use super::Agent;
use crate::api::Options;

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
}
