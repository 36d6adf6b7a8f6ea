//! Statuses. Each is a function of what was observed and of the previous status, from which it takes
//! only timestamps and what could not be observed. Lists are sorted whole and then cut, so the same
//! state gives the same bytes, and the agent can skip the write.

pub(crate) mod bundle;
mod cluster;
mod conditions;
mod counts;
mod debounce;
mod events;
pub(crate) mod history;
mod repo;
pub(crate) mod resources;
mod retained;
mod rollup;
mod state;

pub use bundle::bundle_status;
pub use cluster::{cluster_status, group_status};
pub(crate) use conditions::Conditions;
pub use events::{Event, EventReason, Eventful, Fact};
pub use repo::{SyncReport, repo_status};
pub use retained::{describe_retained, removed_bundles};
pub use rollup::Member;
pub(crate) use state::state;
pub use state::{running_state, state_of};

pub use self::{
    counts::StateCounts,
    debounce::{rollup_debounce, status_debounce},
};

/// How many entries `modifiedStatus`, `nonReadyStatus` and `nonReadyResources` keep.
pub const MAX_LISTED: usize = 10;
/// The budget of a BundleDeployment's `resources`.
pub const MAX_RESOURCES_BYTES: usize = 256 << 10;
/// The budget of each list in a roll-up.
pub const MAX_ROLLUP_BYTES: usize = 64 << 10;
