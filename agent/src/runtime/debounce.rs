//! Delays the write of a status that is likely to change again soon.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::client::Key;

#[derive(Default)]
pub struct StatusDebouncer(Mutex<BTreeMap<Key, Instant>>);

impl StatusDebouncer {
    /// Returns how much longer to delay an object's status, counted from the first call for it. `None` means
    /// write now; the next call then starts a new delay.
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
