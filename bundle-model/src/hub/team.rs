//! What a team may read in the namespace of a cluster, which it shares with other teams.
//!
//! RBAC cannot select by label, so the agent keeps a Role there that names the team's own BundleDeployments.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::{RoleBinding, Subject};
use kube_core::{ObjectMeta, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::{json::JsonString, serde_as};

use crate::{
    api::{Cluster, ClusterGroup, keys},
    record::Record,
};

const RBAC: &str = "rbac.authorization.k8s.io";
const TENANT: &str = "ballast-tenant";
const ROLES: [&str; 3] = ["ballast-viewer", "ballast-operator", TENANT];

/// Those whom a RoleBinding makes members of its namespace's team. Most bindings are for other roles, and make none.
#[derive(PartialEq)]
pub struct TeamBinding {
    pub members: Vec<Subject>,
    pub are_tenants: bool,
}

impl TeamBinding {
    pub fn of(binding: RoleBinding) -> Self {
        let RoleBinding { metadata, role_ref, subjects } = binding;
        let is_ours = role_ref.kind == "ClusterRole" && ROLES.contains(&role_ref.name.as_str());
        let qualified = |subject: Subject| match subject.kind.as_str() {
            "ServiceAccount" => {
                Subject { namespace: subject.namespace.clone().or(metadata.namespace.clone()), ..subject }
            }
            _ => subject,
        };
        let members = subjects.into_iter().flatten().filter(|_| is_ours).map(qualified).collect();
        Self { members, are_tenants: is_ours && role_ref.name == TENANT }
    }
}

pub struct TeamAccess<'a> {
    /// The namespace of the team's GitRepos.
    pub team: &'a str,
    pub cluster_namespace: &'a str,
    pub members: &'a [Subject],
    /// The names of the team's BundleDeployments there. It must not be empty, since a rule with no name allows every one.
    pub bundles: &'a BTreeSet<String>,
}

impl TeamAccess<'_> {
    pub const STORE: &'static str = "team";

    /// A Role and its binding.
    pub fn objects(&self) -> [Value; 2] {
        let name = format!("ballast-team-{}", self.team);
        let labels = json!({keys::BUNDLE_NAMESPACE: self.team, keys::STORE: Self::STORE});
        let metadata = json!({"namespace": self.cluster_namespace, "name": name, "labels": labels});
        let rules = json!([
            {"apiGroups": ["fleet.cattle.io"], "resources": ["bundledeployments"], "verbs": ["get"], "resourceNames": self.bundles},
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"], "resourceNames": [ClusterView::NAME]},
        ]);
        let role = json!({"apiGroup": RBAC, "kind": "Role", "name": name});
        [
            json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}),
            json!({"apiVersion": format!("{RBAC}/v1"), "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": self.members}),
        ]
    }
}

/// What `ballast diff` needs of a Cluster. It leaves out the status, which names every team's bundles. A team's fleet.yaml
/// can read all the rest through templates.
#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterView {
    #[serde_as(as = "JsonString")]
    pub cluster: Cluster,
    /// Those that it is in.
    #[serde_as(as = "JsonString")]
    pub groups: Vec<ClusterGroup>,
}

impl ClusterView {
    pub const NAME: &str = "cluster-view";

    pub fn of(cluster: &Cluster, groups: &[&ClusterGroup]) -> Self {
        let shown = |metadata: &ObjectMeta| {
            let ObjectMeta { name, namespace, labels, annotations, .. } = metadata.clone();
            ObjectMeta { name, namespace, labels, annotations, ..ObjectMeta::default() }
        };
        let own = groups.iter().filter(|group| group.contains(cluster));
        Self {
            cluster: Cluster {
                metadata: shown(&cluster.metadata),
                ..Cluster::new(&cluster.name_any(), cluster.spec.clone())
            },
            groups: own
                .map(|it| ClusterGroup { metadata: shown(&it.metadata), spec: it.spec.clone(), status: None })
                .collect(),
        }
    }
}

impl Record for ClusterView {
    const STORE: &str = "cluster-view";
    const PREFIX: &str = "";

    fn subject(&self) -> &str {
        Self::NAME
    }
}
