//! Watches of single objects, such as the Secret that a GitRepo names. Memory then follows what is
//! referred to, not what the cluster holds, and nothing has to be polled.

use std::{collections::BTreeSet, sync::Arc};

use bundle_model::source::{Entries, entries_of};
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
};
use parking_lot::Mutex;

use super::{
    cache::Cache,
    client::{Endpoint, Key},
    pool::Pool,
};

type Start<V> = Box<dyn Fn(&Key) -> Cache<V> + Send + Sync>;

/// Keeps a `V` of each object that some `Follower` has asked for, and tells the followers when it changes.
pub struct Named<V, Follower> {
    start: Start<V>,
    wake: Arc<dyn Fn(&Follower) + Send + Sync>,
    running: Pool<Key, Followed<V, Follower>>,
}

/// The watch ends when the last of these is dropped.
pub struct Followed<V, Follower> {
    key: Key,
    cache: Cache<V>,
    followers: Arc<Mutex<BTreeSet<Follower>>>,
}

impl<Follower> Named<Entries, Follower> {
    /// For Secrets or ConfigMaps.
    pub fn entries(endpoint: Endpoint, wake: impl Fn(&Follower) + Send + Sync + 'static) -> Self {
        let is_secret = endpoint.resource.kind == "Secret";
        let reduce = move |object: DynamicObject| Ok(entries_of(&object.data, is_secret));
        let start = move |key: &Key| Cache::watch_one(key, endpoint.api(Some(&key.namespace)), reduce);
        Self { start: Box::new(start), wake: Arc::new(wake), running: Pool::default() }
    }
}

impl<Follower> Named<String, Follower> {
    /// Keeps the resourceVersion, and never sees the content.
    pub fn versions(endpoint: Endpoint, wake: impl Fn(&Follower) + Send + Sync + 'static) -> Self {
        let reduce = |object: PartialObjectMeta<DynamicObject>| Ok(object.resource_version().unwrap_or_default());
        let start = move |key: &Key| Cache::watch_one(key, endpoint.api(Some(&key.namespace)), reduce);
        Self { start: Box::new(start), wake: Arc::new(wake), running: Pool::default() }
    }
}

impl<V: PartialEq + Send + Sync + 'static, Follower: Ord + Send + 'static> Named<V, Follower> {
    pub fn follow(&self, key: Key, follower: Follower) -> Arc<Followed<V, Follower>> {
        let followed = self.running.share(key.clone(), || {
            let followed = Followed { cache: (self.start)(&key), key, followers: Arc::default() };
            let (followers, wake) = (followed.followers.clone(), self.wake.clone());
            followed.cache.on_change(move |_| followers.lock().iter().for_each(&*wake));
            followed
        });
        followed.followers.lock().insert(follower);
        followed
    }
}

impl<V: PartialEq + Send + Sync + 'static, Follower> Followed<V, Follower> {
    /// Waits for the first list, so `None` means that the object does not exist.
    pub async fn current(&self) -> Result<Option<Arc<V>>, String> {
        self.cache.listed().await.map_err(|cause| format!("cannot watch {}: {cause}", self.key))?;
        Ok(self.cache.get(&self.key))
    }
}
