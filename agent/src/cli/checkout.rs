//! The history in the caller's checkout. The agent fetches one commit at a time, so only this can tell how two are related.
//!
//! Nothing here changes the checkout. A commit that it lacks is fetched into a temporary folder.

use std::{path::Path, process::Stdio, time::Duration};

use bundle_model::{explain::Ancestry, source::same_repository};
use git2::{Commit, Oid, Repository};
use tokio::{process::Command, time::timeout};

use crate::runtime::scratch::Scratch;

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Checkout {
    pub repository: Repository,
    /// The objects that were fetched.
    fetched: Option<Scratch>,
}

impl Checkout {
    /// The checkout that a path is in, if there is one.
    pub fn around(path: &Path) -> Option<Self> {
        Some(Self { repository: Repository::discover(path).ok()?, fetched: None })
    }

    /// Whether `commit`, of the repository at `url`, has `wanted` in its history. That may be the start of a hash.
    pub async fn ancestry(&mut self, url: &str, commit: &str, wanted: &str) -> Ancestry {
        // This is the usual case just after a push, and a shallow clone would have to fetch all history to see it.
        let is_parent =
            |child: &Commit<'_>| child.raw_header().is_ok_and(|it| it.contains(&format!("\nparent {commit}\n")));
        let wanted = match self.repository.find_commit_by_prefix(wanted) {
            Ok(wanted) if is_parent(&wanted) => return Ancestry::Lacks,
            found => found.map(|it| it.id()).map_err(|_| wanted),
        };
        let Some(commit) = self.obtain(url, commit).await else { return Ancestry::Unknown };
        // The fetch may have brought the wanted commit too.
        let wanted = wanted.or_else(|prefix| self.repository.find_commit_by_prefix(prefix).map(|it| it.id()));
        match wanted.and_then(|wanted| self.repository.graph_descendant_of(commit, wanted)) {
            Ok(true) => Ancestry::Contains,
            Ok(false) => Ancestry::Lacks,
            Err(_) => Ancestry::Unknown,
        }
    }

    /// A commit of the repository at `url`, fetched if need be. Returns `None` if it cannot be had.
    pub async fn obtain(&mut self, url: &str, commit: &str) -> Option<Oid> {
        let commit = Oid::from_str(commit).ok()?;
        if self.repository.find_commit(commit).is_err() {
            self.fetch(url, commit).await?;
        }
        self.repository.find_commit(commit).ok().map(|it| it.id())
    }

    /// Runs the caller's own `git`, which knows their credentials. Only a remote of the checkout is asked, and never a
    /// URL that the cluster names.
    async fn fetch(&mut self, url: &str, commit: Oid) -> Option<()> {
        let remote = self.remote_at(url)?;
        if self.fetched.is_none() {
            let scratch = Scratch::new().ok()?;
            // libgit2 looks for new packs only in a folder that was there from the start.
            std::fs::create_dir(scratch.path().join("pack")).ok()?;
            self.repository.odb().ok()?.add_disk_alternate(scratch.path().to_str()?).ok()?;
            self.fetched = Some(scratch);
        }
        let mut git = Command::new("git");
        git.arg("--git-dir").arg(self.repository.path()).args([
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
        ]);
        git.args([
            "--no-auto-gc",
            "--no-write-commit-graph",
            "--no-recurse-submodules",
            "--",
            &remote,
            &commit.to_string(),
        ]);
        git.env("GIT_OBJECT_DIRECTORY", self.fetched.as_ref()?.path());
        git.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", self.repository.commondir().join("objects"));
        git.env("GIT_TERMINAL_PROMPT", "0").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        timeout(FETCH_TIMEOUT, git.kill_on_drop(true).status()).await.ok()?.ok()?.success().then_some(())
    }

    fn remote_at(&self, url: &str) -> Option<String> {
        let is_it = |name: &&str| {
            self.repository
                .find_remote(name)
                .is_ok_and(|remote| remote.url().is_ok_and(|own| same_repository(own, url)))
        };
        self.repository.remotes().ok()?.iter().flatten().flatten().find(is_it).map(Into::into)
    }
}
