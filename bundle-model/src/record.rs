//! Records that the agent keeps in ConfigMaps, one in each.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{api::keys, object::Lookup};

pub(crate) const FORMAT: &str = "1";

/// It must serialize to a map of strings, which becomes the ConfigMap's data.
pub trait Record: Serialize + DeserializeOwned {
    /// The value of the label [`keys::STORE`].
    const STORE: &str;
    /// The ConfigMap's name is this, followed by the subject.
    const PREFIX: &str;

    /// The name of what the record is about.
    fn subject(&self) -> &str;

    /// The namespace that the record acts on, if it names one.
    fn namespace(&self) -> Option<&str> {
        None
    }

    fn config_map(&self, namespace: &str) -> Value {
        let metadata = stored_metadata(namespace, &format!("{}{}", Self::PREFIX, self.subject()), Self::STORE);
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": self})
    }

    /// Returns `None` for a ConfigMap that this release cannot read, or that is not in the record's place. Whoever may
    /// write ConfigMaps in one namespace must not act on another.
    fn read(config_map: &Value) -> Option<Self> {
        let record = Self::deserialize(&config_map["data"]).ok()?;
        let is_in_place = config_map.text("/metadata/name").strip_prefix(Self::PREFIX) == Some(record.subject())
            && record.namespace().is_none_or(|namespace| namespace == config_map.text("/metadata/namespace"));
        (is_in_place && config_map.annotation(keys::FORMAT) == Some(FORMAT)).then_some(record)
    }
}

/// The metadata of a ConfigMap or Secret in which the agent stores something.
pub(crate) fn stored_metadata(namespace: &str, name: &str, store: &str) -> Value {
    json!({"namespace": namespace, "name": name, "labels": {keys::STORE: store}, "annotations": {keys::FORMAT: FORMAT}})
}
