//! Values that are shared by key, and last only while somebody holds them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

pub struct Pool<K, V>(Mutex<BTreeMap<K, Weak<V>>>);

impl<K, V> Default for Pool<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V> Pool<K, V> {
    pub fn share(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        values.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let value = Arc::new(make());
            values.retain(|_, value| value.strong_count() > 0);
            values.insert(key, Arc::downgrade(&value));
            value
        })
    }

    /// Has the next request for this key make a new value, whoever holds the old one.
    pub fn forget(&self, key: &K) {
        self.0.lock().remove(key);
    }

    pub fn contains(&self, key: &K) -> bool {
        self.0.lock().get(key).is_some_and(|value| value.strong_count() > 0)
    }

    pub fn select(&self, test: impl Fn(&K) -> bool) -> Vec<Arc<V>> {
        self.0.lock().iter().filter(|(key, _)| test(key)).filter_map(|(_, value)| value.upgrade()).collect()
    }
}
