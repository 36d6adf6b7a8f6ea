//! The control-plane tier. Each test has an API server, a Git server and an agent to itself while it runs.
//!
//! A test named `case_N` reproduces a failure that Fleet's users reported, and `report_N` one that users of canary
//! controllers did. Tests with the same number cover the same failure.

#![allow(clippy::unwrap_used, reason = "a test's helper may fail as the test may")]

mod accepted;
mod access;
mod aggregated;
mod analysis;
mod bad_input;
mod canaries;
mod canary_bundles;
mod configuration;
mod convergence;
mod drift;
mod explaining;
mod faults;
mod fetching;
mod fixtures;
mod format;
mod gates;
mod helm_ops;
mod hooks;
mod hub;
mod installing;
mod isolation;
mod kustomize;
mod lifecycle;
mod limits;
mod liveness;
mod migrating;
mod notifications;
mod observing;
mod offline;
mod order;
mod outside;
mod ownership;
mod peers;
mod process;
mod pruning;
mod pull_requests;
mod quiet;
mod readiness;
mod releases;
mod render;
mod rollback;
mod rollout;
mod routers;
mod secrets;
mod slips;
mod source;
mod status;
mod steering;
mod strategies;
mod teams;
mod tenants;
mod traps;
mod upgrade;
mod validating;
mod web_view;
mod webhooks;
