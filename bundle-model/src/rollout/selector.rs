//! What chooses the pods of a side: a Service, or a subset of a DestinationRule.

use kube_core::ResourceExt;
use serde_json::{Map, Value};

use super::{ReferenceFault, Side, marks::Mark, objects::HASH, router::Subsets};
use crate::{
    api::{Rollout, TrafficKind, TrafficObject},
    object::{Lookup, set},
};

/// Annotation on a Service: its own selector, while part of that would not match the revision that it selects.
const OWN_SELECTOR: &str = "ballast.dev/own-selector";
/// Annotation on a Service: the selector as the Rollout last wrote it. It tells an edit from a change in Git.
const PINNED_SELECTOR: &str = "ballast.dev/pinned-selector";

#[derive(Clone, Copy, Debug)]
pub enum Selector<'a> {
    Service(&'a str),
    Subset(&'a Subsets, Side),
}

impl Selector<'_> {
    pub fn object(self) -> TrafficObject {
        match self {
            Self::Service(name) => TrafficObject::new(TrafficKind::Service, name),
            Self::Subset(subsets, _) => TrafficObject::new(TrafficKind::DestinationRule, &subsets.destination_rule),
        }
    }

    pub(super) fn mark(self) -> Mark {
        match self {
            Self::Service(_) => Mark::Selector,
            Self::Subset(subsets, _) => Mark::Subsets(subsets.clone()),
        }
    }

    /// The revision that it selects. With none, it selects every pod.
    pub fn selected(self, object: &Value) -> Option<&str> {
        match self {
            Self::Service(_) => selected_hash(object),
            Self::Subset(subsets, side) => object.pointer(&subsets.find(object, side)?)?["labels"][HASH].as_str(),
        }
    }

    /// Whether it is a Service that selects a revision, and lacks [`PINNED_SELECTOR`].
    pub(super) fn is_unrecorded(self, object: &Value) -> bool {
        matches!(self, Self::Service(_))
            && selected_hash(object).is_some()
            && object.annotation(PINNED_SELECTOR).is_none()
    }

    /// Whether a Rollout can steer it.
    pub(super) fn check(self, object: &Value, rollout: &Rollout) -> Result<(), ReferenceFault> {
        if let Some((other, _)) = Mark::all(object).find(|(other, _)| other.name != rollout.name_any()) {
            return Err(ReferenceFault::Taken { object: self.object(), rollout: other.name.into() });
        }
        match self {
            Self::Service(name) => {
                let labels = rollout.spec.template.get("metadata").map_or(&Value::Null, |it| &it["labels"]);
                let selects = object["spec"]["selector"].is_object()
                    && own_selector(object).iter().all(|(key, value)| labels[key] == *value);
                if selects || rollout.awaits_workload() { Ok(()) } else { Err(ReferenceFault::Selector(name.into())) }
            }
            Self::Subset(subsets, side) => subsets.find(object, side).map(drop).ok_or_else(|| ReferenceFault::Subset {
                rule: subsets.destination_rule.clone(),
                subset: subsets.name(side).into(),
            }),
        }
    }

    /// Points it at the pods of a ReplicaSet.
    pub fn select(self, object: &mut Value, rollout: &Rollout, replica_set: &Value) {
        let labels = &replica_set["spec"]["template"]["metadata"]["labels"];
        match self {
            Self::Service(_) => {
                pin(object, labels);
                let pinned = object["spec"]["selector"].to_string();
                set(object, &["metadata", "annotations", PINNED_SELECTOR], pinned);
            }
            Self::Subset(subsets, side) => label_subset(object, subsets, side, labels[HASH].as_str()),
        }
        self.mark().leave(object, rollout);
    }
}

pub(super) fn selected_hash(service: &Value) -> Option<&str> {
    service["spec"]["selector"][HASH].as_str()
}

/// The labels that the selected revision is known to have.
pub(super) fn selected_labels(service: &Value) -> Value {
    let pinned = service.annotation(PINNED_SELECTOR).and_then(|json| serde_json::from_str::<Value>(json).ok());
    let pinned = pinned.filter(|pinned| pinned[HASH].as_str() == selected_hash(service));
    pinned.unwrap_or_else(|| service["spec"]["selector"].clone())
}

fn own_selector(service: &Value) -> Map<String, Value> {
    let set_aside = service.annotation(OWN_SELECTOR).and_then(|json| serde_json::from_str(json).ok());
    let mut selector = set_aside.or_else(|| service["spec"]["selector"].as_object().cloned()).unwrap_or_default();
    selector.remove(HASH);
    selector
}

/// Selects the hash in `labels`. A push may change a label in the template and the selector at once;
/// the older revision lacks it, so that part of the selector is set aside until it fits.
pub(super) fn pin(service: &mut Value, labels: &Value) {
    let own = own_selector(service);
    let mut selector = own.clone();
    selector.retain(|key, value| labels[key] == *value);
    service.remove("/metadata/annotations", OWN_SELECTOR);
    if selector != own {
        set(service, &["metadata", "annotations", OWN_SELECTOR], Value::Object(own).to_string());
    }
    selector.insert(HASH.into(), labels[HASH].clone());
    set(service, &["spec", "selector"], selector);
}

/// Undoes [`pin`].
pub(super) fn unpin(service: &mut Value) {
    let own = own_selector(service);
    set(service, &["spec", "selector"], own);
    service.remove("/metadata/annotations", OWN_SELECTOR);
    service.remove("/metadata/annotations", PINNED_SELECTOR);
}

/// With no hash, the subset is as its user wrote it.
pub(super) fn label_subset(rule: &mut Value, subsets: &Subsets, side: Side, hash: Option<&str>) {
    let Some(subset) = subsets.find(rule, side).and_then(|pointer| rule.pointer_mut(&pointer)) else { return };
    if let Some(hash) = hash {
        set(subset, &["labels", HASH], hash);
    } else if subset.remove("/labels", HASH).is_some() && subset["labels"].as_object().is_some_and(Map::is_empty) {
        subset.remove("", "labels");
    }
}
