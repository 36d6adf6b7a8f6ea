//! Times how long a status has been kept back in the hope of a lasting one.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::client::Key;

#[derive(Default)]
pub struct StatusDebouncer(Mutex<BTreeMap<Key, Instant>>);

impl StatusDebouncer {
    /// What is left of an object's grace, which began when it was first asked about. `None` means
    /// write now; the next grace then starts afresh.
    pub fn left(&self, key: &Key, grace: Option<Duration>) -> Option<Duration> {
        let mut begun = self.0.lock();
        let left =
            grace.and_then(|grace| grace.checked_sub(begun.entry(key.clone()).or_insert_with(Instant::now).elapsed()));
        if left.is_none() {
            begun.remove(key);
        }
        left
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}
