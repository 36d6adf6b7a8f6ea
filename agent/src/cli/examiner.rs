//! Reads the agent's records and the live objects, and asks the server what an apply would do. It changes nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use bundle_model::{
    api::BundleDeployment,
    cause::Reason,
    deploy::{Agent, Autoscaler, Autoscalers, Inventory},
    explain::DryRun,
    manifest::Manifest,
    mask::{GeneratedKeys, Mask},
    object::ObjectId,
    render::Rendered,
};
use clap::Args;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use serde_json::Value;

use super::{CliError, connection::Session};
use crate::{
    controllers::deploy::{self, Discovery, Redactor},
    daemon::{AGENT_NAME, WORKSPACE},
    runtime::{
        client::{ApiError, Effect, Endpoint, Key, Kube},
        masking,
    },
};

/// Objects that are asked about at once.
pub const CONCURRENCY: usize = 16;
const CONFLICT_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(5);

pub struct Examiner {
    pub kube: Kube,
    pub discovery: Discovery,
    pub autoscalers: Autoscalers,
    /// By bundle.
    pub inventories: BTreeMap<String, Result<Arc<Inventory>, String>>,
    pub redactor: Redactor,
    reveals: bool,
    pub agent: Agent,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Reveal {
    /// Show the values and errors of charts that read a Secret. The data of Secrets stays masked
    #[arg(long)]
    pub reveal: bool,
}

impl Examiner {
    pub async fn new(session: &Session, Reveal { reveal }: Reveal) -> Result<Self, CliError> {
        let (kube, agent_namespace) = (session.kube.clone(), session.flags.agent_namespace.clone());
        let autoscalers = kube.endpoint::<HorizontalPodAutoscaler>().list("", "").await?;
        let autoscalers = autoscalers.iter().map(|found| Autoscaler::of(found).into()).collect();
        let inventories = crate::storage::inventories::read_inventories(&kube, &agent_namespace).await?;
        let examiner = Self {
            autoscalers: Autoscalers::new(autoscalers, inventories.values().flatten().map(Arc::as_ref)),
            inventories,
            discovery: Discovery::new(kube.clone()),
            redactor: Redactor::new((!reveal).then(|| "--reveal".into())),
            reveals: reveal,
            kube,
            agent: Agent {
                namespace: agent_namespace,
                name: AGENT_NAME.into(),
                work_namespaces: vec![WORKSPACE.into()],
                requires_account: false,
            },
        };
        for (bundle, inventory) in examiner.inventories.iter().filter_map(|(name, it)| Some((name, it.as_ref().ok()?)))
        {
            examiner.mask_names_of(bundle, inventory);
        }
        Ok(examiner)
    }

    /// Has all further output masked.
    pub fn mask_names_of(&self, bundle: &str, inventory: &Inventory) {
        if !self.reveals {
            masking::set(bundle, inventory.secret_words.clone());
        }
    }

    /// A bundle's inventory. A missing one is empty if the bundle has applied nothing, and otherwise an error.
    pub fn inventory(&self, bundle: &str, deployment: Option<&BundleDeployment>) -> Result<Arc<Inventory>, CliError> {
        let has_applied = deployment.and_then(|it| it.status.as_ref()).is_some_and(|status| !status.release.is_empty());
        let absent =
            || if has_applied { Err(format!("there is none in {}", self.agent.namespace)) } else { Ok(Arc::default()) };
        let inventory = self.inventories.get(bundle).cloned().unwrap_or_else(absent);
        inventory.map_err(|cause| CliError::Inventory { bundle: bundle.into(), cause })
    }

    pub async fn render(&self, inventory: &Inventory) -> Result<Option<Arc<Rendered>>, CliError> {
        if inventory.render.is_empty() {
            return Ok(None);
        }
        self.read_render(&inventory.render).await.map(Some)
    }

    pub async fn read_render(&self, name: &str) -> Result<Arc<Rendered>, CliError> {
        Ok(deploy::read_render(&self.kube, Key::new(&self.agent.namespace, name)).await?)
    }

    pub async fn live(&self, id: &ObjectId, api_version: &str) -> Result<Option<Value>, CliError> {
        Ok(self.discovery.get(&self.kube, id, api_version).await?)
    }

    pub fn mask<'a>(&self, id: &ObjectId, is_sensitive: bool, generated: &'a GeneratedKeys) -> Mask<'a> {
        Mask::of(id, is_sensitive && !self.reveals, generated)
    }

    pub async fn predict(&self, manifest: &Manifest, desired: &Value, mask: Mask<'_>) -> Result<DryRun, CliError> {
        let describe = |error| self.redactor.request_error(mask, &manifest.id, error).message;
        let Some((endpoint, _)) = self.discovery.find(&manifest.kind()).await? else { return Ok(DryRun::Unknown) };
        match try_apply(&endpoint, desired).await {
            Ok(prediction) => Ok(DryRun::Predicted(prediction)),
            Err(error) if error.is_not_found() || error.is_unauthorized() => Ok(DryRun::Unknown),
            Err(error) if error.is_refusal() || Reason::of_refusal(&error.to_string()).is_some() => {
                Ok(DryRun::Refused { rejection: error.rejection(), cause: describe(error) })
            }
            Err(error) => Err(CliError::failed(format!("{}: {}", manifest.id, describe(error)), "Try again.")),
        }
    }
}

/// A dry run. An object with repeated keys is read and then replaced, and may change in between.
pub async fn try_apply(endpoint: &Endpoint, desired: &Value) -> Result<Value, ApiError> {
    let dry_run = || deploy::apply(endpoint, desired.clone(), "", Effect::DryRun);
    dry_run.retry(CONFLICT_RETRIES).when(ApiError::is_conflict).await
}
