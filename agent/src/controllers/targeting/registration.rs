//! The agent's own Cluster, the default ClusterGroup that contains it, and the heartbeat.

use std::time::Duration;

use bundle_model::{
    api::{AgentStatus, Cluster, ClusterGroup, RetainingBundle},
    status::cluster_status,
    targeting::{ClusterRecord, Registration, namespace_of},
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use tokio::sync::watch;
use tracing::warn;

use super::clusters::record_key;
use crate::{
    runtime::{
        backoff::Backoff,
        client::{ApiError, BOOKKEEPER, Effect, Key},
        now, printable, refs, time,
    },
    storage::{hub::Hub, values},
};

const HEARTBEAT: Duration = Duration::from_mins(1);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

pub struct Registrar {
    pub wanted: Registration,
    pub agent_namespace: String,
    pub removed_bundles: watch::Receiver<Option<Vec<RetainingBundle>>>,
}

impl Registrar {
    /// Checks in, however long the server takes to recover. Only a refusal, which waiting will not fix, is an error.
    pub async fn register(&self, hub: &Hub) -> Result<(), ApiError> {
        let mut backoff = Backoff::new(Duration::from_millis(100), LONGEST_RETRY);
        loop {
            match self.check_in(hub).await {
                Err(error) if error.is_conflict() => {}
                Err(error) if !error.is_refusal() => warn!("cannot check in: {}", printable(&error)),
                result => return result,
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    /// Checks in once a minute, and at once if the Cluster is deleted or its removed bundles change.
    pub async fn keep_alive(&self, hub: &Hub) {
        let key = Key::new(&self.wanted.workspace, &self.wanted.name);
        let mut removed = self.removed_bundles.clone();
        loop {
            let shown = hub.clusters.get(&key).map(|cluster| cluster.removed_bundles().to_vec());
            tokio::select! {
                _ = tokio::time::timeout(HEARTBEAT, hub.clusters.until_entry(&key, |cluster| cluster.is_none())) => {}
                Ok(()) = removed.changed() => if *removed.borrow() == shown { continue },
            }
            if let Err(error) = self.register(hub).await {
                warn!("cannot check in: {}", printable(&error));
                tokio::time::sleep(LONGEST_RETRY).await;
            }
        }
    }

    async fn check_in(&self, hub: &Hub) -> Result<(), ApiError> {
        let cluster = self.ensure_cluster(hub).await?;
        if hub.groups.get(&Key::new(&self.wanted.workspace, "default")).is_none() {
            hub.groups.create(&ClusterGroup::everyone(&self.wanted.workspace)).await?;
        }
        for former in hub.clusters.select(|_, other| self.wanted.replaces(other)) {
            self.take_over(hub, &former, &cluster).await?;
        }
        let mut reported = cluster.clone();
        if let Some(removed) = self.removed_bundles.borrow().clone() {
            reported.status.get_or_insert_default().removed_bundles = removed;
        }
        let deployments = hub.deployments.in_namespace(&namespace_of(&cluster));
        let mut status = cluster_status(&reported, &refs(&deployments), None, time());
        status.agent = AgentStatus { last_seen: now(), namespace: self.agent_namespace.clone() };
        hub.clusters.set_status(&cluster, &status).await
    }

    /// Moves the BundleDeployments of an earlier `--cluster-name`. A bundle that does not target the new name is then
    /// held like any other that has lost its cluster.
    async fn take_over(&self, hub: &Hub, former: &Cluster, cluster: &Cluster) -> Result<(), ApiError> {
        let secrets = hub.kube.endpoint::<Secret>();
        for deployment in hub.deployments.in_namespace(&namespace_of(former)) {
            let moved = Registration::moved(&deployment, cluster);
            if hub.deployments.get(&Key::of(&moved)).is_none() {
                let values_secret = values::read(&hub.kube, &deployment).await?;
                if let Some(values_secret) = values_secret.filter(|it| !it.hash().is_empty()) {
                    secrets.apply(&values_secret.secret(&moved), BOOKKEEPER, Effect::Real).await?;
                }
                hub.deployments.create(&moved).await?;
            }
            secrets.delete_if_present(&Key::of(&*deployment)).await?;
            hub.deployments.patch_and_delete(&deployment, Some(json!({"finalizers": null}))).await?;
        }
        let record = record_key(&self.agent_namespace, &Key::of(former));
        hub.kube.endpoint::<ConfigMap>().delete_if_present(&record).await?;
        hub.clusters.delete(former).await
    }

    async fn ensure_cluster(&self, hub: &Hub) -> Result<Cluster, ApiError> {
        let key = Key::new(&self.wanted.workspace, &self.wanted.name);
        let config_maps = hub.kube.endpoint::<ConfigMap>();
        let cluster = if let Some(current) = hub.clusters.get(&key) {
            let Some(patch) = self.wanted.patch(&current) else { return Ok((*current).clone()) };
            hub.kube.ensure_namespace(&namespace_of(&current)).await?;
            hub.clusters.patch_metadata(&current, patch).await?
        } else {
            let record = config_maps.get(&record_key(&self.agent_namespace, &key)).await?;
            let record = record.as_ref().and_then(ClusterRecord::read);
            let former = hub.clusters.select(|_, it| self.wanted.replaces(it));
            let cluster = self.wanted.cluster(former.first().map(AsRef::as_ref).or(record.as_ref().map(|it| &it.0)));
            hub.kube.ensure_namespace(&key.namespace).await?;
            hub.kube.ensure_namespace(&namespace_of(&cluster)).await?;
            hub.clusters.create(&cluster).await?
        };
        if let Some(record) = ClusterRecord::of(&cluster) {
            config_maps.apply(&record.config_map(&self.agent_namespace), BOOKKEEPER, Effect::Real).await?;
        }
        Ok(cluster)
    }
}
