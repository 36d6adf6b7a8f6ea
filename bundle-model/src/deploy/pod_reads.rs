//! The ConfigMaps and Secrets that the containers of a workload read, and where its spec names them.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::Value;

use crate::object::{Lookup, ObjectId};

/// Where most workloads, a CronJob and a Pod have their pod spec.
const POD_SPECS: [&str; 3] = ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec", "/spec"];
/// Where a pod spec names what its containers read. Credentials for images and volume drivers are not among these.
const REFERENCES: [(&str, &str); 8] = [
    ("ConfigMap", "volumes/*/configMap/name"),
    ("ConfigMap", "volumes/*/projected/sources/*/configMap/name"),
    ("ConfigMap", "containers|initContainers/*/env/*/valueFrom/configMapKeyRef/name"),
    ("ConfigMap", "containers|initContainers/*/envFrom/*/configMapRef/name"),
    ("Secret", "volumes/*/secret/secretName"),
    ("Secret", "volumes/*/projected/sources/*/secret/name"),
    ("Secret", "containers|initContainers/*/env/*/valueFrom/secretKeyRef/name"),
    ("Secret", "containers|initContainers/*/envFrom/*/secretRef/name"),
];

pub fn read_by(workload: &Value) -> BTreeSet<ObjectId> {
    references(workload).into_iter().map(|(id, _)| id).collect()
}

pub(super) fn rename_references(workload: &mut Value, id: &ObjectId, name: &str) {
    for (_, pointer) in references(workload).into_iter().filter(|(other, _)| other == id) {
        if let Some(reference) = workload.pointer_mut(&pointer) {
            *reference = name.into();
        }
    }
}

/// Each of the [`REFERENCES`] that a workload has: the object, and a pointer to its name.
fn references(workload: &Value) -> Vec<(ObjectId, String)> {
    let has_containers = |spec: &&str| workload.pointer(spec).is_some_and(|it| it["containers"].is_array());
    let Some(spec) = POD_SPECS.into_iter().find(has_containers) else { return Vec::new() };
    let below = |pointer: String, step: &str| match step {
        "*" => (0..workload.items(&pointer).len()).map(|index| format!("{pointer}/{index}")).collect_vec(),
        keys => keys.split('|').map(|key| format!("{pointer}/{key}")).collect(),
    };
    let of_path = |(kind, path): (&'static str, &str)| {
        let pointers = path.split('/').fold(vec![spec.to_owned()], |pointers, step| {
            pointers.into_iter().flat_map(|pointer| below(pointer, step)).collect()
        });
        let id =
            move |pointer: &str| ObjectId::new("", kind, workload.text("/metadata/namespace"), workload.text(pointer));
        pointers.into_iter().map(move |pointer| (id(&pointer), pointer))
    };
    REFERENCES.into_iter().flat_map(of_path).filter(|(id, _)| !id.name.is_empty()).collect()
}
