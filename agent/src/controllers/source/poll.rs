//! Asks a GitRepo's remote for news when it is time, and stores the content of what it finds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bundle_model::{
    api::{GitRepo, keys},
    source::{Access, Findings, NextPoll, Occasion, RefCheckBackoff, Scan},
};
use itertools::Itertools;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{CONCURRENT_WRITES, Source, background::Straggler};
use crate::{
    fetch::{
        child::{Effort, Request, Subject},
        credentials::{Credentials, Held, KeyringError},
        fetcher::{FetchError, Fetched},
        github::Token,
    },
    runtime::{
        attempt_all,
        backoff::Backoff,
        cache::Stamp,
        client::Key,
        metrics::{METRICS, Stage},
        process,
    },
    storage::blobs::Pin,
};

const LONGEST_RETRY: Duration = Duration::from_mins(5);

/// What polling has learnt about one GitRepo. Losing it costs one fetch.
pub struct Poll {
    pub subject: Subject,
    pub findings: Findings,
    pub next: Option<Instant>,
    credentials: Option<Result<Credentials, KeyringError>>,
    held: Held,
    token: Option<Token>,
    backoff: Backoff,
    straggler: Option<Straggler>,
    ref_checks: RefCheckBackoff,
    /// The GitRepo and the Bundles with which this scan was last compared. Until one changes, that need not be repeated.
    pub compared_with: Option<(Option<String>, Stamp)>,
}

/// A new spec ended the fetch, and has a pass of its own.
pub struct Superseded;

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
            straggler: None,
            ref_checks: RefCheckBackoff::default(),
            compared_with: None,
        }
    }

    fn schedule(&mut self, next: NextPoll) {
        if !matches!(next, NextPoll::Retry(_)) {
            self.backoff = retry_backoff();
        }
        self.next = match next {
            NextPoll::Retry(longest) => Some(Instant::now() + self.backoff.next_delay().min(longest)),
            NextPoll::After(interval) => Some(Instant::now() + interval),
            NextPoll::OnDemand => None,
        };
    }

    async fn access(&mut self, credentials: &Credentials) -> Result<Access, String> {
        let mut access = credentials.git.clone();
        if let Some(app) = &credentials.app {
            if !self.token.as_ref().is_some_and(|token| token.serves(app)) {
                self.token =
                    Some(Token::request(app.clone(), access.clone()).await.map_err(|error| error.to_string())?);
            }
            access.login = self.token.as_ref().map(|token| token.login.clone());
        }
        Ok(access)
    }
}

fn retry_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(1), LONGEST_RETRY)
}

impl Source {
    /// Returns pins on new content, to hold until Bundles refer to it.
    pub(super) async fn poll(
        self: &Arc<Self>,
        repo: &GitRepo,
        interval: Duration,
        poll: &mut Poll,
    ) -> Result<Vec<Pin>, Superseded> {
        let (key, occasion) = (Key::of(repo), Occasion::of(repo));
        let is_stored = |scan: &Scan| scan.blobs().all(|name| self.hub.contents.has(&Key::new(&key.namespace, name)));
        poll.findings.scan.take_if(|scan| !is_stored(scan));
        let credentials = self.keyring.credentials(repo, &poll.subject.remote, &mut poll.held).await;
        let has_new_credentials = poll.credentials.as_ref() != Some(&credentials);
        poll.straggler.take_if(|_| has_new_credentials);
        let is_due = has_new_credentials
            || poll.findings.are_outdated(repo)
            || poll.straggler.as_ref().is_some_and(Straggler::has_ended)
            || poll.next.is_some_and(|next| next <= Instant::now());
        if !is_due {
            return Ok(Vec::new());
        }

        let superseded =
            self.hub.repos.until_entry(&key, |cached| cached.is_none_or(|now| occasion.is_superseded_by(now)));
        let outcome = match &credentials {
            Ok(credentials) => tokio::select! {
                outcome = self.fetch(repo, credentials, poll) => outcome,
                () = superseded => return Err(Superseded),
            },
            Err(error) => Err(error.to_string()),
        };
        // A fetch leaves out what was stored when it began. If that has been collected since, it must be repeated.
        poll.findings.scan.take_if(|scan| !is_stored(scan));
        (poll.findings.occasion, poll.credentials) = (Occasion::of(repo), Some(credentials));
        if poll.findings.failure.is_some() || outcome.is_err() {
            poll.compared_with = None;
        }
        poll.findings.failure = outcome.as_ref().err().cloned();
        if outcome.is_err() {
            poll.token = None;
            super::collect_soon(&self.chores, &key.namespace);
            METRICS.count_error(Stage::Fetch);
        }
        poll.schedule(poll.findings.next_poll(repo, interval));
        Ok(outcome.unwrap_or_default())
    }

