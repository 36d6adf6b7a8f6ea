//! From a source and one commit to Bundles.
//!
//! [`Demands`] checks what a GitRepo or a HelmOp asks for, [`Access`] holds its credentials, and a webhook [`Call`]
//! or the [`Findings`] so far may prompt a fetch. [`scan`] splits a [`Tree`] into bundles by Fleet's
//! rules, and [`plan_sync`] compares them with the Bundles that exist.

mod access;
mod amendment;
mod bases;
mod chart_request;
mod error;
mod files;
mod fleet_yaml;
mod gather;
mod helm_op;
mod history;
mod load;
mod locate;
mod memo;
pub(crate) mod near_miss;
mod polling;
mod rollback;
mod slips;
mod subject;
mod sync;
mod tree;
mod webhook;

pub use access::{Access, AccessError, ChartAccess, DEFAULT_GIT_SECRET, Entries, GitHubApp, KNOWN_HOSTS, entries_of};
pub use amendment::{Amendment, Risk};
pub use chart_request::ChartRequest;
pub use error::ScanError;
pub use files::SourceReader;
pub use fleet_yaml::FleetYaml;
pub use helm_op::{ChartCommit, chart_of};
pub use history::History;
pub use load::{Loaded, ScannedBundle, ScannedBundles, scan};
pub use locate::{Scope, literal_path};
pub use memo::Memo;
pub use polling::{Findings, NextPoll, PollTrigger, Provenance, RefCheckBackoff, Scan, SyncOutcome, SyncReport};
pub use rollback::{NoTarget, RolledBack, Unavailable, admit_rollback, kept_snapshots, rollback_target, terms_of};
pub use subject::{Demands, Subject, frozen_tip, polling_interval};
pub use sync::{BundleChange, SyncPlan, bundle_spec, name_conflict, placeholders, plan_pause, plan_sync};
pub use tree::{Node, Tree};
pub use webhook::{Call, CallError, DEFAULT_WEBHOOK_SECRET};

pub use crate::{
    content::MAX_FILES,
    remote::{Login, Reference, Refs, Remote, SpecError, Tip, redact_url, same_repository, without_login},
};

pub const MAX_BUNDLE_BYTES: u64 = 64 << 20;
const MAX_OPTIONS_BYTES: u64 = 4 << 20;
pub const MAX_SUBMODULES: usize = 64;
/// In one bundle, with their dependencies.
const MAX_CHARTS: usize = 64;
