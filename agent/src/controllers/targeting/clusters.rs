//! Which joined clusters are heard from, and the statuses of Clusters and ClusterGroups.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::Cluster,
    hub::{AGENT, Heartbeat},
    status::{cluster_status, group_status, rollup_debounce},
    targeting::namespace_of,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::DynamicObject;
use parking_lot::Mutex;

use super::context::TargetController;
use crate::{
    runtime::{
        cache::Cache,
        client::{ApiError, Key, Kube, to_json},
        now,
        queue::RequeueAfter,
        refs, time,
    },
    storage::collection::selector,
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

impl TargetController {
    fn pulse_of(&self, cluster: &Cluster) -> Option<Arc<Heartbeat>> {
        cluster.is_joined().then(|| self.heartbeats.get(&Key::new(namespace_of(cluster), AGENT)).unwrap_or_default())
    }

    /// Such a cluster is silent until it is added again, and must not hold up the others.
    pub(super) fn has_lost_its_namespace(&self, cluster: &Cluster) -> bool {
        cluster.is_joined() && self.heartbeats.get(&Key::new(namespace_of(cluster), AGENT)).is_none()
    }

    pub(super) fn is_silent(&self, cluster: &Cluster) -> bool {
        self.pulse_of(cluster).is_some_and(|heartbeat| heartbeat.is_silent(time()))
    }

    pub(super) async fn roll_up_cluster(&self, key: &Key) -> Result<RequeueAfter, ApiError> {
        let Some(cluster) = self.hub.clusters.get(key) else {
            self.cluster_debouncer.forget(key);
            return Ok(None);
        };
        let (deployments, heartbeat, now) =
            (self.hub.deployments.in_namespace(&namespace_of(&cluster)), self.pulse_of(&cluster), time());
        let shown = cluster.status.as_ref().map(|status| &status.summary);
        if let Some(left) = self.cluster_debouncer.left(key, rollup_debounce(shown, &[], &refs(&deployments))) {
            return Ok(Some(left));
        }
        self.hub
            .clusters
            .update_status(&cluster, &cluster_status(&cluster, &refs(&deployments), heartbeat.as_deref(), now))
            .await?;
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
