//! A bundle's files, and the archive that they are stored as.
//!
//! The archive is the line `ballast-content 1`, then for each file in name order its name and its
//! bytes, each preceded by its length as a big-endian 64-bit integer.
//!
//! A bundle has no dot-files of its own, which leaves those names free. Downloaded charts are below
//! `.chart`. Files from elsewhere in the repository are below `.repo`, and `.folder` then says where
//! the bundle lies among them.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{api::BundleResource, blob, path};

/// The most files in one bundle or chart.
pub const MAX_FILES: usize = 200_000;
const HEADER: &[u8] = b"ballast-content 1\n";
const BORROWED: &str = ".repo";
const FOLDER: &str = ".folder";

#[derive(Debug, thiserror::Error)]
pub enum ContentError {
    #[error("the stored files are not in a format that this release reads")]
    Format,
    #[error("{0:?} is not a relative path inside the bundle")]
    Path(String),
    #[error("{name}: the content is not valid for the encoding {encoding:?} (use none, base64 or base64+gz)")]
    Encoding { name: String, encoding: String },
    #[error("{0}: the files up to here inflate to more than {size} MiB", size = blob::MAX_BYTES >> 20)]
    TooLarge(String),
}

/// Files by their path from the bundle's root. No path leaves that root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files(BTreeMap<String, Vec<u8>>);

impl Files {
    pub(crate) fn one(name: &'static str, bytes: Vec<u8>) -> Self {
        Self([(name.into(), bytes)].into())
    }

    pub fn insert(&mut self, name: String, bytes: Vec<u8>) -> Result<(), ContentError> {
        if !path::is_plain(&name) {
            return Err(ContentError::Path(name));
        }
        self.0.insert(name, bytes);
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<Vec<u8>> {
        self.0.remove(name)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }

    /// The files below a folder, by relative path.
    pub fn below<'a>(&'a self, folder: &str) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let onwards = self.0.range(prefix.clone()..);
        onwards.map_while(move |(name, bytes)| Some((name.strip_prefix(&prefix)?, bytes.as_slice())))
    }

    /// A copy of the files below a folder, by relative path.
    pub fn within(&self, folder: &str) -> Self {
        Self(self.below(folder).map(|(name, bytes)| (name.into(), bytes.into())).collect())
    }

    /// Takes out the files below a folder. They keep their paths.
    pub(crate) fn extract(&mut self, folder: &str) -> Self {
        Self(self.0.extract_if(.., |name, _| path::below(name, folder).is_some()).collect())
    }

    pub(crate) fn add_below(&mut self, folder: &str, files: Self) -> Result<(), ContentError> {
        files.0.into_iter().try_for_each(|(name, bytes)| self.insert(path::join(folder, &name), bytes))
    }

    /// Replaces the bytes of each file for which `change` gives others.
    pub(crate) fn rewrite(&mut self, change: impl Fn(&str, &[u8]) -> Option<Vec<u8>>) {
        for (name, bytes) in &mut self.0 {
            if let Some(changed) = change(name, bytes) {
                *bytes = changed;
            }
        }
    }

    pub fn filtered(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let kept = self.iter().filter(|(name, _)| is_kept(name));
        Self(kept.map(|(name, bytes)| (name.into(), bytes.into())).collect())
    }

    pub fn size(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Converts paths from the repository's root into those stored for the bundle in `folder`.
    pub(crate) fn into_content(self, folder: &str, names_folder: bool) -> Self {
        let renamed = |name: &str| path::below(name, folder).map_or_else(|| path::join(BORROWED, name), Into::into);
        let files = self.0.into_iter().map(|(name, bytes)| (renamed(&name), bytes));
        Self(files.chain(names_folder.then(|| (FOLDER.into(), folder.into()))).collect())
    }

    /// Undoes [`Self::into_content`]: returns the files by their paths in the repository, and the bundle's folder.
    pub(crate) fn into_layout(mut self) -> (Self, String) {
        let folder = self.0.remove(FOLDER).and_then(|bytes| String::from_utf8(bytes).ok());
        let Some(folder) = folder.filter(|folder| path::is_plain(folder)) else { return (self, String::new()) };
        let renamed = |name: &str| path::below(name, BORROWED).map_or_else(|| path::join(&folder, name), Into::into);
        (Self(self.0.into_iter().map(|(name, bytes)| (renamed(&name), bytes)).collect()), folder)
    }

    pub fn to_archive(&self) -> Vec<u8> {
        let mut archive = HEADER.to_vec();
        for field in self.iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes]) {
            archive.extend((field.len() as u64).to_be_bytes());
            archive.extend(field);
        }
        archive
    }

    pub fn from_archive(archive: &[u8]) -> Result<Self, ContentError> {
        let mut rest = archive.strip_prefix(HEADER).ok_or(ContentError::Format)?;
        let mut files = Self::default();
        while !rest.is_empty() {
            let (name, bytes) = take_field(&mut rest).zip(take_field(&mut rest)).ok_or(ContentError::Format)?;
            files.insert(String::from_utf8(name.to_vec()).map_err(|_| ContentError::Format)?, bytes.to_vec())?;
        }
        Ok(files)
    }

    /// The files of a Bundle written by hand.
    pub fn from_resources(resources: &[BundleResource]) -> Result<Self, ContentError> {
        let (mut files, mut size) = (Self::default(), 0);
        for (index, BundleResource { name, content, encoding }) in resources.iter().enumerate() {
            let decoded = || BASE64_STANDARD.decode(content).ok();
            let bytes = match encoding.as_str() {
                "" => Some(content.clone().into_bytes()),
                "base64" => decoded(),
                "base64+gz" => match decoded().map(|compressed| blob::inflate(&compressed)) {
                    Some(Err(blob::BlobError::TooLarge)) => return Err(ContentError::TooLarge(name.clone())),
                    inflated => inflated.and_then(Result::ok),
                },
                _ => None,
            };
            let bytes =
                bytes.ok_or_else(|| ContentError::Encoding { name: name.clone(), encoding: encoding.clone() })?;
            size += bytes.len();
            if size > blob::MAX_BYTES {
                return Err(ContentError::TooLarge(name.clone()));
            }
            let path = if name.is_empty() { Some(format!("file{index:03}.yaml")) } else { path::resolve("", name) };
            files.insert(path.ok_or_else(|| ContentError::Path(name.clone()))?, bytes)?;
        }
        Ok(files)
    }
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, tail) = rest.split_first_chunk()?;
    let (field, tail) = tail.split_at_checked(usize::try_from(u64::from_be_bytes(*length)).ok()?)?;
    *rest = tail;
    Some(field)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = b"ballast-content 1\n\0\0\0\0\0\0\0\x03a/b\0\0\0\0\0\0\0\x02hi";

    #[test]
    fn version_1_is_read_and_written_byte_for_byte() {
        let files = Files::from_archive(VERSION_1).unwrap();
        assert_eq!(files.get("a/b"), Some(&b"hi"[..]));
        assert_eq!(files.to_archive(), VERSION_1);
    }

    #[test]
    fn a_cut_archive_or_an_escaping_name_is_refused() {
        assert!(Files::from_archive(&VERSION_1[..VERSION_1.len() - 1]).is_err());
        assert!(Files::from_archive(b"ballast-content 1\n\0\0\0\0\0\0\0\x04../b\0\0\0\0\0\0\0\0").is_err());
    }
}
