//! What the five Git hosts have in common: a named status on a commit.

use std::time::Duration;

use serde_json::Value;
use url::Url;

use super::{Answer, Notification, Receiver, ReceiverError, Sink, Verdict, receiver::request};
use crate::{api::TransitionKind, http::HttpRequest, remote::repository_path, text::clip};

/// GitHub's limit, which is the lowest.
const MAX_DESCRIPTION: usize = 140;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Pending,
    Success,
    Failure,
    Cancelled,
}

pub struct CommitStatus<'a> {
    pub commit: &'a str,
    /// Tells it from other statuses of the commit.
    pub name: String,
    pub state: State,
    pub description: String,
}

/// A repository on a Git host.
pub struct Repository {
    /// The Secret's address, without the repository if it names that.
    pub server: Url,
    /// Such as its owner and its name.
    pub path: Vec<String>,
}

pub trait GitHost: Sync {
    /// Where a status is posted.
    fn url(&self, repository: &Repository, commit: &str) -> Option<Url>;

    fn body(&self, repository: &Repository, status: &CommitStatus<'_>) -> Value;

    /// The field of that body that takes a link.
    fn link_field(&self) -> &'static str {
        "target_url"
    }

    /// The value of the header Authorization.
    fn authorization(&self, _receiver: &Receiver, token: &str) -> String {
        format!("Bearer {token}")
    }

    /// Where a commit's statuses are listed. `None` if posting one twice does no harm.
    fn listing(&self, _repository: &Repository, _commit: &str) -> Option<Url> {
        None
    }

    /// The description of the latest status of this name in a listing.
    fn latest<'a>(&self, _listing: &'a Value, _name: &str) -> Option<&'a str> {
        None
    }

    /// See [`Sink::reinterpret`].
    fn judge(&self, _answer: &Answer<'_>) -> Option<Verdict> {
        None
    }
}

impl<'a> CommitStatus<'a> {
    fn of(notification @ Notification { source, transition, .. }: Notification<'a>) -> Option<Self> {
        use TransitionKind as Kind;
        let earlier = source.status()?.transitions.iter().filter(|it| it.sequence < transition.sequence);
        // No second outcome would follow, so a gate that closes after the first must not make the commit pending again.
        let has_outcome = earlier
            .rev()
            .take_while(|it| it.kind != Kind::Started)
            .any(|it| [Kind::Ready, Kind::Failed].contains(&it.kind));
        let state = match transition.kind {
            Kind::Started => State::Pending,
            Kind::Soaking | Kind::AwaitingApproval | Kind::Approved | Kind::Frozen | Kind::OutsideWindow
                if !has_outcome =>
            {
                State::Pending
            }
            Kind::Ready => State::Success,
            Kind::Failed | Kind::RollbackStarted | Kind::RolledBack => State::Failure,
            Kind::Superseded => State::Cancelled,
            _ => return None,
        };
        (notification.repository().is_some() && !transition.commit.is_empty()).then(|| Self {
            commit: &transition.commit,
            name: format!("ballast/{}/{}", source.namespace(), source.name()),
            state,
            // GitHub refuses a character that takes four bytes, such as most emoji.
            description: clip(&transition.sentence().replace(|c: char| c.len_utf8() == 4, ""), MAX_DESCRIPTION),
        })
    }
}

impl Repository {
    fn of(receiver: &Receiver, notification: Notification<'_>) -> Option<Self> {
        let segments = |path: &str| -> Vec<String> {
            path.trim_matches('/')
                .trim_end_matches(".git")
                .split('/')
                .filter(|it| !it.is_empty())
                .map(Into::into)
                .collect()
        };
        let own = receiver.get("repository").or_else(|| repository_path(&notification.repository()?))?;
        let (mut path, mut prefix) = (segments(&own), segments(&repository_path(receiver.address.as_str())?));
        if prefix.ends_with(&path) {
            prefix.truncate(prefix.len() - path.len());
        } else if path.starts_with(&prefix) && path.len() >= prefix.len() + 2 && receiver.get("repository").is_none() {
            // The server is below a path, and so is the repository's URL.
            path.drain(..prefix.len());
        }
        let mut server = receiver.address.clone();
        server.path_segments_mut().ok()?.clear().extend(&prefix);
        // Each becomes a segment of a URL, and must not lead out of the repository.
        path.iter().all(|it| it != "." && it != "..").then_some(Self { server, path })
    }

    /// The root of the host's API: the address itself if it ends in `root`, and otherwise that below it.
    pub fn api(&self, root: &str) -> Option<Url> {
        let is_given = self.server.path().trim_end_matches('/').ends_with(&format!("/{root}"));
        if is_given {
            Some(self.server.clone())
        } else {
            below(self.server.clone(), &root.split('/').collect::<Vec<_>>())
        }
    }

    /// The last two segments of its path.
    pub fn owner_and_name(&self) -> Option<[&str; 2]> {
        self.path.last_chunk().map(|[owner, name]| [owner.as_str(), name])
    }
}

/// Each segment is escaped.
pub fn below(mut url: Url, segments: &[&str]) -> Option<Url> {
    url.path_segments_mut().ok()?.pop_if_empty().extend(segments);
    Some(url)
}

impl<Host: GitHost> Sink for Host {
    fn required_keys(&self, _receiver: &Receiver) -> &'static [&'static str] {
        &["token"]
    }

    fn accepts(&self, notification: Notification<'_>) -> bool {
        CommitStatus::of(notification).is_some()
    }

    fn request(&self, receiver: &Receiver, notification: Notification<'_>) -> Result<HttpRequest, ReceiverError> {
        let (repository, status) = Repository::of(receiver, notification)
            .zip(CommitStatus::of(notification))
            .ok_or(ReceiverError::Repository)?;
        let url = self.url(&repository, status.commit).ok_or(ReceiverError::Repository)?;
        let authorization = self.authorization(receiver, &receiver.require("token")?);
        let mut body = self.body(&repository, &status);
        if let Some(link) = notification.link() {
            body[self.link_field()] = link.into();
        }
        Ok(request("POST", &url).with_json(&body).with_header("Authorization", authorization))
    }

    fn lookup(&self, receiver: &Receiver, notification: Notification<'_>) -> Option<HttpRequest> {
        let url = self.listing(&Repository::of(receiver, notification)?, &notification.transition.commit)?;
        Some(request("GET", &url).with_header("Authorization", self.authorization(receiver, &receiver.get("token")?)))
    }

    fn has_arrived(&self, reply: &Value, notification: Notification<'_>) -> bool {
        CommitStatus::of(notification)
            .is_some_and(|status| self.latest(reply, &status.name) == Some(&status.description))
    }

    fn reinterpret(&self, answer: &Answer<'_>) -> Option<Verdict> {
        self.judge(answer)
    }

    /// GitHub asks for a second between writes, and the others have limits of about that size.
    fn spacing(&self) -> Duration {
        Duration::from_secs(1)
    }
}
