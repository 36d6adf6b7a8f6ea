//! `ballast uninstall`. The agent must be gone before anything else is touched: one that saw its
//! GitRepos deleted would delete all that they deployed.

use std::time::Duration;

use bundle_model::{
    api::{Bundle, BundleDeployment, GitRepo, HelmOp, Rollout, keys},
    explain::Term,
    object::Lookup,
    rollout::steering,
    targeting::ClusterRecord,
    text::{counted, some_of},
};
use clap::Args;
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{ConfigMap, Pod},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{POLL, endpoint_of, installed_agent, manifests, our_crds, settings::Settings};
use crate::{
    cli::{
        OperationError,
        connection::{Connection, Session},
        terminal::{self, GOOD},
    },
    daemon::{Role, election::directory},
    flags,
    runtime::client::{ApiError, Endpoint, Key, Kube, found},
    storage::collection,
};

const ATTEMPTS: usize = 5;

#[derive(Args)]
pub struct Removal {
    /// Also delete the CRDs, and so every GitRepo and HelmOp. Workloads still keep running
    #[arg(long)]
    purge: bool,
    /// How long the agent may take to stop
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = flags::duration)]
    timeout: Duration,
}

impl Removal {
    pub async fn run(&self, connection: &Connection) -> Result<(), OperationError> {
        let session = connection.of_the_agent().open().await?;
        let (kube, namespace) = (&session.kube, &session.agent_namespace);
        let crds = our_crds(kube).await?;
        self.refuse_to_purge_rollouts(kube).await?;
        let installed = installed_agent(&session).await?;
        if let Some(deployment) = &installed {
            manifests::settings_of(deployment)?.remember(&session).await?;
        }

        // A hub has every object that any role has. The Deployment goes first, and needs its rights to release the lease.
        let mut objects = manifests::agent(&Settings { role: Role::Hub, ..Settings::default() }, namespace)?;
        if let Some(deployment) = objects.pop() {
            endpoint_of(kube, &deployment).delete_if_present(&Key::of_json(&deployment)).await?;
        }
        self.await_stop(&session).await?;
        for object in &objects {
            endpoint_of(kube, object).delete_if_present(&Key::of_json(object)).await?;
        }
        let kinds = [
            (kube.endpoint::<GitRepo>(), keys::GIT_REPO_FINALIZER),
            (kube.endpoint::<HelmOp>(), keys::HELM_OP_FINALIZER),
            (kube.endpoint::<Bundle>(), keys::BUNDLE_FINALIZER),
            (kube.endpoint::<BundleDeployment>(), keys::BUNDLE_DEPLOYMENT_FINALIZER),
            (kube.endpoint::<Rollout>(), steering::FINALIZER),
        ];
        let mut stripped = 0;
        for (endpoint, finalizer) in &kinds {
            stripped += strip(endpoint, finalizer).await?;
        }
        terminal::progress(&format!("Took our finalizers off {}", counted(stripped, "resource")));

        let fate = if installed.is_some() { "The agent is removed." } else { "There was no agent to remove." };
        if !self.purge {
            let rest = "Workloads keep running. GitRepos and CRDs stay, and `ballast install` carries on from them.";
            return Ok(terminal::say(GOOD, &format!("{fate} {rest}"))?);
        }
        // The agent may have made one meanwhile.
        self.refuse_to_purge_rollouts(kube).await?;
        Settings::forget(&session).await?;
        kube.endpoint::<Lease>().delete_if_present(&directory()).await?;
        for record in kube.endpoint::<ConfigMap>().list(namespace, &collection::selector(ClusterRecord::STORE)).await? {
            kube.endpoint::<ConfigMap>().delete_if_present(&Key::of_json(&record)).await?;
        }
        for crd in &crds {
            kube.endpoint::<CustomResourceDefinition>().delete_if_present(&Key::of_json(crd)).await?;
        }
        let rest = format!(
            "The CRDs are deleted, and workloads keep running. The namespaces {namespace}, fleet-local and cluster-fleet-* are yours to delete."
        );
        Ok(terminal::say(GOOD, &format!("{fate} {rest}"))?)
    }

    async fn refuse_to_purge_rollouts(&self, kube: &Kube) -> Result<(), OperationError> {
        let rollouts = if self.purge { found(kube.endpoint::<Rollout>().list("", "").await)? } else { None };
        match some_of(rollouts.iter().flatten().map(Key::of_json), ", ") {
            names if names.is_empty() => Ok(()),
            names => Err(OperationError::failed(
                format!("deleting the CRDs would delete the pods of these Rollouts: {names}"),
                "Nothing was changed. While the agent runs, take `canary:` out of each bundle and replace the other Rollouts.",
            )),
        }
    }

    /// Waits until no pod is left, and the lease is released or has not been renewed for a whole term.
    async fn await_stop(&self, session: &Session) -> Result<(), OperationError> {
        let (deadline, selector) = (Instant::now() + self.timeout, format!("{}=ballast", keys::APPLICATION));
        let mut last_seen: Option<(String, Instant)> = None;
        terminal::progress("Waiting for the agent to stop");
        loop {
            let pods = session.kube.endpoint::<Pod>().list(&session.agent_namespace, &selector).await?;
            let lease = session.lease().await?.unwrap_or_default();
            let (holder, version) = (lease.text("/spec/holderIdentity"), lease.text("/metadata/resourceVersion"));
            if pods.is_empty() {
                let (seen, since) = last_seen.get_or_insert_with(|| (version.into(), Instant::now()));
                if holder.is_empty() || since.elapsed() > Term::of(&lease).0 {
                    return Ok(());
                } else if seen != version {
                    let cause = format!("the agent {holder} still runs, though not from a Deployment of ours");
                    return Err(OperationError::failed(cause, "Stop it, and run this again."));
                }
            }
            if Instant::now() >= deadline {
                let next = format!("Look with `kubectl get pods -n {}`, and run this again.", session.agent_namespace);
                return Err(OperationError::failed("the agent has not stopped in time", next));
            }
            sleep(POLL).await;
        }
    }
}

/// Returns how many resources had the finalizer. Others' finalizers stay.
async fn strip(endpoint: &Endpoint, finalizer: &str) -> Result<usize, ApiError> {
    let (mut stripped, mut attempts) = (0, 1..ATTEMPTS);
    'listing: loop {
        for object in found(endpoint.list("", "").await)?.unwrap_or_default() {
            let all = object.items("/metadata/finalizers");
            let others: Vec<&Value> = all.iter().filter(|present| *present != finalizer).collect();
            if others.len() < all.len() {
                let (key, version) = (Key::of_json(&object), object.text("/metadata/resourceVersion"));
                match found(endpoint.patch_metadata(&key, version, json!({"finalizers": others})).await) {
                    Err(error) if error.is_conflict() && attempts.next().is_some() => continue 'listing,
                    patched => stripped += usize::from(patched?.is_some()),
                }
            }
        }
        return Ok(stripped);
    }
}
