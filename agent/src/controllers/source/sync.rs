//! One reconcile of a source: poll if it is time, then make the Bundles match.

use std::sync::Arc;

use bundle_model::{
    api::{Bundle, DeletionReason, Source, keys},
    cause::{Cause, Reason},
    policy::Rules,
    source::{
        BundleChange, Findings, Scan, ScannedBundle, Subject, SyncOutcome, SyncPlan, placeholders, plan_pause,
        plan_sync,
    },
    status::SyncReport,
};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::Instant;

use super::{CONCURRENT_WRITES, SourceController, SourceResource, poll_state::Poll};
use crate::{
    runtime::{
        attempt_all,
        client::{ApiError, Key},
        queue::RequeueAfter,
        refs,
        store::is_deleted,
    },
    storage::replacement::unless_terminating,
};

impl<S: SourceResource> SourceController<S> {
    pub(super) async fn sync(self: Arc<Self>, key: Key) -> Result<RequeueAfter, ApiError> {
        let known = self.polls.lock().remove(&key);
        let Some(source) = self.sources.get(&key) else {
            self.pending_commits.lock().remove(&key);
            return Ok(None);
        };
        if is_deleted(&*source) {
            return self.remove(&key, &source).await.map(|()| None);
        }
        let (mut source, rules) =
            (self.sources.add_finalizer(source, self.kind.finalizer()).await?, self.hub.rules_in(&key.namespace));
        let admitted = if rules == Rules::default() { Ok(()) } else { Arc::make_mut(&mut source).admit(&rules) };
        let source: &dyn Source = &*source;
        self.carry_out(plan_pause(source, &refs(&self.bundles_of(&key)))).await.map_err(|(_, error)| error)?;
        let (subject, interval) = match admitted.map_err(Into::into).and_then(|()| self.settings.demands.accept(source))
        {
            Ok(accepted) => accepted,
            Err(error) => {
                if !error.is_about_rights() {
                    self.roll_back(&key, source, None, &mut Poll::default()).await?;
                }
                let report = SyncReport::Invalid(error.to_string());
                return self.write_status(&key, Some((source, &report))).await.map(|()| None);
            }
        };

        let mut poll = match known {
            Some((polled, poll)) if polled == subject => poll,
            // The subscription keeps the remote's cache.
            other => Poll::keeping(other.and_then(|(_, poll)| poll.subscription)),
        };
        self.roll_back(&key, source, Some(&subject), &mut poll).await?;
        let mut result = Ok(());
        if let Ok(pins) = self.poll(source, &subject, interval, &mut poll).await {
            let current = Some((source.metadata().resource_version.clone(), self.hub.bundles.stamp(), rules));
            if poll.compared_with != current {
                result = self.write_bundles(&key, source, &poll.findings).await;
                poll.compared_with = current.filter(|_| result.is_ok());
            }
            poll.rollbacks.retain(|name| self.rollback_names(source, poll.findings.scan.as_ref()).contains(name));
            // No status may name the snapshot yet, and under a rollback no Bundle names the files.
            poll.pins = match &poll.findings.scan {
                Some(scan) if !poll.rollbacks.is_empty() => self.pin(source, scan),
                scan => scan.iter().map(|it| self.hub.contents.pin(Key::new(&key.namespace, &it.snapshot))).collect(),
            };
            if !pins.is_empty() {
                self.collector.collect_soon(&key.namespace);
            }
        }
        let (syncs, woken) = (self.syncs.clone(), key.clone());
        poll.downloads.on_end(move || syncs.add(woken));
        let requeue_after = poll.next.map(|next| next.saturating_duration_since(Instant::now()));
        self.polls.lock().insert(key, (subject, poll));
        result.map(|()| requeue_after)
    }

    /// Carries out a rollback or its release ahead of the poll, since the remote may hang.
    async fn roll_back(
        &self,
        key: &Key,
        source: &dyn Source,
        subject: Option<&Subject>,
        poll: &mut Poll,
    ) -> Result<(), ApiError> {
        self.prepare_rollbacks(source, subject, poll).await?;
        let rollbacks = self.rollback_names(source, poll.findings.scan.as_ref());
        if rollbacks != poll.rollbacks || subject.is_none() {
            self.write_bundles(key, source, &poll.findings).await?;
            poll.rollbacks = rollbacks;
        }
        Ok(())
    }

    async fn write_bundles(&self, key: &Key, source: &dyn Source, findings: &Findings) -> Result<(), ApiError> {
        let report = async |report: SyncReport| self.write_status(key, Some((source, &report))).await;
        let (mut written, mut retry) = (SyncOutcome::default(), Ok(()));
        let scan = self.wanted_scan(source, findings.scan.as_ref()).await?;
        if let Some(Scan { commit, bundles, errors, rollback, .. }) = scan.as_deref() {
            if errors.is_empty() {
                self.create_placeholders(key, source, bundles).await?;
            }
            let existing = self.hub.bundles.in_namespace(&key.namespace);
            let mut plan = plan_sync(source, commit, bundles, errors, &refs(&existing));
            if let Some(rollback) = rollback {
                plan.pass_gates(rollback, &refs(&existing));
            }
            if plan.needs_notice(source) {
                report(SyncReport::Writing { commit: commit.clone(), awaited: None }).await?;
            }
            let SyncPlan { changes, errors, withheld, digest, .. } = plan;
            written = SyncOutcome { has_changes: !changes.is_empty(), errors, withheld, digest };
            if let Err((name, error)) = self.carry_out(changes).await {
                if error.is_conflict() {
                    return Err(error);
                }
                written.errors.push(Cause::new(Reason::SyncFailed, format!("cannot write the Bundle {name}: {error}")));
                retry = Err(error);
            }
        }
        for outcome in findings.reports(source, scan.as_deref(), written) {
            report(outcome).await?;
        }
        retry
    }

    async fn create_placeholders(
        &self,
        key: &Key,
        source: &dyn Source,
        scanned: &[ScannedBundle],
    ) -> Result<(), ApiError> {
        // In this order, since a Bundle that is being removed outlasts its BundleDeployments.
        let existing = self.hub.bundles.in_namespace(&key.namespace);
        for bundle in placeholders(source, scanned, &refs(&existing), &refs(&self.deployments_of(key))) {
            unless_terminating(self.hub.bundles.create(&bundle).await)?;
        }
        Ok(())
    }

    /// One Bundle that the server refuses does not stop the others, but it does stop removals.
    async fn carry_out(&self, changes: Vec<BundleChange>) -> Result<(), (String, ApiError)> {
        for batch in BundleChange::in_batches(changes) {
            attempt_all(batch.into_iter().map(|change| self.change_bundle(change)), CONCURRENT_WRITES).await?;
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

    /// The source goes last, so that `kubectl delete` returns when all that it deployed has gone.
    async fn remove(&self, key: &Key, source: &S) -> Result<(), ApiError> {
        self.create_placeholders(key, source, &[]).await?;
        let bundles = self.bundles_of(key);
        if bundles.is_empty() {
            return self.sources.remove_finalizer(source, self.kind.finalizer()).await;
        }
        for bundle in bundles {
            let told = json!({"annotations": {keys::DELETION_REASON: DeletionReason::of_source(source)}});
            if DeletionReason::of(&*bundle) != Some(DeletionReason::of_source(source)) || !is_deleted(&*bundle) {
                self.hub.bundles.patch_and_delete(&bundle, Some(told)).await?;
            }
        }
        Ok(())
    }
}
