//! Ballast's decisions, as pure functions: no I/O, no async, no clock.
//!
//! The modules follow a push on its way to the cluster:
//!
//! - [`source`] splits a commit into bundles, and [`targeting`] matches them to clusters.
//! - [`signature`] decides whether that commit is trusted.
//! - [`hub`] carries them to clusters that have joined one.
//! - [`chart`] finds a bundle's charts, and [`values`] computes their values. [`sops`] decrypts what is encrypted.
//! - [`render`] turns a bundle's files into [`manifest`]s, reading [`yaml`] as kubectl does.
//! - [`deploy`] decides what to apply, adopt and prune, and what has drifted.
//! - [`rollout`] plans canaries, and [`analysis`] judges them.
//! - [`readiness`] judges one live object, and [`status`] builds the statuses that [`api`] declares.
//! - [`schema`] checks objects with no cluster, and [`explain`] builds the command line's reports.
//! - [`view`] arranges those for the web view.
//!
//! No two modules import each other. From the lowest: the small helpers, `api`, `manifest` and `readiness`, `chart`
//! and `values`, `analysis`, `rollout`, `render`, `source`, `targeting` and `hub`, `status`, `deploy`, `schema`,
//! `explain`, `view`, `notify`.
//!
//! Whatever reaches a status, a hash or a plan is held in ordered collections.

pub mod analysis;
pub mod api;
pub mod archive;
pub mod blob;
pub mod budget;
pub mod cause;
pub mod chart;
mod conditions;
pub mod content;
pub mod deploy;
pub mod digest;
pub mod explain;
pub mod http;
pub mod hub;
pub mod index;
pub mod interventions;
mod invalid_spec;
pub mod manifest;
pub mod mask;
mod metadata;
pub mod migration;
pub mod names;
pub mod notify;
pub mod object;
pub mod oci;
mod origin;
pub mod path;
pub mod policy;
pub mod readiness;
pub mod record;
mod rejection;
mod remote;
pub mod render;
pub mod replacement;
pub mod rollout;
pub mod schema;
pub mod secret_words;
pub mod signature;
pub mod sops;
pub mod source;
mod state;
pub mod status;
pub mod support;
pub mod targeting;
pub mod text;
pub mod values;
pub mod version;
pub mod view;
pub mod yaml;
