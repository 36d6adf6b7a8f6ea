//! The objects that a Rollout owns or steers, as JSON.
//!
//! A steered Service or route carries the label [`STEERED`], which watches select on, and one
//! annotation for each Rollout that steers it. The deployer goes by those marks alone.

use kube_core::ResourceExt;
use serde_json::{Map, Value, json};

use super::{Pod, ReferenceFault, Set, router::Route};
use crate::{
    api::{Rollout, Time},
    digest::sha256_hex,
    metadata::child_metadata,
    object::{Lookup, set},
    readiness::condition_with,
};

/// Label on a ReplicaSet, its pods and a Service's selector. The name is Argo's, which queries rely on.
pub const HASH: &str = "rollouts-pod-template-hash";
/// Label on a ReplicaSet or an AnalysisRun: the Rollout that owns it.
pub const ROLLOUT: &str = "ballast.dev/rollout";
pub const STEERED: &str = "ballast.dev/steered";
pub const FINALIZER: &str = "ballast.dev/release-traffic";
const STEERED_BY: &str = "rollout.ballast.dev/";
/// Annotation on a Service: its own selector, while part of that would not match the revision that it selects.
const OWN_SELECTOR: &str = "ballast.dev/own-selector";
const REVISION: &str = "ballast.dev/revision";
const DIGEST: &str = "ballast.dev/template-digest";

/// Identifies a pod template. The prefix is the version of this method: a ReplicaSet is found again
/// by this value, so changing how it is computed would restart every pod.
pub fn template_digest(rollout: &Rollout) -> String {
    format!("1:{}", sha256_hex(json!(rollout.spec.template).to_string()))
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
}

pub fn read_set(object: &Value) -> Set {
    let count = |pointer| object.integer(pointer).unwrap_or(0);
    let failure = condition_with(object, "ReplicaFailure", "True").map(|condition| condition.text("/message"));
    Set {
        hash: object.label(HASH).unwrap_or_default().into(),
        digest: object.annotation(DIGEST).unwrap_or_default().into(),
        revision: object.annotation(REVISION).and_then(|revision| revision.parse::<u32>().ok()).map_or(0, i64::from),
        min_ready_seconds: count("/spec/minReadySeconds"),
        size: count("/spec/replicas"),
        pods: count("/status/replicas"),
        ready: count("/status/readyReplicas"),
        available: count("/status/availableReplicas"),
        // The message names a new pod on each attempt, which would rewrite the status as often.
        failure: failure.map(|text| text.split_once(" is forbidden: ").map_or(text, |(_, why)| why).into()),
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

/// The marks on a Service or route, each with the name of the Rollout that left it.
pub fn marks(object: &Value) -> impl Iterator<Item = (&str, &str)> {
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations.filter_map(|(key, mark)| Some((key.strip_prefix(STEERED_BY)?, mark.as_str()?)))
}

pub fn is_steered_by(object: &Value, rollout: &str) -> bool {
    marks(object).any(|(name, _)| name == rollout)
}

pub fn selected_hash(service: &Value) -> Option<&str> {
    service["spec"]["selector"][HASH].as_str()
}

/// Whether a Rollout can steer a Service.
pub fn check_service(service: &Value, rollout: &Rollout) -> Result<(), ReferenceFault> {
    let name = service.text("/metadata/name").to_owned();
    if let Some((other, _)) = marks(service).find(|(other, _)| *other != rollout.name_any()) {
        return Err(ReferenceFault::Taken { service: name, rollout: other.into() });
    }
    let labels = rollout.spec.template.get("metadata").map_or(&Value::Null, |metadata| &metadata["labels"]);
    let selects = service["spec"]["selector"].is_object()
        && own_selector(service).iter().all(|(key, value)| labels[key] == *value);
    if selects { Ok(()) } else { Err(ReferenceFault::Selector(name)) }
}

/// Points a Service at the pods of a ReplicaSet.
pub fn select(service: &mut Value, rollout: &str, replica_set: &Value) {
    pin(service, own_selector(service), &replica_set["spec"]["template"]["metadata"]["labels"]);
    mark(service, rollout, "selector");
}

fn own_selector(service: &Value) -> Map<String, Value> {
    let set_aside = service.annotation(OWN_SELECTOR).and_then(|json| serde_json::from_str(json).ok());
    let mut selector = set_aside.or_else(|| service["spec"]["selector"].as_object().cloned()).unwrap_or_default();
    selector.remove(HASH);
    selector
}

/// Selects the hash in `labels`. A push may change a label in the template and the selector at once;
/// the older revision lacks it, so that part of the selector is set aside until it fits.
fn pin(service: &mut Value, own: Map<String, Value>, labels: &Value) {
    let mut selector = own.clone();
    selector.retain(|key, value| labels[key] == *value);
    service.remove("/metadata/annotations", OWN_SELECTOR);
    if selector != own {
        set(service, &["metadata", "annotations", OWN_SELECTOR], Value::Object(own).to_string());
    }
    selector.insert(HASH.into(), labels[HASH].clone());
    set(service, &["spec", "selector"], selector);
}

pub fn weigh(object: &mut Value, rollout: &str, route: &Route, weight: i64) {
    route.write(object, weight);
    mark(object, rollout, &json!(route).to_string());
}

/// How a Rollout last steered a route.
pub fn marked_route(object: &Value, rollout: &str) -> Option<Route> {
    marks(object).find(|(name, _)| *name == rollout).and_then(|(_, mark)| serde_json::from_str(mark).ok())
}

fn mark(object: &mut Value, rollout: &str, mark: &str) {
    set(object, &["metadata", "labels", STEERED], "true");
    set(object, &["metadata", "annotations", &format!("{STEERED_BY}{rollout}")], mark);
}

/// Undoes [`select`] or [`weigh`].
pub fn unmark(object: &mut Value, rollout: &str) {
    let mark = object.remove("/metadata/annotations", &format!("{STEERED_BY}{rollout}")).unwrap_or_default();
    if let Ok(route) = serde_json::from_str::<Route>(mark.text("")) {
        route.write(object, 0);
    } else {
        let own = own_selector(object);
        set(object, &["spec", "selector"], own);
        object.remove("/metadata/annotations", OWN_SELECTOR);
    }
    if marks(object).next().is_none() {
        object.remove("/metadata/labels", STEERED);
    }
}

/// Lays what Rollouts own in a live Service or route over its Git version, so that an apply leaves
/// it be and a comparison does not see it.
pub fn overlay(desired: &mut Value, live: &Value) {
    for (_, mark) in marks(live) {
        if let Ok(route) = serde_json::from_str::<Route>(mark) {
            route.read(live).into_iter().for_each(|reading| route.write(desired, reading.weight));
        } else if selected_hash(live).is_some() && desired["spec"]["selector"].is_object() {
            pin(desired, own_selector(desired), &live["spec"]["selector"]);
        }
    }
}
