//! `managedFields`: which parts of an object a field manager owns.
//!
//! A field set is a tree. Its keys are `f:<name>` for a map's entry, `k:<json>` for the list item with
//! those key fields, `v:<json>` for a member of a set, and `.` for the node itself.

use serde_json::{Map, Value};

use crate::{api::keys::FIELD_MANAGER, object::Lookup};

/// The entries of `managedFields` for the object itself, not for a subresource.
pub(super) fn managers(object: &Value) -> impl Iterator<Item = &Value> {
    object.items("/metadata/managedFields").iter().filter(|entry| entry.text("/subresource").is_empty())
}

pub(super) fn is_our_apply(entry: &Value) -> bool {
    entry.text("/manager") == FIELD_MANAGER && entry.text("/operation") == "Apply"
}

/// Whether an entry records a write of ours other than an apply.
pub(super) fn is_our_update(entry: &Value) -> bool {
    entry.text("/manager") == FIELD_MANAGER && !is_our_apply(entry)
}

/// The field managers of Flux and Argo CD. They may still be running, so their objects are not adopted unasked.
const GITOPS_CONTROLLERS: [&str; 4] =
    ["argocd-application-controller", "argocd-controller", "helm-controller", "kustomize-controller"];

pub(super) fn is_gitops_controller(entry: &Value) -> bool {
    GITOPS_CONTROLLERS.contains(&entry.text("/manager"))
}

/// The fields that our applies own, but for the replica count, which is compared on its own.
pub(super) fn compared(object: &Value) -> Value {
    let mut fields = ours(object).cloned().unwrap_or_else(|| Map::new().into());
    if object.integer("/spec/replicas").is_some() {
        fields.remove("/f:spec", "f:replicas");
        if fields.get("f:spec").is_some_and(is_leaf) {
            fields.remove("", "f:spec");
        }
    }
    fields
}

pub(super) fn owns_replicas(object: &Value) -> bool {
    ours(object).is_some_and(|fields| fields.pointer("/f:spec/f:replicas").is_some())
}

pub(crate) fn ours(object: &Value) -> Option<&Value> {
    managers(object).find(|entry| is_our_apply(entry))?.get("fieldsV1")
}

/// Whether the set stands for a whole value.
pub(crate) fn is_leaf(fields: &Value) -> bool {
    fields.as_object().is_none_or(|children| children.keys().all(|key| key == "."))
}

/// The map entries that a set names, with the set of each.
pub(super) fn named(fields: &Value) -> impl Iterator<Item = (&str, &Value)> {
    prefixed(fields, "f:")
}

/// The list items that a set names: what selects each, and its set.
pub(crate) fn items(fields: &Value) -> impl Iterator<Item = (Value, &Value)> {
    prefixed(fields, "k:")
        .chain(prefixed(fields, "v:"))
        .filter_map(|(json, inner)| Some((serde_json::from_str(json).ok()?, inner)))
}

fn prefixed<'a>(fields: &'a Value, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
    fields.as_object().into_iter().flatten().filter_map(move |(key, inner)| Some((key.strip_prefix(prefix)?, inner)))
}

/// A value cut down to a set of fields. Lists keep their order, since for some (`env`) it has meaning.
pub(super) fn project(value: &Value, fields: &Value) -> Value {
    match value {
        _ if is_leaf(fields) => value.clone(),
        Value::Object(map) => {
            named(fields).filter_map(|(key, inner)| Some((key, project(map.get(key)?, inner)))).collect()
        }
        Value::Array(items) => {
            let selectors: Vec<(Value, &Value)> = self::items(fields).collect();
            let owned = |item| Some(project(item, selectors.iter().find(|(key, _)| selects(key, item))?.1));
            items.iter().filter_map(owned).collect()
        }
        _ => value.clone(),
    }
}

/// Removes the fields that `former` has and none of the `owners` does, as an apply that no longer names them would.
pub(super) fn remove_abandoned(value: &mut Value, former: &Value, owners: &[&Value]) {
    let is_whole = |inner: &Value| is_leaf(inner) || inner.get(".").is_some();
    match value {
        Value::Object(map) => {
            for (key, inner) in named(former) {
                let below: Vec<&Value> = owners.iter().filter_map(|owner| owner.get(format!("f:{key}"))).collect();
                if below.is_empty() && is_whole(inner) {
                    map.remove(key);
                } else if let Some(child) = map.get_mut(key) {
                    remove_abandoned(child, inner, &below);
                }
            }
        }
        Value::Array(list) => {
            for (selector, inner) in items(former) {
                let same = owners.iter().flat_map(|owner| items(owner)).filter(|(other, _)| *other == selector);
                let below: Vec<&Value> = same.map(|(_, inner)| inner).collect();
                list.retain(|item| !below.is_empty() || !selects(&selector, item));
                for item in list.iter_mut().filter(|item| selects(&selector, item)) {
                    remove_abandoned(item, inner, &below);
                }
            }
        }
        _ => {}
    }
}

pub(crate) fn selects(selector: &Value, item: &Value) -> bool {
    match selector {
        // A key field that the server defaulted for the selector may be absent from a custom resource.
        Value::Object(keys) => keys.iter().all(|(key, value)| item.get(key).is_none_or(|own| own == value)),
        member => member == item,
    }
}
