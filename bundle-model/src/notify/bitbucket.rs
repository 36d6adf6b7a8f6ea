//! Build statuses on Bitbucket Cloud and Bitbucket Data Center. Both replace an earlier status with the same key.

use serde_json::{Value, json};
use url::Url;

use super::{
    Receiver,
    commit_status::{CommitStatus, GitHost, Repository, State, below},
};
use crate::{digest::sha256_hex, source::Login};

pub struct Bitbucket;

fn is_cloud(server: &Url) -> bool {
    matches!(server.host_str(), Some("bitbucket.org" | "api.bitbucket.org"))
}

impl GitHost for Bitbucket {
    fn url(&self, repository: &Repository, commit: &str) -> Option<Url> {
        let [owner, name] = repository.owner_and_name()?;
        if is_cloud(&repository.server) {
            let api = Url::parse("https://api.bitbucket.org/2.0").ok()?;
            below(api, &["repositories", owner, name, "commit", commit, "statuses", "build"])
        } else {
            below(repository.api("rest/api/latest")?, &["projects", owner, "repos", name, "commits", commit, "builds"])
        }
    }

    fn body(&self, repository: &Repository, CommitStatus { name, state, description, .. }: &CommitStatus<'_>) -> Value {
        let state = match state {
            State::Pending => "INPROGRESS",
            State::Success => "SUCCESSFUL",
            State::Cancelled if is_cloud(&repository.server) => "STOPPED",
            State::Failure | State::Cancelled => "FAILED",
        };
        // A key has at most 40 characters, and a link is required.
        let (key, link) = (format!("{:.40}", sha256_hex(name)), repository.server.origin().ascii_serialization());
        json!({"key": key, "name": name, "state": state, "description": description, "url": link})
    }

    fn link_field(&self) -> &'static str {
        "url"
    }

    /// An access token needs no user, but an API token or a password does.
    fn authorization(&self, receiver: &Receiver, token: &str) -> String {
        let login = receiver.get("username").and_then(|user| Login::new(user, token.into()));
        login.map_or_else(|| format!("Bearer {token}"), |login| format!("Basic {}", login.basic()))
    }
}
