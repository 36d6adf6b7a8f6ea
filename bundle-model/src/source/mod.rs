//! From a GitRepo and one commit to Bundles.
//!
//! [`Remote`] checks what the GitRepo asks for. [`scan`] splits a [`Tree`] into bundles by Fleet's
//! rules, and [`plan_sync`] compares them with the Bundles that exist.

mod fleet_yaml;
mod ignore;
mod load;
mod locate;
mod remote;
mod sync;
mod tree;

pub use fleet_yaml::FleetYaml;
pub use load::{ScannedBundle, scan};
pub use remote::{Reference, Remote, SpecError, frozen_commit, polling_interval};
pub use sync::{BundleChange, SyncPlan, plan_sync};
pub use tree::{Node, Tree};

pub const MAX_FILES: usize = 200_000;
pub const MAX_BUNDLE_BYTES: u64 = 64 << 20;

/// Why part of a repository gave no bundle. Paths are from the repository's root.
#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("path {0:?} leaves the repository")]
    PathEscapes(String),
    #[error("path {pattern:?} is not a valid glob: {cause}")]
    BadGlob { pattern: String, cause: &'static str },
    #[error("no resource found at path {0:?}; correct it, or take it out of the GitRepo to remove what it deployed")]
    NothingAtPath(String),
    #[error("{0}: the symlink leaves the repository")]
    LinkEscapes(String),
    #[error("{0}: the symlink points at nothing")]
    LinkDangles(String),
    #[error("{0}: the symlinks form a loop")]
    LinkLoop(String),
    #[error("{0}: submodules are not supported")]
    Submodule(String),
    #[error("{0}: the file is a Git LFS pointer, and LFS is not supported")]
    LfsPointer(String),
    #[error("{0:?}: the bundle has more than {MAX_FILES} files or {size} MiB", size = MAX_BUNDLE_BYTES >> 20)]
    TooLarge(String),
    #[error("{path}: {cause}")]
    Unreadable { path: String, cause: String },
    #[error("{path}:{line}: {cause}")]
    BadFile { path: String, line: usize, cause: String },
    #[error("{first:?} and {second:?} both give the bundle name {name}; set name in a fleet.yaml")]
    NameClash { name: String, first: String, second: String },
}
