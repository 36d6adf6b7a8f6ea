//! The charts that have been downloaded, in a file each. Any may be dropped at any time, at the cost of a download.

use std::{
    cmp::Reverse,
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::SystemTime,
};

use bundle_model::{blob, content::Files, digest::Digest};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::runtime::scratch::Scratch;

const MAX_BYTES: u64 = 256 << 20;
const MAX_CHARTS: usize = 4096;

/// The agent adds to it, and the child that scans a commit reads it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChartCache(PathBuf);

impl ChartCache {
    pub fn open() -> io::Result<Self> {
        static FOLDER: OnceLock<Scratch> = OnceLock::new();
        let folder = match FOLDER.get() {
            Some(folder) => folder,
            None => Scratch::new().map(|new| FOLDER.get_or_init(|| new))?,
        };
        Ok(Self(folder.path().join("charts")))
    }

    /// Writes a chart to a file, for [`Self::add`].
    pub fn pack(chart: &Files, file: &Path) -> io::Result<()> {
        fs::write(file, blob::compress(&chart.to_archive()).map_err(io::Error::other)?)
    }

    /// `None` if the chart is absent or fails its checksum.
    pub fn read(&self, key: Digest) -> Option<Files> {
        let file = self.file(key);
        File::open(&file).and_then(|opened| opened.set_modified(SystemTime::now())).ok()?;
        Files::from_archive(&blob::inflate(&fs::read(file).ok()?).ok()?).ok()
    }

    /// Moves a packed chart in, and enforces the bounds. What was used longest ago goes first.
    pub fn add(&self, key: Digest, packed: &Path) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        fs::rename(packed, self.file(key))?;
        let files = fs::read_dir(&self.0)?.flatten().filter_map(|file| Some((file.path(), file.metadata().ok()?)));
        let mut bytes = 0;
        for (index, (file, facts)) in files.sorted_by_key(|(_, facts)| Reverse(facts.modified().ok())).enumerate() {
            bytes += facts.len();
            if bytes > MAX_BYTES || index >= MAX_CHARTS {
                // Another download may have removed it.
                let _ = fs::remove_file(file);
            }
        }
        Ok(())
    }

    pub fn clear(&self) {
        // There may be nothing to remove.
        let _ = fs::remove_dir_all(&self.0);
    }

    fn file(&self, key: Digest) -> PathBuf {
        self.0.join(format!("{key:?}"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn what_was_used_longest_ago_makes_room() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, packed) = (ChartCache(folder.path().join("charts")), folder.path().join("packed"));
        let keys = [0, 1, 2].map(|index| Digest::of(&index.into()));
        for (key, hours_ago) in keys.into_iter().zip([3, 2, 1]) {
            let sparse = File::create(&packed).unwrap();
            sparse.set_len(MAX_BYTES / 2).unwrap();
            sparse.set_modified(SystemTime::now() - Duration::from_hours(hours_ago)).unwrap();
            cache.add(key, &packed).unwrap();
            assert!(cache.read(keys[0]).is_none(), "it is no chart, but has now been used");
        }
        assert_eq!(keys.map(|key| cache.file(key).exists()), [true, false, true]);
    }
}
