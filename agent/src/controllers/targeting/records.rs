//! Keeps a record of each Cluster, and puts back a joined one that was deleted by hand.

use std::sync::Arc;

use bundle_model::{api::Cluster, names, targeting::ClusterRecord};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::ResourceExt;
use tracing::info;

use super::context::TargetController;
use crate::{
    runtime::client::{ApiError, Key, Kube, to_json},
    storage::{collection::Collection, replacement::unless_terminating},
};

pub fn watch(kube: &Kube, agent_namespace: &str) -> Collection<ClusterRecord> {
    let read = |object| ClusterRecord::read(&to_json(object)?).ok_or(ApiError::Unreadable);
    let config_maps = kube.endpoint::<ConfigMap>();
    Collection::watch("records of Clusters", config_maps, Some(agent_namespace), ClusterRecord::STORE, read)
}

/// Where the record of a Cluster is.
pub fn key_of(agent_namespace: &str, cluster: &Key) -> Key {
    Key::new(agent_namespace, names::cluster_namespace(&cluster.namespace, &cluster.name))
}

impl TargetController {
    /// A workspace's Clusters by name, with those that are about to be put back. Were such a one left out, its
    /// partition would count as finished.
    pub(super) fn clusters_in(&self, workspace: &str) -> Vec<Arc<Cluster>> {
        let mut clusters = self.hub.clusters.in_namespace(workspace);
        let recorded = self.records.select(|_, record| record.0.metadata.namespace.as_deref() == Some(workspace));
        let is_listed = |cluster: &Cluster| {
            clusters.binary_search_by(|listed| listed.metadata.name.cmp(&cluster.metadata.name)).is_ok()
        };
        let is_member = |cluster: &Cluster| cluster.is_joined() && !self.has_lost_its_namespace(cluster);
        let deleted = recorded.iter().map(|record| &record.0).filter(|it| !is_listed(it) && is_member(it));
        let deleted: Vec<Arc<Cluster>> = deleted.map(|cluster| cluster.clone().into()).collect();
        clusters.extend(deleted);
        clusters.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        clusters
    }

    /// Brings the record up to date with the Cluster or, if that has been deleted, the Cluster with the record.
    pub(super) async fn keep_record(&self, key: &Key) -> Result<(), ApiError> {
        let record_key = key_of(&self.agent.namespace, key);
        let stored = self.records.get(&record_key);
        match (self.hub.clusters.get(key), stored) {
            (Some(cluster), stored) => match ClusterRecord::of(&cluster) {
                Some(record) if stored.is_none_or(|stored| stored.value != record) => {
                    self.records.apply(&record.config_map(&record_key.namespace)).await
                }
                _ => Ok(()),
            },
            (None, Some(record)) if record.0.is_joined() => {
                // `ballast cluster remove` deletes the cluster's namespace first.
                if self.hub.kube.endpoint::<Namespace>().get_undeleted(&Key::new("", &record_key.name)).await?.is_none()
                {
                    return self.records.endpoint.delete_if_present(&record_key).await;
                }
                info!(
                    "Cluster {key} was deleted; putting it back. `ballast cluster remove {}` removes it",
                    record.0.name_any()
                );
                unless_terminating(self.hub.clusters.create(&record.0).await)
            }
            // The agent's own Cluster is put back when it checks in.
            (None, _) => Ok(()),
        }
    }
}
