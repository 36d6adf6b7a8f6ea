//! A map whose entries are made on demand, and dropped once nobody asks for them.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use tokio::time::Instant;

pub struct Kept<K, V> {
    /// Each with the time of its last use.
    entries: RefCell<BTreeMap<K, (Rc<V>, Instant)>>,
    limit: usize,
    idle: Duration,
}

impl<K: Ord + Clone, V> Kept<K, V> {
    /// It holds at most `limit` entries, each for `idle` after its last use.
    pub fn new(limit: usize, idle: Duration) -> Self {
        Self { entries: RefCell::default(), limit, idle }
    }

    /// If it is full, the entry that was used longest ago makes room.
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> Rc<V> {
        let mut entries = self.entries.borrow_mut();
        if entries.len() >= self.limit && !entries.contains_key(&key) {
            let oldest = entries.iter().min_by_key(|(_, (_, used))| *used).map(|(key, _)| key.clone());
            oldest.and_then(|oldest| entries.remove(&oldest));
        }
        let (value, used) = entries.entry(key).or_insert_with(|| (make().into(), Instant::now()));
        *used = Instant::now();
        value.clone()
    }

    pub fn values(&self) -> Vec<Rc<V>> {
        self.entries.borrow().values().map(|(value, _)| value.clone()).collect()
    }

    pub fn retain(&self, keeps: impl Fn(&K, &V) -> bool) {
        self.entries.borrow_mut().retain(|key, (value, _)| keeps(key, value));
    }

    pub fn sweep(&self) {
        self.entries.borrow_mut().retain(|_, (_, used)| used.elapsed() < self.idle);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_entry_lasts_while_it_is_used_and_the_least_used_makes_room() {
        let (kept, second) = (Kept::new(2, Duration::from_secs(3)), Duration::from_secs(1));
        let values = || kept.values().iter().map(|it| **it).collect::<Vec<_>>();
        for (key, value) in [("a", 1), ("b", 2), ("a", 9), ("c", 3)] {
            kept.get(key, || value);
            tokio::time::advance(second).await;
        }
        assert_eq!(values(), [1, 3]);
        tokio::time::advance(second).await;
        kept.sweep();
        assert_eq!(values(), [3]);
    }
}
