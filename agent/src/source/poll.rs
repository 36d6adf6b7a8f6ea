//! Asks a GitRepo's remote for news when it is time, and stores the content of what it finds.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bundle_model::api::{GitRepo, keys};
use itertools::Itertools;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    CONCURRENT_WRITES, Source,
    child::{Request, Scan, Subject},
    fetcher::Fetched,
    github::Token,
    keyring::{Credentials, Held, KeyringError},
    straggler::Straggler,
};
use crate::shared::{
    api::Key,
    attempt_all,
    backoff::Backoff,
    blobs::Pin,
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
        }
    }
}

fn retry_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(1), LONGEST_RETRY)
}

fn version_of(repo: &GitRepo) -> Version {
    (repo.metadata.uid.clone(), repo.metadata.generation)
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
        let webhook = repo.status.as_ref().map(|status| status.last_webhook_time.clone()).unwrap_or_default();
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
        (poll.version, poll.webhook, poll.credentials) = (version_of(repo), webhook, Some(credentials));
        poll.failure = outcome.as_ref().err().cloned();
        if poll.failure.is_some() {
            poll.token = None;
            super::collect_soon(&self.chores, &key.namespace);
            METRICS.count_error(Stage::Fetch);
        }
        poll.next = if poll.failure.is_some() || poll.scan.as_ref().is_some_and(|scan| scan.is_provisional) {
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
        let (mut pins, mut recipes) = (Vec::new(), BTreeMap::new());
        let straggler = poll.straggler.take_if(|straggler| straggler.has_ended());
        if let Some(late) = straggler.map_or(Ok(None), Straggler::outcome).map_err(|error| error.to_string())? {
            pins = self.store(&key.namespace, &late).await?;
            if poll.scan.take().is_some_and(|scan| scan.commit == late.scan.commit) {
                poll.scan = Some(late.scan);
            } else {
                // A push has overtaken it, but may need the same charts.
                recipes.extend(late.scan.bundles.into_iter().filter_map(|it| Some((it.recipe?, it.contents_id))));
            }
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
        // What failed quickly is tried again here, and what is slow by a straggler.
        let is_final = |scan: &&Scan| !scan.is_provisional || scan.slow_charts.is_some();
        let request = Request {
            subject: poll.subject.frozen_for(repo),
            access,
            chart_access: credentials.charts.clone(),
            known_commit: poll.scan.as_ref().filter(is_final).map(|scan| scan.commit.clone()),
            recipes,
            stored,
            helm: process::find("helm").ok(),
            timeout: self.settings.timeout,
            is_hurried: true,
        };
        if let Some(fetched) = self.fetcher.fetch(&request).await.map_err(|error| error.to_string())? {
            pins.extend(self.store(&key.namespace, &fetched).await?);
            if repo.status.as_ref().is_none_or(|status| status.commit != fetched.scan.commit) {
                self.arrivals.lock().insert(key.clone(), (fetched.scan.commit.clone(), start));
            }
            poll.scan = Some(fetched.scan);
        }
        if poll.scan.as_ref().is_some_and(|scan| scan.slow_charts.is_some()) {
            poll.straggler.get_or_insert_with(|| Straggler::start(self.clone(), key, request));
        } else {
            poll.straggler = None;
        }
        Ok(pins)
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
