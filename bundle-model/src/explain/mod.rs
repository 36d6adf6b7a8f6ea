//! The reports of the command line. Each serializable type here is also the shape of its `-o json`.
//!
//! - [`ResourceTree`] arranges statuses as a tree, and [`CommitProgress`] follows one commit.
//! - [`Evidence`] adds what pods, Events and logs say of an object that is not ready.
//! - [`Comparison`] says field by field how an object differs from Git, for drift and for a [`preview`].
//! - [`Diagnostic`] gives a fault in a repository its file, its line and a hint.

pub mod between;
mod comparison;
mod diagnostic;
mod drift;
mod events;
mod evidence;
mod field;
mod field_locator;
mod hints;
mod hooks;
mod liveness;
pub mod logs;
mod next;
mod node;
mod owners;
mod pods;
pub mod preview;
mod progress;
mod relief;
mod selection;
mod tree;
mod variants;

pub use comparison::{Addition, Comparison, DryRun, FieldChange, ignore_rule};
pub use diagnostic::{Diagnostic, Locator, Severity};
pub use drift::ObjectDrift;
pub(crate) use events::last_seen;
pub use events::{ObjectEvent, refusals};
pub use evidence::{Evidence, Gap, LogTail};
pub use field::Author;
pub use field_locator::FieldLocator;
pub use hooks::{HookInterest, has_failed};
pub use liveness::{AgentStatus, LeaseState, Liveness, Term};
pub use next::{Commands, namespace_flag};
pub use node::{Node, State};
pub use owners::{Lineage, Link};
pub(crate) use pods::redact;
pub use pods::{Exit, PodTrouble, claims_of, may_have_pods, pod_selector, troubled_pods};
pub use progress::{Ancestry, CommitProgress, Ending, Wanted};
pub use relief::Relief;
pub use selection::{BundleOrigin, Selection};
pub use tree::ResourceTree;
pub use variants::{Variant, dependency_faults, variants};
