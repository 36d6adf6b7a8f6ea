//! The control-plane tier. Each test gets its own API server, Git server and agent.
//!
//! A name that starts with `case_N` is that scenario of docs/testing.md: a failure that Fleet's users reported.

#![allow(clippy::unwrap_used, reason = "a test's helper may fail as the test may")]

mod access;
mod analysis;
mod bad_input;
mod canaries;
mod canary_bundles;
mod convergence;
mod drift;
mod explaining;
mod faults;
mod fixtures;
mod format;
mod hooks;
mod hub;
mod installing;
mod lifecycle;
mod limits;
mod liveness;
mod observing;
mod ownership;
mod process;
mod pruning;
mod quiet;
mod render;
mod rollout;
mod slips;
mod source;
mod status;
mod steering;
mod tenants;
mod traps;
mod upgrade;
mod webhooks;
