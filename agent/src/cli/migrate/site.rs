//! One cluster that Fleet deploys to: its workloads, its release records and its tenants' accounts.

use std::{collections::BTreeSet, io, time::Duration};

use bundle_model::{
    blob::{self, BlobKind},
    migration::{Fleet, Release, is_component, with_new_accounts},
    names,
    object::Lookup,
    render::Handover,
    source::{DEFAULT_WEBHOOK_SECRET, KNOWN_HOSTS, entries_of},
    text::some_of,
};
use itertools::Itertools;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, Secret, ServiceAccount},
    rbac::v1::{ClusterRoleBinding, RoleBinding},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::definitions::list;
use crate::{
    cli::{OperationError, connection::Session, terminal},
    operations::MANAGER,
    runtime::client::{Endpoint, Key, Kube},
    storage::blobs::Blobs,
};

const POLL: Duration = Duration::from_millis(500);

pub struct Site {
    pub cluster: Key,
    pub components: Vec<Value>,
    kube: Kube,
    agent_namespace: String,
    /// Each with the Secret that holds it.
    releases: Vec<(Release, Value)>,
}

impl Site {
    pub async fn read(session: &Session, cluster: Key) -> Result<Self, OperationError> {
        let (kube, agent_namespace) = (session.kube.clone(), session.agent_namespace.clone());
        let mut site = Self { cluster, components: Vec::new(), kube, agent_namespace, releases: Vec::new() };
        site.read_components().await?;
        site.read_releases().await.map(|()| site)
    }

    async fn read_components(&mut self) -> Result<(), OperationError> {
        self.components = list(&self.kube.endpoint::<Deployment>(), "", "").await?;
        self.components.extend(list(&self.kube.endpoint::<StatefulSet>(), "", "").await?);
        self.components.retain(is_component);
        Ok(())
    }

    async fn read_releases(&mut self) -> Result<(), OperationError> {
        self.releases.clear();
        for secret in list(&self.kube.endpoint::<Secret>(), "", Release::SELECTOR).await? {
            match Release::read(&secret) {
                Ok(release) => self.releases.extend(release.map(|it| (it, secret))),
                Err(error) => terminal::warn(&format!("the Secret {} is left alone: {error}", Key::of_json(&secret))),
            }
        }
        Ok(())
    }

    pub fn records(&self) -> impl Iterator<Item = &Value> {
        self.releases.iter().map(|(_, secret)| secret)
    }

    pub fn namespaces_of(&self, test: impl Fn(&str) -> bool) -> BTreeSet<&str> {
        let chosen = self.components.iter().filter(|it| test(it.text("/spec/selector/matchLabels/app")));
        chosen.map(|it| it.text("/metadata/namespace")).collect()
    }

    /// Why this is not safe to migrate: Fleet's agent has not been found, or is that of another Cluster.
    pub async fn mismatch(&self, fleet: &Fleet) -> Result<Option<String>, OperationError> {
        let (cluster, mut registered) = (&self.cluster, Vec::new());
        let own = names::cluster_namespace(&cluster.namespace, &cluster.name);
        for namespace in self.namespaces_of(|app| app == "fleet-agent") {
            let secret = self.kube.endpoint::<Secret>().get(&Key::new(namespace, "fleet-agent")).await?;
            registered.extend(secret.and_then(|it| entries_of(&it, true).remove("deploymentNamespace")));
        }
        let has_deployments = fleet.deployments_in(&cluster.namespace, &cluster.name).next().is_some();
        let is_found = registered.contains(&own) || registered.is_empty() && !has_deployments;
        Ok((!is_found || registered.len() > 1).then(|| {
            format!("the context for the Cluster {cluster} does not lead to exactly one agent of Fleet's that is registered as that Cluster")
        }))
    }

    pub fn handovers<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = (&'a str, Handover)> {
        let deployments = fleet.deployments_in(&self.cluster.namespace, &self.cluster.name);
        let handovers = deployments.filter_map(|deployment| {
            self.releases.iter().find_map(|(release, _)| Some((release.bundle.as_str(), release.handover(deployment)?)))
        });
        handovers.filter(|(_, handover)| handover.manifests().is_ok())
    }

    pub fn losses(&self, fleet: &Fleet) -> Option<String> {
        let kept: BTreeSet<&str> = self.handovers(fleet).map(|(bundle, _)| bundle).collect();
        let names =
            fleet.deployments_in(&self.cluster.namespace, &self.cluster.name).map(|it| it.text("/metadata/name"));
        let others = some_of(
            names.filter(|name| !kept.contains(name) && self.releases.iter().any(|(it, _)| it.bundle == *name)),
            ", ",
        );
        (!others.is_empty()).then(|| format!("Fleet has yet to deploy the newest version of {others} in {}, so its chart would make new random values", self.cluster))
    }

