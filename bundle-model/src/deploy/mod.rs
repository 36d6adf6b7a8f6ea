//! What to apply, adopt and prune, and what has drifted.
//!
//! [`planner::plan`] decides the order of everything. The other modules hold what it decides with.
//!
//! An [`Inventory`] records what a bundle wants and how far each object has got. A [`Live`] is what a watch keeps of an
//! object, and [`Entry::matches`] tells from the two that it has not drifted. Only an object that fails that test costs
//! a request: the agent asks the server what an apply would change, and [`Drift`] reads the answer.
//!
//! Whatever is to be deleted goes through [`Deletion::decide`] first, which retains data and what is in use.
//! Hooks and the wait for readiness put a [`Run`] around the writes.

mod agent;
mod autoscaler;
mod binding;
mod comparisons;
mod configuration;
mod contents;
mod deletion;
mod dependency;
mod drift;
mod duplicates;
mod entries;
mod exclusive;
pub(crate) mod fields;
mod flux;
mod holds;
mod hook;
mod ignore;
mod inspection;
mod inventory;
mod live;
mod neighbours;
mod order;
mod owned_data;
mod ownership;
pub mod planner;
mod pod_needs;
mod pod_reads;
mod progress;
mod protection;
mod prune;
mod report;
mod reported;
mod retention;
mod revision;
mod run;
mod scale_target;
mod siblings;
mod stateful_set;
mod superseded;
mod usage;
mod usage_check;

pub use agent::{Agent, DEFAULT_ACCOUNT, TenantError};
pub use autoscaler::Autoscalers;
pub use comparisons::{Comparison, Comparisons};
pub use configuration::Configuration;
pub use contents::Contents;
pub use deletion::{Decision, Deletion, DeletionCause, Impact, Permit};
pub use dependency::{await_dependencies, await_dependents, dependency_cycle, dependency_fault};
pub use drift::Drift;
pub use duplicates::{Duplicates, managers_after_apply};
pub use exclusive::Exclusive;
use holds::Holds;
pub use hook::{HookCursor, HookStep, Started, Tidying};
pub use inspection::{Answer, Finding, ResourceStatus, Subject, await_readiness};
pub use inventory::{Entry, EntryState, Inventory, InventoryError, RemovedBundle};
pub use live::{Live, Work, is_at_work};
pub use neighbours::{ClusterInventories, Neighbours};
pub use order::{Stage, Turn};
pub use owned_data::{Ancestor, OwnedData, owners_of};
pub use ownership::{Claimant, Denial, continues_release, inherit_fields, needs_prune_protection, without_inherited};
pub use pod_reads::read_by;
pub use progress::Progress;
pub use protection::is_protected;
pub use prune::{Removal, namespace_removal, plan_prune, prune_wait};
pub use report::{Report, deployment_status};
pub use retention::removed_bundles;
pub use revision::Revision;
pub use run::{Attempt, FailureHooks, Operation, Phase, Recovery, Run, Verdict, WaitOptions};
pub use scale_target::Autoscaler;
pub use siblings::BundleContext;
pub use superseded::Superseded;
pub use usage::{Consumer, Usage, WORKLOAD_KINDS};
pub use usage_check::UsageCheck;

pub use self::ignore::{IgnoreRule, IgnoreRules};
pub use crate::rejection::{FieldCause, Rejection};
