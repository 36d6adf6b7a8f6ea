//! Polls a source's remote when that is due, and stores the content of what it finds.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bundle_model::{
    api::{Source, keys},
    cause::Cause,
    signature::Verifier,
    source::{History, PollTrigger, Scan, Subject, frozen_tip, terms_of},
};
use itertools::Itertools;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{CONCURRENT_WRITES, SourceController, SourceResource, poll_state::Poll};
use crate::{
    fetch::{
        credentials::Credentials,
        downloads::Downloads,
        fetcher::{self, Fetched},
        listing::Subscription,
        request::Request,
    },
    runtime::{
        attempt_all,
        client::Key,
        metrics::{ErrorSource, METRICS},
        refs,
    },
    storage::blobs::Pin,
};

/// A new spec or a rollback ended the fetch, and has a reconcile of its own.
pub struct Superseded;

impl<S: SourceResource> SourceController<S> {
    /// Returns pins on new content, to hold until Bundles refer to it.
    pub(super) async fn poll(
        &self,
        source: &dyn Source,
        subject: &Subject,
        interval: Duration,
        poll: &mut Poll,
    ) -> Result<Vec<Pin>, Superseded> {
        let (key, trigger) = (Key::of_source(source), PollTrigger::of(source));
        let is_stored = |scan: &Scan| scan.blobs().all(|name| self.hub.contents.has(&Key::new(&key.namespace, name)));
        poll.findings.scan.take_if(|scan| !is_stored(scan));
        let credentials = self.credential_store.credentials(source, &subject.remote, &mut poll.watches).await;
        let has_new_credentials = poll.credentials.as_ref() != Some(&credentials);
        // A scan holds only for the keys that it was checked against.
        let verifier = credentials.as_ref().ok().and_then(|it| it.verifier.clone());
        if verifier != poll.verifier || verifier.is_none() && source.settings().verify.is_some() {
            (poll.findings.scan, poll.verifier) = (None, verifier);
        }
        let is_due = has_new_credentials
            || poll.findings.are_outdated(source)
            || poll.downloads.have_news()
            || poll.next.is_some_and(|next| next <= Instant::now());
        if !is_due {
            return Ok(Vec::new());
        }

        let superseded =
            self.sources.until_entry(&key, |cached| cached.is_none_or(|now| trigger.is_superseded_by(now)));
        let (mut interventions, rollbacks) = (self.interventions.subscribe(), self.rollback_names(source, None));
        let rolled_back =
            async { while self.rollback_names(source, None) == rollbacks && interventions.changed().await.is_ok() {} };
        let outcome = match &credentials {
            Ok(credentials) => tokio::select! {
                outcome = self.fetch(source, subject, credentials, poll) => outcome,
                () = superseded => return Err(Superseded),
                () = rolled_back => return Err(Superseded),
            },
            Err(error) => {
                poll.downloads = Downloads::default();
                Err(fetcher::failure(error))
            }
        };
        // A fetch leaves out what was stored when it began. If that has been collected since, it must be repeated.
        poll.findings.scan.take_if(|scan| !is_stored(scan));
        (poll.findings.trigger, poll.credentials) = (PollTrigger::of(source), Some(credentials));
        if poll.findings.failure.is_some() || outcome.is_err() {
            poll.compared_with = None;
        }
        poll.findings.failure = outcome.as_ref().err().cloned();
        if outcome.is_err() {
            poll.token = None;
            self.collector.collect_soon(&key.namespace);
            METRICS.count_error(ErrorSource::Fetch);
        }
        poll.schedule(poll.findings.next_poll(source, interval));
        Ok(outcome.unwrap_or_default())
    }

    async fn fetch(
        &self,
        source: &dyn Source,
        subject: &Subject,
        credentials: &Credentials,
        poll: &mut Poll,
    ) -> Result<Vec<Pin>, Cause> {
        let (key, start) = (Key::of_source(source), Instant::now());
        let timeout = self.settings.timeout;
        if poll.findings.trigger != PollTrigger::of(source) {
            poll.downloads.retry(timeout);
            poll.downloads.forget_failures();
        } else if !poll.downloads.have_news() {
            poll.downloads.retry(timeout);
        }
        let request = self.request(source, subject, credentials, poll).await.map_err(fetcher::failure)?;
        let Some(mut fetched) = self.fetch_if_changed(source, &request, poll).await? else { return Ok(Vec::new()) };
        poll.downloads.want(std::mem::take(&mut fetched.missing_charts), timeout);
        let (pins, commit) = (self.store(source, &mut fetched).await?, &fetched.scan.commit);
        let is_new = poll.findings.scan.as_ref().is_none_or(|scan| scan.commit != *commit);
        if is_new && source.status().is_none_or(|status| status.commit != *commit) {
            self.pending_commits.lock().insert(key, (commit.clone(), start));
        }
        (poll.findings.scan, poll.compared_with) = (Some(fetched.scan), None);
        Ok(pins)
    }

