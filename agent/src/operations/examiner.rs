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
use itertools::Itertools;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::ResourceExt;
use serde_json::Value;

use super::{Caller, OperationError};
use crate::{
    controllers::deploy::{self, Discovery, Redactor},
    daemon::{AGENT_NAME, WORKSPACE},
    query::{Quotes, unless_forbidden},
    runtime::{
        client::{ApiError, Effect, Endpoint, Key, Kube},
        masking,
    },
    storage::inventories::read_inventories,
};

/// Objects that are asked about at once.
pub const CONCURRENCY: usize = 16;
const CONFLICT_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(5);

/// By bundle.
type Inventories = BTreeMap<String, Result<Arc<Inventory>, String>>;

pub struct Examiner {
    pub kube: Kube,
    pub discovery: Discovery,
    pub autoscalers: Autoscalers,
    pub inventories: Inventories,
    /// The caller may read the agent's Secrets. Otherwise the inventories are only [`Self::assume`]d.
    pub has_records: bool,
    pub redactor: Redactor,
    reveals: bool,
    pub agent: Agent,
}

impl Examiner {
    pub async fn new(caller: &Caller, quotes: Quotes) -> Result<Self, OperationError> {
        let inventories = read_inventories(&caller.kube, &caller.agent_namespace).await?;
        Self::with(caller, quotes, Some(inventories)).await
    }

    /// The same, also for a team. The agent's records hold every team's rendered Secrets, so none may read them.
    pub async fn with_or_without_records(caller: &Caller, quotes: Quotes) -> Result<Self, OperationError> {
        match read_inventories(&caller.kube, &caller.agent_namespace).await {
            Err(error) if error.code() == Some(403) && quotes == Quotes::Withheld => {
                Self::with(caller, quotes, None).await
            }
            inventories => Self::with(caller, quotes, Some(inventories?)).await,
        }
    }

    /// For a bundle whose objects are in another cluster, of which this one has no records.
    pub async fn without_records(caller: &Caller) -> Result<Self, OperationError> {
        Self::with(caller, Quotes::Withheld, None).await
    }

    async fn with(caller: &Caller, quotes: Quotes, inventories: Option<Inventories>) -> Result<Self, OperationError> {
        let (kube, agent_namespace) = (caller.kube.clone(), caller.agent_namespace.clone());
        let reveal = quotes == Quotes::Revealed;
        let (has_records, inventories) = (inventories.is_some(), inventories.unwrap_or_default());
        let autoscalers =
            if has_records { kube.endpoint::<HorizontalPodAutoscaler>().list("", "").await? } else { Vec::new() };
        let autoscalers = autoscalers.iter().map(|found| Autoscaler::of(found).into()).collect();
        let examiner = Self {
            autoscalers: Autoscalers::new(autoscalers, inventories.values().flatten().map(Arc::as_ref)),
            inventories,
            has_records,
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

    /// Without the records, takes these bundles to have what their statuses list, and reads the autoscalers beside that.
    pub async fn assume(&mut self, deployments: &[BundleDeployment]) -> Result<(), OperationError> {
        if self.has_records {
            return Ok(());
        }
        self.inventories.extend(deployments.iter().map(|it| (it.name_any(), Ok(Inventory::as_reported(it).into()))));
        let objects = self.inventories.values().flatten().flat_map(|inventory| inventory.entries.keys());
        let mut autoscalers = Vec::new();
        for namespace in objects.map(|id| &id.namespace).filter(|name| !name.is_empty()).unique() {
            let listed = self.kube.endpoint::<HorizontalPodAutoscaler>().list(namespace, "").await;
            autoscalers
                .extend(unless_forbidden(listed.map_err(Into::into))?.iter().map(|it| Autoscaler::of(it).into()));
        }
        self.autoscalers = Autoscalers::new(autoscalers, []);
        Ok(())
    }

    /// As [`Self::live`]. A team may read only some objects, and gets `unseen` for the others.
    pub async fn live_or(
        &self,
        id: &ObjectId,
        api_version: &str,
        unseen: Value,
    ) -> Result<Option<Value>, OperationError> {
        match self.discovery.get(&self.kube, id, api_version).await {
            Err(error) if !self.has_records && error.reason() == Reason::Forbidden => Ok(Some(unseen)),
            read => Ok(read?),
        }
    }

    /// Has all further output masked.
    pub fn mask_names_of(&self, bundle: &str, inventory: &Inventory) {
        if !self.reveals {
            masking::set(bundle, inventory.secret_words.clone());
        }
    }

    /// A bundle's inventory. A missing one is empty if the bundle has applied nothing, and otherwise an error.
    pub fn inventory(
        &self,
        bundle: &str,
        deployment: Option<&BundleDeployment>,
    ) -> Result<Arc<Inventory>, OperationError> {
        let has_applied = deployment.and_then(|it| it.status.as_ref()).is_some_and(|status| !status.release.is_empty());
        let absent =
            || if has_applied { Err(format!("there is none in {}", self.agent.namespace)) } else { Ok(Arc::default()) };
        let inventory = self.inventories.get(bundle).cloned().unwrap_or_else(absent);
        inventory.map_err(|cause| OperationError::Inventory { bundle: bundle.into(), cause })
    }

    pub async fn render(&self, inventory: &Inventory) -> Result<Option<Arc<Rendered>>, OperationError> {
        if inventory.render.is_empty() {
            return Ok(None);
        }
        self.read_render(&inventory.render).await.map(Some)
    }

    pub async fn read_render(&self, name: &str) -> Result<Arc<Rendered>, OperationError> {
        Ok(deploy::read_render(&self.kube, Key::new(&self.agent.namespace, name)).await?)
    }

    pub async fn live(&self, id: &ObjectId, api_version: &str) -> Result<Option<Value>, OperationError> {
        Ok(self.discovery.get(&self.kube, id, api_version).await?)
    }

    pub fn mask<'a>(&self, id: &ObjectId, is_sensitive: bool, generated: &'a GeneratedKeys) -> Mask<'a> {
        Mask::of(id, is_sensitive && !self.reveals, generated)
    }

    pub async fn predict(
        &self,
        manifest: &Manifest,
        desired: &Value,
        mask: Mask<'_>,
    ) -> Result<DryRun, OperationError> {
        let describe = |error| self.redactor.request_error(mask, &manifest.id, error).message;
        let Some((endpoint, _)) = self.discovery.find(&manifest.kind()).await? else { return Ok(DryRun::Unknown) };
        match try_apply(&endpoint, desired).await {
            Ok(prediction) => Ok(DryRun::Predicted(prediction)),
            Err(error) if error.is_not_found() || error.is_unauthorized() => Ok(DryRun::Unknown),
            Err(error) if error.is_refusal() || Reason::of_refusal(&error.to_string()).is_some() => {
                Ok(DryRun::Refused { rejection: error.rejection(), cause: describe(error) })
            }
            Err(error) => Err(OperationError::failed(format!("{}: {}", manifest.id, describe(error)), "Try again.")),
        }
    }
}

/// A dry run. An object with repeated keys is read and then replaced, and may change in between.
pub async fn try_apply(endpoint: &Endpoint, desired: &Value) -> Result<Value, ApiError> {
    let dry_run = || deploy::apply(endpoint, desired.clone(), "", Effect::DryRun);
    dry_run.retry(CONFLICT_RETRIES).when(ApiError::is_conflict).await
}
