//! What an agent runs as. Agents that differ in this cannot share a cluster: each would take the other's
//! BundleDeployments for its own, or keep it from the lease.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::object::Lookup;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// As `--role` takes it.
    pub role: String,
    pub namespace: String,
    /// Of a standalone agent.
    pub cluster_name: Option<String>,
    /// The Deployment that it is a pod of, if any.
    pub deployment: Option<String>,
}

impl Identity {
    /// Annotation on an agent's Lease: its holder's identity, as JSON.
    pub const ANNOTATION: &str = "ballast.dev/identity";

    /// A Deployment names its pods `<deployment>-<hash>-<suffix>`.
    pub fn deployment_of(pod: &str) -> Option<String> {
        pod.rsplitn(3, '-').nth(2).map(Into::into)
    }

    /// Describes the holder of a Lease, unless this agent, which holds leases as `name`, may take over from it.
    ///
    /// A pod of the same Deployment may: a rolling update that changes the flags starts it before it stops the old one.
    pub fn rival(&self, name: &str, lease: &Value) -> Option<String> {
        let (holder, namespace) = (lease.text("/spec/holderIdentity"), lease.text("/metadata/namespace"));
        let identity: Option<Self> = lease.json_annotation(Self::ANNOTATION);
        let is_compatible = |other: &Self| {
            (&other.role, &other.cluster_name) == (&self.role, &self.cluster_name)
                || self.deployment.is_some() && other.deployment == self.deployment
        };
        let may_follow = namespace == self.namespace && (holder == name || identity.as_ref().is_none_or(is_compatible));
        (!holder.is_empty() && !may_follow).then(|| match identity {
            Some(identity) => format!("{holder}, with {identity}"),
            None => format!("{holder}, in the namespace {namespace}"),
        })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--role {} --namespace {}", self.role, self.namespace)?;
        self.cluster_name.iter().try_for_each(|name| write!(f, " --cluster-name {name}"))
    }
}
