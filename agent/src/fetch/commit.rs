//! One commit of a remote, with its submodules.
//!
//! Each fetch takes a single commit, with no history, into a bare repository. Nothing is checked out, so a symlink is
//! only ever text.

use std::{cell::Cell, collections::BTreeMap, ops::Range, path::Path, time::SystemTime};

use bundle_model::{
    path,
    signature::{Candidate, Verifier},
    source::{Access, MAX_FILES, MAX_SUBMODULES, Node, Provenance, Remote, Tip, Tree},
};
use git2::{FileMode, ObjectType, OdbObject, Oid, Repository};

use super::{
    git::{Connection, GitError},
    gitmodules,
};

const LONGEST_LINK: usize = 4096;

/// Which commit to fetch, and how.
#[derive(Clone, Copy, Default)]
pub struct Terms<'a> {
    /// This one, wherever the reference has moved since.
    pub frozen_at: Option<&'a str>,
    /// Nothing, if the remote is still here.
    pub known: Option<&'a Tip>,
    pub verifier: Option<&'a Verifier>,
    /// A folder that may have earlier commits, and keeps this one.
    pub cache: Option<&'a Path>,
}

pub struct Checkout {
    pub commit: String,
    pub provenance: Provenance,
    pub tree: Tree,
    /// A file of the tree could not be read.
    pub is_damaged: Cell<bool>,
    repositories: Vec<Repository>,
    /// Each file, with the index of its repository.
    blobs: BTreeMap<String, (usize, Oid)>,
    budget: Range<usize>,
}

impl Checkout {
    /// Downloads into `home`. Returns `None` if the remote is at the known commit.
    pub fn open(remote: &Remote, access: &Access, terms: Terms<'_>, home: &Path) -> Result<Option<Self>, GitError> {
        let mut connection = Connection::new(remote, access, home)?;
        let refs = connection.list_refs()?;
        let tip = remote.reference.find(&refs, terms.frozen_at);
        let tip = tip.ok_or_else(|| GitError::NoSuchReference(remote.reference.clone()))?;
        if terms.known.is_some_and(|known| tip.is(known)) {
            return Ok(None);
        }
        let fetched = || {
            let (repository, revision) = if remote.host.is_none() {
                let revision = tip.name.as_ref().unwrap_or(&tip.commit).clone();
                (Repository::open(remote.url.trim_start_matches("file://"))?, revision)
            } else {
                terms.cache.iter().try_for_each(|folder| connection.use_cache(folder))?;
                let revision = connection.download_tip(&tip, &refs)?;
                (connection.repository, revision)
            };
            let mut checkout = Self::of(&repository, &revision, &tip, remote, terms)?;
            let (_, root) = peel(&repository, &checkout.commit, remote)?;
            let submodules = checkout.list(repository, root, "")?;
            checkout.descend(remote, access, "", submodules, home, &mut (0..MAX_SUBMODULES))?;
            Ok(Some(checkout))
        };
        fetched().map_err(|error: GitError| error.with_cache(terms.cache.is_some()))
    }

    /// Has no files yet, so that nothing is read or fetched for a commit that is not trusted.
    fn of(
        repository: &Repository,
        revision: &str,
        tip: &Tip,
        remote: &Remote,
        terms: Terms<'_>,
    ) -> Result<Self, GitError> {
        // Another fetch may move the ref at any time, so it is read once.
        let revision = &repository.revparse_single(revision).map_or(revision.into(), |object| object.id().to_string());
        let (commit, _) = peel(repository, revision, remote)?;
        if terms.frozen_at.is_some_and(|frozen| frozen != commit) {
            return Err(GitError::NoSuchReference(remote.reference.clone()));
        }
        let signer = terms.verifier.map(|verifier| verify(verifier, repository, revision, tip.tag())).transpose()?;
        Ok(Self {
            commit,
            provenance: Provenance { tag: tip.tag().into(), signer: signer.unwrap_or_default() },
            tree: Tree::default(),
            is_damaged: Cell::new(false),
            repositories: Vec::new(),
            blobs: BTreeMap::new(),
            budget: 0..MAX_FILES,
        })
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let (repository, id) = self.blobs.get(path).ok_or("not a file")?;
        let blob = self.repositories[*repository].find_blob(*id).inspect_err(|_| self.is_damaged.set(true));
        Ok(blob.map_err(|error| error.message().to_owned())?.content().to_vec())
    }

