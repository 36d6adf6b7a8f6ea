//! Watches and writes the ConfigMaps of one kind of [`Record`]: tombstones or indexes.

use std::sync::Arc;

use bundle_model::{api::keys, record::Record};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::DynamicObject};

use crate::runtime::{
    cache::Cache,
    client::{ApiError, BOOKKEEPER, Effect, Endpoint, Key, Kube, to_json},
};

pub struct Records<R> {
    config_maps: Endpoint,
    pub cache: Cache<Stored<R>>,
}

#[derive(PartialEq)]
pub struct Stored<R> {
    pub record: Arc<R>,
    uid: String,
}

impl<R: Record + PartialEq + Send + Sync + 'static> Records<R> {
    fn selector() -> String {
        format!("{}={}", keys::STORE, R::STORE)
    }

    fn key(namespace: &str, subject: &str) -> Key {
        Key::new(namespace, format!("{}{subject}", R::PREFIX))
    }

    pub fn watch(kube: &Kube, namespace: Option<&str>) -> Arc<Self> {
        let config_maps = kube.endpoint::<ConfigMap>();
        let reduce = |object: DynamicObject| {
            let uid = object.uid().unwrap_or_default();
            Ok(Stored { record: R::read(&to_json(object)?).ok_or(ApiError::Unreadable)?.into(), uid })
        };
        let cache = Cache::watch(R::STORE, config_maps.api(namespace), &Self::selector(), reduce);
        Arc::new(Self { config_maps, cache })
    }

    /// Asks the API server, and not a cache.
    pub async fn list(kube: &Kube, namespace: &str) -> Result<Vec<R>, ApiError> {
        Ok(kube.endpoint::<ConfigMap>().list(namespace, &Self::selector()).await?.iter().filter_map(R::read).collect())
    }

    pub fn get(&self, namespace: &str, subject: &str) -> Option<Arc<R>> {
        Some(self.cache.get(&Self::key(namespace, subject))?.record.clone())
    }

    pub fn all(&self) -> Vec<Arc<R>> {
        self.cache.all().iter().map(|stored| stored.record.clone()).collect()
    }

    /// Writes nothing if the record is unchanged.
    pub async fn put(&self, namespace: &str, record: &R) -> Result<(), ApiError> {
        if self.get(namespace, record.subject()).as_deref() == Some(record) {
            return Ok(());
        }
        self.cache
            .catch_up(&self.config_maps.apply(&record.config_map(namespace), BOOKKEEPER, Effect::Real).await?)
            .await
    }

    pub async fn remove(&self, namespace: &str, subject: &str) -> Result<(), ApiError> {
        let key = Self::key(namespace, subject);
        let Some(stored) = self.cache.get(&key) else { return Ok(()) };
        self.config_maps.delete(&key, &stored.uid, None).await?;
        self.cache.catch_up_entry(&key, |cached| cached.uid != stored.uid).await
    }
}
