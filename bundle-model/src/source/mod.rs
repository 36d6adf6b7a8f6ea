//! From a GitRepo and one commit to Bundles.
//!
//! [`Remote`] checks what the GitRepo asks for, [`Access`] holds its credentials, and a webhook [`Call`]
//! or the [`Findings`] so far may prompt a fetch. [`scan`] splits a [`Tree`] into bundles by Fleet's
//! rules, and [`plan_sync`] compares them with the Bundles that exist.

mod access;
mod address;
mod amendment;
mod files;
mod fleet_yaml;
mod gather;
mod ignore;
mod incomplete;
mod load;
mod locate;
mod near_miss;
mod polling;
mod remote;
mod retention;
mod slips;
mod submodule;
mod sync;
mod tree;
mod webhook;

pub use access::{
    Access, AccessError, ChartAccess, DEFAULT_GIT_SECRET, Entries, GitHubApp, KNOWN_HOSTS, Login, entries_of,
};
pub use address::{same_repository, secret_parts, without_login};
pub use amendment::{Amendment, Risk};
pub use fleet_yaml::FleetYaml;
pub use load::{Loaded, ScannedBundle, Scope, SourceReader, scan};
pub use locate::literal_path;
pub use polling::{Findings, NextPoll, PollTrigger, RefCheckBackoff, Scan, Written};
pub use remote::{Policy, Reference, Remote, SpecError, frozen_commit, polling_interval};
pub use sync::{BundleChange, SyncPlan, bundle_spec, name_conflict, placeholders, plan_pause, plan_sync};
pub use tree::{Node, Tree};
pub use webhook::{Call, CallError, DEFAULT_WEBHOOK_SECRET};

pub use self::incomplete::IncompleteScan;

pub const MAX_FILES: usize = 200_000;
pub const MAX_BUNDLE_BYTES: u64 = 64 << 20;
const MAX_OPTIONS_BYTES: u64 = 4 << 20;
pub const MAX_SUBMODULES: usize = 64;
/// In one bundle, with their dependencies.
const MAX_CHARTS: usize = 64;

/// Why part of a repository gave no bundle. Paths are from the repository's root.
#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("path {0:?} leaves the repository")]
    PathEscapes(String),
    #[error("path {pattern:?} is not a valid glob: {cause}")]
    BadGlob { pattern: String, cause: &'static str },
    #[error("no resource found at path {0:?}; correct it, or remove it or the GitRepo to remove what it deployed")]
    NothingAtPath(String),
    #[error("{0}: the file has a bundle's options but is not read; name it fleet.yaml, or list it in .fleetignore")]
    MisnamedOptions(String),
    #[error("{0}: the symlink leaves the repository")]
    LinkEscapes(String),
    #[error("{0}: the symlink points at nothing")]
    LinkDangles(String),
    #[error("{0}: the symlinks form a loop")]
    LinkLoop(String),
    #[error("{path}: cannot fetch the submodule: {cause}")]
    Submodule { path: String, cause: String },
    #[error("{folder:?}: cannot fetch the chart {chart}: {cause}")]
    Pull { folder: String, chart: String, cause: String },
    #[error("{0:?}: the bundle needs more than {MAX_CHARTS} charts, or they depend on each other in a circle")]
    TooManyCharts(String),
    #[error("{folder:?}: {option} names {file:?}, which is not in the repository, or is ignored by Git")]
    NoSuchFile { folder: String, option: &'static str, file: String },
    #[error("{0}: the file is a Git LFS pointer, and LFS is not supported")]
    LfsPointer(String),
    #[error("{0:?}: with this, the bundle's files take more than {size} MiB", size = MAX_BUNDLE_BYTES >> 20)]
    TooLarge(String),
    #[error("{0:?}: the bundle has more than {MAX_FILES} files")]
    TooManyFiles(String),
    #[error("{0}: a file of options or values may not be larger than {size} MiB", size = MAX_OPTIONS_BYTES >> 20)]
    OptionsTooLarge(String),
    #[error("{path}: {cause}")]
    Unreadable { path: String, cause: String },
    #[error("{path}:{line}: {cause}")]
    BadFile { path: String, line: usize, cause: String },
    #[error("{first:?} and {second:?} both give the bundle name {name}; set name in a fleet.yaml")]
    NameClash { name: String, first: String, second: String },
}

impl ScanError {
    /// Whether the fault lies with another server, so that the same commit may scan well later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Submodule { .. } | Self::Pull { .. })
    }
}
