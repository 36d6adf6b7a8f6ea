//! Checks objects against their schemas with no cluster, as the API server does for an apply.
//!
//! A [`Catalog`] holds the schemas of Kubernetes' kinds, of Ballast's, and of the CRDs that a repository brings. It
//! finds the [`Fault`]s of an object, and a [`Tolerance`] says which of them are certain. No fault holds a value of
//! the object, so none can quote a Secret.
//!
//! A rule that cannot be judged exactly is left out, since a false error blocks a push that would have worked.

mod built_in;
mod catalog;
mod check;
mod constraints;
mod definition;
mod fault;
mod node;
mod removed;
mod scopes;
mod suggestion;
mod tolerance;
mod variables;

pub use catalog::{Catalog, NoSchema};
pub use definition::{Definition, definitions_in};
pub use fault::{Fault, KindProblem, Problem, Rule, Suggestion};
pub use scopes::defined_scopes;
pub use tolerance::{Certainty, LeftOut, Tolerance};
