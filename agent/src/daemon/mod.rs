//! The long-running agent: its flags, leader election, and which controllers each role runs.

mod arguments;
pub mod election;
mod roles;
pub mod run;

pub use arguments::{Arguments, Role};

/// The namespace of the agent's own Cluster, and so of the GitRepos that deploy to it.
pub const WORKSPACE: &str = "fleet-local";
/// The usual namespace of the Clusters that have joined a hub.
pub const HUB_WORKSPACE: &str = "fleet-default";
/// The name of the agent's Deployment, RBAC objects and Lease.
pub const AGENT_NAME: &str = "ballast";
