//! Reads each bundle's options and files.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    FleetYaml, MAX_BUNDLE_BYTES, ScanError, Tree,
    ignore::{self, IgnoreRules},
    locate::{self, BundleRoot, OPTIONS_FILES, is_hidden},
    tree::Reached,
};
use crate::{api::GitRepoSpec, blob::BlobKind, content::Files, path};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScannedBundle {
    pub name: String,
    pub folder: String,
    pub config: FleetYaml,
    /// What the options file says that has no effect.
    pub notes: Vec<String>,
    pub contents_id: String,
}

/// A bundle, and the archive of its files.
type Loaded = (ScannedBundle, Vec<u8>);

/// The bundles of a commit, one at a time so that only one's files are in memory. A faulty bundle
/// does not hide the others. `read` gives the bytes of a file of the tree.
pub fn scan<'a>(
    tree: &'a Tree,
    repo_name: &'a str,
    spec: &GitRepoSpec,
    read: &'a dyn Fn(&str) -> Result<Vec<u8>, String>,
) -> impl Iterator<Item = Result<Loaded, ScanError>> + use<'a> {
    let found: Vec<Result<Vec<BundleRoot>, ScanError>> = if !spec.bundles.is_empty() {
        spec.bundles.iter().map(|bundle| Ok(vec![locate::listed(tree, bundle)?])).collect()
    } else if spec.paths.is_empty() {
        vec![locate::searched(tree, ".")]
    } else {
        spec.paths.iter().map(|entry| locate::searched(tree, entry)).collect()
    };
    let (roots, errors): (Vec<_>, Vec<_>) = itertools::Itertools::partition_result(found.into_iter());
    let roots: BTreeSet<BundleRoot> = roots.into_iter().flatten().collect();

    let loader = Loader { tree, read };
    let mut folders_by_name = BTreeMap::new();
    let bundles = roots.into_iter().map(move |root| {
        let (bundle, archive) = loader.load(&root, repo_name)?;
        match folders_by_name.insert(bundle.name.clone(), root.folder) {
            Some(first) => Err(ScanError::NameClash { name: bundle.name, first, second: bundle.folder }),
            None => Ok((bundle, archive)),
        }
    });
    errors.into_iter().map(Err).chain(bundles)
}

struct Loader<'a> {
    tree: &'a Tree,
    read: &'a dyn Fn(&str) -> Result<Vec<u8>, String>,
}

impl Loader<'_> {
    fn load(&self, root: &BundleRoot, repo_name: &str) -> Result<Loaded, ScanError> {
        let options_file = self.options_file(root)?;
        let (config, notes) = match &options_file {
            Some(file) => FleetYaml::parse(&file.path, &self.read(file)?)?,
            None => Default::default(),
        };
        let archive = self.files(&root.folder, options_file.as_ref())?.to_archive();
        let name = if config.name.is_empty() { root.derived_name(repo_name) } else { config.name.clone() };
        let contents_id = BlobKind::Content.name(&archive);
        Ok((ScannedBundle { name, folder: root.folder.clone(), config, notes, contents_id }, archive))
    }

    fn options_file(&self, root: &BundleRoot) -> Result<Option<Reached>, ScanError> {
        if let Some(named) = &root.options {
            return self.tree.file(named)?.map(Some).ok_or_else(|| ScanError::NothingAtPath(named.clone()));
        }
        for candidate in OPTIONS_FILES.map(|name| path::join(&root.folder, name)) {
            match self.tree.file(&candidate)? {
                None if self.tree.0.contains_key(&candidate) => return Err(ScanError::LinkDangles(candidate)),
                None => {}
                found => return Ok(found),
            }
        }
        Ok(None)
    }

    fn files(&self, folder: &str, options_file: Option<&Reached>) -> Result<Files, ScanError> {
        let listing = self.tree.list(folder)?;
        let mut rules = IgnoreRules::default();
        for (name, file) in listing.iter().filter(|(name, _)| path::split(name).1 == ignore::FILE_NAME) {
            let file = file.as_ref().map_err(|fault| unreadable(&path::join(folder, name), fault))?;
            rules.add(name, &file.path, &self.read(file)?)?;
        }

        let mut files = Files::default();
        let mut total = 0;
        for (name, file) in listing {
            if is_hidden(&name) || OPTIONS_FILES.contains(&name.as_str()) || rules.ignores(&name) {
                continue;
            }
            let file = file?;
            if options_file.is_some_and(|options| options.path == file.path) {
                continue;
            }
            total += file.size;
            if total > MAX_BUNDLE_BYTES {
                return Err(ScanError::TooLarge(folder.into()));
            }
            let bytes = self.read(&file)?;
            // A pointer to a picture beside the manifests does no harm.
            if bytes.starts_with(LFS_POINTER) && path::has_extension(&name, &["yaml", "yml", "json", "tgz"]) {
                return Err(ScanError::LfsPointer(file.path));
            }
            files.insert(name, bytes).map_err(|fault| unreadable(&file.path, &fault))?;
        }
        Ok(files)
    }

    fn read(&self, file: &Reached) -> Result<Vec<u8>, ScanError> {
        if file.size > MAX_BUNDLE_BYTES {
            return Err(ScanError::TooLarge(file.path.clone()));
        }
        (self.read)(&file.path).map_err(|cause| unreadable(&file.path, &cause))
    }
}

fn unreadable(path: &str, cause: &impl ToString) -> ScanError {
    ScanError::Unreadable { path: path.into(), cause: cause.to_string() }
}
