//! The file listing of one commit. Symlinks are resolved against it, never against a file system.

use std::collections::{BTreeMap, BTreeSet};

use super::{MAX_FILES, ScanError};
use crate::{content::Files, path};

const MAX_LINKS: usize = 16;

#[derive(Clone, Debug)]
pub enum Node {
    File {
        size: u64,
    },
    Symlink {
        target: String,
    },
    /// A submodule that could not be fetched. One that could is a folder like any other.
    Submodule {
        cause: String,
    },
}

#[derive(Debug, Default)]
pub struct Tree(pub BTreeMap<String, Node>);

/// A file's real path, with symlinks followed, and its size.
pub(super) struct ResolvedFile {
    pub path: String,
    pub size: u64,
}

/// Files by their path below some folder. Errors are kept by path, since `.fleetignore` may exclude the file.
pub(super) type Listing = BTreeMap<String, Result<ResolvedFile, ScanError>>;

impl Tree {
    pub fn of(files: &Files) -> Self {
        Self(files.iter().map(|(name, bytes)| (name.into(), Node::File { size: bytes.len() as u64 })).collect())
    }

    /// Everything below a folder, by relative path.
    pub(super) fn below<'a>(&'a self, folder: &str) -> impl Iterator<Item = (&'a str, &'a Node)> + use<'a> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.0.range(prefix.clone()..).map_while(move |(path, node)| Some((path.strip_prefix(&prefix)?, node)))
    }

    pub(super) fn unfetched(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, node)| matches!(node, Node::Submodule { .. })).map(|(path, _)| path.as_str())
    }

    pub(super) fn folders(&self) -> BTreeSet<&str> {
        self.0.keys().flat_map(|file| path::ancestors(file)).collect()
    }

    /// Where a path leads once every symlink in it has been followed.
    pub(super) fn follow(&self, start: &str) -> Result<String, ScanError> {
        let mut ahead: Vec<&str> = start.rsplit('/').collect();
        let mut here = String::new();
        let mut links = 0;
        while let Some(part) = ahead.pop() {
            let next = path::resolve(&here, part).ok_or_else(|| ScanError::LinkEscapes(start.into()))?;
            match self.0.get(&next) {
                Some(Node::Symlink { target }) if target.starts_with('/') => {
                    return Err(ScanError::LinkEscapes(start.into()));
                }
                Some(Node::Symlink { .. }) if links == MAX_LINKS => return Err(ScanError::LinkLoop(start.into())),
                Some(Node::Symlink { target }) => {
                    links += 1;
                    ahead.extend(target.rsplit('/'));
                }
                Some(Node::Submodule { cause }) => {
                    return Err(ScanError::Submodule { path: next, cause: cause.clone() });
                }
                Some(Node::File { .. }) | None => here = next,
            }
        }
        Ok(here)
    }

    /// The file at a path, if there is one.
    pub(super) fn file(&self, at: &str) -> Result<Option<ResolvedFile>, ScanError> {
        let path = self.follow(at)?;
        Ok(if let Some(&Node::File { size }) = self.0.get(&path) { Some(ResolvedFile { path, size }) } else { None })
    }

    /// The files below a folder, with linked folders opened up.
    pub(super) fn list(&self, folder: &str) -> Result<Listing, ScanError> {
        let mut listing = Listing::new();
        let mut visited = 0;
        let mut open = vec![(String::new(), vec![self.follow(folder)?])];
        while let Some((prefix, trail)) = open.pop() {
            let Some(real_folder) = trail.last() else { continue };
            for (relative, _) in self.below(real_folder) {
                visited += 1;
                if visited > MAX_FILES {
                    return Err(ScanError::TooManyFiles(folder.into()));
                }
                let (name, real) = (path::join(&prefix, relative), path::join(real_folder, relative));
                let reached = match self.file(&real).transpose() {
                    Some(file) => file,
                    None => match self.follow(&real)? {
                        target if trail.contains(&target) || trail.len() > MAX_LINKS => Err(ScanError::LinkLoop(real)),
                        target if self.below(&target).next().is_none() => Err(ScanError::LinkDangles(real)),
                        target => {
                            open.push((name, [trail.as_slice(), &[target]].concat()));
                            continue;
                        }
                    },
                };
                listing.insert(name, reached);
            }
        }
        Ok(listing)
    }
}