    pub(super) async fn request(
        &self,
        source: &dyn Source,
        subject: &Subject,
        credentials: &Credentials,
        poll: &mut Poll,
    ) -> Result<Request, String> {
        Ok(Request {
            subject: subject.clone(),
            access: poll.access(credentials).await?,
            verifier: credentials.verifier.clone(),
            chart_access: credentials.charts.clone(),
            frozen_at: frozen_tip(source),
            descendant: None,
            kept_version: subject.kept_version(source),
            known: poll.findings.known_tip(),
            by_cache_key: BTreeMap::new(),
            stored: BTreeSet::new(),
            failed_charts: poll.downloads.failures(),
            remote_key: credentials.key_for(&subject.remote),
            timeout: self.settings.timeout,
        })
    }

    /// Fetches, unless a list of the remote's refs shows that nothing has changed, as it does for most polls.
    async fn fetch_if_changed(
        &self,
        source: &dyn Source,
        request: &Request,
        poll: &mut Poll,
    ) -> Result<Option<Fetched>, Cause> {
        let mut renewed = Subscription::new(request);
        if let Some(earlier) = &poll.subscription {
            renewed.seen_at = earlier.seen_at;
        }
        let subscription = poll.subscription.insert(renewed);
        let has_refs = request.subject.chart.is_none() && request.frozen_at.is_none();
        let lists_refs = has_refs && poll.findings.expect_no_news(source) && poll.ref_checks.is_due();
        if lists_refs && subscription.is_unchanged(request).await? {
            poll.ref_checks.succeeded();
            return Ok(None);
        }
        subscription.seen_at = Instant::now();
        let mut request = self.with_stored_content(&Key::of_source(source), request.clone());
        request.subject.scope.memos = poll.findings.scan.as_ref().map(Scan::memos).unwrap_or_default();
        let fetched = fetcher::fetch(&request).await?;
        if lists_refs && fetched.is_none() {
            poll.ref_checks.failed();
        }
        Ok(fetched)
    }

    /// Tells a fetch what it need neither pack nor download, and what is deployed so far.
    pub(super) fn with_stored_content(&self, source: &Key, mut request: Request) -> Request {
        request.subject.scope.chart_rules = request.verifier.as_ref().and_then(Verifier::chart_rules);
        request.stored = self.hub.contents.names_in(&source.namespace);
        let (bundles, deployments) = (self.bundles_of(source), self.deployments_of(source));
        request.subject.scope.history =
            self.sources.get(source).map(|source| History::of(&*source, &refs(&bundles), &refs(&deployments)));
        let whole = bundles.iter().filter(|bundle| request.stored.contains(&bundle.spec.contents_id));
        request.by_cache_key.extend(whole.filter_map(|it| {
            Some((it.annotations().get(keys::CONTENT_CACHE_KEY)?.clone(), it.spec.contents_id.clone()))
        }));
        request
    }

    /// Uploads the content that the cluster lacks, and returns pins on all that the scan names.
    pub(super) async fn store(&self, source: &dyn Source, fetched: &mut Fetched) -> Result<Vec<Pin>, Cause> {
        let key = Key::of_source(source);
        let namespace = key.namespace.as_str();
        let is_stored = |name: &str| self.hub.contents.has(&Key::new(namespace, name));
        fetched.scan.keep_synced_content(source, &refs(&self.bundles_of(&key)), is_stored);
        fetched.scan.terms = terms_of(source);
        let failure = |cause: String| fetcher::failure(format!("cannot store the bundles' files: {cause}"));
        let mut pins = self.pin(source, &fetched.scan);
        pins.push(self.hub.store_snapshot(namespace, &mut fetched.scan).await.map_err(|it| failure(it.to_string()))?);
        let fetched = &*fetched;

        let names: Vec<String> = fetched.scan.blobs().cloned().unique().collect();
        let uploads = names.into_iter().map(|name| async move {
            let Some(compressed) = fetched.content(&name).await.map_err(|error| error.to_string())? else {
                return Ok(());
            };
            let blob = Key::new(namespace, name);
            self.hub.uploads.keep(&blob, &compressed);
            match self.hub.contents.put(&blob, &compressed, None).await {
                // Another GitRepo is storing the same files. The next reconcile checks that they are all there.
                Err(error) if !error.is_conflict() => Err(error.to_string()),
                _ => Ok(()),
            }
        });
        let uploaded = attempt_all(uploads, CONCURRENT_WRITES).await;
        uploaded.map(|()| pins).map_err(failure)
    }
}