    pub fn identity(&self, path: &str) -> Option<String> {
        self.blobs.get(path).map(|(_, id)| id.to_string())
    }

    /// A submodule that cannot be fetched is a fault only for the bundles that may need it.
    fn descend(
        &mut self,
        parent: &Remote,
        access: &Access,
        folder: &str,
        submodules: Vec<(String, Oid)>,
        home: &Path,
        budget: &mut Range<usize>,
    ) -> Result<(), GitError> {
        let gitmodules = self.read(&path::join(folder, ".gitmodules")).unwrap_or_default();
        for (path, commit) in submodules {
            budget.next().ok_or(GitError::TooManySubmodules)?;
            let commit = commit.to_string();
            let url = gitmodules::url_of(&gitmodules, path::below(&path, folder).unwrap_or_default(), home);
            let remote = url.and_then(|url| parent.submodule(&url, &commit));
            let fetched = remote.map_err(String::from).and_then(|remote| {
                let access = access.for_submodule(parent, &remote);
                let download = || {
                    let connection = Connection::new(&remote, &access, home)?;
                    connection.download_commit(&commit)?;
                    Ok::<_, GitError>((peel(&connection.repository, &commit, &remote)?.1, connection.repository))
                };
                download().map_err(|error| format!("{}: {error}", remote.url)).map(|found| (found, remote, access))
            });
            match fetched {
                Ok(((root, repository), remote, access)) => {
                    let inner = self.list(repository, root, &path)?;
                    self.descend(&remote, &access, &path, inner, home, budget)?;
                }
                Err(cause) => drop(self.tree.0.insert(path, Node::Submodule { cause })),
            }
        }
        Ok(())
    }

    /// Adds a commit's files below a folder, and returns its submodules.
    fn list(&mut self, repository: Repository, root: Oid, folder: &str) -> Result<Vec<(String, Oid)>, GitError> {
        let (mut open, mut submodules) = (vec![(folder.to_owned(), root)], Vec::new());
        while let Some((folder, tree)) = open.pop() {
            let objects = repository.odb()?;
            for entry in &repository.find_tree(tree)? {
                self.budget.next().ok_or(GitError::TooManyFiles)?;
                let path = path::join(&folder, &String::from_utf8_lossy(entry.name_bytes()));
                match entry.kind() {
                    Some(ObjectType::Tree) => open.push((path, entry.id())),
                    Some(ObjectType::Blob) if entry.filemode() == i32::from(FileMode::Link) => {
                        let blob = repository.find_blob(entry.id())?;
                        let target = String::from_utf8_lossy(&blob.content()[..blob.size().min(LONGEST_LINK)]).into();
                        self.tree.0.insert(path, Node::Symlink { target });
                    }
                    Some(ObjectType::Blob) => {
                        self.blobs.insert(path.clone(), (self.repositories.len(), entry.id()));
                        self.tree.0.insert(path, Node::File { size: objects.read_header(entry.id())?.0 as u64 });
                    }
                    _ => submodules.push((path, entry.id())),
                }
            }
        }
        self.repositories.push(repository);
        Ok(submodules)
    }
}

/// The commit that a revision names, and its tree.
fn peel(repository: &Repository, revision: &str, remote: &Remote) -> Result<(String, Oid), GitError> {
    let commit = repository.revparse_single(revision).and_then(|object| object.peel_to_commit());
    let commit = commit.map_err(|_| GitError::NoSuchReference(remote.reference.clone()))?;
    Ok((commit.id().to_string(), commit.tree_id()))
}

/// Returns who signed the commit or tag that a revision names.
fn verify(verifier: &Verifier, repository: &Repository, revision: &str, tag_name: &str) -> Result<String, GitError> {
    let (named, objects) = (repository.revparse_single(revision)?, repository.odb()?);
    let commit = objects.read(named.peel_to_commit()?.id())?;
    let tag = named.as_tag().map(|tag| objects.read(tag.id())).transpose()?;
    let (hash, tag) = (&commit.id().to_string(), tag.as_ref().map(OdbObject::data));
    Ok(verifier.verify(&Candidate { hash, commit: commit.data(), tag_name, tag }, SystemTime::now())?)
}
