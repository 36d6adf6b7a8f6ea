//! The agent's HTTP endpoints: probes, metrics and the webhooks of Git hosts.

mod listener;
pub mod probes;
mod webhook;

pub use webhook::Webhooks;
