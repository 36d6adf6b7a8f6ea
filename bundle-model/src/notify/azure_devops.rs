//! Commit statuses on Azure DevOps.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use url::Url;

use super::{
    Answer, Receiver, Verdict,
    commit_status::{CommitStatus, GitHost, Repository, State, below},
};
use crate::object::Lookup;

pub struct AzureDevOps;

impl GitHost for AzureDevOps {
    /// A repository's path is ORGANIZATION/PROJECT/_git/NAME, or over SSH v3/ORGANIZATION/PROJECT/NAME.
    fn url(&self, repository: &Repository, commit: &str) -> Option<Url> {
        let path: Vec<&str> = repository.path.iter().map(String::as_str).filter(|it| *it != "_git").collect();
        let (name, project) = path.strip_prefix(&["v3"]).unwrap_or(&path).split_last()?;
        let mut server = repository.server.clone();
        // The address may name the organization too.
        if server.path_segments()?.next_back() == project.first().copied() {
            server.path_segments_mut().ok()?.pop();
        }
        let mut url =
            below(below(server, project)?, &["_apis", "git", "repositories", name, "commits", commit, "statuses"])?;
        url.set_query(Some("api-version=7.1"));
        Some(url)
    }

    fn body(&self, _: &Repository, CommitStatus { name, state, description, .. }: &CommitStatus<'_>) -> Value {
        let state = match state {
            State::Pending => "pending",
            State::Success => "succeeded",
            State::Failure => "failed",
            State::Cancelled => "notApplicable",
        };
        json!({"context": {"genre": "gitops", "name": name}, "state": state, "description": description})
    }

    fn link_field(&self) -> &'static str {
        "targetUrl"
    }

    fn authorization(&self, _: &Receiver, token: &str) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(format!(":{token}")))
    }

    fn listing(&self, repository: &Repository, commit: &str) -> Option<Url> {
        let mut url = self.url(repository, commit)?;
        url.query_pairs_mut().append_pair("latestOnly", "true");
        Some(url)
    }

    fn latest<'a>(&self, listing: &'a Value, name: &str) -> Option<&'a str> {
        listing.items("/value").iter().find(|it| it["context"]["name"] == name).map(|it| it.text("/description"))
    }

    /// It answers a bad token with its sign-in page.
    fn judge(&self, answer: &Answer<'_>) -> Option<Verdict> {
        (answer.status == 203).then(|| Verdict::Failed("Azure DevOps does not accept the token".into()))
    }
}
