//! What the agent stores in Kubernetes: its own resources, and the Secrets and ConfigMaps beside them.

pub mod blobs;
pub mod collection;
pub mod hub;
pub mod inputs;
pub mod inventories;
pub mod records;
pub mod replacement;
mod snapshots;
pub mod uploads;
pub mod values;
