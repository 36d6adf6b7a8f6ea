//! A folder on disk as the tree of a scan: what a push of it would hold.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use bundle_model::{
    chart::RemoteChart,
    content::Files,
    path,
    source::{ChartAccess, ChartRequest, MAX_FILES, Node, SourceReader, Tree},
};
use git2::Repository;

use super::charts::Puller;
use crate::runtime::{process, scratch::Scratch};

pub struct WorkingTree {
    pub tree: Tree,
    /// Of the root folder.
    pub name: String,
    /// Zeros outside a Git repository.
    pub commit: String,
    /// The branch that is checked out, and the URLs of the remotes.
    pub branch: String,
    pub remotes: Vec<String>,
    /// For the charts that its bundles name.
    pub access: ChartAccess,
    root: PathBuf,
    timeout: Duration,
}

impl WorkingTree {
    /// Also returns the path of `folder` in the tree.
    pub fn open(folder: &Path, root: Option<&Path>, timeout: Duration) -> io::Result<(Self, String)> {
        let folder = folder.canonicalize()?;
        let repository = Repository::discover(&folder).ok();
        // A folder that Git ignores is no part of the repository around it.
        let repository = repository.filter(|repository| {
            let inner = repository.workdir().and_then(|work| folder.strip_prefix(work.canonicalize().ok()?).ok());
            inner.is_some_and(|inner| {
                inner.as_os_str().is_empty() || !repository.is_path_ignored(inner).unwrap_or(false)
            })
        });
        let root = root.or(repository.as_ref().and_then(Repository::workdir)).unwrap_or(&folder).canonicalize()?;
        let repository = Repository::open(&root).ok();
        let inner = folder.strip_prefix(&root).map_err(|_| io::Error::other("it is not below --root"))?;
        let head = repository.as_ref().and_then(|repository| repository.head().ok()?.target());
        let branch = repository.as_ref().and_then(|it| Some(it.head().ok()?.shorthand().ok()?.to_owned()));
        let tree = Self {
            tree: list(&root, repository.as_ref())?,
            name: root.file_name().unwrap_or_default().to_string_lossy().into(),
            commit: head.map_or_else(|| "0".repeat(40), |commit| commit.to_string()),
            branch: branch.unwrap_or_default(),
            remotes: repository.as_ref().map(remotes).unwrap_or_default(),
            access: ChartAccess::default(),
            root,
            timeout,
        };
        Ok((tree, inner.to_string_lossy().into()))
    }
}

fn remotes(repository: &Repository) -> Vec<String> {
    let Ok(names) = repository.remotes() else { return Vec::new() };
    let url = |name| Some(repository.find_remote(name).ok()?.url().ok()?.to_owned());
    names.iter().flatten().flatten().filter_map(url).collect()
}

fn list(root: &Path, repository: Option<&Repository>) -> io::Result<Tree> {
    let index = repository.and_then(|repository| repository.index().ok());
    let is_tracked = |path: &str| index.as_ref().is_some_and(|index| index.find_prefix(path).is_ok());
    let is_ignored =
        |path: &str| repository.is_some_and(|repository| repository.is_path_ignored(path).unwrap_or(false));
    let (mut tree, mut open, mut budget) = (Tree::default(), vec![(String::new(), root.to_owned())], 0..MAX_FILES);
    while let Some((folder, directory)) = open.pop() {
        for entry in fs::read_dir(directory)? {
            budget.next().ok_or_else(|| io::Error::other(format!("it has more than {MAX_FILES} files and folders")))?;
            let entry = entry?;
            let (path, kind) = (path::join(&folder, &entry.file_name().to_string_lossy()), entry.file_type()?);
            if entry.file_name() == ".git" || is_ignored(&path) && !is_tracked(&path) {
            } else if kind.is_dir() {
                open.push((path, entry.path()));
            } else if kind.is_symlink() {
                tree.0.insert(path, Node::Symlink { target: fs::read_link(entry.path())?.to_string_lossy().into() });
            } else if kind.is_file() {
                tree.0.insert(path, Node::File { size: entry.metadata()?.len() });
            }
        }
    }
    Ok(tree)
}

impl SourceReader for WorkingTree {
    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        // A name that is not UTF-8 is in the tree under its nearest spelling.
        let find = |folder: PathBuf, name: &str| {
            let spelled =
                || fs::read_dir(&folder).ok()?.flatten().find(|entry| entry.file_name().to_string_lossy() == name);
            let entry = if name.contains(char::REPLACEMENT_CHARACTER) { spelled() } else { None };
            entry.map_or_else(|| folder.join(name), |entry| entry.path())
        };
        fs::read(path.split('/').fold(self.root.clone(), find)).map_err(|error| error.to_string())
    }

    fn pull(&self, folder: &str, chart: &RemoteChart) -> Result<Option<Files>, String> {
        let (home, helm) = (Scratch::new().map_err(|error| error.to_string())?, process::find("helm").ok());
        let puller = Puller { helm: helm.as_deref(), home: home.path(), timeout: self.timeout };
        puller
            .pull(&ChartRequest::new(chart, folder, &self.access))
            .map(|it| Some(it.files))
            .map_err(|error| error.to_string())
    }

    fn stored(&self, _: &str) -> Option<String> {
        None
    }

    fn has(&self, _: &str) -> bool {
        false
    }
}
