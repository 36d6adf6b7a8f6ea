//! What the hub keeps for each Cluster: its heartbeat, its status and its groups', and the record from which a
//! joined one that was deleted by hand is put back.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::Cluster,
    hub::{AGENT, Heartbeat},
    names,
    status::{cluster_status, group_status, rollup_debounce},
    targeting::{ClusterRecord, namespace_of},
};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace},
};
use kube::api::DynamicObject;
use parking_lot::Mutex;
use tracing::info;

use super::context::TargetController;
use crate::{
    runtime::{
        cache::Cache,
        client::{ApiError, Key, Kube, to_json},
        now,
        queue::RequeueAfter,
        refs, time,
    },
    storage::{
        collection::{Collection, selector},
        replacement::unless_terminating,
    },
};

pub fn watch_heartbeats(kube: &Kube) -> Cache<Heartbeat> {
    let earlier = Mutex::new(BTreeMap::new());
    let reduce = move |lease: DynamicObject| {
        let (key, mut earlier) = (Key::of(&lease), earlier.lock());
        let heartbeat = Heartbeat::of(&to_json(lease)?, earlier.get(&key), time());
        earlier.insert(key, heartbeat.clone());
        Ok(heartbeat)
    };
    Cache::watch("leases of clusters", kube.endpoint::<Lease>().api(None), &selector(Heartbeat::STORE), reduce)
}

pub fn watch_records(kube: &Kube, agent_namespace: &str) -> Collection<ClusterRecord> {
    let read = |object| ClusterRecord::read(&to_json(object)?).ok_or(ApiError::Unreadable);
    let config_maps = kube.endpoint::<ConfigMap>();
    Collection::watch("records of Clusters", config_maps, Some(agent_namespace), ClusterRecord::STORE, read)
}

/// Where the record of a Cluster is.
pub fn record_key(agent_namespace: &str, cluster: &Key) -> Key {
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
    pub(super) async fn sync_record(&self, key: &Key) -> Result<(), ApiError> {
        let record_key = record_key(&self.agent.namespace, key);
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
                info!("Cluster {key} was deleted; putting it back. `ballast cluster remove {}` removes it", key.name);
                unless_terminating(self.hub.clusters.create(&record.0).await)
            }
            // The agent's own Cluster is put back when it checks in.
            (None, _) => Ok(()),
        }
    }

    fn heartbeat_of(&self, cluster: &Cluster) -> Option<Arc<Heartbeat>> {
        cluster.is_joined().then(|| self.heartbeats.get(&Key::new(namespace_of(cluster), AGENT)).unwrap_or_default())
    }

    /// Whether a joined cluster's Lease has gone, as it does with its namespace on the hub. Such a cluster is silent
    /// until it is added again, and must not hold up the others.
    pub(super) fn has_lost_its_namespace(&self, cluster: &Cluster) -> bool {
        cluster.is_joined() && self.heartbeats.get(&Key::new(namespace_of(cluster), AGENT)).is_none()
    }

    pub(super) fn is_silent(&self, cluster: &Cluster) -> bool {
        self.heartbeat_of(cluster).is_some_and(|heartbeat| heartbeat.is_silent(time()))
    }

    pub(super) async fn roll_up_cluster(&self, key: &Key) -> Result<RequeueAfter, ApiError> {
        let Some(cluster) = self.hub.clusters.get(key) else {
            self.cluster_debouncer.forget(key);
            return Ok(None);
        };
        let deployments = self.hub.deployments.in_namespace(&namespace_of(&cluster));
        let (heartbeat, now) = (self.heartbeat_of(&cluster), time());
        let shown = cluster.status.as_ref().map(|status| &status.summary);
        if let Some(left) = self.cluster_debouncer.left(key, rollup_debounce(shown, &[], &refs(&deployments))) {
            return Ok(Some(left));
        }
        let status = cluster_status(&cluster, &refs(&deployments), heartbeat.as_deref(), now);
        self.hub.clusters.update_status(&cluster, &status).await?;
        Ok(heartbeat.filter(|heartbeat| !heartbeat.is_silent(now)).map(|heartbeat| time().until(heartbeat.lapses())))
    }

    pub(super) async fn roll_up_groups(&self, namespace: &str) -> Result<(), ApiError> {
        let clusters = self.hub.clusters.in_namespace(namespace);
        for group in self.hub.groups.in_namespace(namespace) {
            self.hub.groups.set_status(&group, &group_status(&group, &refs(&clusters), &now())).await?;
        }
        Ok(())
    }
}
