//! Renders a version once, stores the result, and names its objects in the inventory. Only then may
//! they be applied, so that a crash leaves no object that nothing knows of.

use std::{io, sync::Arc, time::Duration};

use bundle_model::{
    api::keys,
    blob::{self, BlobError, BlobKind},
    content::Files,
    object::Lookup,
    render::{self, Draft, RenderError, Rendered, Scope, Scopes, Style},
    status::Progress,
    target::content_name,
};
use tokio::time::Instant;

use super::{error::DeployError, pass::Pass, render::ChartJob};
use crate::shared::{
    api::{ApiError, Key},
    blobs::{self, ReadError},
    off_thread,
};

/// Discovery lists a kind a moment after its definition is established, and no watch tells when.
pub const DISCOVERY_LAG: Duration = Duration::from_millis(250);

enum Drafted {
    Objects(Draft),
    /// The chart cannot be rendered until these are served.
    NeedsDefinitions(Draft),
}

impl Pass<'_> {
    pub async fn record(&mut self) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        let (deployment_id, options) = (&deployment.spec.deployment_id, &deployment.spec.options);
        if self.inventory.records(deployment_id) && self.deployer.renders.has(&self.render_key(&self.inventory.render))
        {
            return Ok(Progress::Complete);
        }
        if self.inventory.deployment_id == *deployment_id {
            match self.load_render().await {
                Ok(rendered) => return self.begin(rendered, self.inventory.render.clone()).await,
                Err(DeployError::ReadRender(ReadError::Missing(_))) => {}
                Err(error) => return Err(error),
            }
        }

        let draft = match self.draft().await? {
            Drafted::Objects(draft) => draft,
            Drafted::NeedsDefinitions(definitions) => return self.install_definitions(definitions).await,
        };
        if draft.found_nothing && self.inventory.entries.values().any(bundle_model::deploy::Entry::is_wanted) {
            return Err(RenderError::Emptied.into());
        }
        let served = self.scopes_for(&draft).await?;
        let rendered = Arc::new(draft.finish(&self.bundle, options, &served)?);
        let name = self.store_render(rendered.clone()).await?;
        self.begin(rendered, name).await
    }

    async fn begin(&mut self, rendered: Arc<Rendered>, name: String) -> Result<Progress, DeployError> {
        // Without its watch an object is merely applied again, so a kind that cannot be watched must not stop its own removal.
        let _ = self.watch(|id, _| rendered.get(id).is_some()).await;
        self.prepare_namespace(&rendered).await?;
        let autoscalers = self.autoscalers().after(&self.inventory, &rendered);
        let mut inventory = self.inventory.clone();
        inventory.begin(&self.deployment.spec.deployment_id, name, &self.release);
        inventory.want(&rendered, &autoscalers, |id, entry| self.live(id, entry));
        (self.inventory, self.rendered) = (inventory, Some(rendered));
        self.memory.corrections.clear();
        self.save().await.map(|()| Progress::Complete)
    }

    async fn install_definitions(&mut self, definitions: Draft) -> Result<Progress, DeployError> {
        let served = self.scopes_for(&definitions).await?;
        let definitions = definitions.finish(&self.bundle, &self.deployment.spec.options, &served)?;
        self.inventory.want_also(&definitions);
        self.save().await?;
        let progress = self.apply_from(&definitions).await?;
        self.require_accepted_definitions(&definitions)?;
        if progress != Progress::Complete {
            return Ok(progress);
        }
        self.wake_at(Instant::now() + DISCOVERY_LAG);
        Ok(Progress::Waiting("waiting for the chart's CustomResourceDefinitions to be served".into()))
    }

    async fn draft(&self) -> Result<Drafted, DeployError> {
        let (upstream, spec) = (&self.deployer.upstream, &self.deployment.spec);
        let namespace = Some(self.deployment.label(keys::BUNDLE_NAMESPACE)).filter(|namespace| !namespace.is_empty());
        let content = Key::new(namespace.unwrap_or(&upstream.cluster_namespace), content_name(&spec.deployment_id));
        let archive =
            blobs::read(&upstream.kube, BlobKind::Content, &content).await.map_err(DeployError::ReadContent)?;
        let (bundle, options) = (self.bundle.clone(), spec.options.clone());
        let (files, style) = off_thread(move || {
            let files = Files::from_archive(&archive)?;
            Style::of(&bundle, &files, &options).map(|style| (files, style)).map_err(DeployError::from)
        })
        .await?;
        match style {
            Style::Raw => Ok(Drafted::Objects(off_thread(move || render::from_raw(&files)).await?)),
            Style::Kustomize(folder) => self.deployer.renderer.kustomize(files, folder).await.map(Drafted::Objects),
            Style::Helm(folder) => self.draft_chart(files, &folder).await,
        }
    }

    /// Helm sees the real cluster, so a chart's own kinds must be served before its final render.
    async fn draft_chart(&self, files: Files, folder: &str) -> Result<Drafted, DeployError> {
        let options = &self.deployment.spec.options.helm;
        let job = ChartJob { folder, release: &self.release, options, is_upgrade: self.inventory.revision > 0 };
        let mut chart = self.deployer.renderer.helm(files.clone(), job).await?;
        if !job.is_upgrade && self.continues_a_release(&chart.draft).await? {
            chart = self.deployer.renderer.helm(files.clone(), ChartJob { is_upgrade: true, ..job }).await?;
        }
        chart.draft.review_chart(&files, folder);
        let served = self.scopes_for(&chart.draft).await?;
        let mut missing = chart.draft.missing_definitions(&served);
        // Helm installs crds/ ahead of the templates. Other definitions must go first only if it insists.
        missing.manifests.retain(|definition| {
            (definition.chart_crd || chart.refusal.is_some()) && !self.inventory.has_just_borrowed(&definition.id)
        });
        match chart.refusal {
            _ if !missing.manifests.is_empty() => Ok(Drafted::NeedsDefinitions(missing)),
            None => Ok(Drafted::Objects(chart.draft)),
            // Helm cannot know that Argo's kinds will be converted.
            Some(_) if chart.draft.mentions_argo() => {
                chart.draft.notes.push(
                    "the chart has Argo's kinds, so it was rendered without the cluster's APIs and lookup".into(),
                );
                Ok(Drafted::Objects(chart.draft))
            }
            // Our own error names the template; Helm's is for when ours finds nothing wrong.
            Some(refusal) => Err(chart
                .draft
                .finish(&self.bundle, &self.deployment.spec.options, &served)
                .map_or_else(Into::into, |_| refusal)),
        }
    }

    /// Whether Helm installed this release before. Its records may be gone, so a few of its objects are asked.
    async fn continues_a_release(&self, draft: &Draft) -> Result<bool, DeployError> {
        for manifest in draft.manifests.iter().filter(|manifest| !manifest.chart_crd).take(5) {
            let kind = (manifest.api_version().into(), manifest.id.kind.clone());
            let Some((endpoint, scope)) = self.deployer.discovery.find(&kind).await? else { continue };
            let namespace = if scope == Scope::Namespaced { self.release.namespace.as_str() } else { "" };
            let live = endpoint.get(&Key::new(namespace, &manifest.id.name)).await?;
            if live.is_some_and(|live| live.annotation("meta.helm.sh/release-name") == Some(&self.release.name)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn scopes_for(&self, draft: &Draft) -> Result<Scopes, DeployError> {
        self.deployer.discovery.scopes(draft.kinds(&self.deployment.spec.options).into_iter().collect()).await
    }

    fn render_key(&self, name: &str) -> Key {
        Key::new(&self.deployer.agent.namespace, name)
    }

    async fn store_render(&self, rendered: Arc<Rendered>) -> Result<String, DeployError> {
        let (name, compressed) = off_thread(move || {
            let json = serde_json::to_vec(&*rendered).map_err(io::Error::from)?;
            Ok::<_, BlobError>((BlobKind::Render.name(&json), blob::compress(&json)?))
        })
        .await?;
        // What an earlier attempt left would otherwise pile up, if the chart renders differently each time.
        self.collect_renders(&[&name, &self.inventory.render]).await?;
        self.deployer.renders.put(&self.render_key(&name), &compressed, Some(&self.bundle)).await?;
        Ok(name)
    }

    /// The render that the inventory names. It is not kept between passes.
    pub async fn load_render(&mut self) -> Result<Arc<Rendered>, DeployError> {
        if let Some(rendered) = &self.rendered {
            return Ok(rendered.clone());
        }
        let key = self.render_key(&self.inventory.render);
        let json = blobs::read(&self.deployer.kube, BlobKind::Render, &key).await.map_err(DeployError::ReadRender)?;
        let rendered = off_thread(move || serde_json::from_slice(&json).map_err(|_| ReadError::Format(key))).await;
        Ok(self.rendered.insert(Arc::new(rendered.map_err(DeployError::ReadRender)?)).clone())
    }

    /// Deletes this bundle's stored renders, but for some.
    pub async fn collect_renders(&self, except: &[&str]) -> Result<(), ApiError> {
        let keep = |part: &blobs::Part| part.stored_for != self.bundle || except.contains(&part.blob.as_str());
        self.deployer.renders.collect(&self.deployer.agent.namespace, keep).await
    }
}
