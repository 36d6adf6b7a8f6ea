//! Statuses. Each is a function of what was observed and of the previous status, from which it takes
//! only timestamps and what could not be observed. Lists are sorted whole and then cut, so the same
//! state gives the same bytes, and the agent can skip the write.

pub(crate) mod bundle;
mod cluster;
mod counts;
mod debounce;
mod events;
mod history;
mod holds;
mod journal;
mod repo;
pub(crate) mod resources;
mod retained;
mod rollup;
mod series;
mod spent;

pub use bundle::bundle_status;
pub use cluster::{cluster_status, group_status};
pub use counts::StateCounts;
pub use debounce::{bundle_debounce, rollup_debounce, status_debounce};
pub use events::{Event, EventReason, Eventful, Fact};
pub use repo::repo_status;
pub use retained::describe_retained;
pub use rollup::Member;
pub use series::{SOURCE_GAUGES, source_labels};
pub use spent::spent_interventions;

pub use crate::{
    source::SyncReport,
    state::{running_state, state_of},
    text::{MAX_LISTED, MAX_RESOURCES_BYTES, MAX_ROLLUP_BYTES},
};
