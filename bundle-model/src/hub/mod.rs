//! What passes between a hub and the clusters that have joined it.
//!
//! [`Membership`] is the identity that a cluster gets, and a [`Grant`] lets it read one bundle's files. Its
//! agent keeps a [`mirror`] of its BundleDeployments, and removes one only if it finds a [`Tombstone`].
//! A [`Heartbeat`] says whether it is still connected. Each cluster has one agent, with one [`Identity`].

mod heartbeat;
mod identity;
mod membership;
pub mod mirror;
mod team;
mod tombstone;

pub use heartbeat::Heartbeat;
pub use identity::Identity;
pub use membership::{AGENT, Grant, Membership, renewal_time};
pub use team::{ClusterView, TeamAccess, TeamBinding};
pub use tombstone::Tombstone;
