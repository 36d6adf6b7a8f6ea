//! Data that the garbage collector would delete with its owner, such as the claims of a StatefulSet
//! with `whenDeleted: Delete`, or those of an operator's database. A StatefulSet's claims count even if it does not own
//! them, so that they are listed when it is pruned.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::stateful_set::is_claim_of;
use crate::{
    api::keys,
    object::{Lookup, ObjectId},
};

/// A claim, volume or Namespace that belongs to another object.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnedData {
    pub id: ObjectId,
    pub resource_version: String,
    pub owners: Vec<OwnerReference>,
    /// Its owners, their owners, and so on.
    pub ancestors: BTreeSet<Ancestor>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ancestor {
    pub uid: String,
    /// `<plural>.<group>`. Deleting the CustomResourceDefinition of this name deletes it too.
    pub definition: String,
}

pub fn owners_of(object: &Value) -> Vec<OwnerReference> {
    serde_json::from_value(object["metadata"]["ownerReferences"].clone()).unwrap_or_default()
}

/// Whether a claim is a pod's ephemeral volume, which is meant to end with the pod.
pub(super) fn is_ephemeral(object: &Value) -> bool {
    object.items("/metadata/ownerReferences").iter().any(|owner| owner["apiVersion"] == "v1" && owner["kind"] == "Pod")
}

impl OwnedData {
    /// `None` if it belongs to nothing: it has no owner, and none of the `stateful_sets` made it. The caller adds its owners to the ancestors.
    pub fn of(id: ObjectId, object: &Value, stateful_sets: &[Value]) -> Option<Self> {
        let makers = stateful_sets.iter().filter(|set| is_claim_of(set, &id));
        let ancestors: BTreeSet<Ancestor> =
            makers.map(|set| Ancestor { uid: set.text("/metadata/uid").into(), definition: String::new() }).collect();
        let (owners, resource_version) = (owners_of(object), object.text("/metadata/resourceVersion").into());
        let is_lasting = object.text("/metadata/deletionTimestamp").is_empty() && !is_ephemeral(object);
        let is_owned = !owners.is_empty() || !ancestors.is_empty();
        (is_lasting && is_owned).then_some(Self { id, resource_version, owners, ancestors })
    }

    /// A claim whose pod is about to be scaled away. `None` if it is being deleted already.
    pub(super) fn of_surplus(id: ObjectId, object: &Value) -> Option<Self> {
        let (owners, resource_version) = (owners_of(object), object.text("/metadata/resourceVersion").into());
        let data = Self { id, resource_version, owners, ancestors: BTreeSet::new() };
        object.text("/metadata/deletionTimestamp").is_empty().then_some(data)
    }

    pub(super) fn goes_with(&self, id: &ObjectId, uid: &str) -> bool {
        // What is in a Namespace goes with it whoever owns it, and has been judged as its contents.
        let is_inside = id.is_namespace() && self.id.namespace == id.name;
        !is_inside && self.ancestors.iter().any(|it| it.uid == uid || id.is_crd() && it.definition == id.name)
    }

    /// The Namespace that is made an owner as well, because it outlasts the others.
    pub fn lasting_owner(&self) -> &str {
        if self.id.namespace.is_empty() { "kube-system" } else { &self.id.namespace }
    }

    /// The patch of its metadata that releases it from the object with the UID `from`, and labels it for a bundle.
    /// Without `from`, it is released from an owner that it is about to be given.
    ///
    /// Removing the reference is not enough: the owner's controller may put it back before the owner is deleted. The
    /// garbage collector spares an object while any of its owners exists, so it is given one that stays.
    pub fn release(&self, from: Option<&str>, lasting_owner_uid: &str, bundle: Option<&str>) -> Value {
        let lasting = OwnerReference {
            api_version: "v1".into(),
            kind: "Namespace".into(),
            name: self.lasting_owner().into(),
            uid: lasting_owner_uid.into(),
            ..OwnerReference::default()
        };
        let others = self.owners.iter().filter(|owner| Some(owner.uid.as_str()) != from && owner.uid != lasting.uid);
        let mut metadata = json!({});
        if from.is_none() || !self.owners.is_empty() {
            metadata["ownerReferences"] = json!(others.chain([&lasting]).collect::<Vec<_>>());
        }
        if let Some(bundle) = bundle {
            metadata["labels"] = json!({keys::OWNER: bundle});
        }
        metadata
    }
}
