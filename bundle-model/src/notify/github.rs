//! Commit statuses on github.com and GitHub Enterprise Server.

use serde_json::{Value, json};
use url::Url;

use super::commit_status::{CommitStatus, GitHost, Repository, State, below};
use crate::object::Lookup;

pub struct GitHub;

impl GitHub {
    fn repository_url(repository: &Repository) -> Option<Url> {
        let api = match repository.server.host_str()? {
            "github.com" => Url::parse("https://api.github.com").ok()?,
            host if host.starts_with("api.") => repository.server.clone(),
            _ => repository.api("api/v3")?,
        };
        let [owner, name] = repository.owner_and_name()?;
        below(api, &["repos", owner, name])
    }
}

impl GitHost for GitHub {
    fn url(&self, repository: &Repository, commit: &str) -> Option<Url> {
        below(Self::repository_url(repository)?, &["statuses", commit])
    }

    fn body(&self, _: &Repository, CommitStatus { name, state, description, .. }: &CommitStatus<'_>) -> Value {
        let state = match state {
            State::Pending => "pending",
            State::Success => "success",
            State::Failure => "failure",
            State::Cancelled => "error",
        };
        json!({"context": name, "state": state, "description": description})
    }

    /// The combined status, which has the latest of each name.
    fn listing(&self, repository: &Repository, commit: &str) -> Option<Url> {
        let mut url = below(Self::repository_url(repository)?, &["commits", commit, "status"])?;
        url.set_query(Some("per_page=100"));
        Some(url)
    }

    fn latest<'a>(&self, listing: &'a Value, name: &str) -> Option<&'a str> {
        listing.items("/statuses").iter().find(|it| it["context"] == name).map(|it| it.text("/description"))
    }
}
