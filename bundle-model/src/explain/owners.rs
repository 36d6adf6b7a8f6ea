//! Whose pod it is. Selectors cannot tell: a chart's hooks often carry the labels of its Deployment, and an operator's
//! resource has no selector at all.

use serde_json::Value;

use crate::{
    api::{ResourceRef, keys},
    object::Lookup,
};

/// A reference to one object, as an owner or as the subject of an Event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub object: ResourceRef,
    pub uid: String,
}

impl Link {
    pub fn new(reference: &Value, namespace: &str) -> Self {
        let [api_version, kind, name, uid] =
            ["/apiVersion", "/kind", "/name", "/uid"].map(|it| reference.text(it).into());
        Self { object: ResourceRef { api_version, kind, namespace: namespace.into(), name }, uid }
    }
}

/// What matters of a pod, or of an object above one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lineage {
    /// The bundle that deployed this very object.
    pub bundle: Option<String>,
    /// Its controller, or else its first owner.
    pub owner: Option<Link>,
    /// It has fewer pods than it should.
    pub lacks_pods: bool,
}

impl Lineage {
    pub fn of(object: &Value) -> Self {
        let owner = object.items("/metadata/ownerReferences").iter().min_by_key(|owner| owner["controller"] != true);
        let count = |field: &str| object.integer(field).unwrap_or_default();
        let lacks_pods = match object.text("/kind") {
            "DaemonSet" => count("/status/currentNumberScheduled") < count("/status/desiredNumberScheduled"),
            "Job" => count("/status/active") == 0 && object.text("/status/completionTime").is_empty(),
            _ => count("/status/replicas") < object.integer("/spec/replicas").unwrap_or(1),
        };
        Self {
            bundle: object.label(keys::OWNER).map(Into::into),
            owner: owner.map(|owner| Link::new(owner, object.text("/metadata/namespace"))),
            lacks_pods,
        }
    }
}
