//! A copy of a Cluster's labels, annotations and spec, from which it is put back if it is deleted by hand.
//!
//! They decide which bundles a cluster gets and with which values, and Git does not have them.

use kube_core::{ObjectMeta, ResourceExt};
use serde_json::{Value, json};

use super::{Registration, namespace_of};
use crate::{
    api::{Cluster, keys},
    object::Lookup,
};

/// It is stored as a ConfigMap in the agent's namespace, under the name of the cluster's namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterRecord(pub Cluster);

impl ClusterRecord {
    pub const STORE: &str = "cluster";

    /// `None` for a Cluster that was made by hand and has no agent.
    pub fn of(cluster: &Cluster) -> Option<Self> {
        let ObjectMeta { name, namespace, labels, annotations, .. } = cluster.metadata.clone();
        let metadata = ObjectMeta { annotations, labels, name, namespace, ..ObjectMeta::default() };
        (cluster.is_joined() || Registration::is_registered(cluster))
            .then(|| Self(Cluster { metadata, spec: cluster.spec.clone(), status: None }))
    }

    pub fn config_map(&self, agent_namespace: &str) -> Value {
        let metadata = json!({
            "namespace": agent_namespace,
            "name": namespace_of(&self.0),
            "labels": {keys::STORE: Self::STORE},
            "annotations": {keys::FORMAT: "1"},
        });
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"cluster": json!(self.0).to_string()}})
    }

    /// `None` for one that this release cannot read.
    pub fn read(config_map: &Value) -> Option<Self> {
        let cluster: Cluster = serde_json::from_str(config_map.text("/data/cluster")).ok()?;
        (config_map.annotation(keys::FORMAT) == Some("1") && cluster.namespace().is_some()).then_some(Self(cluster))
    }
}
