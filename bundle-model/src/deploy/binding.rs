//! What a RoleBinding or ClusterRoleBinding refers to.

use serde_json::Value;

use crate::object::{Lookup, ObjectId};

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";

pub(super) fn role_of(id: &ObjectId, binding: &Value) -> ObjectId {
    let kind = binding.text("/roleRef/kind");
    let namespace = if kind == "Role" { &id.namespace } else { "" };
    ObjectId::new(RBAC, kind, namespace, binding.text("/roleRef/name"))
}

pub(super) fn accounts_of(id: &ObjectId, binding: &Value) -> impl Iterator<Item = ObjectId> {
    let accounts = binding.items("/subjects").iter().filter(|subject| subject["kind"] == "ServiceAccount");
    accounts.map(|subject| {
        let namespace = subject["namespace"].as_str().unwrap_or(&id.namespace);
        ObjectId::new("", "ServiceAccount", namespace, subject.text("/name"))
    })
}
