//! The agent's HTTP endpoints: probes, metrics and the webhooks of Git hosts.

mod address;
mod listener;
pub mod probes;
mod webhook;

pub use address::bind;
pub use webhook::Webhooks;
