//! The folders in which fetches keep what they have downloaded, so that the next takes only what is new.
//!
//! There is one for each remote and its credentials. Any may be dropped at any time, at the cost of a download.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use bundle_model::digest::Digest;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::runtime::scratch::Scratch;

const MAX_BYTES: u64 = 1 << 30;
/// Each download adds a pack and its index, and each slows the search for an object.
const MAX_PACK_FILES: usize = 512;

/// By remote and credentials.
static FOLDERS: Mutex<BTreeMap<Digest, Entry>> = Mutex::new(BTreeMap::new());

struct Entry {
    folder: Arc<Scratch>,
    bytes: u64,
    used_at: Instant,
}

/// A folder that stays on disk for as long as this is held.
pub struct CacheFolder {
    key: Digest,
    folder: Arc<Scratch>,
}

impl CacheFolder {
    /// `None` if no folder can be made.
    pub fn of(key: Digest) -> Option<Self> {
        let mut folders = FOLDERS.lock();
        let known = folders.remove(&key).map(|entry| (entry.folder, entry.bytes));
        let (folder, bytes) = known.or_else(|| Some((Arc::new(Scratch::new().ok()?), 0)))?;
        folders.insert(key, Entry { folder: folder.clone(), bytes, used_at: Instant::now() });
        Some(Self { key, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Has later fetches start with an empty folder.
    pub fn discard(&self) {
        FOLDERS.lock().retain(|_, entry| !Arc::ptr_eq(&entry.folder, &self.folder));
    }
}

impl Drop for CacheFolder {
    /// Enforces the bounds, however the fetch has ended. What was used longest ago goes first.
    fn drop(&mut self) {
        let packs = fs::read_dir(self.path().join("objects/pack")).into_iter().flatten().flatten();
        let sizes = packs.filter_map(|file| Some(file.metadata().ok()?.len())).collect_vec();
        if sizes.len() > MAX_PACK_FILES {
            self.discard();
        }
        let mut folders = FOLDERS.lock();
        if let Some(entry) = folders.get_mut(&self.key).filter(|entry| Arc::ptr_eq(&entry.folder, &self.folder)) {
            entry.bytes = sizes.iter().sum();
        }
        while folders.values().map(|entry| entry.bytes).sum::<u64>() > MAX_BYTES {
            let oldest = folders.iter().min_by_key(|(_, entry)| entry.used_at).map(|(key, _)| *key);
            folders.retain(|key, _| Some(*key) != oldest);
        }
    }
}

/// Drops the folders of all remotes but those that are still `wanted`.
pub fn retain(wanted: impl Fn(&Digest) -> bool) {
    FOLDERS.lock().retain(|key, _| wanted(key));
}
