//! The ReplicaSets and pods of a Rollout, as JSON.

use kube_core::ResourceExt;
use serde_json::{Value, json};

use super::{Pod, Set};
use crate::{
    api::{PodMetadata, Rollout, Time},
    digest::sha256_hex,
    metadata::child_metadata,
    object::{Lookup, set},
    readiness::condition_with,
};

/// Label on a ReplicaSet, its pods and a Service's selector. The name is Argo's, which queries rely on.
pub const HASH: &str = "rollouts-pod-template-hash";
/// Label on a ReplicaSet or an AnalysisRun: the Rollout that owns it.
pub const ROLLOUT: &str = "ballast.dev/rollout";
const REVISION: &str = "ballast.dev/revision";
const DIGEST: &str = "ballast.dev/template-digest";
/// Annotation on a pod and its template: the metadata of its side, so that this can be taken back.
const POD_METADATA: &str = "ballast.dev/pod-metadata";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Identifies a pod template. The prefix is the version of this method: a ReplicaSet is found again
/// by this value, so changing how it is computed would restart every pod.
pub fn template_digest(rollout: &Rollout) -> String {
    digest_of(&json!(rollout.spec.template))
}

fn digest_of(template: &Value) -> String {
    format!("1:{}", sha256_hex(template.to_string()))
}

/// A ReplicaSet's template, without what the Rollout has added to it.
pub fn own_template(replica_set: &Value) -> Value {
    let mut template = replica_set["spec"]["template"].clone();
    let patch = relabelling(&template, &PodMetadata::default());
    json_patch::merge(&mut template, &patch);
    avoid(&mut template, None);
    for (parent, key) in
        [("/metadata/labels", HASH), ("/metadata/annotations", POD_METADATA), ("/metadata", "creationTimestamp")]
    {
        template.remove(parent, key);
    }
    let lists = [REQUIRED, PREFERRED].map(|list| ("/spec/affinity/podAntiAffinity", list));
    let maps = [("/spec/affinity", "podAntiAffinity"), ("/spec", "affinity"), ("/metadata", "annotations")];
    for (parent, key) in lists.into_iter().chain(maps) {
        if template.pointer(&format!("{parent}/{key}")).is_some_and(|it| *it == json!([]) || *it == json!({})) {
            template.remove(parent, key);
        }
    }
    template
}

/// The hash that a new ReplicaSet for the template gets.
pub fn hash_of(rollout: &Rollout) -> String {
    let collisions = rollout.status.as_ref().map_or(0, |status| status.collision_count);
    sha256_hex(format!("{}/{collisions}", template_digest(rollout)))[..10].to_owned()
}

pub(super) fn step_hash(rollout: &Rollout) -> String {
    sha256_hex(json!(rollout.spec.strategy.steps()).to_string())[..10].to_owned()
}

pub fn set_name(rollout: &Rollout, hash: &str) -> String {
    format!("{}-{hash}", rollout.name_any())
}

pub fn new_set(rollout: &Rollout, hash: &str, revision: i64) -> Value {
    let spec = json!({"replicas": 0, "selector": rollout.spec.selector, "template": rollout.spec.template});
    let mut object = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "spec": spec});
    set(&mut object, &["spec", "selector", "matchLabels", HASH], hash);
    set(&mut object, &["spec", "template", "metadata", "labels", HASH], hash);
    object["metadata"] = child_metadata(rollout, &set_name(rollout, hash));
    object["metadata"]["labels"] = object["spec"]["template"]["metadata"]["labels"].clone();
    set(&mut object, &["metadata", "annotations", DIGEST], template_digest(rollout));
    revise(&mut object, rollout, revision);
    object
}

pub fn revise(object: &mut Value, rollout: &Rollout, revision: i64) {
    set(object, &["metadata", "labels", ROLLOUT], rollout.name_any());
    set(object, &["metadata", "annotations", REVISION], revision.to_string());
    set(object, &["spec", "minReadySeconds"], rollout.spec.min_ready_seconds);
    let stable = rollout.status.as_ref().map(|status| status.stable_rs.as_str()).unwrap_or_default();
    if !stable.is_empty() && object.label(HASH) != Some(stable) {
        avoid(&mut object["spec"]["template"], anti_affinity(rollout, stable).as_ref());
    }
}

