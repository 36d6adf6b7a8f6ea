//! The child's side of a fetch. It reads a [`Request`] from standard input, leaves new content in its
//! working folder, and prints a [`Reply`].

use std::{collections::BTreeSet, fs, io, time::Duration};

use bundle_model::{
    api::{BundlePath, GitRepo, GitRepoSpec},
    blob,
    source::{self, Reference, Remote, ScannedBundle},
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::git::{Checkout, GitError, Opened};

/// Everything about a GitRepo that decides what a scan finds.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub remote: Remote,
    repo_name: String,
    paths: Vec<String>,
    bundles: Vec<BundlePath>,
}

impl Subject {
    pub fn new(remote: Remote, repo: &GitRepo) -> Self {
        Self { remote, repo_name: repo.name_any(), paths: repo.spec.paths.clone(), bundles: repo.spec.bundles.clone() }
    }

    /// With polling off, only a change of spec may bring a new commit; a restart of the agent must not.
    pub fn frozen_for(&self, repo: &GitRepo) -> Self {
        let mut subject = self.clone();
        if let Some(commit) = source::frozen_commit(repo) {
            subject.remote.reference = Reference::Revision(commit.into());
        }
        subject
    }
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub subject: Subject,
    pub known_commit: Option<String>,
    /// The content that the cluster already has.
    pub stored: BTreeSet<String>,
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Unchanged,
    Scanned(Scan),
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Scan {
    pub commit: String,
    pub bundles: Vec<ScannedBundle>,
    pub errors: Vec<String>,
}

pub fn serve_fetch() -> io::Result<()> {
    let request: Request = serde_json::from_reader(io::stdin().lock())?;
    // The agent enforces the timeout. This is for when the agent itself has been killed.
    let lifetime = request.timeout + Duration::from_secs(5);
    std::thread::spawn(move || {
        std::thread::sleep(lifetime);
        std::process::exit(1);
    });
    let reply = answer(&request).unwrap_or_else(|error| Reply::Failed(error.to_string()));
    io::Write::write_all(&mut io::stdout(), &serde_json::to_vec(&reply)?)
}

fn answer(request: &Request) -> Result<Reply, GitError> {
    let Subject { remote, repo_name, paths, bundles } = &request.subject;
    let Opened::At(checkout) = Checkout::open(remote, request.known_commit.as_deref())? else {
        return Ok(Reply::Unchanged);
    };
    let spec = GitRepoSpec { paths: paths.clone(), bundles: bundles.clone(), ..GitRepoSpec::default() };
    let mut scan = Scan { commit: checkout.commit.clone(), bundles: Vec::new(), errors: Vec::new() };
    for found in source::scan(&checkout.tree, repo_name, &spec, &|path| checkout.read(path)) {
        match found {
            Ok((bundle, archive)) => {
                if !request.stored.contains(&bundle.contents_id) {
                    fs::write(&bundle.contents_id, blob::compress(&archive).map_err(io::Error::other)?)?;
                }
                scan.bundles.push(bundle);
            }
            Err(error) => scan.errors.push(error.to_string()),
        }
    }
    Ok(Reply::Scanned(scan))
}
