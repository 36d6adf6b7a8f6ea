//! Reads the files and values of a BundleDeployment's version, renders them, and stores the render.

use std::{collections::BTreeMap, io, sync::Arc};

use bundle_model::{
    api::{BundleDeployment, keys},
    blob::{self, BlobError, BlobKind},
    cause::Cause,
    content::Files,
    deploy::{
        Inventory,
        planner::{Render, State},
    },
    mask::GeneratedKeys,
    render::{Handover, Plan, Rendered},
    secret_words::SecretWords,
    sops::Keys,
    targeting::content_name,
    values::{Input, Inputs},
};
use tracing::info;

use super::{
    context::Context,
    error::DeployError,
    keys::read_keys,
    redactor::Redactor,
    render::{BundleRenderer, read_render},
};
use crate::{
    render::{SLOW, SecretReads, VersionSources},
    runtime::{
        client::{ApiError, Key, Kube},
        fair::{FairSemaphore, Limit},
        off_thread,
        store::is_deleted,
    },
    storage::{blobs, collection::Stored, inputs, values},
};

/// Each holds its bundle's files in memory, also while it waits for a renderer.
static RENDERS: FairSemaphore = FairSemaphore::new(Limit { total: 32, per_source: 24 });

pub struct Version<'a> {
    pub context: &'a Context,
    pub deployment: &'a BundleDeployment,
    pub bundle: &'a str,
    /// It acts as a ServiceAccount.
    pub is_tenant: bool,
}

