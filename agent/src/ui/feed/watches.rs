//! The watches that open pages need.

use std::sync::Arc;

use bundle_model::explain::Gap;
use kube::api::DynamicObject;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{IDLE, Upkeep};
use crate::{
    query::{OnChange, gap},
    runtime::{
        cache::Cache,
        client::{ApiError, Endpoint, Key, to_json},
    },
    ui::kept::Kept,
};

const MAX_WATCHES: usize = 128;

/// A kind's group and plural, and a namespace and name.
type Place = (String, String, Key);

/// Watches that keep a `V` of each object.
pub struct Watches<V> {
    /// A refusal is kept too. Asking again would be a request from an idle page.
    kept: Kept<Place, OnceCell<Result<Cache<V>, Gap>>>,
    reduce: fn(Value) -> Result<V, ApiError>,
    on_change: OnChange,
}

impl<V: PartialEq + Send + Sync + 'static> Watches<V> {
    pub fn new(on_change: &OnChange, reduce: fn(Value) -> Result<V, ApiError>) -> Self {
        Self { kept: Kept::new(MAX_WATCHES, IDLE), reduce, on_change: on_change.clone() }
    }

    /// An empty part of the key means all.
    pub async fn all(&self, endpoint: &Endpoint, key: Key) -> Result<Vec<Arc<V>>, Gap> {
        let (what, place) =
            (&endpoint.resource.plural, (endpoint.resource.group.clone(), endpoint.resource.plural.clone(), key));
        let entry = self.kept.get(place.clone(), OnceCell::new);
        let found = match entry.get_or_init(|| self.start(endpoint, &place.2)).await {
            Ok(cache) => cache
                .failure()
                .map_or_else(|| Ok(cache.all()), |cause| Err(Gap::Unreadable { what: what.clone(), cause })),
            Err(gap) => Err(gap.clone()),
        };
        if matches!(found, Err(Gap::Unreadable { .. })) {
            self.kept.retain(|other, _| *other != place);
        }
        found
    }

    async fn start(&self, endpoint: &Endpoint, key: &Key) -> Result<Cache<V>, Gap> {
        let (what, reduce, on_change) = (&endpoint.resource.plural, self.reduce, self.on_change.clone());
        if !endpoint.may("watch", key).await.map_err(|error| gap(what, &error))? {
            return Err(Gap::Forbidden(what.clone()));
        }
        let api = endpoint.api(Some(key.namespace.as_str()).filter(|name| !name.is_empty()));
        let reduce = move |object: DynamicObject| reduce(to_json(object)?);
        let cache =
            if key.name.is_empty() { Cache::watch(what, api, "", reduce) } else { Cache::watch_one(key, api, reduce) };
        cache.on_change(move |_| on_change());
        cache.listed().await.map_err(|cause| Gap::Unreadable { what: what.clone(), cause })?;
        Ok(cache)
    }
}

impl<V> Upkeep for Watches<V> {
    fn sweep(&self) {
        self.kept.sweep();
    }

    fn renew(&self) {
        self.kept.retain(|_, entry| entry.get().is_none_or(Result::is_ok));
    }
}
