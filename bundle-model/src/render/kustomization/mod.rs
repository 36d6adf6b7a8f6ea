//! Kustomizations: what they use, and how the real kustomize is run on them.
//!
//! A scan follows their [`Usage`] to gather a bundle's files and charts. A render makes a [`Build`] of those, which
//! hands kustomize only what has been checked.

mod build;
mod charts;
mod confine;
mod file;
mod nested;
mod references;
mod usage;

pub use build::{Build, Kustomization, Run};
pub(crate) use charts::HelmChart;
pub(crate) use file::{FILE_NAMES, Repository, file_in};
pub(super) use nested::{Nested, unchosen};
pub(crate) use nested::{is_in_overlays, topmost};
pub(crate) use references::paths_named_by;
pub(crate) use usage::Usage;
