//! The Services and routes that a Rollout steers, as JSON.
//!
//! Each carries the label [`STEERED`], which watches select on, and one annotation for each Rollout that steers it.
//! The deployer goes by those marks alone.

use kube_core::ResourceExt;
use serde_json::{Map, Value, json};

use super::{ReferenceFault, objects::HASH, router::Route};
use crate::{
    api::Rollout,
    object::{Lookup, set},
};

pub const STEERED: &str = "ballast.dev/steered";
pub const FINALIZER: &str = "ballast.dev/release-traffic";
const STEERED_BY: &str = "rollout.ballast.dev/";
/// Annotation on a Service: its own selector, while part of that would not match the revision that it selects.
const OWN_SELECTOR: &str = "ballast.dev/own-selector";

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
