//! What is derived from a cache and kept up with it, so that a reconcile need not scan the cache.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;

use super::{Cache, Change};
use crate::runtime::client::Key;

/// A value that follows one or more caches. It changes under a cache's own lock, so it is never older than what the
/// cache has shown: a writer that has waited for its write sees it here too.
pub struct Derived<T>(Arc<RwLock<Arc<T>>>);

impl<T: Default> Default for Derived<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Derived<T> {
    /// `update` is given what the cache has now, and then each change. It must not read a cache.
    pub fn following<V: PartialEq + Send + Sync + 'static>(
        self,
        cache: &Cache<V>,
        update: impl Fn(&mut T, &Change<'_, Arc<V>>) + Send + Sync + 'static,
    ) -> Self {
        let value = self.0.clone();
        cache.add_derived(Box::new(move |changes| {
            let mut value = value.write();
            let value = Arc::make_mut(&mut value);
            for change in changes {
                update(value, change);
            }
        }));
        self
    }

    /// Do not keep it across a wait: while it is held, a change copies the whole value.
    pub fn snapshot(&self) -> Arc<T> {
        self.0.read().clone()
    }
}

/// The objects of a cache by some key other than their names.
pub struct Grouping<K, V>(Derived<BTreeMap<K, BTreeMap<Key, Arc<V>>>>);

impl<K: Ord + Clone + Send + Sync + 'static, V: PartialEq + Send + Sync + 'static> Grouping<K, V> {
    /// An object may have any number of keys.
    pub fn new<I: IntoIterator<Item = K>>(
        cache: &Cache<V>,
        keys_of: impl Fn(&Key, &V) -> I + Send + Sync + 'static,
    ) -> Self {
        Self(Derived::default().following(cache, move |groups: &mut BTreeMap<K, BTreeMap<Key, Arc<V>>>, change| {
            for key in change.old.into_iter().flat_map(|old| keys_of(change.key, old)) {
                let Some(group) = groups.get_mut(&key) else { continue };
                group.remove(change.key);
                if group.is_empty() {
                    groups.remove(&key);
                }
            }
            let Some(new) = change.new else { return };
            for key in keys_of(change.key, new) {
                groups.entry(key).or_default().insert(change.key.clone(), new.clone());
            }
        }))
    }

    /// In the order of their namespaces and names.
    pub fn get(&self, key: &K) -> Vec<Arc<V>> {
        self.0.0.read().get(key).map(|group| group.values().cloned().collect()).unwrap_or_default()
    }

    pub fn entries(&self, key: &K) -> BTreeMap<Key, Arc<V>> {
        self.0.0.read().get(key).cloned().unwrap_or_default()
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.0.read().get(key).map_or(0, BTreeMap::len)
    }
}

/// How many objects of a cache have each key. It takes less memory than a [`Grouping`].
pub struct Tally<K>(Derived<BTreeMap<K, usize>>);

impl<K: Ord + Clone + Send + Sync + 'static> Tally<K> {
    pub fn new<V: PartialEq + Send + Sync + 'static, I: IntoIterator<Item = K>>(
        cache: &Cache<V>,
        keys_of: impl Fn(&Key, &V) -> I + Send + Sync + 'static,
    ) -> Self {
        Self(Derived::default().following(cache, move |counts: &mut BTreeMap<K, usize>, change| {
            for key in change.new.into_iter().flat_map(|new| keys_of(change.key, new)) {
                *counts.entry(key).or_default() += 1;
            }
            for key in change.old.into_iter().flat_map(|old| keys_of(change.key, old)) {
                if let Some(count @ 2..) = counts.remove(&key) {
                    counts.insert(key, count - 1);
                }
            }
        }))
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.0.read().get(key).copied().unwrap_or_default()
    }
}
