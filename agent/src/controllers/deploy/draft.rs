//! From a version's files to its objects, with the cluster as the bundle's account sees it.

use bundle_model::{
    api::{BundleDeployment, Options, keys},
    blob::BlobKind,
    content::Files,
    deploy::{Inventory, continues_release},
    manifest::Manifest,
    mask::GeneratedKeys,
    render::{HelmRelease, Hook, Plan, RawRender, Scope, Scopes},
    targeting::content_name,
    values::{Input, Inputs},
};
use serde_json::Map;
use tracing::info;

use super::{Discovery, error::DeployError, pass::Pass};
use crate::{
    render::{Job, Output, Renderer, SLOW, SecretReads, View},
    runtime::{
        client::{Key, Kube},
        off_thread,
        store::is_deleted,
    },
    storage::blobs,
};

/// How many objects are asked whether an earlier release made them.
const WITNESSES: usize = 5;

pub enum RenderOutcome {
    Objects {
        draft: RawRender,
        is_upgrade: bool,
    },
    /// The chart cannot be rendered until these are served.
    NeedsDefinitions(RawRender),
}

impl Pass<'_> {
    pub async fn draft(&self, inputs: &Inputs, secret_reads: &SecretReads) -> Result<RenderOutcome, DeployError> {
        let (plan, options) = (self.plan().await?, &self.deployment.spec.options);
        let bundle_renderer = BundleRenderer {
            renderer: &self.deployer.renderer,
            discovery: &self.deployer.discovery,
            kube: self.tenant()?,
            bundle: &self.bundle,
            options,
            inventory: &self.inventory,
            secret_reads,
        };
        tokio::select! {
            drafted = bundle_renderer.draft(plan, inputs) => drafted,
            () = self.slow_and_unwanted() => Err(DeployError::Superseded),
        }
    }

    /// Migrates an inventory that does not say whether its render read a Secret. Rendering again would change generated
    /// values, so it goes by what the chart could have read. Until that is known, the render counts as sensitive.
    pub async fn infer_sensitivity(&mut self) {
        let is_unknown = self.inventory.sensitive.is_none() && !self.inventory.render.is_empty();
        if is_unknown
            && self.inventory.deployment_id == self.deployment.spec.deployment_id
            && self.inventory.undone.is_none()
            && let Ok(plan) = self.plan().await
        {
            let is_sensitive = Input::has_secret(&self.deployment.spec.options.helm) || plan.mentions_lookup();
            if is_sensitive {
                let Ok(rendered) = self.load_render().await else { return };
                self.inventory.generated_keys = GeneratedKeys::of(&rendered.manifests, &plan.files, &Map::new());
            }
            self.inventory.sensitive = Some(is_sensitive);
        }
    }

    /// A revert must not wait for the render that it reverts. Quick ones finish, or steady pushes would starve them all.
    async fn slow_and_unwanted(&self) {
        tokio::time::sleep(SLOW).await;
        info!(bundle = self.bundle, "still rendering, or waiting for a renderer");
        let has_moved_on = |now: Option<&BundleDeployment>| {
            now.is_none_or(|now| is_deleted(now) || now.spec.deployment_id != self.deployment.spec.deployment_id)
        };
        self.deployer.upstream.deployments.until_entry(&Key::of(&*self.deployment), has_moved_on).await;
    }

    async fn plan(&self) -> Result<Plan, DeployError> {
        let (deployment, bundle) = (self.deployment.clone(), self.bundle.clone());
        let content = Key::new(self.bundle_namespace(), content_name(&deployment.spec.deployment_id));
        let archive = blobs::read(&self.deployer.kube, BlobKind::Content, &content).await;
        let archive = archive.map_err(DeployError::ReadContent)?;
        off_thread(move || {
            Ok(Plan::of(
                &bundle,
                deployment.label(keys::COMMIT),
                Files::from_archive(&archive)?,
                &deployment.spec.options,
            )?)
        })
        .await
    }

    pub async fn scopes_for(&self, draft: &RawRender) -> Result<Scopes, DeployError> {
        self.deployer.discovery.scopes(draft.kinds(&self.deployment.spec.options).into_iter().collect()).await
    }
}

/// For the agent, and for `ballast diff`.
pub struct BundleRenderer<'a> {
    pub renderer: &'a Renderer,
    pub discovery: &'a Discovery,
    pub kube: &'a Kube,
    pub bundle: &'a str,
    pub options: &'a Options,
    pub inventory: &'a Inventory,
    pub secret_reads: &'a SecretReads,
}

impl BundleRenderer<'_> {
    pub async fn draft(&self, plan: Plan, inputs: &Inputs) -> Result<RenderOutcome, DeployError> {
        let (has_chart, release) = (plan.chart.is_some(), HelmRelease::of(self.bundle, self.options));
        let mut job = Job {
            release: &release,
            options: &self.options.helm,
            inputs,
            is_upgrade: self.inventory.is_upgraded_by(&release),
            view: View::Cluster(self.kube),
            secret_reads: self.secret_reads,
        };
        let again = (has_chart && !job.is_upgrade).then(|| plan.clone());
        let mut output = self.renderer.draft(plan, job).await?;
        let may_tell = has_chart || job.options.atomic || output.draft.manifests.iter().any(Hook::is_one);
        if !job.is_upgrade
            && may_tell
            && self.inventory.revision == 0
            && self.continues(&release, &output.draft).await?
        {
            job.is_upgrade = true;
            if let Some(plan) = again {
                output = self.renderer.draft(plan, job).await?;
            }
        }
        if has_chart {
            return self.settle_chart(output, job.is_upgrade).await;
        }
        Ok(RenderOutcome::Objects { draft: output.draft, is_upgrade: job.is_upgrade })
    }

    /// Helm sees the real cluster, so a chart's own kinds must be served before its final render.
    async fn settle_chart(
        &self,
        Output { draft, refusal }: Output,
        is_upgrade: bool,
    ) -> Result<RenderOutcome, DeployError> {
        let served = self.discovery.scopes(draft.kinds(self.options).into_iter().collect()).await?;
        let missing = draft.prerequisites(&served, self.inventory, refusal.is_some());
        match refusal {
            _ if !missing.manifests.is_empty() => return Ok(RenderOutcome::NeedsDefinitions(missing)),
            None => {}
            // Our own error names the template; Helm's is for when ours finds nothing wrong.
            Some(refusal) => {
                let finished = draft.finish(self.bundle, self.options, &served);
                return Err(finished.map_or_else(Into::into, |_| refusal.into()));
            }
        }
        Ok(RenderOutcome::Objects { draft, is_upgrade })
    }

    /// Whether Helm, Fleet or another bundle installed this release before. Its records may be gone, so its objects are asked.
    async fn continues(&self, release: &HelmRelease, draft: &RawRender) -> Result<bool, DeployError> {
        let mut witnesses = Vec::new();
        let is_own =
            |manifest: &&Manifest| !manifest.precedes_hooks() && !Hook::is_one(manifest) && !manifest.id.is_crd();
        for manifest in draft.manifests.iter().filter(is_own).take(WITNESSES) {
            let kind = (manifest.api_version().into(), manifest.id.kind.clone());
            let Some((endpoint, scope)) = self.discovery.find(&kind).await? else { continue };
            let namespace = match scope {
                Scope::Namespaced => self.options.namespace_for(&manifest.id.namespace),
                Scope::Cluster => "",
            };
            witnesses.push(endpoint.through(self.kube).get(&Key::new(namespace, &manifest.id.name)).await?);
        }
        Ok(continues_release(release, &witnesses))
    }
}
