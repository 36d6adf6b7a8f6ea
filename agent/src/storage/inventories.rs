//! Inventories, each in a Secret in the agent's namespace.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::keys::{FORMAT, STORE},
    deploy::Inventory,
    secret_words::SecretWords,
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use super::{blobs::STORED_FOR, collection::selector};
use crate::runtime::{
    cache::Cache,
    client::{ApiError, BOOKKEEPER, Endpoint, Key, Kube, to_json},
    masking,
};

const PREFIX: &str = "inventory-";
const DATA: &str = "inventory";

#[derive(PartialEq)]
pub struct Stored {
    pub bundle: String,
    uid: String,
    resource_version: String,
    /// An error if it cannot be decoded. Treating it as empty would orphan its objects.
    pub inventory: Result<Arc<Inventory>, String>,
}

impl Stored {
    pub fn secret_words(&self) -> SecretWords {
        self.inventory.as_ref().map(|inventory| inventory.secret_words.clone()).unwrap_or_default()
    }

    pub fn is_of_removed_bundle(&self) -> bool {
        self.inventory.as_ref().is_ok_and(|inventory| inventory.removed.is_some())
    }
}

pub struct Inventories {
    secrets: Endpoint,
    namespace: String,
    pub cache: Cache<Stored>,
}

impl Inventories {
    pub fn watch(kube: &Kube, namespace: &str) -> Self {
        let secrets = kube.endpoint::<Secret>();
        // Here, so that the log is masked before anything can act on the inventory.
        let reduce = |object: DynamicObject| {
            decode(to_json(object)?).inspect(|stored| masking::set(&stored.bundle, stored.secret_words()))
        };
        let cache = Cache::watch("inventories", secrets.api(Some(namespace)), &selector("inventory"), reduce);
        cache.on_change(|change| {
            if let (Some(gone), None) = (change.old, change.new) {
                masking::set(&gone.bundle, SecretWords::default());
            }
        });
        Self { secrets, namespace: namespace.into(), cache }
    }

    pub fn key(&self, bundle: &str) -> Key {
        Key::new(&self.namespace, format!("{PREFIX}{bundle}"))
    }

    /// The inverse of [`Self::key`].
    pub fn bundle_of(key: &Key) -> Option<&str> {
        key.name.strip_prefix(PREFIX)
    }

    /// Writes over exactly the version that was read, or where there was none.
    pub async fn save(&self, bundle: &str, encoded: Vec<u8>, over: Option<&Stored>) -> Result<Arc<Stored>, ApiError> {
        let Key { namespace, name } = self.key(bundle);
        let secret = json!({
            "metadata": {
                "namespace": namespace,
                "name": name,
                "resourceVersion": over.map(|stored| &stored.resource_version),
                "labels": {STORE: "inventory", STORED_FOR: bundle},
                "annotations": {FORMAT: Inventory::FORMAT},
            },
            "type": "ballast.dev/inventory",
            "data": {DATA: ByteString(encoded)},
        });
        let reply = match over {
            Some(_) => self.secrets.replace(&secret, BOOKKEEPER).await?,
            None => self.secrets.create(&secret).await?,
        };
        self.cache.catch_up(&reply).await?;
        Ok(decode(reply)?.into())
    }

    pub async fn delete(&self, stored: &Stored) -> Result<(), ApiError> {
        let key = self.key(&stored.bundle);
        self.secrets.delete(&key, &stored.uid, Some(&stored.resource_version)).await?;
        self.cache.catch_up_entry(&key, |cached| cached.uid != stored.uid).await
    }
}

/// Every inventory, by bundle, with no watch.
pub async fn read_inventories(
    kube: &Kube,
    namespace: &str,
) -> Result<BTreeMap<String, Result<Arc<Inventory>, String>>, ApiError> {
    let secrets = kube.endpoint::<Secret>().list(namespace, &selector("inventory")).await?;
    secrets.into_iter().map(|secret| decode(secret).map(|stored| (stored.bundle, stored.inventory))).collect()
}

fn decode(json: serde_json::Value) -> Result<Stored, ApiError> {
    let secret: Secret = serde_json::from_value(json)?;
    let format = secret.annotations().get(FORMAT).map_or("", String::as_str);
    let bytes = secret.data.as_ref().and_then(|data| data.get(DATA)).map_or(&[][..], |bytes| &bytes.0);
    Ok(Stored {
        bundle: secret.labels().get(STORED_FOR).cloned().unwrap_or_default(),
        uid: secret.uid().unwrap_or_default(),
        resource_version: secret.resource_version().unwrap_or_default(),
        inventory: Inventory::decode(format, bytes).map(Arc::new).map_err(|error| error.to_string()),
    })
}
