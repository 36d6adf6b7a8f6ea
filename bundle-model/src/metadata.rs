//! Metadata that one resource passes on to another: labels, annotations and ownership.

use std::collections::BTreeMap;

use itertools::Itertools;
use kube_core::{ObjectMeta, Resource, ResourceExt};
use serde_json::{Value, json};

/// Annotations that list the keys which were passed on, so that they can be taken back.
const LABELS: &str = "ballast.dev/inherited-labels";
const ANNOTATIONS: &str = "ballast.dev/inherited-annotations";

/// Replaces what was passed on before. Other keys stay: if one set by an admission webhook were removed, the
/// webhook would add it again, and the object would be rewritten for ever.
pub(crate) fn inherit(
    metadata: &mut ObjectMeta,
    labels: &BTreeMap<String, String>,
    annotations: &BTreeMap<String, String>,
) {
    let mut own = metadata.annotations.take().unwrap_or_default();
    let before = [LABELS, ANNOTATIONS].map(|list| own.remove(list).unwrap_or_default());
    for (map, listed, new) in
        [(metadata.labels.get_or_insert_default(), &before[0], labels), (&mut own, &before[1], annotations)]
    {
        map.retain(|key, _| !listed.split(',').contains(key.as_str()));
        map.extend(new.clone());
    }
    let lists = [(LABELS, labels), (ANNOTATIONS, annotations)].into_iter().filter(|(_, map)| !map.is_empty());
    own.extend(lists.map(|(list, map)| (list.into(), map.keys().join(","))));
    metadata.annotations = Some(own).filter(|own| !own.is_empty());
}

/// The metadata of an object that is deleted with its owner.
pub(crate) fn child_metadata<K: Resource<DynamicType = ()>>(owner: &K, name: &str) -> Value {
    json!({"name": name, "namespace": owner.namespace(), "ownerReferences": owner.controller_owner_ref(&()).as_slice()})
}
