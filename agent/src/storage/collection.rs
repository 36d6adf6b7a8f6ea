//! The objects of one kind that the agent keeps under one value of the label [`STORE`].

use bundle_model::api::keys::STORE;
use derive_more::Deref;
use kube::{Resource, ResourceExt, api::ApiResource, core::DynamicResourceScope};
use serde_json::Value;

use crate::runtime::{
    cache::{Cache, Watchable},
    client::{ApiError, BOOKKEEPER, Effect, Endpoint, Key},
};

/// The label selector for the objects of one store.
pub fn selector(store: &str) -> String {
    format!("{STORE}={store}")
}

/// Caches a `V` for each object. Its writes return once the cache shows them.
#[derive(Deref)]
pub struct Collection<V> {
    pub endpoint: Endpoint,
    #[deref]
    cache: Cache<Stored<V>>,
}

#[derive(PartialEq, Deref)]
pub struct Stored<V> {
    pub uid: String,
    #[deref]
    pub value: V,
}

impl<V: PartialEq + Send + Sync + 'static> Collection<V> {
    /// `what` and `reduce` are as for [`Cache::watch`].
    pub fn watch<K>(
        what: &str,
        endpoint: Endpoint,
        namespace: Option<&str>,
        store: &str,
        reduce: impl Fn(K) -> Result<V, ApiError> + Send + 'static,
    ) -> Self
    where
        K: Watchable + Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    {
        let with_uid = move |object: K| Ok(Stored { uid: object.uid().unwrap_or_default(), value: reduce(object)? });
        Self { cache: Cache::watch(what, endpoint.api(namespace), &selector(store), with_uid), endpoint }
    }

    pub async fn apply(&self, object: &Value) -> Result<(), ApiError> {
        self.cache.catch_up(&self.endpoint.apply(object, BOOKKEEPER, Effect::Real).await?).await
    }

    /// Deletes exactly the object that was read.
    pub async fn delete(&self, key: &Key, stored: &Stored<V>) -> Result<(), ApiError> {
        self.endpoint.delete(key, &stored.uid, None).await?;
        self.cache.catch_up_entry(key, |cached| cached.uid != stored.uid).await
    }

    /// Deletes the object that the cache has under this key, if there is one.
    pub async fn remove(&self, key: &Key) -> Result<(), ApiError> {
        let Some(stored) = self.cache.get(key) else { return Ok(()) };
        self.delete(key, &stored).await
    }
}
