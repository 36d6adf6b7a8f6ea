//! Fetches commits from Git, artifacts from OCI registries, and charts from Helm repositories and registries.

mod artifact;
mod backend;
mod block;
mod cache;
mod chart_cache;
mod charts;
mod child;
mod commit;
mod cosign;
pub mod credentials;
pub mod downloads;
pub mod fetcher;
mod git;
pub mod github;
mod gitmodules;
mod helm_op;
pub mod listing;
mod ref_names;
mod registry;
pub mod request;
mod scan;
mod working_tree;

pub use child::serve_fetch;
pub use working_tree::WorkingTree;
