//! When to poll a remote, and what to report of each poll in the source's status.

use std::{collections::BTreeMap, time::Duration};

use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{Memo, ScannedBundle, sync::commit_label};
use crate::{
    api::{Bundle, GitJobStatus, SkippedBase, Source, SourceStatus, keys},
    cause::{Cause, Reason},
    digest::Digest,
    remote::Tip,
};

/// What one commit holds for a source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scan {
    pub commit: String,
    pub provenance: Provenance,
    pub bundles: Vec<ScannedBundle>,
    /// Why some bundles are missing. One that only waits for its chart has the reason [`Reason::Waiting`].
    pub errors: Vec<Cause>,
    pub skipped: Vec<SkippedBase>,
    /// Some error is the fault of another server, so the same commit may scan well later.
    pub has_transient_error: bool,
    /// See [`super::rollback::terms_of`].
    pub terms: Digest,
    /// The name under which it is stored. See [`Self::to_snapshot`].
    #[serde(skip)]
    pub snapshot: String,
    /// The Intervention that has put the bundles of an earlier commit in place of all its own.
    #[serde(skip)]
    pub rollback: Option<String>,
}

/// Where a commit comes from, and how it came to be chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub tag: String,
    /// The first line of its message.
    pub subject: String,
    pub author: String,
    /// Empty unless it was verified.
    pub signer: String,
    /// Of a HelmOp. See [`super::FleetYaml::range_digest`].
    pub range_digest: String,
}

impl Scan {
    pub fn blobs(&self) -> impl Iterator<Item = &String> {
        self.bundles.iter().flat_map(ScannedBundle::blobs)
    }

    pub fn memos(&self) -> Vec<Memo> {
        self.bundles.iter().filter_map(|bundle| bundle.memo.clone()).collect()
    }

    fn awaited(&self) -> Option<&Cause> {
        self.errors.iter().find(|error| error.reason == Reason::Waiting)
    }

    /// Keeps the files that the Bundles have, if they were made from this commit and spec.
    ///
    /// A newer agent may choose other files from the same commit. Until the next push that must not render a bundle
    /// again, since it would run hooks, make random values anew and restart pods.
    pub fn keep_synced_content(&mut self, source: &dyn Source, existing: &[&Bundle], is_stored: impl Fn(&str) -> bool) {
        let is_synced =
            |it: &&SourceStatus| it.commit == self.commit && Some(it.polled_generation) == source.generation();
        let Some(status) = source.status().filter(is_synced) else { return };
        // After a sync with errors, a Bundle may still be that of an earlier commit.
        let is_of_commit = |bundle: &Bundle| {
            status.git_job_status == Some(GitJobStatus::Current)
                || bundle.labels().get(keys::COMMIT) == Some(&commit_label(&self.commit))
        };
        let usable = existing.iter().filter(|it| {
            is_of_commit(it) && !it.is_deleted() && it.rollback().is_none() && is_stored(&it.spec.contents_id)
        });
        let by_name: BTreeMap<String, &Bundle> = usable.map(|it| (it.name_any(), *it)).collect();
        for found in &mut self.bundles {
            // After a sync with errors, it may also be from before a forced sync, or from before its chart had to be signed.
            let is_current = |bundle: &&&Bundle| {
                bundle.spec.options.force_sync_generation == source.settings().force_sync_generation
                    && found.has_rules_of(bundle.annotations().get(keys::CONTENT_CACHE_KEY))
            };
            let Some(bundle) = by_name.get(&found.name).filter(is_current) else { continue };
            found.contents_id.clone_from(&bundle.spec.contents_id);
            found.cache_key = bundle.annotations().get(keys::CONTENT_CACHE_KEY).cloned();
            // The scan itself names the bundle's root, to ask for a choice among its kustomizations.
            if found.config.options.kustomize.dir == "." {
                found.config.options.kustomize.dir.clone_from(&bundle.spec.options.kustomize.dir);
            }
        }
    }
}

/// The generation and last webhook of a source when it was polled. A change to either triggers a new poll.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PollTrigger {
    uid: Option<String>,
    generation: Option<i64>,
    webhook: String,
}

impl PollTrigger {
    pub fn of(source: &dyn Source) -> Self {
        let webhook = source.status().map(|status| status.last_webhook_time.clone()).unwrap_or_default();
        Self { uid: source.metadata().uid.clone(), generation: source.generation(), webhook }
    }

    /// Whether to cancel a running fetch. A new spec does. A webhook does not, or frequent pushes would starve it.
    pub fn is_superseded_by(&self, source: &dyn Source) -> bool {
        (&self.uid, self.generation) != (&source.metadata().uid, source.generation())
    }
}

/// What the polls of one source have found so far.
#[derive(Debug, Default)]
pub struct Findings {
    /// Of the last poll.
    pub trigger: PollTrigger,
    /// The last commit read. It is kept after a failed poll, so that spec changes such as `paused` still apply.
    pub scan: Option<Scan>,
    /// Of the last poll.
    pub failure: Option<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextPoll {
    /// After a pause that grows, up to this.
    Retry(Duration),
    After(Duration),
    /// Only for a new [`PollTrigger`].
    OnDemand,
}

impl Findings {
    /// Whether to poll now, whatever the time.
    pub fn are_outdated(&self, source: &dyn Source) -> bool {
        self.trigger != PollTrigger::of(source) || self.scan.is_none() && self.failure.is_none()
    }

