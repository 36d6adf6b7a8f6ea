//! One pass over a GitRepo: poll if it is time, then make the Bundles match.

use std::{sync::Arc, time::Duration};

use bundle_model::{
    api::{Bundle, Departure, GitRepo, keys},
    source::{BundleChange, Remote, SyncPlan, plan_sync, polling_interval},
    status::SyncReport,
};
use futures::{StreamExt, stream};
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::Instant;

use super::{
    Source,
    child::{Scan, Subject},
    collect_soon,
    fetcher::Fetched,
};
use crate::shared::{
    api::{ApiError, Key},
    backoff::Backoff,
    queue::Revisit,
    refs,
    store::is_deleted,
};

const CONCURRENT_WRITES: usize = 8;
const LONGEST_RETRY: Duration = Duration::from_mins(5);

/// What polling has learnt about one GitRepo. Losing it costs one fetch.
pub struct Poll {
    subject: Subject,
    /// The UID and generation that were last polled for.
    polled_for: (Option<String>, Option<i64>),
    scan: Option<Scan>,
    failure: Option<String>,
    backoff: Backoff,
    next: Option<Instant>,
}

impl Poll {
    fn new(subject: Subject) -> Self {
        Self { subject, polled_for: (None, None), scan: None, failure: None, backoff: retry_backoff(), next: None }
    }
}

fn retry_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(1), LONGEST_RETRY)
}

fn version_of(repo: &GitRepo) -> (Option<String>, Option<i64>) {
    (repo.metadata.uid.clone(), repo.metadata.generation)
}

impl Source {
    pub(super) async fn sync(self: Arc<Self>, key: Key) -> Result<Revisit, ApiError> {
        let known = self.polls.lock().remove(&key);
        let Some(repo) = self.hub.repos.get(&key) else { return Ok(None) };
        if is_deleted(&*repo) {
            return self.remove(&key, &repo).await.map(|()| None);
        }
        let repo = self.hub.repos.add_finalizer(repo, keys::GIT_REPO_FINALIZER).await?;
        let (remote, interval) = match (Remote::of(&repo, self.allow_local), polling_interval(&repo.spec)) {
            (Ok(remote), Ok(interval)) => (remote, interval),
            (Err(error), _) | (_, Err(error)) => {
                return self
                    .write_status(&key, Some((&repo, &SyncReport::Invalid(error.to_string()))))
                    .await
                    .map(|()| None);
            }
        };

        let subject = Subject::new(remote, &repo);
        let mut poll = known.filter(|poll| poll.subject == subject).unwrap_or_else(|| Poll::new(subject));
        let result = self.poll_and_write(&key, &repo, interval, &mut poll).await;
        let revisit = poll.next.map(|next| next.saturating_duration_since(Instant::now()));
        self.polls.lock().insert(key, poll);
        result.map(|()| revisit)
    }

    async fn poll_and_write(
        &self,
        key: &Key,
        repo: &GitRepo,
        interval: Duration,
        poll: &mut Poll,
    ) -> Result<(), ApiError> {
        let is_stored =
            |scan: &Scan| scan.bundles.iter().all(|b| self.hub.contents.has(&Key::new(&key.namespace, &b.contents_id)));
        poll.scan.take_if(|scan| !is_stored(scan));
        let is_due = poll.polled_for != version_of(repo)
            || poll.next.is_some_and(|next| next <= Instant::now())
            || poll.scan.is_none() && poll.failure.is_none();

        let mut pins = Vec::new();
        if is_due {
            let stored = self.hub.contents.names_in(&key.namespace);
            let known_commit = poll.scan.as_ref().map(|scan| scan.commit.clone());
            let superseded =
                self.hub.repos.until_entry(key, |cached| cached.is_none_or(|now| version_of(now) != version_of(repo)));
            let fetched = tokio::select! {
                fetched = self.fetcher.fetch(poll.subject.frozen_for(repo), known_commit, stored) => fetched,
                () = superseded => return Ok(()),
            };
            let outcome = match fetched {
                Ok(Some(fetched)) => {
                    let blobs = fetched.scan.bundles.iter().map(|bundle| Key::new(&key.namespace, &bundle.contents_id));
                    pins.extend(blobs.map(|blob| self.hub.contents.pin(blob)));
                    self.upload(&key.namespace, &fetched).await.map(|()| poll.scan = Some(fetched.scan))
                }
                Ok(None) => Ok(()),
                Err(error) => Err(error.to_string()),
            };
            poll.polled_for = version_of(repo);
            poll.failure = outcome.err();
            poll.next = if poll.failure.is_some() {
                Some(Instant::now() + poll.backoff.next_delay().min(interval))
            } else {
                poll.backoff = retry_backoff();
                (!repo.spec.disable_polling).then(|| Instant::now() + interval)
            };
        }

        let result = self.write_bundles(key, repo, poll).await;
        if !pins.is_empty() {
            collect_soon(&self.chores, &key.namespace);
        }
        result
    }

