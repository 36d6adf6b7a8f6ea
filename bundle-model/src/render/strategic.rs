//! Kubernetes' strategic merge patch. Maps merge; so do the lists of built-in kinds that have a merge key.

use serde_json::{Map, Value};

use crate::object::Lookup;

/// Merging takes time in the square of this.
const MAX_ITEMS: usize = 2000;

const BY_NAME: [&str; 10] = [
    "containers",
    "env",
    "ephemeralContainers",
    "initContainers",
    "matchConditions",
    "resourceClaims",
    "schedulingGates",
    "variables",
    "volumes",
    "webhooks",
];

enum ListRule {
    Replace,
    ByKey(&'static str),
    Union,
}

/// The field names of the built-in kinds are regular enough to stand in for their schemas.
fn rule(kind: &str, parent: &str, field: &str) -> ListRule {
    ListRule::ByKey(match (parent, field) {
        ("containers" | "initContainers" | "ephemeralContainers", "ports") => "containerPort",
        ("spec", "ports") if kind == "Service" => "port",
        (_, "volumeMounts") => "mountPath",
        (_, "volumeDevices") => "devicePath",
        (_, "hostAliases") => "ip",
        (_, "topologySpreadConstraints") => "topologyKey",
        (_, "ownerReferences") => "uid",
        ("spec", "imagePullSecrets") | ("", "secrets") => "name",
        _ if BY_NAME.contains(&field) => "name",
        ("metadata", "finalizers") => return ListRule::Union,
        _ => return ListRule::Replace,
    })
}

pub(super) fn merge(object: &mut Value, patch: &Value) -> Result<(), String> {
    let kind = object.text("/kind").to_owned();
    Merger { kind: &kind }.value(object, patch, "", "")
}

struct Merger<'a> {
    kind: &'a str,
}

impl Merger<'_> {
    fn value(&self, base: &mut Value, patch: &Value, parent: &str, field: &str) -> Result<(), String> {
        *base = match (base.take(), patch) {
            (Value::Object(map), Value::Object(changes)) if patch.text("/$patch") != "replace" => {
                self.map(map, changes, field)?.into()
            }
            (_, Value::Object(changes)) => self.map(Map::new(), changes, field)?.into(),
            (Value::Array(items), Value::Array(changes)) => self.list(items, changes, parent, field)?.into(),
            (_, Value::Array(changes)) => self.list(Vec::new(), changes, parent, field)?.into(),
            _ => patch.clone(),
        };
        Ok(())
    }

    fn map(
        &self,
        mut map: Map<String, Value>,
        changes: &Map<String, Value>,
        field: &str,
    ) -> Result<Map<String, Value>, String> {
        for (key, change) in changes {
            if let Some(list) = key.strip_prefix("$deleteFromPrimitiveList/") {
                if let Some(Value::Array(items)) = map.get_mut(list) {
                    items.retain(|item| !change.items("").contains(item));
                }
            } else if key == "$retainKeys" {
                map.retain(|kept, _| change.items("").iter().any(|named| named == kept));
            } else if change.is_null() {
                map.remove(key);
            } else if change.text("/$patch") == "delete" {
                map.insert(key.clone(), Map::new().into());
            } else if !key.starts_with('$') {
                self.value(map.entry(key).or_insert(Value::Null), change, field, key)?;
            }
        }
        Ok(map)
    }

    fn list(&self, mut items: Vec<Value>, changes: &[Value], parent: &str, field: &str) -> Result<Vec<Value>, String> {
        let is_marker = |change: &&Value| change.text("/$patch") == "replace";
        let key = match rule(self.kind, parent, field) {
            ListRule::ByKey(key) if !changes.iter().any(|change| is_marker(&change)) => Some(key),
            ListRule::Union => None,
            _ => return Ok(changes.iter().filter(|change| !is_marker(change)).cloned().collect()),
        };
        if items.len() + changes.len() > MAX_ITEMS {
            return Err(format!("{field} has more than {MAX_ITEMS} items to merge"));
        }
        let identity = |item: &Value| key.map_or(Some(item), |key| item.get(key)).cloned();
        let original: Vec<Option<Value>> = items.iter().map(identity).collect();
        let mut patched = Vec::new();
        for change in changes {
            let wanted = identity(change)
                .ok_or_else(|| format!("each item of {field} needs its {}", key.unwrap_or_default()))?;
            let index = items.iter().position(|item| identity(item).as_ref() == Some(&wanted));
            let mut item = index.map(|index| items.remove(index)).unwrap_or_default();
            if change.text("/$patch") != "delete" {
                self.value(&mut item, change, parent, field)?;
                patched.push(item);
            }
        }
        // Patched items keep the patch's order. An untouched one precedes only those that it preceded before.
        let position = |item: &Value| original.iter().position(|known| *known == identity(item));
        let precedes =
            |untouched: &Value, patched: &Value| position(patched).is_some_and(|at| position(untouched) < Some(at));
        Ok(itertools::Itertools::merge_by(items.into_iter(), patched, precedes).collect())
    }
}
