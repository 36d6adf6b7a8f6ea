//! One commit of a remote, with its submodules.
//!
//! Each fetch takes a single commit, with no history, into a bare repository. Nothing is checked out, so a symlink is
//! only ever text.

use std::{cell::Cell, collections::BTreeMap, ops::Range, path::Path, time::SystemTime};

use bundle_model::{
    path,
    signature::{Candidate, Verifier},
    source::{Access, MAX_FILES, MAX_SUBMODULES, Node, Provenance, Reference, Remote, Tip, Tree},
    text::clip,
};
use git2::{FileMode, Object, ObjectType, OdbObject, Oid, Repository};

use super::{
    backend::{Backend, BackendError, Checkout, CheckoutOptions, FileStore},
    git::{Connection, GitError},
    gitmodules,
};

const LONGEST_LINK: usize = 4096;
/// Of a commit's subject, and of its author's name.
const MAX_LINE: usize = 200;

#[derive(Clone, Copy)]
pub struct GitBackend<'a> {
    pub remote: &'a Remote,
    pub access: &'a Access,
    /// A private folder to download into. For SSH, it must be this process's home.
    pub home: &'a Path,
}

impl Backend for GitBackend<'_> {
    fn tips(&self, references: Vec<Reference>) -> Vec<(Reference, Tip)> {
        let Ok(refs) = self.connect().and_then(|connection| connection.list_refs()) else { return Vec::new() };
        references.into_iter().filter_map(|it| it.find(&refs, None).map(|tip| (it, tip))).collect()
    }

    fn check_out(&self, options: CheckoutOptions<'_>) -> Result<Option<Checkout>, BackendError> {
        let (mut connection, frozen_at) = (self.connect()?, options.frozen_at.map(|tip| tip.commit.as_str()));
        let refs = connection.list_refs()?;
        let tip = self.remote.reference.find(&refs, frozen_at).ok_or_else(|| self.no_such_reference())?;
        if options.known.is_some_and(|known| tip.is(known)) {
            return Ok(None);
        }
        if let Some(descendant) = options.descendant {
            self.connect()?.require_ancestor(&tip.commit, descendant, &refs)?;
        }
        let fetch = || {
            if self.remote.host.is_none() {
                let repository = Repository::open(self.remote.url.trim_start_matches("file://"))?;
                return self.open(repository, tip.name.as_ref().unwrap_or(&tip.commit), &tip, options);
            }
            options.cache.iter().try_for_each(|folder| connection.use_cache(folder))?;
            let revision = connection.download_tip(&tip, &refs)?;
            self.open(connection.repository, &revision, &tip, options)
        };
        match fetch() {
            Err(error) if options.cache.is_some() && error.may_be_damage() => {
                Err(BackendError::WithCache(error.to_string()))
            }
            fetched => Ok(Some(fetched?)),
        }
    }
}

impl From<GitError> for BackendError {
    fn from(error: GitError) -> Self {
        if let GitError::Unverified(cause) = error { cause.into() } else { Self::Failed(error.to_string()) }
    }
}

impl<'a> GitBackend<'a> {
    fn connect(&self) -> Result<Connection<'a>, GitError> {
        Connection::new(self.remote, self.access, self.home)
    }

    fn no_such_reference(&self) -> GitError {
        GitError::NoSuchReference(self.remote.reference.clone())
    }

    /// Nothing is read or fetched for a commit that is not trusted.
    fn open(
        &self,
        repository: Repository,
        revision: &str,
        tip: &Tip,
        options: CheckoutOptions<'_>,
    ) -> Result<Checkout, GitError> {
        let (commit, root, provenance) = {
            // Another fetch may move the ref at any time, so it is read once.
            let named = repository.revparse_single(revision).map_err(|_| self.no_such_reference())?;
            let commit = named.peel_to_commit().map_err(|_| self.no_such_reference())?;
            if options.frozen_at.is_some_and(|frozen| frozen.commit != commit.id().to_string()) {
                return Err(self.no_such_reference());
            }
            let signer =
                options.verifier.map(|verifier| verify(verifier, &repository, &named, tip.tag())).transpose()?;
            let line = |bytes: &[u8]| clip(&String::from_utf8_lossy(bytes), MAX_LINE);
            let provenance = Provenance {
                tag: tip.tag().into(),
                subject: line(commit.summary_bytes().unwrap_or_default()),
                author: line(commit.author().name_bytes()),
                signer: signer.unwrap_or_default(),
                ..Provenance::default()
            };
            (commit.id().to_string(), commit.tree_id(), provenance)
        };
        let mut walk =
            Walk { tree: Tree::default(), blobs: Blobs::default(), budget: 0..MAX_FILES, cache: options.cache };
        let submodules = walk.list(repository, root, "")?;
        walk.descend(*self, "", submodules, &mut (0..MAX_SUBMODULES))?;
        Ok(Checkout { commit, provenance, tree: walk.tree, files: Box::new(walk.blobs), chart: None })
    }

    /// Returns the repository that has a submodule's commit, and the tree of that.
    fn download(&self, commit: Oid, cache: Option<&Path>) -> Result<(Repository, Oid), GitError> {
        let mut connection = self.connect()?;
        cache.iter().try_for_each(|folder| connection.use_cache(folder))?;
        connection.download_tip(&Tip::new(&commit.to_string(), ""), &BTreeMap::new())?;
        let root = connection.repository.find_commit(commit).map_err(|_| self.no_such_reference())?.tree_id();
        Ok((connection.repository, root))
    }
}

