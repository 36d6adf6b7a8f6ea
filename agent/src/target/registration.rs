//! The agent's own Cluster, the default ClusterGroup that contains it, and the heartbeat.

use std::{collections::BTreeMap, time::Duration};

use bundle_model::{
    api::{AgentStatus, Cluster, ClusterGroup, ClusterSpec},
    status::cluster_status,
    target::namespace_of,
};
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::json;
use tracing::warn;

use crate::shared::{
    api::{ApiError, Key},
    backoff::Backoff,
    hub::Hub,
    now, printable, refs, time,
};

const HEARTBEAT: Duration = Duration::from_mins(1);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Annotation on what the agent registered: the flags that it did so with. While they stay the same
/// it writes nothing, so a restart does not undo an edit.
const REGISTERED: &str = "ballast.dev/registered-as";

pub struct Registration {
    pub workspace: String,
    pub cluster: String,
    pub labels: BTreeMap<String, String>,
    pub agent_namespace: String,
}

impl Registration {
    /// Checks in, however long the server takes to recover. Only a refusal, which waiting will not mend, is an error.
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

    /// Checks in once a minute, and at once if the Cluster is deleted.
    pub async fn keep_alive(&self, hub: &Hub) {
        let key = Key::new(&self.workspace, &self.cluster);
        loop {
            let _ = tokio::time::timeout(HEARTBEAT, hub.clusters.until_entry(&key, |cluster| cluster.is_none())).await;
            if let Err(error) = self.register(hub).await {
                warn!("cannot check in: {}", printable(&error));
                tokio::time::sleep(LONGEST_RETRY).await;
            }
        }
    }

    async fn check_in(&self, hub: &Hub) -> Result<(), ApiError> {
        let cluster = self.ensure_cluster(hub).await?;
        self.ensure_group(hub).await?;
        // The Cluster of an earlier --cluster-name. Its bundles carry on under the new one.
        let is_former = |key: &Key, other: &Cluster| {
            key.namespace == self.workspace && key.name != self.cluster && other.annotations().contains_key(REGISTERED)
        };
        for former in hub.clusters.select(is_former) {
            for deployment in hub.deployments.in_namespace(&namespace_of(&former)) {
                hub.deployments
                    .delete(&hub.deployments.patch_metadata(&deployment, json!({"finalizers": null})).await?)
                    .await?;
            }
            hub.clusters.delete(&former).await?;
        }
        let mut status =
            cluster_status(&cluster, &refs(&hub.deployments.in_namespace(&namespace_of(&cluster))), None, time());
        status.agent = AgentStatus { last_seen: now(), namespace: self.agent_namespace.clone() };
        hub.clusters.set_status(&cluster, &status).await
    }

    async fn ensure_cluster(&self, hub: &Hub) -> Result<Cluster, ApiError> {
        let mut labels = self.labels.clone();
        labels.entry("name".into()).or_insert_with(|| self.cluster.clone());
        let flags = labels.iter().map(|(key, value)| format!("{key}={value}")).join(",");
        let current = hub.clusters.get(&Key::new(&self.workspace, &self.cluster));
        if let Some(current) = current.filter(|current| current.annotations().get(REGISTERED) == Some(&flags)) {
            return Ok((*current).clone());
        }
        let mut cluster = Cluster::new(&self.cluster, ClusterSpec::default());
        cluster.metadata.namespace = Some(self.workspace.clone());
        cluster.metadata.labels = Some(labels);
        cluster.annotations_mut().insert(REGISTERED.into(), flags);
        hub.kube.ensure_namespace(&self.workspace).await?;
        hub.kube.ensure_namespace(&namespace_of(&cluster)).await?;
        hub.clusters.apply(&cluster).await
    }

    async fn ensure_group(&self, hub: &Hub) -> Result<(), ApiError> {
        if hub.groups.get(&Key::new(&self.workspace, "default")).is_some() {
            return Ok(());
        }
        hub.groups.create(&ClusterGroup::everyone(&self.workspace)).await.map(drop)
    }
}
