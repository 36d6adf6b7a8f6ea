//! The blobs that this agent has just stored. It need not read those back to deploy them.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::runtime::client::Key;

/// Of compressed bytes. The oldest blob goes first.
const MAX_BYTES: usize = 1 << 20;
const MAX_BLOBS: usize = 2048;

/// A blob is named by its hash, so what is kept here cannot be out of date.
#[derive(Default)]
pub struct Uploads(Mutex<VecDeque<(Key, Box<[u8]>)>>);

impl Uploads {
    pub fn keep(&self, blob: &Key, compressed: &[u8]) {
        if compressed.len() > MAX_BYTES {
            return;
        }
        let mut blobs = self.0.lock();
        blobs.push_back((blob.clone(), compressed.into()));
        let mut bytes: usize = blobs.iter().map(|(_, bytes)| bytes.len()).sum();
        while bytes > MAX_BYTES || blobs.len() > MAX_BLOBS {
            bytes -= blobs.pop_front().map_or(bytes, |(_, oldest)| oldest.len());
        }
    }

    /// The compressed bytes, once.
    pub fn take(&self, blob: &Key) -> Option<Vec<u8>> {
        let mut blobs = self.0.lock();
        let position = blobs.iter().position(|(key, _)| key == blob)?;
        blobs.remove(position).map(|(_, bytes)| bytes.into())
    }
}
