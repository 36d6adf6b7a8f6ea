//! Commit statuses on GitLab.

use serde_json::{Value, json};
use url::Url;

use super::{
    Answer, Verdict,
    commit_status::{CommitStatus, GitHost, Repository, State, below},
};
use crate::object::Lookup;

pub struct GitLab;

impl GitHost for GitLab {
    fn url(&self, repository: &Repository, commit: &str) -> Option<Url> {
        below(repository.api("api/v4")?, &["projects", &repository.path.join("/"), "statuses", commit])
    }

    fn body(&self, _: &Repository, CommitStatus { name, state, description, .. }: &CommitStatus<'_>) -> Value {
        let state = match state {
            State::Pending => "running",
            State::Success => "success",
            State::Failure => "failed",
            State::Cancelled => "canceled",
        };
        json!({"name": name, "state": state, "description": description})
    }

    fn listing(&self, repository: &Repository, commit: &str) -> Option<Url> {
        let project = repository.path.join("/");
        let mut url =
            below(repository.api("api/v4")?, &["projects", &project, "repository", "commits", commit, "statuses"])?;
        url.set_query(Some("per_page=100"));
        Some(url)
    }

    fn latest<'a>(&self, listing: &'a Value, name: &str) -> Option<&'a str> {
        let own = listing.items("").iter().filter(|it| it["name"] == name);
        own.max_by_key(|it| it.integer("/id")).map(|it| it.text("/description"))
    }

    /// It refuses to go from running to running, so a commit that waits at a gate keeps its first description.
    fn judge(&self, answer: &Answer<'_>) -> Option<Verdict> {
        let is_running = String::from_utf8_lossy(answer.body).contains("Cannot transition status");
        (answer.status == 400 && is_running).then_some(Verdict::Delivered)
    }
}
