//! What is remembered of a bundle between reconciles. Losing it costs requests, and starts each backoff afresh.

use std::{collections::BTreeMap, time::Duration};

use super::observed::Observed;
use crate::{
    api::{BundleDeployment, ComparePatch, Time},
    cause::{Cause, Reason},
    deploy::{Answer, Progress, UsageCheck},
    object::ObjectId,
    values::Versions,
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// An error fails pipelines and halts staged releases, which one lost request must not.
const TOLERATED_OUTAGES: u32 = 2;

#[derive(Default)]
pub struct Memory {
    pub(super) failure: Option<Failure>,
    /// While the inputs have these versions, the inventory's digest of them holds.
    pub(super) input_versions: Versions,
    /// What the server said of the objects that are not as recorded.
    pub(super) answers: BTreeMap<ObjectId, Answer>,
    /// The rules under which it said so.
    pub(super) compare_patches: Vec<ComparePatch>,
    /// When it last said anything, until that has been stored or found not worth storing.
    pub(super) last_answer: Option<Time>,
    /// When its answers were last stored.
    pub(super) last_store: Option<Time>,
    pub(super) corrections: BTreeMap<ObjectId, Correction>,
    /// Pending objects that exist and may not be adopted, with why.
    pub(super) foreign: BTreeMap<ObjectId, String>,
    pub(super) usage_check: Option<UsageCheck>,
    /// When a deploy last applied or deleted an object.
    pub(super) last_write: Option<Time>,
    /// When an obstacle was last put down to a workload that was not ready.
    pub(super) last_seen_starting: Time,
}

impl Memory {
    /// Whether a change to the bundle's keys may fix its last failure.
    pub fn awaits_keys(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.cause.reason == Reason::DecryptionFailed)
    }
}

/// The attempts to correct one object's drift.
pub(super) struct Correction {
    pub attempts: u32,
    pub not_before: Time,
    /// Why the last attempt wrote nothing.
    pub obstacle: Option<String>,
}

/// The last failure to deploy. It keeps the watch events that a failing bundle causes from turning into retries.
#[derive(Clone)]
pub(super) struct Failure {
    cause: Cause,
    attempts: u32,
    /// The UID and generation of the spec that failed.
    spec: (Option<String>, Option<i64>),
    prerequisites: u64,
    input_versions: Versions,
    pub retry_at: Time,
}

impl Failure {
    pub fn after(earlier: Option<&Self>, cause: Cause, own: &BundleDeployment, observed: &Observed, now: Time) -> Self {
        let attempts = earlier.map_or(1, |earlier| earlier.attempts.saturating_add(1));
        // What can fix itself, with no push to wake the bundle, is tried often.
        let longest = match cause.reason {
            reason if reason.is_outage() => Duration::from_secs(15),
            Reason::KindNotServed => Duration::from_secs(30),
            _ => Duration::from_mins(5),
        };
        Self {
            cause,
            attempts,
            spec: (own.metadata.uid.clone(), own.metadata.generation),
            prerequisites: observed.prerequisites,
            input_versions: observed.input_versions.clone(),
            retry_at: now + backoff(FIRST_RETRY, attempts).min(longest),
        }
    }

    pub fn is_of(&self, deployment: &BundleDeployment) -> bool {
        self.spec.0 == deployment.metadata.uid && self.spec.1 == deployment.metadata.generation
    }

    pub fn is_backing_off(&self, observed: &Observed, now: Time) -> bool {
        now < self.retry_at
            && self.prerequisites == observed.prerequisites
            && self.input_versions == observed.input_versions
    }

    pub fn is_lasting(&self) -> bool {
        self.attempts > TOLERATED_OUTAGES
    }

    pub fn progress(&self) -> Progress {
        if self.cause.reason.is_outage() && !self.is_lasting() {
            Progress::Waiting(self.cause.clone().prefixed("trying again"))
        } else {
            Progress::Failed(self.cause.clone())
        }
    }
}

/// The delay after some attempts: `first`, doubled for each further one.
pub(super) fn backoff(first: Duration, attempts: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1)))
}
