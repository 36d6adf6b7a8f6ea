//! A downstream agent as the hub sees one: its own token and connection, the same watches, reads and
//! heartbeat. It deploys nothing, and reports each version Ready at once.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};

use anyhow::Result;
use bundle_model::{
    api::{BundleDeployment, BundleState, keys},
    blob,
    deploy::{Inventory, Progress, Report, deployment_status},
    hub::{AGENT, Tombstone},
    record::Record,
    status::state_of,
    targeting::content_name,
};
use futures::StreamExt;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

const HEARTBEAT: Duration = Duration::from_mins(1);
const ATTEMPTS: u32 = 100;

pub struct Agent {
    hub: Client,
    /// Of statuses, by all agents.
    writes: Arc<AtomicUsize>,
}

impl Agent {
    pub async fn connect(kubeconfig: &Path, writes: Arc<AtomicUsize>) -> Result<Self> {
        let config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &KubeConfigOptions::default()).await?;
        Ok(Self { hub: Client::try_from(config)?, writes })
    }

    pub async fn run(self) {
        let tombstones = watcher::Config::default().labels(&format!("{}={}", keys::STORE, Tombstone::STORE));
        let tombstones = watcher(Api::<ConfigMap>::default_namespaced(self.hub.clone()), tombstones);
        let deployments = watcher(Api::default_namespaced(self.hub.clone()), watcher::Config::default());
        let mut deployments = deployments.default_backoff().applied_objects().boxed();
        let reports = async {
            while let Some(found) = deployments.next().await {
                if let Ok(deployment) = found {
                    self.report_eventually(deployment).await;
                }
            }
        };
        tokio::join!(self.beat(), tombstones.default_backoff().boxed().count(), reports);
    }

    async fn beat(&self) {
        let leases = Api::<Lease>::default_namespaced(self.hub.clone());
        loop {
            let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
            let spec = json!({"spec": {"renewTime": now, "leaseDurationSeconds": 3 * HEARTBEAT.as_secs()}});
            let beaten = leases.patch(AGENT, &PatchParams::default(), &Patch::Merge(spec)).await;
            tokio::time::sleep(if beaten.is_ok() { HEARTBEAT } else { Duration::from_secs(1) }).await;
        }
    }

    async fn report_eventually(&self, deployment: BundleDeployment) {
        for attempt in 1..=ATTEMPTS {
            match self.report(deployment.clone()).await {
                // The watch brings the newer one.
                Err(kube::Error::Api(status)) if status.code == 409 => return,
                Err(_) => tokio::time::sleep(Duration::from_millis(100) * attempt).await,
                Ok(()) => return,
            }
        }
    }

    async fn report(&self, mut deployment: BundleDeployment) -> kube::Result<()> {
        let id = deployment.spec.deployment_id.clone();
        if id.is_empty() || state_of(&deployment) != BundleState::WaitApplied {
            return Ok(());
        }
        if deployment.status.as_ref().is_none_or(|status| status.applied_deployment_id != id) {
            let files = Api::<Secret>::namespaced(self.hub.clone(), deployment.label(keys::BUNDLE_NAMESPACE));
            files.get(&blob::part_name(content_name(&id), 0)).await?;
            Api::<Secret>::default_namespaced(self.hub.clone()).get(&deployment.name_any()).await?;
        }
        let report = Report {
            inventory: &Inventory { deployment_id: id, ..Inventory::default() },
            progress: Progress::Complete,
            statuses: Ok(Vec::new()),
            rival_claims: Vec::new(),
            notes: Vec::new(),
        };
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        deployment.status = Some(deployment_status(&deployment, report, &now));
        self.writes.fetch_add(1, Ordering::Relaxed);
        let deployments = Api::<BundleDeployment>::default_namespaced(self.hub.clone());
        deployments.replace_status(&deployment.name_any(), &PostParams::default(), &deployment).await.map(drop)
    }
}
