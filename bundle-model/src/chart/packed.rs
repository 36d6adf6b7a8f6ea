//! Packed charts.

use crate::{
    archive::{ArchiveError, MAX_PACKED, entries},
    blob,
    content::Files,
    path,
};

/// The files of the chart in `folder`; if that is empty, of the outermost chart.
pub fn unpack(archive: &[u8], folder: &str) -> Result<Files, ArchiveError> {
    let files = entries(archive)?.files;
    let charts = files.iter().map(|(name, _)| path::split(name)).filter(|(_, base)| *base == super::MANIFEST);
    let mut roots = charts.map(|(root, _)| root);
    let root = if folder.is_empty() { roots.min_by_key(|root| root.len()) } else { roots.find(|root| *root == folder) };
    let mut chart = files.within(root.ok_or(ArchiveError::NoChart)?);
    // It was applied when the chart was packed. Applied again, it could hide what has been put in `charts/`.
    chart.remove(super::IGNORE_FILE);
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