impl Version<'_> {
    /// `None` while the values that were sent are not those of this version.
    pub async fn read_inputs(&self, tenant: &Kube) -> Result<Option<Inputs>, DeployError> {
        let Some(values_secret) = values::read(&self.context.kube, self.deployment).await? else { return Ok(None) };
        let options = &self.deployment.spec.options;
        let objects = read_input_objects(tenant, Input::in_cluster(options)?, "").await?;
        Ok(Some(Inputs::of(options, values_secret, &objects)?))
    }

    pub async fn render(&self, tenant: &Kube, state: &State, redactor: &Redactor) -> Result<Render, Cause> {
        let Context { renderer, discovery, kube: records, agent, .. } = self.context;
        let (options, inventory, secret_reads) =
            (&self.deployment.spec.options, &state.inventory, &SecretReads::default());
        let handover = self.read_handover(inventory).await?;
        let renderer = BundleRenderer {
            renderer,
            discovery,
            kube: tenant,
            records,
            agent_namespace: &agent.namespace,
            bundle: self.bundle,
            options,
            inventory,
            secret_reads,
            handover: handover.as_ref(),
        };
        let render = async {
            let (bundle, commit, inputs) = (self.bundle, self.commit(), &state.inputs.clone().unwrap_or_default());
            let _permit = RENDERS.acquire().await;
            let files = self.files().await?;
            let sources = VersionSources { bundle, commit, files, options, inputs, allows_stand_ins: false };
            let plan = sources.plan(read_keys(tenant, &self.key_secrets()), secret_reads).await?;
            renderer.render(plan, inputs).await
        };
        let mut render = tokio::select! {
            render = render => render.map_err(|error| redactor.render_error(error, secret_reads))?,
            () = self.slow_and_unwanted() => return Err(DeployError::Superseded.into()),
        };
        if let Render::Objects { rendered, name, .. } = &mut render {
            Arc::make_mut(rendered).mark_rollback(&self.deployment.spec.rollback);
            *name = self.store_render(rendered.clone(), inventory).await?;
        }
        Ok(render)
    }

    /// The names of what `ballast migrate` has stored for the bundle, until its first version is recorded.
    fn handovers(&self, inventory: &Inventory) -> Vec<String> {
        let parts = if inventory.revision == 0 { self.render_parts() } else { Vec::new() };
        parts
            .iter()
            .filter(|part| part.blob.starts_with(BlobKind::Handover.prefix()))
            .map(|part| part.blob.clone())
            .filter(|name| self.context.renders.has(&self.context.own_key(name)))
            .collect()
    }

    async fn read_handover(&self, inventory: &Inventory) -> Result<Option<Handover>, DeployError> {
        for key in self.handovers(inventory).iter().map(|name| self.context.own_key(name)) {
            let json =
                blobs::read(&self.context.kube, BlobKind::Handover, &key).await.map_err(DeployError::ReadRender)?;
            let handover: Handover =
                serde_json::from_slice(&json).map_err(|_| DeployError::ReadRender(blobs::ReadError::Format(key)))?;
            if handover.is_for(self.deployment) {
                return Ok(Some(handover));
            }
        }
        Ok(None)
    }

    /// Migrates an inventory that does not say whether its render read a Secret. Rendering again would change generated
    /// values, so it goes by what the chart could have read. Until that is known, the render counts as sensitive.
    pub async fn infer_sensitivity(&self, inventory: &mut Inventory) {
        let is_unknown = inventory.sensitive.is_none() && !inventory.render.is_empty();
        if is_unknown
            && inventory.deployment_id == self.deployment.spec.deployment_id
            && inventory.undone.is_none()
            && let Ok(files) = self.files().await
            && let Ok(plan) = Plan::of(self.bundle, self.commit(), files, &self.deployment.spec.options)
        {
            let is_sensitive = Input::has_secret(&self.deployment.spec.options.helm) || plan.mentions_lookup();
            if is_sensitive {
                let Ok(rendered) = self.read_render(&inventory.render).await else { return };
                let Ok(Some(sent)) = values::read(&self.context.kube, self.deployment).await else { return };
                inventory.generated_keys = GeneratedKeys::of(&rendered.manifests, &plan.files, &sent.values);
                inventory.secret_words =
                    SecretWords::of(&rendered.manifests, &plan.files, &sent.values, &inventory.release);
            }
            inventory.sensitive = Some(is_sensitive);
        }
    }

    /// A revert must not wait for the render that it reverts. Quick ones finish, or steady pushes would starve them all.
    async fn slow_and_unwanted(&self) {
        tokio::time::sleep(SLOW).await;
        info!(bundle = self.bundle, "still rendering, or waiting for a renderer");
        let has_moved_on = |now: Option<&BundleDeployment>| {
            now.is_none_or(|now| is_deleted(now) || now.spec.deployment_id != self.deployment.spec.deployment_id)
        };
        self.context.upstream.deployments.until_entry(&Key::of(self.deployment), has_moved_on).await;
    }

    pub fn key_secrets(&self) -> Vec<Key> {
        let secrets = Keys::secrets_for(&self.deployment.spec.options, &self.context.agent.namespace, self.is_tenant);
        secrets.into_iter().map(|(namespace, name)| Key::new(namespace, name)).collect()
    }

    fn commit(&self) -> &str {
        self.deployment.label(keys::COMMIT)
    }

    async fn files(&self) -> Result<Files, DeployError> {
        let (upstream, spec) = (&self.context.upstream, &self.deployment.spec);
        let workspace =
            Some(self.deployment.label(keys::BUNDLE_NAMESPACE)).filter(|it| !it.is_empty() && !upstream.is_mirror);
        let content = Key::new(workspace.unwrap_or(&upstream.cluster_namespace), content_name(&spec.deployment_id));
        let archive = match upstream.uploads.take(&content) {
            Some(compressed) => blobs::open(BlobKind::Content, content, compressed).await,
            None => blobs::read(&self.context.kube, BlobKind::Content, &content).await,
        };
        let archive = archive.map_err(DeployError::ReadContent)?;
        Ok(off_thread(move || Files::from_archive(&archive)).await?)
    }

    pub async fn store_render(&self, rendered: Arc<Rendered>, inventory: &Inventory) -> Result<String, DeployError> {
        let (name, compressed) = off_thread(move || {
            let json = serde_json::to_vec(&*rendered).map_err(io::Error::from)?;
            Ok::<_, BlobError>((BlobKind::Render.name(&json), blob::compress(&json)?))
        })
        .await?;
        // What an earlier attempt left would otherwise pile up, if the chart renders differently each time.
        self.collect_renders(&[inventory.renders(), self.handovers(inventory), vec![name.clone()]].concat()).await?;
        self.context.renders.put(&self.context.own_key(&name), &compressed, Some(self.bundle)).await?;
        Ok(name)
    }

    pub async fn read_render(&self, name: &str) -> Result<Arc<Rendered>, DeployError> {
        read_render(&self.context.kube, self.context.own_key(name)).await
    }

    pub async fn collect_renders(&self, except: &[String]) -> Result<(), ApiError> {
        let keep = |part: &blobs::Part| except.contains(&part.blob);
        self.context.renders.collect_among(&self.context.agent.namespace, self.render_parts(), keep).await
    }

    fn render_parts(&self) -> Vec<Arc<Stored<blobs::Part>>> {
        self.context.lookups.renders.get(&self.bundle.into())
    }
}

/// Reads those of some Secrets and ConfigMaps that exist. `workspace` has the ones that are copied to the cluster.
pub async fn read_input_objects(
    kube: &Kube,
    inputs: impl IntoIterator<Item = Input>,
    workspace: &str,
) -> Result<BTreeMap<Input, serde_json::Value>, DeployError> {
    let objects = inputs::read(kube, inputs.into_iter().collect(), workspace).await;
    objects.map_err(|(input, cause)| DeployError::ReadInput { input, cause })
}
