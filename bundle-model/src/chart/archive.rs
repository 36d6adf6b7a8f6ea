//! Packed charts. They are opened in memory, so no name in one is ever used as a path on disk.

use std::{io, io::Read};

use crate::{
    blob,
    blob::BlobError,
    content::{Files, MAX_FILES},
    path,
};

const MAX_PACKED: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("the archive cannot be inflated: {0}")]
    Gzip(#[from] BlobError),
    #[error("it is not a tar archive")]
    Tar(#[from] io::Error),
    #[error("the archive has a file outside its own folder, or more than {MAX_FILES} files")]
    Entries,
    #[error("the archive has no Chart.yaml")]
    NoChart,
    #[error("the chart has more than {MAX_PACKED} packed dependencies, or more than {} MiB", blob::MAX_BYTES >> 20)]
    TooMany,
}

fn entries(tgz: &[u8]) -> Result<Files, ArchiveError> {
    let tar = blob::inflate(tgz)?;
    let mut files = Files::default();
    for (index, entry) in tar::Archive::new(tar.as_slice()).entries()?.enumerate() {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            // Helm reads the backslashes of an archive made on Windows as slashes.
            let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
            let name = path::resolve("", &name).filter(|_| index < MAX_FILES);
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
    let mut chart = files.within(root.ok_or(ArchiveError::NoChart)?);
    // It was applied when the chart was packed. Applied again, it could hide what has been put in `charts/`.
    chart.remove(".helmignore");
    Ok(chart)
}

/// Replaces each packed dependency of a chart with its folder. Helm then opens no archive, and so can
/// find nothing in one that was not seen here. The error names the archive.
pub(crate) fn unpack_dependencies(files: &mut Files, chart: &str) -> Result<(), (String, ArchiveError)> {
    let is_packed = |name: &&str| path::has_extension(name, &["tgz"]) && path::split(path::split(name).0).1 == "charts";
    for unpacked in 0.. {
        let packed = files.below(chart).map(|(name, _)| name).find(is_packed);
        let Some(name) = packed.map(|name| path::join(chart, name)) else { break };
        let inner = unpack(&files.remove(&name).unwrap_or_default(), "").map_err(|error| (name.clone(), error))?;
        if files.add_below(&name[..name.len() - ".tgz".len()], inner).is_err()
            || unpacked == MAX_PACKED
            || files.size() > blob::MAX_BYTES
        {
            return Err((name, ArchiveError::TooMany));
        }
    }
    Ok(())
}
