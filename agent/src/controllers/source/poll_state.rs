//! What is kept between the polls of one GitRepo.

use std::time::Duration;

use bundle_model::source::{Access, Findings, NextPoll, RefCheckBackoff};
use tokio::time::Instant;

use super::background::BackgroundChartFetch;
use crate::{
    fetch::{
        child::Subject,
        credentials::{Credentials, Held},
        github::Token,
    },
    runtime::{backoff::Backoff, cache::Stamp},
};

const LONGEST_RETRY: Duration = Duration::from_mins(5);

/// What polling has learnt about one GitRepo. Losing it costs one fetch.
pub struct Poll {
    pub subject: Subject,
    pub findings: Findings,
    pub next: Option<Instant>,
    pub credentials: Option<Result<Credentials, String>>,
    pub held: Held,
    pub token: Option<Token>,
    backoff: Backoff,
    pub background_fetch: Option<BackgroundChartFetch>,
    pub ref_checks: RefCheckBackoff,
    /// The GitRepo and the Bundles with which this scan was last compared. Until one changes, that need not be repeated.
    pub compared_with: Option<(Option<String>, Stamp)>,
}

impl Poll {
    pub fn new(subject: Subject) -> Self {
        Self {
            subject,
            findings: Findings::default(),
            next: None,
            credentials: None,
            held: Held::new(),
            token: None,
            backoff: retry_backoff(),
            background_fetch: None,
            ref_checks: RefCheckBackoff::default(),
            compared_with: None,
        }
    }

    pub fn schedule(&mut self, next: NextPoll) {
        if !matches!(next, NextPoll::Retry(_)) {
            self.backoff = retry_backoff();
        }
        self.next = match next {
            NextPoll::Retry(longest) => Some(Instant::now() + self.backoff.next_delay().min(longest)),
            NextPoll::After(interval) => Some(Instant::now() + interval),
            NextPoll::OnDemand => None,
        };
    }

    pub async fn access(&mut self, credentials: &Credentials) -> Result<Access, String> {
        let mut access = credentials.git.clone();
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
