//! Watches and writes the ConfigMaps of one kind of [`Record`], such as indexes.

use std::sync::Arc;

use bundle_model::record::Record;
use k8s_openapi::api::core::v1::ConfigMap;

use super::collection::{Collection, selector};
use crate::runtime::client::{ApiError, Key, Kube, to_json};

pub struct Records<R> {
    pub cache: Collection<Arc<R>>,
}

impl<R: Record + PartialEq + Send + Sync + 'static> Records<R> {
    fn key(namespace: &str, subject: &str) -> Key {
        Key::new(namespace, format!("{}{subject}", R::PREFIX))
    }

    pub fn watch(kube: &Kube, namespace: Option<&str>) -> Arc<Self> {
        let read = |object| R::read(&to_json(object)?).map(Arc::new).ok_or(ApiError::Unreadable);
        Arc::new(Self { cache: Collection::watch(R::STORE, kube.endpoint::<ConfigMap>(), namespace, R::STORE, read) })
    }

    /// Asks the API server, and not a cache.
    pub async fn list(kube: &Kube, namespace: &str) -> Result<Vec<R>, ApiError> {
        Ok(kube
            .endpoint::<ConfigMap>()
            .list(namespace, &selector(R::STORE))
            .await?
            .iter()
            .filter_map(R::read)
            .collect())
    }

    pub fn get(&self, namespace: &str, subject: &str) -> Option<Arc<R>> {
        Some(self.cache.get(&Self::key(namespace, subject))?.value.clone())
    }

    pub fn all(&self) -> Vec<Arc<R>> {
        self.cache.all().iter().map(|stored| stored.value.clone()).collect()
    }

    /// Writes nothing if the record is unchanged.
    pub async fn put(&self, namespace: &str, record: &R) -> Result<(), ApiError> {
        if self.get(namespace, record.subject()).as_deref() == Some(record) {
            return Ok(());
        }
        self.cache.apply(&record.config_map(namespace)).await
    }

    pub async fn remove(&self, namespace: &str, subject: &str) -> Result<(), ApiError> {
        self.cache.remove(&Self::key(namespace, subject)).await
    }
}
