//! What is kept between the polls of one source.

use std::time::Duration;

use bundle_model::{
    policy::Rules,
    signature::Verifier,
    source::{Access, Findings, NextPoll, RefCheckBackoff},
};
use tokio::time::Instant;

use crate::{
    fetch::{
        credentials::{CredentialWatches, Credentials},
        downloads::Downloads,
        github::Token,
        listing::Subscription,
    },
    runtime::{backoff::Backoff, cache::Stamp},
    storage::blobs::Pin,
};

const LONGEST_RETRY: Duration = Duration::from_mins(5);

/// What polling has learnt about one source. Losing it costs one fetch.
#[derive(Default)]
pub struct Poll {
    pub findings: Findings,
    pub next: Option<Instant>,
    pub credentials: Option<Result<Credentials, String>>,
    /// What the scan had to satisfy.
    pub verifier: Option<Verifier>,
    pub watches: CredentialWatches,
    pub token: Option<Token>,
    /// `None` unless polls are being retried.
    backoff: Option<Backoff>,
    pub downloads: Downloads,
    pub subscription: Option<Subscription>,
    pub ref_checks: RefCheckBackoff,
    /// The source, the Bundles and the rules with which this scan was last compared. Until one changes, that need not be repeated.
    pub compared_with: Option<(Option<String>, Stamp, Rules)>,
    /// The rollbacks that the Bundles were last written for.
    pub rollbacks: Vec<String>,
    /// On the newest scan's files, while a rollback leaves no Bundle that refers to them.
    pub pins: Vec<Pin>,
}

impl Poll {
    pub fn keeping(subscription: Option<Subscription>) -> Self {
        Self { subscription, ..Self::default() }
    }

    pub fn schedule(&mut self, next: NextPoll) {
        if !matches!(next, NextPoll::Retry(_)) {
            self.backoff = None;
        }
        let now = Instant::now();
        self.next = match next {
            NextPoll::Retry(longest) => {
                Some(now + self.backoff.get_or_insert_with(retry_backoff).next_delay().min(longest))
            }
            // Counting from the listing brings the GitRepos that share it into step. A slow remote still gets a rest.
            NextPoll::After(interval) => {
                Some((self.subscription.as_ref().map_or(now, |it| it.seen_at) + interval).max(now + interval / 10))
            }
            NextPoll::OnDemand => None,
        };
    }

    pub async fn access(&mut self, credentials: &Credentials) -> Result<Access, String> {
        let mut access = credentials.remote.clone();
        if let Some(app) = &credentials.app {
            if !self.token.as_ref().is_some_and(|token| token.serves(app)) {
                self.token = Some(Token::request(app.clone(), &access).await?);
            }
            access.login = self.token.as_ref().map(|token| token.login.clone());
        }
        Ok(access)
    }
}

fn retry_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(1), LONGEST_RETRY)
}
