//! Whether a joined cluster is still heard from.

use std::time::Duration;

use serde_json::Value;

use crate::{
    api::{RetainingBundle, Time},
    object::Lookup,
    text::{MAX_ROLLUP_BYTES, within_budget},
};

const LONGEST_TERM: Duration = Duration::from_hours(1);

/// What a cluster's lease says, and when the hub heard it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Heartbeat {
    /// By the cluster's clock. `None` if its agent has never checked in.
    pub renewed: Option<Time>,
    pub agent_namespace: String,
    pub removed_bundles: Vec<RetainingBundle>,
    term: Duration,
    /// By the hub's clock.
    heard: Time,
}

impl Heartbeat {
    pub const STORE: &str = "pulse";
    /// Annotation on the lease: [`Self::removed_bundles`] as JSON. A removed bundle has no BundleDeployment to report in.
    pub const REMOVED_BUNDLES: &str = "ballast.dev/removed-bundles";

    /// Reads a lease. A renewal seen by the watch is dated by the hub's clock, since the cluster's may be wrong.
    /// One found at startup has only its own `renewTime`.
    pub fn of(lease: &Value, previous: Option<&Self>, now: Time) -> Self {
        let renewed = Time::parse(lease.text("/spec/renewTime"));
        let seconds = lease.integer("/spec/leaseDurationSeconds").and_then(|seconds| seconds.try_into().ok());
        let heard = match previous {
            Some(previous) if previous.renewed == renewed => previous.heard,
            Some(_) => now,
            None => renewed.unwrap_or_default().min(now),
        };
        let agent_namespace = crate::text::clip(lease.text("/spec/holderIdentity"), 63);
        let reported: Vec<_> = lease.json_annotation(Self::REMOVED_BUNDLES).unwrap_or_default();
        let term = Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_TERM);
        Self { renewed, agent_namespace, removed_bundles: within_budget(reported, MAX_ROLLUP_BYTES), term, heard }
    }

    pub fn last_heard(&self) -> Option<Time> {
        self.renewed.map(|_| self.heard)
    }

    /// When the cluster counts as silent, unless it is heard again.
    pub fn lapses(&self) -> Time {
        self.heard + self.term
    }

    pub fn is_silent(&self, now: Time) -> bool {
        self.renewed.is_none() || self.lapses() <= now
    }
}
