//! Asks a GitRepo's remote for news when it is time, and stores the content of what it finds.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bundle_model::{
    api::{GitRepo, keys},
    source::Gap,
};
use itertools::Itertools;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    CONCURRENT_WRITES, Source,
    child::{Effort, Request, Scan, Subject},
    fetcher::{FetchError, Fetched},
    github::Token,
    keyring::{Credentials, Held, KeyringError},
    straggler::Straggler,
};
use crate::shared::{
    api::Key,
    attempt_all,
    backoff::Backoff,
    blobs::Pin,
    cache::Stamp,
    metrics::{METRICS, Stage},
    process,
};

const LONGEST_RETRY: Duration = Duration::from_mins(5);

/// What polling has learnt about one GitRepo. Losing it costs one fetch.
pub struct Poll {
    pub subject: Subject,
    pub scan: Option<Scan>,
    pub failure: Option<String>,
    pub next: Option<Instant>,
    /// The `lastWebhookTime` that was last polled for.
    pub webhook: String,
    version: Version,
    credentials: Option<Result<Credentials, KeyringError>>,
    held: Held,
    token: Option<Token>,
    backoff: Backoff,
    straggler: Option<Straggler>,
    /// A glance has failed where a fetch did not, for want of an authority.
    needs_full_trust: bool,
    /// The GitRepo and the Bundles with which this scan was last compared. Until one changes, that need not be repeated.
    pub compared_with: Option<(Option<String>, Stamp)>,
}

/// A GitRepo's UID and generation.
type Version = (Option<String>, Option<i64>);

/// A new spec ended the fetch, and has a pass of its own.
pub struct Superseded;

impl Poll {
    pub fn new(subject: Subject) -> Self {
        Self {
            subject,
            scan: None,
            failure: None,
            next: None,
            webhook: String::new(),
            version: (None, None),
            credentials: None,
            held: Held::new(),
            token: None,
            backoff: retry_backoff(),
            straggler: None,
            needs_full_trust: false,
            compared_with: None,
        }
    }
}

fn retry_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(1), LONGEST_RETRY)
}

fn version_of(repo: &GitRepo) -> Version {
    (repo.metadata.uid.clone(), repo.metadata.generation)
}

fn webhook_of(repo: &GitRepo) -> &str {
    repo.status.as_ref().map_or("", |status| &status.last_webhook_time)
}

impl Source {
    /// Returns pins on new content, to hold until Bundles refer to it.
    pub(super) async fn poll(
        self: &Arc<Self>,
        repo: &GitRepo,
        interval: Duration,
        poll: &mut Poll,
    ) -> Result<Vec<Pin>, Superseded> {
        let key = Key::of(repo);
        let is_stored = |scan: &Scan| scan.blobs().all(|name| self.hub.contents.has(&Key::new(&key.namespace, name)));
        poll.scan.take_if(|scan| !is_stored(scan));
        let credentials = self.keyring.credentials(repo, &poll.subject.remote, &mut poll.held).await;
        let webhook = webhook_of(repo).to_owned();
        if poll.credentials.as_ref() != Some(&credentials) {
            poll.straggler = None;
        }
        let is_due = poll.straggler.as_ref().is_some_and(Straggler::has_ended)
            || poll.version != version_of(repo)
            || poll.webhook != webhook
            || poll.credentials.as_ref() != Some(&credentials)
            || poll.next.is_some_and(|next| next <= Instant::now())
            || poll.scan.is_none() && poll.failure.is_none();
        if !is_due {
            return Ok(Vec::new());
        }

        let superseded =
            self.hub.repos.until_entry(&key, |cached| cached.is_none_or(|now| version_of(now) != version_of(repo)));
        let outcome = match &credentials {
            Ok(credentials) => tokio::select! {
                outcome = self.fetch(repo, credentials, poll) => outcome,
                () = superseded => return Err(Superseded),
            },
            Err(error) => Err(error.to_string()),
        };
        // A fetch leaves out what was stored when it began. If that has been collected since, it must be repeated.
        poll.scan.take_if(|scan| !is_stored(scan));
        (poll.version, poll.webhook, poll.credentials) = (version_of(repo), webhook, Some(credentials));
        if poll.failure.is_some() || outcome.is_err() {
            poll.compared_with = None;
        }
        poll.failure = outcome.as_ref().err().cloned();
        if poll.failure.is_some() {
            poll.token = None;
            super::collect_soon(&self.chores, &key.namespace);
            METRICS.count_error(Stage::Fetch);
        }
        poll.next = if poll.failure.is_some() || poll.scan.as_ref().is_none_or(|scan| scan.gap.is_some()) {
            Some(Instant::now() + poll.backoff.next_delay().min(interval))
        } else {
            poll.backoff = retry_backoff();
            (!repo.spec.disable_polling).then(|| Instant::now() + interval)
        };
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
            let is_current = poll.scan.as_ref().is_some_and(|scan| scan.commit == late.scan.commit);
            (poll.scan, poll.compared_with) = (is_current.then_some(late.scan), None);
        }
        let mut access = credentials.git.clone();
        if let Some(app) = &credentials.app {
            if !poll.token.as_ref().is_some_and(|token| token.serves(app)) {
                poll.token =
                    Some(Token::request(app.clone(), access.clone()).await.map_err(|error| error.to_string())?);
            }
            access.login = poll.token.as_ref().map(|token| token.login.clone());
        }
        let stored = self.hub.contents.names_in(&key.namespace);
        let bundles = self.hub.bundles_of(&key);
        recipes.extend(bundles.iter().filter(|bundle| stored.contains(&bundle.spec.contents_id)).filter_map(
            |bundle| Some((bundle.annotations().get(keys::RECIPE)?.clone(), bundle.spec.contents_id.clone())),
        ));
        let request = Request {
            subject: poll.subject.frozen_for(repo),
            access,
            chart_access: credentials.charts.clone(),
            known_commit: poll
                .scan
                .as_ref()
                .filter(|scan| scan.gap != Some(Gap::Failed))
                .map(|scan| scan.commit.clone()),
            recipes,
            stored,
            helm: process::find("helm").ok(),
            timeout: self.settings.timeout,
            effort: Effort::Hurried,
        };
        if let Some(fetched) = self.news(repo, &request, poll).await.map_err(|error| error.to_string())? {
            pins.extend(self.store(&key.namespace, &fetched).await?);
            if repo.status.as_ref().is_none_or(|status| status.commit != fetched.scan.commit) {
                self.arrivals.lock().insert(key.clone(), (fetched.scan.commit.clone(), start));
            }
            (poll.scan, poll.compared_with) = (Some(fetched.scan), None);
        }
        if poll.scan.as_ref().and_then(|scan| scan.gap).is_some_and(|gap| gap.calls_for_straggler(one_just_ended)) {
            poll.straggler.get_or_insert_with(|| Straggler::start(self.clone(), key, request));
        } else {
            poll.straggler = None;
        }
        Ok(pins)
    }

    /// Most polls find nothing, and a glance tells that. After a webhook or a failure it would be wasted.
    async fn news(&self, repo: &GitRepo, request: &Request, poll: &mut Poll) -> Result<Option<Fetched>, FetchError> {
        let is_routine = request.known_commit.is_some() && poll.failure.is_none() && poll.webhook == webhook_of(repo);
        let glances = is_routine && !poll.needs_full_trust;
        if glances && self.fetcher.glance(request).await? {
            return Ok(None);
        }
        let fetched = self.fetcher.fetch(request).await?;
        poll.needs_full_trust |= glances && fetched.is_none();
        Ok(fetched)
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
