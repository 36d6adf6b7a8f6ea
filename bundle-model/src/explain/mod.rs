//! The reports of the command line. Each serializable type here is also the shape of its `-o json`.
//!
//! - [`ResourceTree`] arranges statuses as a tree, and [`CommitProgress`] follows one commit.
//! - [`Comparison`] says field by field how an object differs from Git, for drift and for a [`preview`].
//! - [`Diagnostic`] gives a fault in a repository its file, its line and a hint.

mod comparison;
mod diagnostic;
mod drift;
mod field;
mod field_locator;
mod hints;
mod liveness;
mod node;
mod pods;
pub mod preview;
mod progress;
mod selection;
mod tree;
mod variants;

pub use comparison::{Addition, Comparison, DryRun, FieldChange, ignore_rule};
pub use diagnostic::{Diagnostic, Locator, Severity};
pub use drift::ObjectDrift;
pub use field::Author;
pub use field_locator::FieldLocator;
pub use liveness::{AgentStatus, LeaseState, Liveness, Term};
pub use node::{Node, State};
pub use pods::{pod_selector, pod_trouble};
pub use progress::{CommitProgress, Ending, Wanted};
pub use selection::{BundleOrigin, Selection};
pub use tree::ResourceTree;
pub use variants::{Variant, dependency_faults, variants};
