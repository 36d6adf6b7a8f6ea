//! A joined cluster's account, rights and token on the hub. Its agent can report status, and cannot change a spec.

use std::{collections::BTreeSet, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kube_core::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::{
    api::{Bundle, Time, keys},
    names,
    object::Lookup,
};

/// The name of the account, its role and its lease, in the cluster's namespace.
pub const AGENT: &str = "agent";
const RBAC: &str = "rbac.authorization.k8s.io";

pub struct Membership<'a> {
    pub workspace: &'a str,
    pub name: &'a str,
}

impl Membership<'_> {
    pub fn namespace(&self) -> String {
        names::cluster_namespace(self.workspace, self.name)
    }

    /// The namespace first.
    pub fn objects(&self) -> [Value; 5] {
        let namespace = self.namespace();
        let labels = json!({keys::CLUSTER: self.name, keys::CLUSTER_NAMESPACE: self.workspace});
        let lease = json!({"namespace": namespace, "name": AGENT, "labels": {keys::STORE: super::Heartbeat::STORE}});
        let metadata = json!({"namespace": namespace, "name": AGENT, "labels": labels});
        let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        let own = |mut rule: Value| {
            rule["resourceNames"] = json!([AGENT]);
            rule
        };
        let rules = [
            rule("fleet.cattle.io", "bundledeployments", &["list", "watch"]),
            rule("fleet.cattle.io", "bundledeployments/status", &["update"]),
            rule("", "secrets", &["get"]),
            rule("", "configmaps", &["list", "watch", "delete"]),
            own(rule("coordination.k8s.io", "leases", &["patch"])),
            own(rule("", "serviceaccounts/token", &["create"])),
        ];
        [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata, "automountServiceAccountToken": false}),
            json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}),
            binding(&metadata, AGENT, [namespace.as_str()]),
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": lease}),
        ]
    }
}

/// Binds a Role to the agents of the clusters that have these namespaces.
fn binding<'a>(metadata: &Value, role: &str, namespaces: impl IntoIterator<Item = &'a str>) -> Value {
    let account = |namespace| json!({"kind": "ServiceAccount", "namespace": namespace, "name": AGENT});
    let subjects: Value = namespaces.into_iter().map(account).collect();
    let role = json!({"apiGroup": RBAC, "kind": "Role", "name": role});
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects})
}

/// When to replace a token: after `longest`, or after a third of its life if that is sooner.
/// `None` if it is no ServiceAccount's token.
pub fn renewal_time(token: &str, longest: Duration) -> Option<Time> {
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    let instant = |claim| Some(Time::default() + Duration::from_secs(claims.integer(claim)?.try_into().ok()?));
    let (issued, expires) = (instant("/iat")?, instant("/exp")?);
    claims.text("/sub").starts_with("system:serviceaccount:").then(|| issued + longest.min(issued.until(expires) / 3))
}

/// The right to read one bundle's files. They are stored once, however many clusters there are.
#[derive(Debug, Default)]
pub struct Grant {
    /// The Secrets of every version that some cluster has or is to have.
    pub secrets: BTreeSet<String>,
    /// The namespaces of those clusters.
    pub readers: BTreeSet<String>,
}

impl Grant {
    pub const STORE: &str = "grant";

    /// A Role and its binding, which go when the Bundle does.
    pub fn objects(&self, bundle: &Bundle) -> [Value; 2] {
        let name = format!("ballast-files-{}", bundle.name_any());
        let metadata = json!({
            "namespace": bundle.namespace(),
            "name": name,
            "labels": {keys::BUNDLE_NAME: bundle.name_any(), keys::STORE: Self::STORE},
            "ownerReferences": bundle.owner_ref(&()).into_iter().collect::<Vec<_>>(),
        });
        // A rule that names no Secret would allow every one.
        let rule =
            json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": self.secrets});
        let rules = if self.secrets.is_empty() { json!([]) } else { json!([rule]) };
        [
            json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}),
            binding(&metadata, &name, self.readers.iter().map(String::as_str)),
        ]
    }
}
