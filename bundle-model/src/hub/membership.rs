//! What the hub holds for a joined cluster. Its agent can report, and can change nothing that it is told.

use serde_json::{Value, json};

use crate::{api::keys, names};

/// The name of the account, its role and its lease, in the cluster's namespace.
pub const AGENT: &str = "agent";
pub(super) const RBAC: &str = "rbac.authorization.k8s.io";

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
pub(super) fn binding<'a>(metadata: &Value, role: &str, namespaces: impl IntoIterator<Item = &'a str>) -> Value {
    let subjects: Value = namespaces
        .into_iter()
        .map(|namespace| json!({"kind": "ServiceAccount", "namespace": namespace, "name": AGENT}))
        .collect();
    let role = json!({"apiGroup": RBAC, "kind": "Role", "name": role});
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects})
}
