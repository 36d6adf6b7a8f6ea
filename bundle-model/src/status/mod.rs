//! Statuses. Each is a function of what was observed and of the previous status, from which it takes
//! only timestamps and what could not be observed. Lists are sorted whole and then cut, so the same
//! state gives the same bytes, and the agent can skip the write.

mod conditions;
mod deployment;
mod repo;
mod resources;
mod rollup;
mod wording;

pub(crate) use conditions::Conditions;
pub use deployment::{Finding, Progress, Report, Sighting, deployment_status, state_for_dependents, state_of};
pub use repo::{SyncReport, repo_status};
pub use rollup::{bundle_status, cluster_status};

/// How many entries `modifiedStatus`, `nonReadyStatus` and `nonReadyResources` keep.
pub const MAX_LISTED: usize = 10;
/// The budget of a BundleDeployment's `resources`.
pub const MAX_RESOURCES_BYTES: usize = 256 << 10;
/// The budget of each list in a roll-up.
pub const MAX_ROLLUP_BYTES: usize = 64 << 10;
