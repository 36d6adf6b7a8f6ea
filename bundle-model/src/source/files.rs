//! The files that a folder contributes to a bundle.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use glob::Pattern;

use super::{
    MAX_BUNDLE_BYTES, MAX_OPTIONS_BYTES, ScanError, Tree,
    locate::{BundleRoot, OPTIONS_FILES, Scope, is_hidden},
    memo::Query,
    tree::{Listing, ResolvedFile},
};
use crate::{
    chart::{self, HelmIgnore, RemoteChart},
    content::Files,
    path::{self, shell_glob},
};

const IGNORE_FILE: &str = ".fleetignore";
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
/// Files with these extensions are never deployed, so they may be LFS pointers.
const PICTURES: [&str; 6] = ["png", "jpg", "jpeg", "gif", "svg", "pdf"];

/// Gives the bytes of a file of the tree.
type Read<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>, String>;

impl Tree {
    /// Reads a folder's files, by their path from it. Those `left_out` are named from the repository's root.
    /// If the folder is a chart, its `.helmignore` applies.
    pub fn files(&self, folder: &str, left_out: &BTreeSet<String>, read: Read<'_>) -> Result<Files, ScanError> {
        self.files_with_charts(folder, &[String::new()], left_out, read)
    }

    fn files_with_charts(
        &self,
        folder: &str,
        charts: &[String],
        left_out: &BTreeSet<String>,
        read: Read<'_>,
    ) -> Result<Files, ScanError> {
        let mut files = Files::default();
        for (name, file) in self.select(folder, charts, left_out, read)? {
            files.insert(name, file.load(read)?).map_err(|fault| unreadable(&file.path, &fault))?;
        }
        Ok(files)
    }

    /// The files of a folder that no rule leaves out. Only the files with those rules are read.
    pub(super) fn select(
        &self,
        folder: &str,
        charts: &[String],
        left_out: &BTreeSet<String>,
        read: Read<'_>,
    ) -> Result<Vec<(String, ResolvedFile)>, ScanError> {
        let listing = self.list(folder)?;
        let charts = ChartRules::read(&listing, charts, read)?;
        let mut rules = FleetIgnore::default();
        for (name, file) in listing.iter().filter(|(name, _)| path::split(name).1 == IGNORE_FILE) {
            let file = file.as_ref().map_err(|fault| unreadable(&path::join(folder, name), fault))?;
            rules.add(name, &file.path, &file.load(read)?)?;
        }

        let (mut files, mut total) = (Vec::new(), 0);
        for (name, file) in listing {
            if is_hidden(&name)
                || OPTIONS_FILES.contains(&name.as_str())
                || rules.ignores(&name)
                || charts.ignore(&name)
            {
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
            files.push((name, file));
        }
        Ok(files)
    }
}

impl ResolvedFile {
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

/// The I/O that a scan needs.
pub trait SourceReader {
    /// The bytes of a file of the tree.
    fn read(&self, path: &str) -> Result<Vec<u8>, String>;
    /// A name for those bytes, such as their hash, if that is known without reading them.
    fn identity(&self, _path: &str) -> Option<String> {
        None
    }
    /// The files of a chart for the bundle in `folder`. `None` while it is being downloaded.
    fn pull(&self, folder: &str, chart: &RemoteChart) -> Result<Option<Files>, String>;
    /// The name of the stored content that was made for this cache key.
    fn stored(&self, cache_key: &str) -> Option<String>;
    /// Whether content of this name is stored.
    fn has(&self, content: &str) -> bool;
}

/// Reads the files of one commit for a scan.
pub(super) struct Loader<'a> {
    pub tree: &'a Tree,
    pub reader: &'a dyn SourceReader,
    pub commit: &'a str,
    pub scope: &'a Scope,
    /// What has been looked up through its methods. A bundle's content must use the tree in no other way.
    pub queries: RefCell<BTreeSet<Query>>,
}

impl Loader<'_> {
    fn note(&self, query: Query) -> &Tree {
        self.queries.borrow_mut().insert(query);
        self.tree
    }

    pub fn file(&self, path: &str) -> Result<Option<ResolvedFile>, ScanError> {
        self.note(Query::File(path.into())).file(path)
    }

    pub fn follow(&self, path: &str) -> Result<String, ScanError> {
        self.note(Query::Path(path.into())).follow(path)
    }