    async fn upload(&self, namespace: &str, fetched: &Fetched) -> Result<(), String> {
        let names: Vec<String> =
            fetched.scan.bundles.iter().map(|bundle| bundle.contents_id.clone()).unique().collect();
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
        let results: Vec<Result<(), String>> = stream::iter(uploads).buffered(CONCURRENT_WRITES).collect().await;
        results
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(|cause| format!("cannot store the bundles' files: {cause}"))
    }

    /// With the remote down, the last commit read still takes changes to the spec, such as `paused`.
    async fn write_bundles(&self, key: &Key, repo: &GitRepo, poll: &Poll) -> Result<(), ApiError> {
        let report = async |report: SyncReport| self.write_status(key, Some((repo, &report))).await;
        let mut retry = Ok(());
        if let Some(Scan { commit, bundles, errors }) = &poll.scan {
            let existing = self.hub.bundles.in_namespace(&key.namespace);
            let SyncPlan { changes, mut errors, .. } = plan_sync(repo, commit, bundles, errors, &refs(&existing));
            let is_partial = repo.status.as_ref().is_some_and(|status| status.partial_sync);
            if !is_partial && (changes.len() > 1 || !changes.is_empty() && !errors.is_empty()) {
                report(SyncReport::Writing { commit: commit.clone() }).await?;
            }
            let wrote = !changes.is_empty();
            if let Err((name, error)) = self.carry_out(changes).await {
                if error.is_conflict() {
                    return Err(error);
                }
                errors.push(format!("cannot write the Bundle {name}: {error}"));
                retry = Err(error);
            }
            if wrote || poll.failure.is_none() {
                report(SyncReport::Done { commit: commit.clone(), errors, is_fresh: poll.failure.is_none() }).await?;
            }
        }
        if let Some(failure) = &poll.failure {
            report(SyncReport::FetchFailed(failure.clone())).await?;
        }
        retry
    }

    /// One Bundle that the server refuses does not stop the others, but it does stop removals.
    async fn carry_out(&self, changes: Vec<BundleChange>) -> Result<(), (String, ApiError)> {
        let (removals, writes): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|c| matches!(c, BundleChange::Remove(_)));
        for batch in [writes, removals] {
            let batch = batch.into_iter().map(|change| self.change_bundle(change));
            let results: Vec<_> = stream::iter(batch).buffered(CONCURRENT_WRITES).collect().await;
            results.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(())
    }

    async fn change_bundle(&self, change: BundleChange) -> Result<(), (String, ApiError)> {
        let bundles = &self.hub.bundles;
        let (bundle, result): (&Bundle, _) = match &change {
            BundleChange::Create(bundle) => (bundle, bundles.create(bundle).await.map(drop)),
            BundleChange::Update(bundle) => (bundle, bundles.update(bundle).await.map(drop)),
            BundleChange::Remove(bundle) => {
                (bundle, async { bundles.delete(&bundles.update(bundle).await?).await }.await)
            }
        };
        result.map_err(|error| (bundle.name_any(), error))
    }

    /// The GitRepo goes last, so that `kubectl delete` returns when all that it deployed has gone.
    async fn remove(&self, key: &Key, repo: &GitRepo) -> Result<(), ApiError> {
        let bundles = self.hub.bundles_of(key);
        if bundles.is_empty() {
            return self.hub.repos.remove_finalizer(repo, keys::GIT_REPO_FINALIZER).await;
        }
        for bundle in bundles {
            let told = json!({"annotations": {keys::DEPARTURE: Departure::of_repo(repo)}});
            if Departure::of(&*bundle) != Some(Departure::of_repo(repo)) || !is_deleted(&*bundle) {
                self.hub.bundles.delete(&self.hub.bundles.patch_metadata(&bundle, told).await?).await?;
            }
        }
        Ok(())
    }
}