    async fn fetch(
        self: &Arc<Self>,
        repo: &GitRepo,
        credentials: &Credentials,
        poll: &mut Poll,
    ) -> Result<Vec<Pin>, String> {
        let (key, start) = (Key::of(repo), Instant::now());
        let straggler = poll.straggler.take_if(|straggler| straggler.has_ended());
        let one_just_ended = straggler.is_some();
        let (mut pins, mut recipes) = (Vec::new(), BTreeMap::new());
        if let Some(late) = straggler.map_or(Ok(None), Straggler::outcome).map_err(|error| error.to_string())? {
            pins = self.store(&key.namespace, &late).await?;
            // A push that has overtaken it may need the same charts.
            recipes
                .extend(late.scan.bundles.iter().filter_map(|it| Some((it.recipe.clone()?, it.contents_id.clone()))));
            poll.findings.take_late(late.scan);
            poll.compared_with = None;
        }
        let request = Request {
            subject: poll.subject.frozen_for(repo),
            access: poll.access(credentials).await?,
            chart_access: credentials.charts.clone(),
            known_commit: poll.findings.known_commit().map(Into::into),
            recipes,
            stored: BTreeSet::new(),
            helm: process::find("helm").ok(),
            timeout: self.settings.timeout,
            effort: Effort::Hurried,
        };
        if let Some(fetched) = self.news(repo, &request, poll).await.map_err(|error| error.to_string())? {
            pins.extend(self.store(&key.namespace, &fetched).await?);
            if repo.status.as_ref().is_none_or(|status| status.commit != fetched.scan.commit) {
                self.arrivals.lock().insert(key.clone(), (fetched.scan.commit.clone(), start));
            }
            (poll.findings.scan, poll.compared_with) = (Some(fetched.scan), None);
        }
        let gap = poll.findings.scan.as_ref().and_then(|scan| scan.gap);
        if gap.is_some_and(|gap| gap.calls_for_straggler(one_just_ended)) {
            poll.straggler
                .get_or_insert_with(|| Straggler::start(self.clone(), key.clone(), self.sparing_stored(&key, request)));
        } else {
            poll.straggler = None;
        }
        Ok(pins)
    }

    /// Most polls find nothing, and a glance tells that.
    async fn news(&self, repo: &GitRepo, request: &Request, poll: &mut Poll) -> Result<Option<Fetched>, FetchError> {
        let glances = poll.findings.expect_no_news(repo) && poll.ref_checks.is_due();
        if glances && self.fetcher.glance(request).await? {
            poll.ref_checks.succeeded();
            return Ok(None);
        }
        let fetched = self.fetcher.fetch(&self.sparing_stored(&Key::of(repo), request.clone())).await?;
        if glances && fetched.is_none() {
            poll.ref_checks.failed();
        }
        Ok(fetched)
    }

    /// Tells a fetch what it need neither pack nor download.
    fn sparing_stored(&self, repo: &Key, mut request: Request) -> Request {
        request.stored = self.hub.contents.names_in(&repo.namespace);
        let bundles = self.hub.bundles_of(repo);
        let whole = bundles.iter().filter(|bundle| request.stored.contains(&bundle.spec.contents_id));
        request.recipes.extend(
            whole.filter_map(|it| Some((it.annotations().get(keys::RECIPE)?.clone(), it.spec.contents_id.clone()))),
        );
        request
    }

    async fn store(&self, namespace: &str, fetched: &Fetched) -> Result<Vec<Pin>, String> {
        let pins = fetched.scan.blobs().map(|name| self.hub.contents.pin(Key::new(namespace, name))).collect();
        self.upload(namespace, fetched).await.map(|()| pins)
    }

    async fn upload(&self, namespace: &str, fetched: &Fetched) -> Result<(), String> {
        let names: Vec<String> = fetched.scan.blobs().cloned().unique().collect();
        let uploads = names.into_iter().map(|name| async move {
            let Some(compressed) = fetched.content(&name).await.map_err(|error| error.to_string())? else {
                return Ok(());
            };
            match self.hub.contents.put(&Key::new(namespace, name), &compressed, None).await {
                // Another GitRepo is storing the same files. The next pass checks that they are all there.
                Err(error) if !error.is_conflict() => Err(error.to_string()),
                _ => Ok(()),
            }
        });
        attempt_all(uploads.collect(), CONCURRENT_WRITES)
            .await
            .map_err(|cause| format!("cannot store the bundles' files: {cause}"))
    }
}
