//! From a version's files to its objects, with the cluster as the bundle's account sees it.

use bundle_model::{
    api::keys,
    blob::BlobKind,
    content::Files,
    deploy::continues_release,
    manifest::Manifest,
    render::{Draft, Hook, Plan, Scope, Scopes},
    target::content_name,
    values::Inputs,
};

use super::{error::DeployError, pass::Pass};
use crate::{
    render::{Job, Output, View},
    shared::{api::Key, blobs, off_thread},
};

/// How many objects are asked whether an earlier release made them.
const WITNESSES: usize = 5;

pub enum Drafted {
    Objects {
        draft: Draft,
        is_upgrade: bool,
    },
    /// The chart cannot be rendered until these are served.
    NeedsDefinitions(Draft),
}

impl Pass<'_> {
    pub async fn draft(&self, inputs: &Inputs) -> Result<Drafted, DeployError> {
        let plan = self.plan().await?;
        let (has_chart, renderer) = (plan.chart.is_some(), &self.deployer.renderer);
        let mut job = Job {
            release: &self.release,
            options: &self.deployment.spec.options.helm,
            inputs,
            is_upgrade: self.inventory.is_upgraded_by(&self.release),
            view: View::Cluster(self.tenant()?),
        };
        let again = (has_chart && !job.is_upgrade).then(|| plan.clone());
        let mut output = renderer.draft(plan, job).await?;
        let may_tell = has_chart || job.options.atomic || output.draft.manifests.iter().any(Hook::is_one);
        if !job.is_upgrade
            && may_tell
            && self.inventory.revision == 0
            && self.continues_a_release(&output.draft).await?
        {
            job.is_upgrade = true;
            if let Some(plan) = again {
                output = renderer.draft(plan, job).await?;
            }
        }
        if has_chart {
            return self.settle_chart(output, job.is_upgrade).await;
        }
        Ok(Drafted::Objects { draft: output.draft, is_upgrade: job.is_upgrade })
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

    /// Helm sees the real cluster, so a chart's own kinds must be served before its final render.
    async fn settle_chart(
        &self,
        Output { mut draft, refusal }: Output,
        is_upgrade: bool,
    ) -> Result<Drafted, DeployError> {
        let served = self.scopes_for(&draft).await?;
        let mut missing = draft.missing_definitions(&served);
        // Helm installs crds/ ahead of the templates. Other definitions must go first only if it insists.
        missing.manifests.retain(|definition| {
            (definition.chart_crd || refusal.is_some()) && !self.inventory.has_just_borrowed(&definition.id)
        });
        match refusal {
            _ if !missing.manifests.is_empty() => return Ok(Drafted::NeedsDefinitions(missing)),
            None => {}
            // Helm cannot know that Argo's kinds will be converted.
            Some(_) if draft.mentions_argo() => {
                draft.notes.push(
                    "the chart has Argo's kinds, so it was rendered without the cluster's APIs and lookup".into(),
                );
            }
            // Our own error names the template; Helm's is for when ours finds nothing wrong.
            Some(refusal) => {
                let finished = draft.finish(&self.bundle, &self.deployment.spec.options, &served);
                return Err(finished.map_or_else(Into::into, |_| refusal.into()));
            }
        }
        Ok(Drafted::Objects { draft, is_upgrade })
    }

    /// Whether Helm, Fleet or another bundle installed this release before. Its records may be gone, so its objects are asked.
    async fn continues_a_release(&self, draft: &Draft) -> Result<bool, DeployError> {
        let mut witnesses = Vec::new();
        let is_own =
            |manifest: &&Manifest| !manifest.precedes_hooks() && !Hook::is_one(manifest) && !manifest.id.is_crd();
        for manifest in draft.manifests.iter().filter(is_own).take(WITNESSES) {
            let kind = (manifest.api_version().into(), manifest.id.kind.clone());
            let Some((endpoint, scope)) = self.deployer.discovery.find(&kind).await? else { continue };
            let namespace = match scope {
                Scope::Namespaced => self.deployment.spec.options.namespace_for(&manifest.id.namespace),
                Scope::Cluster => "",
            };
            witnesses.push(endpoint.through(self.tenant()?).get(&Key::new(namespace, &manifest.id.name)).await?);
        }
        Ok(continues_release(&self.release, &witnesses))
    }

    pub async fn scopes_for(&self, draft: &Draft) -> Result<Scopes, DeployError> {
        self.deployer.discovery.scopes(draft.kinds(&self.deployment.spec.options).into_iter().collect()).await
    }
}
