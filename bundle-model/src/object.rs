//! The identity of a Kubernetes object, and access to the JSON of one whose kind is not known in advance.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

/// An API version and a kind.
pub type Kind = (String, String);

/// Identifies an object whatever API version it is read through.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[display("{kind} {}", qualified_name(namespace, name))]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn namespace(name: &str) -> Self {
        Self::new("", "Namespace", "", name)
    }

    pub fn kind_in(&self, api_version: &str) -> Kind {
        (api_version.into(), self.kind.clone())
    }

    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub fn is_crd(&self) -> bool {
        self.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_namespace(&self) -> bool {
        self.group_kind() == ("", "Namespace")
    }

    /// The Rollout that a Deployment becomes under `canary:`, or the other way round.
    pub fn counterpart(&self) -> Option<Self> {
        let (group, kind) = match self.group_kind() {
            ("apps", "Deployment") => ("ballast.dev", "Rollout"),
            ("ballast.dev", "Rollout") => ("apps", "Deployment"),
            _ => return None,
        };
        Some(Self::new(group, kind, &self.namespace, &self.name))
    }

    pub fn is_storage(&self) -> bool {
        matches!(self.group_kind(), ("", "PersistentVolumeClaim" | "PersistentVolume"))
    }

    /// Whether it makes admission control check other objects.
    pub fn is_admission_policy(&self) -> bool {
        let engines = ["kyverno.io", "gatekeeper.sh", "policies.kubewarden.io"];
        self.group == "admissionregistration.k8s.io"
            || engines.iter().any(|engine| self.group.ends_with(engine)) && !self.kind.ends_with("Exception")
    }

    pub fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }

    pub fn is_built_in(&self) -> bool {
        is_built_in(&self.group)
    }
}

/// `namespace/name`, or just the name of a cluster-scoped object.
pub fn qualified_name(namespace: &str, name: &str) -> String {
    crate::path::join(namespace, name)
}

/// The group of `apps/v1`. It is empty for `v1`.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether the API server itself serves a group, with no CustomResourceDefinition.
pub fn is_built_in(group: &str) -> bool {
    const SERVED: [&str; 14] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| SERVED.contains(&name))
}

/// Reads by JSON pointer. What is absent, or of another type, reads as empty.
pub trait Lookup {
    fn text(&self, pointer: &str) -> &str;
    fn integer(&self, pointer: &str) -> Option<i64>;
    fn items(&self, pointer: &str) -> &[Value];
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    /// An annotation that holds JSON. `None` if that is not of this type.
    fn json_annotation<T: DeserializeOwned>(&self, key: &str) -> Option<T>;
    /// Removes a map's entry, if there is one.
    fn remove(&mut self, pointer: &str, key: &str) -> Option<Value>;
}

impl Lookup for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn integer(&self, pointer: &str) -> Option<i64> {
        self.pointer(pointer)?.as_i64()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn json_annotation<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.annotation(key)?).ok()
    }

    fn remove(&mut self, pointer: &str, key: &str) -> Option<Value> {
        self.pointer_mut(pointer)?.as_object_mut()?.remove(key)
    }
}

/// The statuses of a pod's init containers, then of its other containers.
pub(crate) fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.items("/status/initContainerStatuses").iter().chain(pod.items("/status/containerStatuses"))
}

/// Sets a nested field, creating maps on the way and replacing whatever else stands there.
pub fn set(object: &mut Value, keys: &[&str], value: impl Into<Value>) {
    let mut field = object;
    for key in keys {
        if !field.is_object() {
            *field = Value::Object(Map::new());
        }
        field = &mut field[*key];
    }
    *field = value.into();
}

/// Lays one value over another: maps merge at every depth, and anything else is replaced.
pub fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => merge_maps(base, over),
        (base, over) => *base = over.clone(),
    }
}

pub fn merge_maps(base: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        merge(base.entry(key).or_insert(Value::Null), value);
    }
}

/// [`merge_maps`] for a map that is passed by value.
pub fn merged(mut base: Map<String, Value>, over: &Map<String, Value>) -> Map<String, Value> {
    merge_maps(&mut base, over);
    base
}