    /// Returns once no pod of Fleet's is left. One that is still running may scale another up again.
    pub async fn stop_fleet(&mut self, timeout: Duration) -> Result<(), OperationError> {
        terminal::progress(&format!("Stopping Fleet in {}", self.cluster));
        let deadline = Instant::now() + timeout;
        loop {
            self.read_components().await?;
            let mut running = Vec::new();
            for workload in &self.components {
                let (key, app) = (Key::of_json(workload), workload.text("/spec/selector/matchLabels/app"));
                if workload["spec"]["replicas"] != 0 {
                    let endpoint = self.kube.endpoint_named("apps/v1", workload.text("/kind"));
                    endpoint.merge_patch(&key, &json!({"spec": {"replicas": 0}})).await?;
                }
                let pods = self.kube.endpoint::<Pod>().list(&key.namespace, &format!("app={app}")).await?;
                let has_pods = pods.iter().any(|pod| !matches!(pod.text("/status/phase"), "Succeeded" | "Failed"));
                running.extend((has_pods || workload["spec"]["replicas"] != 0).then_some(key));
            }
            let is_fetching = |job: &&Value| {
                job["metadata"]["ownerReferences"][0]["kind"] == "GitRepo" && job.integer("/status/active") > Some(0)
            };
            running
                .extend(self.kube.endpoint::<Job>().list("", "").await?.iter().filter(is_fetching).map(Key::of_json));
            if running.is_empty() {
                return self.read_releases().await;
            } else if Instant::now() >= deadline {
                let cause = format!("Fleet still runs in {}: {}", self.cluster, some_of(running, ", "));
                return Err(OperationError::failed(
                    cause,
                    "Nothing else was changed. Run this again, or scale Fleet up again.",
                ));
            }
            sleep(POLL).await;
        }
    }

    /// The release records go last, so that a second run still finds whatever the first has not stored.
    pub async fn hand_over(&self, fleet: &Fleet) -> Result<(), OperationError> {
        terminal::progress(&format!("Taking over the releases and accounts in {}", self.cluster));
        self.kube.ensure_namespace(&self.agent_namespace).await?;
        self.move_accounts(fleet).await?;
        for namespace in self.namespaces_of(|app| app == "gitjob") {
            self.copy(&self.kube.endpoint::<ConfigMap>(), &Key::new(namespace, KNOWN_HOSTS)).await?;
            self.copy(&self.kube.endpoint::<Secret>(), &Key::new(namespace, DEFAULT_WEBHOOK_SECRET)).await?;
        }
        let stored = Blobs::watch(&self.kube, BlobKind::Handover, Some(&self.agent_namespace));
        stored.parts.listed().await.map_err(OperationError::Failed)?;
        for (bundle, handover) in self.handovers(fleet).collect_vec() {
            let json = serde_json::to_vec(&handover).map_err(io::Error::from)?;
            let (key, compressed) =
                (Key::new(&self.agent_namespace, BlobKind::Handover.name(&json)), blob::compress(&json));
            stored.put(&key, &compressed.map_err(io::Error::other)?, Some(bundle)).await?;
        }
        for record in self.records() {
            self.kube.endpoint::<Secret>().delete_if_present(&Key::of_json(record)).await?;
        }
        Ok(())
    }

    async fn move_accounts(&self, fleet: &Fleet) -> Result<(), OperationError> {
        for from in self.namespaces_of(|app| app == "fleet-agent") {
            let mut moved = BTreeSet::new();
            for name in fleet.accounts() {
                if self.copy(&self.kube.endpoint::<ServiceAccount>(), &Key::new(from, &name)).await? {
                    moved.insert(name);
                }
            }
            for endpoint in [self.kube.endpoint::<RoleBinding>(), self.kube.endpoint::<ClusterRoleBinding>()] {
                for binding in list(&endpoint, "", "").await? {
                    let Some(next) = with_new_accounts(&binding, &moved, from, &self.agent_namespace) else { continue };
                    endpoint.replace(&next, MANAGER).await?;
                    let title = format!("{} {}", endpoint.resource.kind, Key::of_json(&binding));
                    terminal::progress(&format!(
                        "The {title} now binds the account in {} too. If it is in Git, add that there.",
                        self.agent_namespace
                    ));
                }
            }
        }
        Ok(())
    }

    /// Copies an object's data to the agent's namespace, unless that has one of its name. Returns whether the original exists.
    async fn copy(&self, endpoint: &Endpoint, key: &Key) -> Result<bool, OperationError> {
        let Some(original) = endpoint.get(key).await? else { return Ok(false) };
        let mut copy = json!({"metadata": {"namespace": self.agent_namespace, "name": key.name}});
        if let Some(data) = original.get("data") {
            copy["data"] = data.clone();
        }
        match endpoint.create(&copy).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(true),
        }
    }
}
