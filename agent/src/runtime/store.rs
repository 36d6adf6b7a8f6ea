//! Reads one of our own kinds from a cache, and writes it through the API.
//!
//! Every write is conditional on the version that was read, and returns once the cache shows it. A
//! controller therefore never plans from a state older than its own last write, and controllers that
//! share a store see each other's writes in the order in which they were made.

use std::sync::Arc;

use bundle_model::status::Eventful;
use kube::{Resource, ResourceExt, api::DynamicObject, core::object::HasStatus};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    cache::Cache,
    client::{ApiError, BOOKKEEPER, Endpoint, Key, Kube, found, to_json},
    events::Recorder,
};

#[derive(derive_more::Deref)]
pub struct Store<K> {
    endpoint: Endpoint,
    #[deref]
    cache: Cache<K>,
    pub events: Recorder,
}

impl<K> Store<K>
where
    K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + PartialEq + Send + Sync + 'static,
{
    pub fn watch(kube: &Kube) -> Arc<Self> {
        Self::watch_in(kube, None)
    }

    pub fn watch_in(kube: &Kube, namespace: Option<&str>) -> Arc<Self> {
        let endpoint = kube.endpoint::<K>();
        let decode = |object: DynamicObject| decode(to_json(object)?);
        let cache = Cache::watch(&K::plural(&()), endpoint.api(namespace), "", decode);
        Arc::new(Self { endpoint, cache, events: Recorder::new(kube) })
    }

    pub async fn create(&self, object: &K) -> Result<K, ApiError> {
        self.seen(self.endpoint.create(&serde_json::to_value(object)?).await?).await
    }

    pub async fn update(&self, object: &K) -> Result<K, ApiError> {
        self.seen(self.endpoint.replace(&serde_json::to_value(object)?, BOOKKEEPER).await?).await
    }

    /// Edits the cached object and writes it whole. Use it only for a spec that nobody else writes.
    pub async fn change(&self, key: &Key, edit: impl FnOnce(&mut K)) -> Result<(), ApiError>
    where
        K: Clone,
    {
        let Some(mut object) = self.get(key).map(Arc::unwrap_or_clone) else { return Ok(()) };
        edit(&mut object);
        self.update(&object).await.map(drop)
    }

    /// Merges into the metadata and leaves the spec as its author spelled it.
    pub async fn patch_metadata(&self, object: &K, metadata: Value) -> Result<K, ApiError> {
        self.seen(self.patch(object, metadata).await?).await
    }

    pub async fn delete(&self, object: &K) -> Result<(), ApiError> {
        if is_deleted(object) {
            return Ok(());
        }
        let key = Key::of(object);
        let version = object.resource_version();
        self.endpoint.delete(&key, &object.uid().unwrap_or_default(), version.as_deref()).await?;
        self.cache.catch_up_entry(&key, |cached| is_deleted(cached) || cached.uid() != object.uid()).await
    }

    /// Deletes an object after merging a patch, if there is one, into its metadata.
    pub async fn patch_and_delete(&self, object: &K, metadata: Option<Value>) -> Result<(), ApiError> {
        let Some(metadata) = metadata else { return self.delete(object).await };
        self.delete(&self.patch_metadata(object, metadata).await?).await
    }

    /// Returns the object as it then is.
    pub async fn add_finalizer(&self, object: Arc<K>, finalizer: &str) -> Result<Arc<K>, ApiError> {
        if is_deleted(&*object) || object.finalizers().iter().any(|present| present == finalizer) {
            return Ok(object);
        }
        let finalizers = [object.finalizers(), &[finalizer.into()]].concat();
        Ok(self.patch_metadata(&object, json!({"finalizers": finalizers})).await?.into())
    }

    pub async fn remove_finalizer(&self, object: &K, finalizer: &str) -> Result<(), ApiError> {
        let others: Vec<&String> = object.finalizers().iter().filter(|present| *present != finalizer).collect();
        if others.len() < object.finalizers().len() {
            found(self.patch(object, json!({"finalizers": others})).await)?;
            // When the last finalizer goes, so does the object, and the reply's version is the old one.
            let moved_on = |cached: &K| cached.meta().resource_version != object.meta().resource_version;
            self.cache.catch_up_entry(&Key::of(object), moved_on).await?;
        }
        Ok(())
    }

    /// Writes a status, and an Event for each transition from the one before.
    pub async fn update_status(&self, object: &K, status: &K::Status) -> Result<(), ApiError>
    where
        K: HasStatus<Status: Serialize + PartialEq + Eventful>,
    {
        self.set_status(object, status).await?;
        for event in status.events_since(object.status().unwrap_or(&K::Status::default())) {
            self.events.record(object, &event);
        }
        Ok(())
    }

    /// Writes nothing if the status is unchanged.
    pub async fn set_status(&self, object: &K, status: &K::Status) -> Result<(), ApiError>
    where
        K: HasStatus<Status: Serialize + PartialEq>,
    {
        if object.status() == Some(status) {
            return Ok(());
        }
        let meta = object.meta();
        let body = json!({
            "apiVersion": K::api_version(&()),
            "kind": K::kind(&()),
            "metadata": {"namespace": meta.namespace, "name": meta.name, "resourceVersion": meta.resource_version},
            "spec": {},
            "status": serde_json::to_value(status)?,
        });
        if let Some(reply) = found(self.endpoint.replace_status(&body).await)? {
            self.cache.catch_up(&reply).await?;
        }
        Ok(())
    }

    async fn patch(&self, object: &K, metadata: Value) -> Result<Value, ApiError> {
        self.endpoint.patch_metadata(&Key::of(object), &object.resource_version().unwrap_or_default(), metadata).await
    }

    async fn seen(&self, reply: Value) -> Result<K, ApiError> {
        self.cache.catch_up(&reply).await?;
        decode(reply)
    }
}

/// An update that leaves out `managedFields` keeps them, so they need not be held in memory.
pub fn decode<K: Resource + DeserializeOwned>(json: Value) -> Result<K, ApiError> {
    let mut object: K = serde_json::from_value(json)?;
    object.meta_mut().managed_fields = None;
    Ok(object)
}

pub fn is_deleted(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}
