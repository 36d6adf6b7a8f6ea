//! Commit statuses on Gitea and Forgejo, which have the form of GitHub's.

use serde_json::Value;
use url::Url;

use super::{
    commit_status::{CommitStatus, GitHost, Repository, below},
    github::GitHub,
};

pub struct Gitea;

impl GitHost for Gitea {
    fn url(&self, repository: &Repository, commit: &str) -> Option<Url> {
        let [owner, name] = repository.owner_and_name()?;
        below(repository.api("api/v1")?, &["repos", owner, name, "statuses", commit])
    }

    fn body(&self, repository: &Repository, status: &CommitStatus<'_>) -> Value {
        GitHub.body(repository, status)
    }

    fn listing(&self, repository: &Repository, commit: &str) -> Option<Url> {
        let [owner, name] = repository.owner_and_name()?;
        below(repository.api("api/v1")?, &["repos", owner, name, "commits", commit, "status"])
    }

    fn latest<'a>(&self, listing: &'a Value, name: &str) -> Option<&'a str> {
        GitHub.latest(listing, name)
    }
}