#[derive(Default)]
struct Blobs {
    repositories: Vec<Repository>,
    /// Each file, with the index of its repository.
    by_path: BTreeMap<String, (usize, Oid)>,
    is_damaged: Cell<bool>,
}

impl FileStore for Blobs {
    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let (repository, id) = self.by_path.get(path).ok_or("not a file")?;
        let blob = self.repositories[*repository].find_blob(*id).inspect_err(|_| self.is_damaged.set(true));
        Ok(blob.map_err(|error| error.message().to_owned())?.content().to_vec())
    }

    fn identity(&self, path: &str) -> Option<String> {
        self.by_path.get(path).map(|(_, id)| id.to_string())
    }

    fn is_damaged(&self) -> bool {
        self.is_damaged.get()
    }
}

/// Lists the files of a commit and of its submodules.
struct Walk<'a> {
    tree: Tree,
    blobs: Blobs,
    budget: Range<usize>,
    /// That of the outermost repository.
    cache: Option<&'a Path>,
}

impl Walk<'_> {
    /// A submodule that cannot be fetched is a fault only for the bundles that may need it.
    fn descend(
        &mut self,
        parent: GitBackend<'_>,
        folder: &str,
        submodules: Vec<(String, Oid)>,
        budget: &mut Range<usize>,
    ) -> Result<(), GitError> {
        let gitmodules = self.blobs.read(&path::join(folder, ".gitmodules")).unwrap_or_default();
        for (path, commit) in submodules {
            budget.next().ok_or(GitError::TooManySubmodules)?;
            let url = gitmodules::url_of(&gitmodules, path::below(&path, folder).unwrap_or_default(), parent.home);
            let remote = match url.and_then(|url| parent.remote.submodule(&url, &commit.to_string())) {
                Ok(remote) => remote,
                Err(cause) => {
                    self.tree.0.insert(path, Node::Submodule { cause: cause.into() });
                    continue;
                }
            };
            let backend =
                GitBackend { remote: &remote, access: &parent.access.for_submodule(parent.remote, &remote), ..parent };
            let cached = self.cache.and_then(|cache| backend.download(commit, Some(cache)).ok());
            match cached.map_or_else(|| backend.download(commit, None), Ok) {
                Ok((repository, root)) => {
                    let inner = self.list(repository, root, &path)?;
                    self.descend(backend, &path, inner, budget)?;
                }
                Err(error) => {
                    drop(self.tree.0.insert(path, Node::Submodule { cause: format!("{}: {error}", remote.url) }));
                }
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
                        self.blobs.by_path.insert(path.clone(), (self.blobs.repositories.len(), entry.id()));
                        self.tree.0.insert(path, Node::File { size: objects.read_header(entry.id())?.0 as u64 });
                    }
                    _ => submodules.push((path, entry.id())),
                }
            }
        }
        self.blobs.repositories.push(repository);
        Ok(submodules)
    }
}

/// Returns who signed a commit or tag.
fn verify(
    verifier: &Verifier,
    repository: &Repository,
    named: &Object<'_>,
    tag_name: &str,
) -> Result<String, GitError> {
    let objects = repository.odb()?;
    let commit = objects.read(named.peel_to_commit()?.id())?;
    let tag = named.as_tag().map(|tag| objects.read(tag.id())).transpose()?;
    let (hash, tag) = (&commit.id().to_string(), tag.as_ref().map(OdbObject::data));
    Ok(verifier.verify(&Candidate { hash, commit: commit.data(), tag_name, tag }, SystemTime::now())?)
}
