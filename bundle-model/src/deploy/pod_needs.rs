//! The objects without which a pod cannot start.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::object::{Lookup, ObjectId};

/// The API group and kind of each object that a pod can need.
const CONFIG_MAP: (&str, &str) = ("", "ConfigMap");
const SECRET: (&str, &str) = ("", "Secret");
const CLAIM: (&str, &str) = ("", "PersistentVolumeClaim");
const ACCOUNT: (&str, &str) = ("", "ServiceAccount");
const RESOURCE_CLAIM: (&str, &str) = ("resource.k8s.io", "ResourceClaim");
const RESOURCE_CLAIM_TEMPLATE: (&str, &str) = ("resource.k8s.io", "ResourceClaimTemplate");
const PRIORITY_CLASS: (&str, &str) = ("scheduling.k8s.io", "PriorityClass");
const RUNTIME_CLASS: (&str, &str) = ("node.k8s.io", "RuntimeClass");

pub(super) fn can_be_needed(id: &ObjectId) -> bool {
    [CONFIG_MAP, SECRET, CLAIM, ACCOUNT, RESOURCE_CLAIM, RESOURCE_CLAIM_TEMPLATE, PRIORITY_CLASS, RUNTIME_CLASS]
        .contains(&id.group_kind())
}

/// What every pod spec in an object refers to. Specs are found by their shape, so that any workload kind is covered.
pub(super) fn needs_of(namespace: &str, object: &Value) -> BTreeSet<ObjectId> {
    let (mut open, mut needs) = (vec![&object["spec"], &object["data"]], BTreeSet::new());
    while let Some(value) = open.pop() {
        match value {
            Value::Object(map) if map.get("containers").is_some_and(Value::is_array) => {
                for (class, name) in references(value).into_iter().filter(|(_, name)| !name.is_empty()) {
                    let namespace = if [PRIORITY_CLASS, RUNTIME_CLASS].contains(&class) { "" } else { namespace };
                    needs.insert(ObjectId::new(class.0, class.1, namespace, name));
                }
            }
            Value::Object(map) => open.extend(map.values()),
            Value::Array(items) => open.extend(items),
            _ => {}
        }
    }
    needs
}

fn references(pod: &Value) -> Vec<((&'static str, &'static str), &str)> {
    let account = ["/serviceAccountName", "/serviceAccount"].map(|field| pod.text(field));
    let mut found = vec![
        (ACCOUNT, account.into_iter().find(|name| !name.is_empty()).unwrap_or("default")),
        (PRIORITY_CLASS, pod.text("/priorityClassName")),
        (RUNTIME_CLASS, pod.text("/runtimeClassName")),
    ];
    found.extend(pod.items("/imagePullSecrets").iter().map(|secret| (SECRET, secret.text("/name"))));
    for claim in pod.items("/resourceClaims") {
        found.push((RESOURCE_CLAIM, claim.text("/resourceClaimName")));
        found.push((RESOURCE_CLAIM_TEMPLATE, claim.text("/resourceClaimTemplateName")));
    }
    for volume in pod.items("/volumes") {
        found.push((CONFIG_MAP, volume.text("/configMap/name")));
        found.push((CLAIM, volume.text("/persistentVolumeClaim/claimName")));
        for source in volume.items("/projected/sources") {
            found.extend([(CONFIG_MAP, source.text("/configMap/name")), (SECRET, source.text("/secret/name"))]);
        }
        // Each volume plugin names its Secret in one of these ways.
        for plugin in volume.as_object().into_iter().flat_map(serde_json::Map::values) {
            let fields = ["/secretName", "/secretRef/name", "/nodePublishSecretRef/name"];
            found.extend(fields.map(|field| (SECRET, plugin.text(field))));
        }
    }
    for container in ["/initContainers", "/containers", "/ephemeralContainers"].iter().flat_map(|list| pod.items(list))
    {
        for variable in container.items("/env") {
            found.push((CONFIG_MAP, variable.text("/valueFrom/configMapKeyRef/name")));
            found.push((SECRET, variable.text("/valueFrom/secretKeyRef/name")));
        }
        for source in container.items("/envFrom") {
            found.extend([(CONFIG_MAP, source.text("/configMapRef/name")), (SECRET, source.text("/secretRef/name"))]);
        }
    }
    found
}
