//! Renders a version once, stores the result, and names its objects in the inventory. Only then may
//! they be applied, so that a crash leaves no object that nothing knows of.

use std::{io, sync::Arc, time::Duration};

use bundle_model::{
    blob::{self, BlobError, BlobKind},
    deploy::{Progress, Revision, await_dependencies},
    digest::Digest,
    object::ObjectId,
    render::{RawRender, RenderError, Rendered},
    values::Inputs,
};
use kube::ResourceExt;

use super::{draft::RenderOutcome, error::DeployError, pass::Pass, watches::key_of};
use crate::{
    render::SecretReads,
    runtime::{
        client::{ApiError, Key, Kube},
        off_thread, time,
    },
    storage::{blobs, blobs::ReadError},
};

/// Discovery lists a kind a moment after its definition is established, and no watch tells when.
pub const DISCOVERY_LAG: Duration = Duration::from_millis(250);

/// A lost Secret of values is written again without a change to the BundleDeployment.
const VALUES_LAG: Duration = Duration::from_secs(5);

impl Pass<'_> {
    pub async fn record(&mut self) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        let deployment_id = &deployment.spec.deployment_id;
        let versions = self.follow_inputs().await?;
        let is_recorded = self.inventory.records(deployment_id)
            && self.deployer.renders.has(&self.render_key(&self.inventory.render));
        if is_recorded && versions == self.memory.inputs.recorded {
            return Ok(Progress::Complete);
        }
        if self.inventory.deployment_id != *deployment_id && !deployment.spec.depends_on.is_empty() {
            match self.with_prune_context(await_dependencies) {
                Progress::Complete => {}
                held_up => return Ok(held_up),
            }
        }

        let Some(inputs) = self.read_inputs(&versions).await? else {
            self.wake_after(VALUES_LAG);
            return Ok(Progress::Waiting("waiting for the Secret with this version's values".into()));
        };
        let is_same = self.inventory.is_of(deployment_id, inputs.digest());
        if is_same && is_recorded {
            self.memory.inputs.recorded = versions;
            return Ok(Progress::Complete);
        }
        if is_same && self.inventory.undone.is_none() {
            match self.load_render().await {
                Ok(rendered) => {
                    return self.begin(rendered, self.inventory.render.clone(), inputs.digest(), true).await;
                }
                Err(DeployError::ReadRender(ReadError::Missing(_))) => {}
                Err(error) => return Err(error),
            }
        }
        if let Some(waiting) = self.await_running_hook().await? {
            return Ok(waiting);
        }

        let secret_reads = SecretReads::default();
        let progress = self.render_and_begin(&inputs, &secret_reads).await;
        let progress =
            progress.map_err(|error| if secret_reads.any() { self.redactor.render_error(error) } else { error })?;
        if progress == Progress::Complete {
            self.memory.inputs.recorded = versions;
        }
        Ok(progress)
    }

    async fn render_and_begin(&mut self, inputs: &Inputs, secret_reads: &SecretReads) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        let options = &deployment.spec.options;
        let (draft, is_upgrade) = match self.draft(inputs, secret_reads).await? {
            RenderOutcome::Objects { draft, is_upgrade } => (draft, is_upgrade),
            RenderOutcome::NeedsDefinitions(definitions) => return self.install_definitions(definitions).await,
        };
        if draft.would_empty(&self.inventory, options) {
            return Err(RenderError::Emptied.into());
        }
        let served = self.scopes_for(&draft).await?;
        let rendered = Arc::new(draft.finish(&self.bundle, options, &served)?);
        let name = self.store_render(rendered.clone()).await?;
        self.begin(rendered, name, inputs.digest(), is_upgrade).await
    }

    async fn begin(
        &mut self,
        rendered: Arc<Rendered>,
        render: String,
        inputs: Option<Digest>,
        is_upgrade: bool,
    ) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        let (helm, uid) = (&deployment.spec.options.helm, &deployment.uid().unwrap_or_default());
        self.prepare_namespace(&rendered).await?;
        let adopted = if helm.atomic { self.already_there(&rendered).await? } else { Vec::new() };
        let revision = Revision {
            deployment_id: &deployment.spec.deployment_id,
            inputs,
            render,
            release: &self.release,
            is_upgrade,
            uid,
        };
        self.inventory.begin(revision, &rendered, helm, time());
        if let Some(run) = &mut self.inventory.run {
            run.adopted.extend(adopted);
        }
        self.want(rendered).await;
        self.save().await.map(|()| Progress::Complete)
    }

    /// Makes the inventory's entries those of a render.
    pub async fn want(&mut self, rendered: Arc<Rendered>) {
        // Without its watch an object is merely applied again, so a kind that cannot be watched must not stop its own removal.
        let _ = self.watch(|id, _| rendered.get(id).is_some()).await;
        let autoscalers = self.autoscalers().after(&self.inventory, &rendered);
        let mut inventory = self.inventory.clone();
        inventory.want(&rendered, &autoscalers, |id, entry| self.live(id, entry));
        inventory.spare_ignored(&self.ignore_rules);
        (self.inventory, self.rendered) = (inventory, Some(rendered));
        self.memory.corrections.clear();
    }

    /// The objects that are new to the bundle, and exist.
    async fn already_there(&self, rendered: &Rendered) -> Result<Vec<ObjectId>, DeployError> {
        let mut found = Vec::new();
        for manifest in rendered.manifests.iter().filter(|manifest| !self.inventory.entries.contains_key(&manifest.id))
        {
            let kind = (manifest.api_version().into(), manifest.id.kind.clone());
            let Some((endpoint, _)) = self.deployer.discovery.find(&kind).await? else { continue };
            found.extend(
                endpoint.through(self.tenant()?).get(&key_of(&manifest.id)).await?.map(|_| manifest.id.clone()),
            );
        }
        Ok(found)
    }

    async fn install_definitions(&mut self, definitions: RawRender) -> Result<Progress, DeployError> {
        let served = self.scopes_for(&definitions).await?;
        let definitions = definitions.finish(&self.bundle, &self.deployment.spec.options, &served)?;
        self.inventory.want_also(&definitions);
        self.save().await?;
        let progress = self.apply_from(&definitions, |_| true).await?;
        self.require_accepted_definitions(&definitions)?;
        if progress != Progress::Complete {
            return Ok(progress);
        }
        self.wake_after(DISCOVERY_LAG);
        Ok(Progress::Waiting("waiting for the chart's CustomResourceDefinitions to be served".into()))
    }

    pub fn render_key(&self, name: &str) -> Key {
        Key::new(&self.deployer.agent.namespace, name)
    }

    async fn store_render(&self, rendered: Arc<Rendered>) -> Result<String, DeployError> {
        let (name, compressed) = off_thread(move || {
            let json = serde_json::to_vec(&*rendered).map_err(io::Error::from)?;
            Ok::<_, BlobError>((BlobKind::Render.name(&json), blob::compress(&json)?))
        })
        .await?;
        // What an earlier attempt left would otherwise pile up, if the chart renders differently each time.
        self.collect_renders(&[self.inventory.renders(), vec![&name]].concat()).await?;
        self.deployer.renders.put(&self.render_key(&name), &compressed, Some(&self.bundle)).await?;
        Ok(name)
    }

    /// The render that the inventory names. It is not kept between passes.
    pub async fn load_render(&mut self) -> Result<Arc<Rendered>, DeployError> {
        if let Some(rendered) = &self.rendered {
            return Ok(rendered.clone());
        }
        let rendered = self.read_render(&self.inventory.render).await?;
        Ok(self.rendered.insert(rendered).clone())
    }

    pub async fn read_render(&self, name: &str) -> Result<Arc<Rendered>, DeployError> {
        read_render(&self.deployer.kube, self.render_key(name)).await
    }

    /// Deletes this bundle's stored renders, but for some.
    pub async fn collect_renders(&self, except: &[&str]) -> Result<(), ApiError> {
        let keep = |part: &blobs::Part| part.stored_for != self.bundle || except.contains(&part.blob.as_str());
        self.deployer.renders.collect(&self.deployer.agent.namespace, keep).await
    }
}

pub async fn read_render(kube: &Kube, key: Key) -> Result<Arc<Rendered>, DeployError> {
    let json = blobs::read(kube, BlobKind::Render, &key).await.map_err(DeployError::ReadRender)?;
    off_thread(move || serde_json::from_slice(&json).map_err(|_| DeployError::ReadRender(ReadError::Format(key)))).await
}
