//! The files that a folder contributes to a bundle.

use std::collections::BTreeSet;

use super::{
    MAX_BUNDLE_BYTES, ScanError, Tree,
    ignore::{self, FleetIgnore},
    locate::{OPTIONS_FILES, is_hidden},
    tree::Reached,
};
use crate::{content::Files, path};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
/// A pointer in place of one of these, beside the manifests, does no harm.
const PICTURES: [&str; 6] = ["png", "jpg", "jpeg", "gif", "svg", "pdf"];

/// Gives the bytes of a file of the tree.
type Read<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>, String>;

impl Tree {
    /// By their path from the folder. Those `left_out` are named from the repository's root.
    pub fn files(&self, folder: &str, left_out: &BTreeSet<String>, read: Read<'_>) -> Result<Files, ScanError> {
        let listing = self.list(folder)?;
        let mut rules = FleetIgnore::default();
        for (name, file) in listing.iter().filter(|(name, _)| path::split(name).1 == ignore::FILE_NAME) {
            let file = file.as_ref().map_err(|fault| unreadable(&path::join(folder, name), fault))?;
            rules.add(name, &file.path, &file.load(read)?)?;
        }

        let mut files = Files::default();
        let mut total = 0;
        for (name, file) in listing {
            if is_hidden(&name) || OPTIONS_FILES.contains(&name.as_str()) || rules.ignores(&name) {
                continue;
            }
            let file = file?;
            if left_out.contains(&file.path) {
                continue;
            }
            total += file.size;
            if total > MAX_BUNDLE_BYTES {
                return Err(ScanError::TooLarge(file.path));
            }
            files.insert(name, file.load(read)?).map_err(|fault| unreadable(&file.path, &fault))?;
        }
        Ok(files)
    }
}

impl Reached {
    pub(super) fn load(&self, read: Read<'_>) -> Result<Vec<u8>, ScanError> {
        if self.size > MAX_BUNDLE_BYTES {
            return Err(ScanError::TooLarge(self.path.clone()));
        }
        let bytes = read(&self.path).map_err(|cause| unreadable(&self.path, &cause))?;
        let is_pointer = bytes.starts_with(LFS_POINTER) && !path::has_extension(&self.path, &PICTURES);
        if is_pointer { Err(ScanError::LfsPointer(self.path.clone())) } else { Ok(bytes) }
    }
}

pub(super) fn unreadable(path: &str, cause: &impl ToString) -> ScanError {
    ScanError::Unreadable { path: path.into(), cause: cause.to_string() }
}
