//! The canary planner and analysis, with no cluster. Every write that any test here causes is checked
//! against the guardrails by [`safety`], which shares no code with the planner.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helper may fail as the test may")]

mod analysis;
mod arithmetic;
mod blue_green;
mod faults;
mod fleet;
mod lifecycle;
mod lint;
mod pods;
mod providers;
mod reports;
mod routers;
mod safety;
mod search;
mod stage;
