//! Packed charts. They are opened in memory, so no name in one ever meets a file system.

use std::io::{self, Read};

use crate::{
    blob::{self, BlobError},
    content::Files,
    path,
    source::MAX_FILES,
};

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("the archive cannot be inflated: {0}")]
    Gzip(#[from] BlobError),
    #[error("it is not a tar archive")]
    Tar(#[from] io::Error),
    #[error("the archive has a file outside its own folder, one twice, or more than {MAX_FILES} files")]
    Entries,
    #[error("the archive has no Chart.yaml")]
    NoChart,
}

pub(super) fn entries(tgz: &[u8]) -> Result<Files, ArchiveError> {
    let tar = blob::inflate(tgz)?;
    let mut files = Files::default();
    for (index, entry) in tar::Archive::new(tar.as_slice()).entries()?.enumerate() {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            // Helm reads the backslashes of an archive made on Windows as slashes.
            let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
            let name = path::resolve("", &name).filter(|_| index < MAX_FILES && !files.contains(&name));
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            name.and_then(|name| files.insert(name, bytes).ok()).ok_or(ArchiveError::Entries)?;
        }
    }
    Ok(files)
}

/// The files of the chart in `folder`; if that is empty, of the outermost chart.
pub fn unpack(tgz: &[u8], folder: &str) -> Result<Files, ArchiveError> {
    let files = entries(tgz)?;
    let charts = files.iter().map(|(name, _)| path::split(name)).filter(|(_, base)| *base == super::MANIFEST);
    let mut roots = charts.map(|(root, _)| root);
    let root = if folder.is_empty() { roots.min_by_key(|root| root.len()) } else { roots.find(|root| *root == folder) };
    Ok(files.within(root.ok_or(ArchiveError::NoChart)?))
}
