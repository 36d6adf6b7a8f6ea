//! Which joined clusters are heard from, and the statuses of Clusters and ClusterGroups.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::{Cluster, keys},
    hub::{AGENT, Pulse},
    status::{cluster_status, group_status, rollup_grace},
    targeting::namespace_of,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::DynamicObject;
use parking_lot::Mutex;

use super::Targeter;
use crate::runtime::{
    cache::Cache,
    client::{ApiError, Key, Kube, to_json},
    now,
    queue::Revisit,
    refs, time,
};

pub fn watch_pulses(kube: &Kube) -> Cache<Pulse> {
    let earlier = Mutex::new(BTreeMap::new());
    let reduce = move |lease: DynamicObject| {
        let (key, mut earlier) = (Key::of(&lease), earlier.lock());
        let pulse = Pulse::of(&to_json(lease)?, earlier.get(&key), time());
        earlier.insert(key, pulse.clone());
        Ok(pulse)
    };
    Cache::watch(
        "leases of clusters",
        kube.endpoint::<Lease>().api(None),
        &format!("{}={}", keys::STORE, Pulse::STORE),
        reduce,
    )
}

impl Targeter {
    fn pulse_of(&self, cluster: &Cluster) -> Option<Arc<Pulse>> {
        cluster.is_joined().then(|| self.pulses.get(&Key::new(namespace_of(cluster), AGENT)).unwrap_or_default())
    }

    /// Such a cluster is silent until it is added again, and must not hold up the others.
    pub(super) fn has_lost_its_namespace(&self, cluster: &Cluster) -> bool {
        cluster.is_joined() && self.pulses.get(&Key::new(namespace_of(cluster), AGENT)).is_none()
    }

    pub(super) fn is_silent(&self, cluster: &Cluster) -> bool {
        self.pulse_of(cluster).is_some_and(|pulse| pulse.is_silent(time()))
    }

    pub(super) async fn roll_up_cluster(&self, key: &Key) -> Result<Revisit, ApiError> {
        let Some(cluster) = self.hub.clusters.get(key) else {
            self.cluster_graces.forget(key);
            return Ok(None);
        };
        let (deployments, pulse, now) =
            (self.hub.deployments.in_namespace(&namespace_of(&cluster)), self.pulse_of(&cluster), time());
        let shown = cluster.status.as_ref().map(|status| &status.summary);
        if let Some(left) = self.cluster_graces.left(key, rollup_grace(shown, &[], &refs(&deployments))) {
            return Ok(Some(left));
        }
        self.hub
            .clusters
            .announce(&cluster, &cluster_status(&cluster, &refs(&deployments), pulse.as_deref(), now))
            .await?;
        Ok(pulse.filter(|pulse| !pulse.is_silent(now)).map(|pulse| time().until(pulse.lapses())))
    }

    pub(super) async fn roll_up_groups(&self, namespace: &str) -> Result<(), ApiError> {
        let clusters = self.hub.clusters.in_namespace(namespace);
        for group in self.hub.groups.in_namespace(namespace) {
            self.hub.groups.set_status(&group, &group_status(&group, &refs(&clusters), &now())).await?;
        }
        Ok(())
    }
}
