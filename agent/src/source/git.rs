//! One commit of a remote, through libgit2.
//!
//! Each fetch takes a single commit into a new, bare repository. With no history kept, a force-push
//! is no special case, and there is no cache to grow or be corrupted. Nothing is checked out, so a
//! symlink is only ever text.

use std::{cell::Cell, collections::BTreeMap, io};

use bundle_model::{
    path,
    source::{MAX_FILES, Node, Reference, Remote, Tree},
};
use git2::{AutotagOption, Direction, ErrorCode, FetchOptions, FileMode, ObjectType, Oid, RemoteCallbacks, Repository};

const MAX_DOWNLOAD: usize = 512 << 20;
const FETCHED: &str = "refs/fetched";

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("{}", describe(.0))]
    Git(#[from] git2::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it has no {0}")]
    NoSuchReference(Reference),
    #[error("the download is larger than {} MiB", MAX_DOWNLOAD >> 20)]
    TooLarge,
    #[error("the commit has more than {MAX_FILES} files and folders")]
    TooManyFiles,
}

fn describe(error: &git2::Error) -> &str {
    match error.code() {
        ErrorCode::Auth => "it does not exist, or needs credentials, which are not supported",
        _ => error.message(),
    }
}

pub enum Opened {
    Unchanged,
    At(Checkout),
}

pub struct Checkout {
    pub commit: String,
    pub tree: Tree,
    repository: Repository,
    blobs: BTreeMap<String, Oid>,
}

impl Checkout {
    /// Downloads into the working folder, unless the remote is at `known_commit`.
    pub fn open(remote: &Remote, known_commit: Option<&str>) -> Result<Opened, GitError> {
        let advertised = advertised(remote)?;
        let missing = || GitError::NoSuchReference(remote.reference.clone());
        let wanted = match (&advertised, remote.reference.hash()) {
            (Some((_, commit)), _) => commit.to_string(),
            (None, hash) => hash.ok_or_else(missing)?,
        };
        if known_commit.is_some_and(|known| known.starts_with(&wanted)) {
            return Ok(Opened::Unchanged);
        }

        let is_local = remote.host.is_none();
        let repository = if is_local {
            Repository::open(remote.url.trim_start_matches("file://"))?
        } else {
            Repository::init_bare("git")?
        };
        let revision = match advertised {
            _ if is_local => wanted,
            // The ref may have moved since it was listed; whatever it is now is what gets deployed.
            Some((name, _)) => {
                download(&repository, remote, &[&format!("+{name}:{FETCHED}")], 1).map(|()| FETCHED.into())?
            }
            None => download_commit(&repository, remote, &wanted).map(|()| wanted)?,
        };
        let commit = repository.revparse_single(&revision).and_then(|object| object.peel_to_commit());
        let (commit, root) = commit.map(|commit| (commit.id().to_string(), commit.tree_id())).map_err(|_| missing())?;
        let mut checkout = Self { commit, tree: Tree::default(), repository, blobs: BTreeMap::new() };
        checkout.list(root)?;
        Ok(Opened::At(checkout))
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let id = self.blobs.get(path).ok_or("not a file")?;
        self.repository.find_blob(*id).map(|blob| blob.content().to_vec()).map_err(|error| error.message().into())
    }

    fn list(&mut self, root: Oid) -> Result<(), GitError> {
        const LONGEST_LINK: usize = 4096;
        let objects = self.repository.odb()?;
        let mut open = vec![(String::new(), root)];
        let mut budget = 0..MAX_FILES;
        while let Some((folder, tree)) = open.pop() {
            for entry in &self.repository.find_tree(tree)? {
                budget.next().ok_or(GitError::TooManyFiles)?;
                let path = path::join(&folder, &String::from_utf8_lossy(entry.name_bytes()));
                let node = match entry.kind() {
                    Some(ObjectType::Tree) => {
                        open.push((path, entry.id()));
                        continue;
                    }
                    Some(ObjectType::Blob) if entry.filemode() == i32::from(FileMode::Link) => {
                        let blob = self.repository.find_blob(entry.id())?;
                        Node::Symlink {
                            target: String::from_utf8_lossy(&blob.content()[..blob.size().min(LONGEST_LINK)]).into(),
                        }
                    }
                    Some(ObjectType::Blob) => {
                        self.blobs.insert(path.clone(), entry.id());
                        Node::File { size: objects.read_header(entry.id())?.0 as u64 }
                    }
                    _ => Node::Submodule,
                };
                self.tree.0.insert(path, node);
            }
        }
        Ok(())
    }
}

/// The remote's ref that the reference means, and its commit.
fn advertised(remote: &Remote) -> Result<Option<(String, Oid)>, GitError> {
    let mut connection = git2::Remote::create_detached(remote.url.as_str())?;
    connection.connect(Direction::Fetch)?;
    let heads = connection.list()?;
    let find = |name: &str| heads.iter().find(|head| head.name() == name).map(git2::RemoteHead::oid);
    // An annotated tag is listed twice, the second time with the commit that it points at.
    let commit_of = |name: &str| find(&format!("{name}^{{}}")).or_else(|| find(name));
    Ok(remote.reference.candidates().into_iter().find_map(|name| commit_of(&name).map(|commit| (name, commit))))
}

/// Not every server lets a commit be asked for by its hash, and none by a part of one.
fn download_commit(repository: &Repository, remote: &Remote, hash: &str) -> Result<(), GitError> {
    if hash.len() == 40 && download(repository, remote, &[hash], 1).is_ok() {
        return Ok(());
    }
    download(repository, remote, &["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"], 0)
}

/// A depth of 0 is the whole history.
fn download(repository: &Repository, remote: &Remote, refspecs: &[&str], depth: i32) -> Result<(), GitError> {
    let too_large = Cell::new(false);
    let mut callbacks = RemoteCallbacks::new();
    callbacks.transfer_progress(|progress| {
        too_large.set(progress.received_bytes() > MAX_DOWNLOAD);
        !too_large.get()
    });
    let mut options = FetchOptions::new();
    options.remote_callbacks(callbacks).download_tags(AutotagOption::None).depth(depth);
    let result = repository.remote_anonymous(&remote.url)?.fetch(refspecs, Some(&mut options), None);
    if too_large.get() { Err(GitError::TooLarge) } else { Ok(result?) }
}