    /// The commit that a poll need not scan again.
    pub fn known_tip(&self) -> Option<Tip> {
        let scan = self.scan.as_ref()?;
        (!scan.has_transient_error && scan.awaited().is_none()).then(|| Tip::new(&scan.commit, &scan.provenance.tag))
    }

    /// Whether the next poll is likely to find no new commit. That is not so after a webhook, a new spec or a failure.
    pub fn expect_no_news(&self, source: &dyn Source) -> bool {
        self.known_tip().is_some() && self.failure.is_none() && self.trigger == PollTrigger::of(source)
    }

    /// When to poll next. A failure is retried even with polling off.
    pub fn next_poll(&self, source: &dyn Source, interval: Duration) -> NextPoll {
        if self.failure.is_some() || self.scan.as_ref().is_none_or(|scan| scan.has_transient_error) {
            NextPoll::Retry(interval)
        } else if source.settings().polls {
            NextPoll::After(interval)
        } else {
            NextPoll::OnDemand
        }
    }

    /// What to report, in order, once the Bundles of a `scan` have been `written`. That is its own, or one with rollbacks.
    pub fn reports(&self, source: &dyn Source, scan: Option<&Scan>, written: SyncOutcome) -> Vec<SyncReport> {
        let of_scan = scan.and_then(|scan| self.report_of(scan, source, written));
        let webhook = self.trigger.webhook.clone();
        of_scan
            .into_iter()
            .chain(self.failure.clone().map(|cause| SyncReport::FetchFailed { cause, webhook }))
            .collect()
    }

    fn report_of(&self, scan: &Scan, source: &dyn Source, written: SyncOutcome) -> Option<SyncReport> {
        let (has_answered, commit) = (self.failure.is_none() && !self.are_outdated(source), scan.commit.clone());
        let SyncOutcome { has_changes, mut errors, withheld, digest } = written;
        errors.retain(|error| error.reason != Reason::Waiting);
        // After a restart, a chart that has failed is awaited again.
        let has_failed_before = source.status().is_some_and(|status| {
            let is_answered = Some(status.polled_generation) == source.generation()
                && status.polled_webhook_time == self.trigger.webhook;
            let has_failed = status.git_job_status == Some(GitJobStatus::Failed) && status.source_fault().is_none();
            is_answered && has_failed && status.commit == commit && !scan.has_transient_error
        });
        match scan.awaited() {
            // Either would only make a failure flicker.
            awaited if !has_changes && (!has_answered || awaited.is_some() && has_failed_before) => None,
            Some(awaited) if errors.is_empty() => Some(SyncReport::Writing { commit, awaited: Some(awaited.clone()) }),
            _ => Some(SyncReport::Done {
                commit,
                provenance: scan.provenance.clone(),
                snapshot: scan.snapshot.clone(),
                errors,
                withheld,
                skipped: scan.skipped.clone(),
                digest,
                fresh_since: has_answered.then(|| self.trigger.webhook.clone()),
            }),
        }
    }
}

/// Whether to try the cheap check of a remote's refs before a full fetch.
///
/// That check loads fewer certificate authorities, so for some remotes it always fails. It also fails when a
/// connection is lost. Each failure in a row therefore doubles the number of polls that go without it.
#[derive(Debug, Default)]
pub struct RefCheckBackoff {
    polls_to_skip: u32,
    next_pause: u32,
}

impl RefCheckBackoff {
    const LONGEST_PAUSE: u32 = 64;

    /// Call this once for each poll that expects no news.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.polls_to_skip == 0;
        self.polls_to_skip = self.polls_to_skip.saturating_sub(1);
        is_due
    }

    pub fn succeeded(&mut self) {
        *self = Self::default();
    }

    /// The check could not tell that nothing had changed, and a fetch could.
    pub fn failed(&mut self) {
        self.polls_to_skip = self.next_pause;
        self.next_pause = (self.next_pause * 2).clamp(1, Self::LONGEST_PAUSE);
    }
}

/// The result of carrying out a [`SyncPlan`](super::SyncPlan).
#[derive(Debug, Default)]
pub struct SyncOutcome {
    pub has_changes: bool,
    pub errors: Vec<Cause>,
    pub withheld: Vec<String>,
    pub digest: String,
}

/// How an attempt to turn a source into Bundles went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SyncReport {
    /// The spec cannot be acted on.
    Invalid(String),
    FetchFailed {
        cause: Cause,
        /// The last webhook before the remote was asked.
        webhook: String,
    },
    /// Some Bundles have yet to be written.
    Writing {
        commit: String,
        /// A chart that one of them waits for.
        awaited: Option<Cause>,
    },
    /// Every Bundle that could be written has been.
    Done {
        commit: String,
        provenance: Provenance,
        /// See [`Scan::snapshot`].
        snapshot: String,
        errors: Vec<Cause>,
        /// The Bundles whose removal a pause holds back.
        withheld: Vec<String>,
        /// The kustomize bases that are not deployed by themselves.
        skipped: Vec<SkippedBase>,
        /// [`crate::api::Bundle::digest_of`] the commit's Bundles.
        digest: String,
        /// If the remote answered for this generation of the spec, the last webhook before it was asked.
        fresh_since: Option<String>,
    },
}
