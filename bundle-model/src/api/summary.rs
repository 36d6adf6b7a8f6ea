use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ModifiedStatus, NonReadyStatus, is_zero};

// Declared from best to worst: a roll-up takes the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum BundleState {
    Ready,
    NotReady,
    Pending,
    OutOfSync,
    Modified,
    WaitApplied,
    ErrApplied,
}

impl fmt::Display for BundleState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// BundleDeployments, counted by state.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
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
    /// The first ten that are not Ready, by name.
    pub non_ready_resources: Vec<NonReadyResource>,
}

/// A BundleDeployment that is not Ready.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NonReadyResource {
    /// The cluster (on a Bundle) or the bundle (elsewhere).
    pub name: String,
    /// Its state.
    pub bundle_state: Option<BundleState>,
    /// Its error, or what it waits for.
    pub message: String,
    /// Its modified objects.
    pub modified_status: Vec<ModifiedStatus>,
    /// Its objects that are not ready.
    pub non_ready_status: Vec<NonReadyStatus>,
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

impl std::ops::AddAssign for ResourceCounts {
    fn add_assign(&mut self, other: Self) {
        self.ready += other.ready;
        self.desired_ready += other.desired_ready;
        self.wait_applied += other.wait_applied;
        self.modified += other.modified;
        self.orphaned += other.orphaned;
        self.missing += other.missing;
        self.unknown += other.unknown;
        self.not_ready += other.not_ready;
    }
}
