use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ModifiedStatus, NonReadyStatus};

// Declared from best to worst: a roll-up takes the maximum.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, derive_more::Display,
)]
pub enum BundleState {
    Ready,
    NotReady,
    Pending,
    OutOfSync,
    Modified,
    WaitApplied,
    Silent,
    ErrApplied,
}

api_structs!(
    /// BundleDeployments, counted by state.
    pub struct Summary {
        /// Applied, ready and unmodified.
        #[serde_with(skip_apply)]
        pub ready: i64,
        /// All of them.
        #[serde_with(skip_apply)]
        pub desired_ready: i64,
        /// Applied, with objects that are not ready.
        pub not_ready: i64,
        /// Being applied.
        pub wait_applied: i64,
        /// Failed to render or apply.
        pub err_applied: i64,
        /// Behind a staged version.
        pub out_of_sync: i64,
        /// Changed in the cluster.
        pub modified: i64,
        /// Not yet created.
        pub pending: i64,
        /// In a cluster that is not heard from.
        pub silent: i64,
        /// The first ten that are not Ready, by name.
        pub non_ready_resources: Vec<NonReadyResource>,
    }

    /// A BundleDeployment that is not Ready.
    pub struct NonReadyResource {
        /// The cluster (on a Bundle) or the bundle (elsewhere).
        pub name: String,
        /// Its state.
        pub bundle_state: Option<BundleState>,
        /// Why it is not Ready, as a stable word for programs.
        pub reason: String,
        /// Its error, or what it waits for.
        pub message: String,
        /// Its modified objects.
        pub modified_status: Vec<ModifiedStatus>,
        /// Its objects that are not ready.
        pub non_ready_status: Vec<NonReadyStatus>,
    }
);

impl Summary {
    pub fn count(&mut self, state: BundleState) {
        self.desired_ready += 1;
        *match state {
            BundleState::Ready => &mut self.ready,
            BundleState::NotReady => &mut self.not_ready,
            BundleState::Pending => &mut self.pending,
            BundleState::OutOfSync => &mut self.out_of_sync,
            BundleState::Modified => &mut self.modified,
            BundleState::WaitApplied => &mut self.wait_applied,
            BundleState::Silent => &mut self.silent,
            BundleState::ErrApplied => &mut self.err_applied,
        } += 1;
    }

    pub fn add_counts(&mut self, other: &Self) {
        self.ready += other.ready;
        self.desired_ready += other.desired_ready;
        self.not_ready += other.not_ready;
        self.wait_applied += other.wait_applied;
        self.err_applied += other.err_applied;
        self.out_of_sync += other.out_of_sync;
        self.modified += other.modified;
        self.pending += other.pending;
        self.silent += other.silent;
    }
}

/// Objects, each counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceCounts {
    /// Ready and as in Git.
    pub ready: i64,
    /// In Git.
    pub desired_ready: i64,
    /// Of a version that is still being applied.
    pub wait_applied: i64,
    /// Different from Git.
    pub modified: i64,
    /// No longer in Git, but still in the cluster.
    pub orphaned: i64,
    /// In Git, but absent or owned by another.
    pub missing: i64,
    /// In no known state.
    pub unknown: i64,
    /// As in Git, but not ready.
    pub not_ready: i64,
}

/// Saturating, since another cluster may report any number.
impl std::ops::AddAssign for ResourceCounts {
    fn add_assign(&mut self, other: Self) {
        self.ready = self.ready.saturating_add(other.ready);
        self.desired_ready = self.desired_ready.saturating_add(other.desired_ready);
        self.wait_applied = self.wait_applied.saturating_add(other.wait_applied);
        self.modified = self.modified.saturating_add(other.modified);
        self.orphaned = self.orphaned.saturating_add(other.orphaned);
        self.missing = self.missing.saturating_add(other.missing);
        self.unknown = self.unknown.saturating_add(other.unknown);
        self.not_ready = self.not_ready.saturating_add(other.not_ready);
    }
}
