//! The working tree, merged in memory with the deployed commit. Compared as it is, a branch that is behind would seem to
//! prune or undo all that has been deployed since it was made.

use std::{collections::BTreeMap, path::Path};

use bundle_model::{
    api::GitRepo,
    chart::RemoteChart,
    content::Files,
    source::{Node, SourceReader, Tree},
    text::some_of,
};
use git2::{Delta, FileFavor, FileMode, Index, IndexAddOption, MergeOptions, Oid, Repository, Signature};

use crate::{cli::checkout::Checkout, fetch::WorkingTree};

/// Above that of the backends on disk, so that every new object stays in memory.
const MEMORY_PRIORITY: i32 = 1000;
/// The bits of an index entry's flags that say which side of a conflict it is.
const STAGE_BITS: u16 = 0x3000;

/// The files that a push or a merge would leave.
pub struct MergedTree<'a> {
    pub working: &'a WorkingTree,
    pub tree: Tree,
    /// What the reader should know of the merge.
    pub warnings: Vec<String>,
    /// The files that differ from those on disk.
    merged: BTreeMap<String, Vec<u8>>,
}

impl<'a> MergedTree<'a> {
    pub fn unmerged(working: &'a WorkingTree) -> Self {
        Self { working, tree: Tree(working.tree.0.clone()), warnings: Vec::new(), merged: BTreeMap::new() }
    }

    /// Merges the GitRepo's commit into the working tree around `folder`, unless that has it already. Nothing is merged
    /// into a pinned revision.
    pub async fn of(working: &'a WorkingTree, folder: &Path, repo: &GitRepo) -> Self {
        let deployed = repo.status.as_ref().map_or("", |status| &status.commit);
        let (Ok(head), Some(mut checkout)) = (Oid::from_str(&working.commit), Checkout::around(folder)) else {
            return Self::unmerged(working);
        };
        if head.is_zero() || deployed.is_empty() || !repo.spec.follows_branch() {
            return Self::unmerged(working);
        }
        let mut tree = Self::unmerged(working);
        let merged = match checkout.obtain(&repo.spec.repo, deployed).await {
            Some(deployed) => tree.merge(&checkout.repository, head, deployed).map_err(|error| error.message().into()),
            None => Err(String::from("the checkout lacks it; run `git fetch`")),
        };
        let Err(cause) = merged else { return tree };
        let warning = format!(
            "what the deployed commit {deployed:.7} has added shows as pruned, since it cannot be merged: {cause}"
        );
        Self { warnings: vec![warning], ..Self::unmerged(working) }
    }

    fn merge(&mut self, repository: &Repository, head: Oid, deployed: Oid) -> Result<(), git2::Error> {
        let shallow = || git2::Error::from_str("the checkout is shallow; run `git fetch --unshallow`");
        let base = repository.merge_base(head, deployed);
        if base.map_err(|error| if repository.is_shallow() { shallow() } else { error })? == deployed {
            return Ok(());
        }
        let objects = repository.odb()?;
        objects.add_new_mempack_backend(MEMORY_PRIORITY)?;
        let (ours, theirs) = (commit_working_tree(repository, head)?, repository.find_commit(deployed)?);
        self.warnings.push(format!(
            "this branch lacks the deployed commit {:.7}, so this is what a merge would do; --no-merge shows a forced push",
            deployed.to_string()
        ));
        let mut index = repository.merge_commits(&ours, &theirs, None)?;
        if index.has_conflicts() {
            let files = some_of(take_ours(&mut index)?, ", ");
            self.warnings
                .push(format!("the merge would conflict in {files}; where it does, this branch's side is shown"));
            index = repository.merge_commits(&ours, &theirs, Some(MergeOptions::new().file_favor(FileFavor::Ours)))?;
            take_ours(&mut index)?;
        }
        let merged = repository.find_tree(index.write_tree_to(repository)?)?;
        let changes = repository.diff_tree_to_tree(Some(&ours.tree()?), Some(&merged), None)?;
        for change in changes.deltas() {
            let file = change.new_file();
            let path = String::from_utf8_lossy(file.path_bytes().unwrap_or_default()).into_owned();
            if [file.mode(), change.old_file().mode()].contains(&FileMode::Commit) {
                self.warnings
                    .push(format!("the merge would change the submodule {path}, which is shown as it is on disk"));
            } else if change.status() == Delta::Deleted {
                self.tree.0.remove(&path);
            } else {
                self.put(path, file.mode(), repository.find_blob(file.id())?.content());
            }
        }
        Ok(())
    }

    fn put(&mut self, path: String, mode: FileMode, content: &[u8]) {
        let node = match mode {
            FileMode::Link => Node::Symlink { target: String::from_utf8_lossy(content).into() },
            _ => Node::File { size: content.len() as u64 },
        };
        self.tree.0.insert(path.clone(), node);
        self.merged.insert(path, content.into());
    }
}

/// A commit on top of `head` with all that is not committed yet. Neither the index nor any ref is written.
fn commit_working_tree(repository: &Repository, head: Oid) -> Result<git2::Commit<'_>, git2::Error> {
    let mut index = repository.index()?;
    // Only a repository within the working tree is listed as a folder, and it cannot be added.
    let mut skip_folders = |path: &Path, _: &[u8]| i32::from(path.as_os_str().as_encoded_bytes().ends_with(b"/"));
    index.add_all(["*"], IndexAddOption::DEFAULT, Some(&mut skip_folders))?;
    let (tree, author) = (repository.find_tree(index.write_tree()?)?, Signature::now("ballast", "ballast@invalid")?);
    repository.find_commit(repository.commit(None, &author, &author, "", &tree, &[&repository.find_commit(head)?])?)
}

/// Settles each conflict with this branch's file, and returns their paths.
fn take_ours(index: &mut Index) -> Result<Vec<String>, git2::Error> {
    let conflicts = index.conflicts()?.collect::<Result<Vec<_>, _>>()?;
    let mut paths = Vec::new();
    for conflict in conflicts {
        let Some(any) = conflict.our.as_ref().or(conflict.their.as_ref()).or(conflict.ancestor.as_ref()) else {
            continue;
        };
        let path = String::from_utf8_lossy(&any.path).into_owned();
        index.remove_path(Path::new(&path))?;
        if let Some(mut ours) = conflict.our {
            ours.flags &= !STAGE_BITS;
            index.add(&ours)?;
        }
        paths.push(path);
    }
    Ok(paths)
}

impl SourceReader for MergedTree<'_> {
    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        self.merged.get(path).map_or_else(|| self.working.read(path), |content| Ok(content.clone()))
    }

    fn pull(&self, folder: &str, chart: &RemoteChart) -> Result<Option<Files>, String> {
        self.working.pull(folder, chart)
    }

    fn stored(&self, cache_key: &str) -> Option<String> {
        self.working.stored(cache_key)
    }

    fn has(&self, content: &str) -> bool {
        self.working.has(content)
    }
}
