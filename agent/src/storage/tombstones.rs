//! The ConfigMaps by which a hub tells a cluster to remove a bundle.

use bundle_model::{api::keys, hub::Tombstone};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::DynamicObject};

use crate::runtime::{
    cache::Cache,
    client::{ApiError, BOOKKEEPER, Effect, Endpoint, Key, Kube, to_json},
};

#[derive(PartialEq)]
pub struct Stored {
    pub tombstone: Tombstone,
    uid: String,
}

pub struct Tombstones {
    config_maps: Endpoint,
    pub cache: Cache<Stored>,
}

impl Tombstones {
    pub fn selector() -> String {
        format!("{}={}", keys::STORE, Tombstone::STORE)
    }

    pub fn watch(kube: &Kube, namespace: Option<&str>) -> Self {
        let config_maps = kube.endpoint::<ConfigMap>();
        let reduce = |object: DynamicObject| {
            let uid = object.uid().unwrap_or_default();
            Ok(Stored { tombstone: Tombstone::read(&to_json(object)?).ok_or(ApiError::Unreadable)?, uid })
        };
        Self { cache: Cache::watch("tombstones", config_maps.api(namespace), &Self::selector(), reduce), config_maps }
    }

    pub fn get(&self, namespace: &str, bundle: &str) -> Option<Tombstone> {
        self.cache.get(&Key::new(namespace, Tombstone::name(bundle))).map(|stored| stored.tombstone.clone())
    }

    pub async fn put(&self, namespace: &str, tombstone: &Tombstone) -> Result<(), ApiError> {
        if self.get(namespace, &tombstone.bundle).as_ref() != Some(tombstone) {
            self.cache
                .catch_up(&self.config_maps.apply(&tombstone.config_map(namespace), BOOKKEEPER, Effect::Real).await?)
                .await?;
        }
        Ok(())
    }

    pub async fn remove(&self, namespace: &str, bundle: &str) -> Result<(), ApiError> {
        let key = Key::new(namespace, Tombstone::name(bundle));
        let Some(stored) = self.cache.get(&key) else { return Ok(()) };
        self.config_maps.delete(&key, &stored.uid, None).await?;
        self.cache.catch_up_entry(&key, |cached| cached.uid != stored.uid).await
    }
}
