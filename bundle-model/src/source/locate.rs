//! Finds the folders that are bundles.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{History, Memo, ScanError, Tree};
use crate::{
    api::{BundlePath, GitRepoSpec},
    digest::Digest,
    names,
    path::{self, shell_glob},
    render::kustomization::FILE_NAMES,
};

pub(super) const OPTIONS_FILES: [&str; 2] = ["fleet.yaml", "fleet.yml"];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BundleRoot {
    pub folder: String,
    /// The options file that the GitRepo names, from the repository's root.
    pub options: Option<String>,
}

impl BundleRoot {
    pub fn derived_name(&self, repo: &str) -> String {
        let file = self.options.as_deref().map_or("", |options| path::split(options).1);
        let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
        names::release_name(&path::join(&path::join(repo, &self.folder), stem))
    }
}

pub(super) fn listed(tree: &Tree, bundle: &BundlePath) -> Result<BundleRoot, ScanError> {
    let folder = inside("", &bundle.base)?;
    if tree.below(&tree.follow(&folder)?).next().is_none() {
        return Err(ScanError::NothingAtPath(bundle.base.clone()));
    }
    let options = (!bundle.options.is_empty()).then(|| inside(&folder, &bundle.options)).transpose()?;
    Ok(BundleRoot { folder, options })
}

/// The folders that one entry of `paths` matches, and the bundles in them.
pub(super) fn searched(tree: &Tree, entry: &str) -> Result<(Vec<String>, Vec<BundleRoot>), ScanError> {
    let pattern = inside("", entry)?;
    // Bundles may lie in a submodule, so one that is missing must not pass for an empty folder.
    let overlaps = |submodule: &&str| {
        let mut parts = pattern.split('/').filter(|part| !part.is_empty()).zip(submodule.split('/'));
        parts.all(|(wanted, part)| shell_glob(wanted).is_ok_and(|glob| glob.matches(part)))
    };
    tree.unfetched().filter(overlaps).try_for_each(|submodule| tree.follow(submodule).map(drop))?;
    let folders = if pattern.contains(['*', '?', '[']) {
        let glob = shell_glob(&pattern).map_err(|cause| ScanError::BadGlob { pattern: entry.into(), cause })?;
        tree.folders().into_iter().filter(|folder| path::glob_matches(&glob, folder)).collect()
    } else {
        vec![pattern.as_str()]
    };
    let mut roots = Vec::new();
    for folder in &folders {
        let found = bundles_in(tree, &tree.follow(folder)?);
        roots.extend(found.into_iter().map(|nested| BundleRoot { folder: path::join(folder, nested), options: None }));
    }
    Ok((folders.into_iter().map(Into::into).collect(), roots))
}

/// The entry of `paths` that matches just this folder.
pub fn literal_path(folder: &str) -> String {
    if folder.is_empty() { ".".into() } else { glob::Pattern::escape(folder) }
}

fn inside(base: &str, entry: &str) -> Result<String, ScanError> {
    path::resolve(base, entry.trim_start_matches('/')).ok_or_else(|| ScanError::PathEscapes(entry.into()))
}

/// Each folder with a fleet.yaml, and the searched folder itself if some manifest belongs to none of them.
fn bundles_in<'a>(tree: &'a Tree, folder: &str) -> BTreeSet<&'a str> {
    let files = || tree.below(folder).map(|(name, _)| name);
    let mut found: BTreeSet<&str> =
        files().map(path::split).filter(|(_, base)| OPTIONS_FILES.contains(base)).map(|(folder, _)| folder).collect();
    // A stray package.json must not turn the root of a repository of bundles into one more.
    let extensions: &[&str] = if found.is_empty() { &["yaml", "yml", "json"] } else { &["yaml", "yml"] };
    let unclaimed = |name: &str| !is_hidden(name) && !path::ancestors(name).any(|above| found.contains(above));
    let is_manifest = |name: &str| path::has_extension(name, extensions) || FILE_NAMES.contains(&path::split(name).1);
    if files().any(|name| is_manifest(name) && unclaimed(name)) {
        found.insert("");
    }
    found
}

pub(super) fn is_hidden(name: &str) -> bool {
    name.split('/').any(|part| part.starts_with('.'))
}

/// Everything about a GitRepo that decides what a scan finds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub repo_name: String,
    pub paths: Vec<String>,
    pub bundles: Vec<BundlePath>,
    pub force_sync_generation: i64,
    /// `None` where there is no cluster to ask.
    pub history: Option<History>,
    /// See [`crate::signature::Verifier::chart_rules`].
    pub chart_rules: Option<Digest>,
    /// Of the scan before.
    pub memos: Vec<Memo>,
}

impl Scope {
    pub fn new(repo_name: &str, spec: &GitRepoSpec) -> Self {
        let GitRepoSpec { paths, bundles, force_sync_generation, .. } = spec.clone();
        Self { repo_name: repo_name.into(), paths, bundles, force_sync_generation, ..Self::default() }
    }
}