/// The term that keeps pods off the nodes of the stable revision, and the list that it belongs in.
fn anti_affinity(rollout: &Rollout, stable: &str) -> Option<(&'static str, Value)> {
    let selector = json!({"matchExpressions": [{"key": HASH, "operator": "In", "values": [stable]}]});
    let term = json!({"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"});
    Some(match &rollout.spec.strategy.anti_affinity()?.preferred_during_scheduling_ignored_during_execution {
        Some(preferred) => (PREFERRED, json!({"weight": preferred.weight, "podAffinityTerm": term})),
        None => (REQUIRED, term),
    })
}

/// Gives a template such a term, in place of any that it had.
fn avoid(template: &mut Value, wanted: Option<&(&str, Value)>) {
    for list in [REQUIRED, PREFERRED] {
        let is_ours = |it: &Value| {
            let test = &it.get("podAffinityTerm").unwrap_or(it)["labelSelector"]["matchExpressions"];
            test.text("/0/key") == HASH && test.text("/0/operator") == "In"
        };
        let before = template["spec"]["affinity"]["podAntiAffinity"][list].items("");
        let ours = wanted.iter().filter(|(key, _)| *key == list).map(|(_, term)| term);
        let after: Vec<Value> = before.iter().filter(|it| !is_ours(it)).chain(ours).cloned().collect();
        if after != before {
            set(template, &["spec", "affinity", "podAntiAffinity", list], after);
        }
    }
}

/// Of a pod or a pod template.
pub fn pod_metadata(object: &Value) -> Option<PodMetadata> {
    object.json_annotation(POD_METADATA)
}

/// The merge patch that gives a pod or a pod template this metadata, in place of what it was given before.
pub fn relabelling(object: &Value, wanted: &PodMetadata) -> Value {
    let (before, mut patch) = (pod_metadata(object).unwrap_or_default(), Value::Null);
    for (map, old, new) in
        [("labels", &before.labels, &wanted.labels), ("annotations", &before.annotations, &wanted.annotations)]
    {
        old.keys().chain(new.keys()).for_each(|key| set(&mut patch, &["metadata", map, key], new.get(key).cloned()));
    }
    set(&mut patch, &["metadata", "annotations", POD_METADATA], json!(wanted).to_string());
    patch
}

pub fn relabel(replica_set: &mut Value, wanted: &PodMetadata) {
    let template = &mut replica_set["spec"]["template"];
    let patch = relabelling(template, wanted);
    json_patch::merge(template, &patch);
}

pub fn read_set(object: &Value) -> Set {
    let count = |pointer| object.integer(pointer).unwrap_or(0);
    let failure = condition_with(object, "ReplicaFailure", "True").map(|condition| condition.text("/message"));
    Set {
        hash: object.label(HASH).unwrap_or_default().into(),
        digest: object.annotation(DIGEST).unwrap_or_default().into(),
        stored_digest: digest_of(&own_template(object)),
        revision: object.annotation(REVISION).and_then(|revision| revision.parse::<u32>().ok()).map_or(0, i64::from),
        min_ready_seconds: count("/spec/minReadySeconds"),
        size: count("/spec/replicas"),
        pods: count("/status/replicas"),
        ready: count("/status/readyReplicas"),
        available: count("/status/availableReplicas"),
        // The message names a new pod on each attempt, which would rewrite the status as often.
        failure: failure.map(|text| text.split_once(" is forbidden: ").map_or(text, |(_, why)| why).into()),
        pod_metadata: pod_metadata(&object["spec"]["template"]),
        has_stale_pods: false,
    }
}

/// `None` for a pod that is being deleted.
pub fn read_pod(object: &Value) -> Option<Pod> {
    object.text("/metadata/deletionTimestamp").is_empty().then(|| Pod {
        name: object.text("/metadata/name").into(),
        hash: object.label(HASH).unwrap_or_default().into(),
        ready: condition_with(object, "Ready", "True").is_some(),
        created_at: Time::parse(object.text("/metadata/creationTimestamp")).unwrap_or_default(),
    })
}
