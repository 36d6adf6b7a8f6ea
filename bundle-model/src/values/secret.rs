//! The part of a version that may be secret, and so travels in a Secret beside its BundleDeployment.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube_core::ResourceExt;
use serde_json::{Map, Value, json};

use crate::{api::BundleDeployment, digest::sha256_hex, manifest::Manifest, object::Lookup, record::stored_metadata};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ValuesSecret {
    pub values: Map<String, Value>,
    /// Of the `downstreamResources`.
    pub copies: Vec<Manifest>,
}

impl ValuesSecret {
    /// Fleet's type for the same Secret.
    const TYPE: &str = "fleet.cattle.io/bundle-deployment/v1alpha1";
    /// Annotation on the Secret: the `valuesHash` that it serves.
    pub const HASH: &str = "ballast.dev/values-hash";
    pub const STORE: &str = "values";

    fn entries(&self) -> BTreeMap<&'static str, String> {
        let copies = (!self.copies.is_empty()).then(|| ("resources", json!(self.copies).to_string()));
        copies.into_iter().chain([("values", json!(self.values).to_string())]).collect()
    }

    /// Whether a Secret can hold it.
    pub fn fits(&self) -> bool {
        self.entries().values().map(String::len).sum::<usize>() <= 1 << 20
    }

    /// Empty if there is nothing to carry.
    pub fn hash(&self) -> String {
        let content: String = self.entries().into_values().collect();
        if *self == Self::default() { String::new() } else { sha256_hex(content) }
    }

    /// The name of the Secret that keeps a BundleDeployment's values while they are being replaced. It is longer
    /// than any bundle's name.
    pub fn backup_name(bundle: &str) -> String {
        format!("{bundle}.previous.{}", sha256_hex(bundle))
    }

    pub fn secret(&self, deployment: &BundleDeployment) -> Value {
        let data: Value = self.entries().into_iter().map(|(key, json)| (key, BASE64_STANDARD.encode(json))).collect();
        let namespace = deployment.namespace().unwrap_or_default();
        let mut metadata = stored_metadata(&namespace, &deployment.name_any(), Self::STORE);
        metadata["annotations"][Self::HASH] = self.hash().into();
        json!({"apiVersion": "v1", "kind": "Secret", "type": Self::TYPE, "metadata": metadata, "data": data})
    }

    /// `None` unless the Secret holds exactly what the hash names.
    pub fn open(secret: &Value, hash: &str) -> Option<Self> {
        let json = |key| BASE64_STANDARD.decode(secret["data"].get(key)?.text("")).ok();
        let values_secret = Self {
            values: serde_json::from_slice(&json("values")?).ok()?,
            copies: json("resources").map_or(Some(Vec::new()), |copies| serde_json::from_slice(&copies).ok())?,
        };
        // The hash is of the bytes, since a number need not be written again as it was read.
        let bytes = [json("resources").unwrap_or_default(), json("values")?].concat();
        (sha256_hex(bytes) == hash).then_some(values_secret)
    }
}