    pub fn named_file(&self, folder: &str, named: &str, option: &'static str) -> Result<ResolvedFile, ScanError> {
        let path =
            path::resolve(folder, named.trim_start_matches('/')).ok_or_else(|| ScanError::PathEscapes(named.into()))?;
        let missing = || ScanError::NoSuchFile { folder: folder.into(), option, file: named.into() };
        self.file(&path)?.ok_or_else(missing)
    }

    pub fn options_file(&self, root: &BundleRoot) -> Result<Option<ResolvedFile>, ScanError> {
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

    pub fn files(&self, folder: &str, left_out: &BTreeSet<String>) -> Result<Files, ScanError> {
        self.note(Query::Folder(folder.into())).files(folder, left_out, &|path| self.reader.read(path))
    }

    /// The files of a bundle that renders the `charts`, which are named from its folder.
    pub fn bundle_files(
        &self,
        folder: &str,
        charts: &[String],
        left_out: &BTreeSet<String>,
    ) -> Result<Files, ScanError> {
        self.note(Query::Folder(folder.into()))
            .files_with_charts(folder, charts, left_out, &|path| self.reader.read(path))
    }

    /// Reads a file of options or values. Its limit is lower, since its content is copied for each cluster.
    pub fn read_options(&self, file: &ResolvedFile) -> Result<Vec<u8>, ScanError> {
        if file.size > MAX_OPTIONS_BYTES { Err(ScanError::OptionsTooLarge(file.path.clone())) } else { self.read(file) }
    }

    pub fn read(&self, file: &ResolvedFile) -> Result<Vec<u8>, ScanError> {
        file.load(&|path| self.reader.read(path))
    }
}

/// The `.helmignore` of each chart, by its folder. They are applied here and not left to Helm, which would also
/// apply them inside dependencies that it should see packed.
struct ChartRules<'a>(BTreeMap<&'a str, HelmIgnore>);

impl<'a> ChartRules<'a> {
    fn read(listing: &Listing, charts: &'a [String], read: Read<'_>) -> Result<Self, ScanError> {
        let mut rules = BTreeMap::new();
        for folder in charts.iter().filter(|folder| listing.contains_key(&path::join(folder, chart::MANIFEST))) {
            // Helm takes a link that leads nowhere for no file.
            let file = listing.get(&path::join(folder, chart::IGNORE_FILE)).and_then(|file| file.as_ref().ok());
            let bytes = file.map(|file| file.load(read)).transpose()?.unwrap_or_default();
            let parsed = HelmIgnore::parse(&String::from_utf8_lossy(&bytes)).map_err(|(line, cause)| {
                let path = file.map(|file| file.path.clone()).unwrap_or_default();
                ScanError::BadFile { path, line, cause: cause.to_string() }
            })?;
            rules.insert(folder.as_str(), parsed);
        }
        Ok(Self(rules))
    }

    /// Of charts that lie in one another, the innermost decides.
    fn ignore(&self, name: &str) -> bool {
        let nearest =
            path::ancestors(name).chain([""]).find_map(|folder| self.0.get(folder).zip(path::below(name, folder)));
        nearest.is_some_and(|(rules, inner)| rules.ignores(inner))
    }
}

/// The rules of `.fleetignore`. Unlike in Git, a pattern is tested against base names only.
#[derive(Default)]
struct FleetIgnore(Vec<Rule>);

struct Rule {
    /// The folder of the file that has the rule, with a trailing slash unless it is the root.
    below: String,
    pattern: Pattern,
    folders_only: bool,
}

impl FleetIgnore {
    /// Adds the rules of the file `name` of a bundle, which is at `real_path` in the repository.
    pub fn add(&mut self, name: &str, real_path: &str, bytes: &[u8]) -> Result<(), ScanError> {
        for (index, line) in encoding_rs::UTF_8.decode(bytes).0.lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let folder = line.strip_suffix("/*");
            let bad = |cause: &str| ScanError::BadFile { path: real_path.into(), line: index + 1, cause: cause.into() };
            let pattern = shell_glob(folder.unwrap_or(line)).map_err(bad)?;
            let below = name.trim_end_matches(IGNORE_FILE).to_owned();
            self.0.push(Rule { below, pattern, folders_only: folder.is_some() });
        }
        Ok(())
    }

    pub fn ignores(&self, name: &str) -> bool {
        self.0.iter().any(|rule| {
            let Some(relative) = name.strip_prefix(&rule.below) else { return false };
            let tested = if rule.folders_only { path::split(relative).0 } else { relative };
            !tested.is_empty() && tested.split('/').any(|part| rule.pattern.matches(part))
        })
    }
}
