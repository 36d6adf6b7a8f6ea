//! Records that the agent keeps in ConfigMaps, one in each.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{api::keys, object::Lookup};

const FORMAT: &str = "1";

/// It must serialize to a map of strings, which becomes the ConfigMap's data.
pub trait Record: Serialize + DeserializeOwned {
    /// The value of the label [`keys::STORE`].
    const STORE: &str;
    /// The ConfigMap's name is this, followed by the subject.
    const PREFIX: &str;

    /// The name of what the record is about.
    fn subject(&self) -> &str;

    fn config_map(&self, namespace: &str) -> Value {
        let metadata = json!({
            "namespace": namespace,
            "name": format!("{}{}", Self::PREFIX, self.subject()),
            "labels": {keys::STORE: Self::STORE},
            "annotations": {keys::FORMAT: FORMAT},
        });
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": self})
    }

    /// Returns `None` for a ConfigMap that this release cannot read.
    fn read(config_map: &Value) -> Option<Self> {
        Self::deserialize(&config_map["data"]).ok().filter(|_| config_map.annotation(keys::FORMAT) == Some(FORMAT))
    }
}
