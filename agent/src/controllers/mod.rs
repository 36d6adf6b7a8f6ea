//! The controllers. Each observes through [`crate::runtime`], asks `bundle_model` what to do, does it, and reports.

pub mod analysis;
pub mod deploy;
pub mod notify;
pub mod rollout;
pub mod source;
pub mod targeting;
pub mod uplink;
