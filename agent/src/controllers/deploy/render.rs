//! From a version's files to its objects, with the cluster as the bundle's account sees it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::{
    api::Options,
    blob::BlobKind,
    cause::Reason,
    deploy::{Configuration, Inventory, continues_release, planner::Render},
    manifest::Manifest,
    object::{Kind, ObjectId},
    render::{AddedKinds, Handover, HelmRelease, Hook, Plan, RawRender, RenderError, Rendered, Scope, Scopes},
    values::Inputs,
};

use super::{discovery::Discovery, error::DeployError};
use crate::{
    render::{Job, Output, Renderer, SecretReads, View},
    runtime::{
        client::{Key, Kube},
        off_thread,
    },
    storage::blobs::{self, ReadError},
};

/// How many objects are read to tell whether an earlier release made them.
const WITNESSES: usize = 5;

/// For the agent, and for `ballast diff`.
pub struct BundleRenderer<'a> {
    pub renderer: &'a Renderer,
    pub discovery: &'a Discovery,
    pub kube: &'a Kube,
    /// May read the stored renders in the agent's namespace, which the bundle's account may not.
    pub records: &'a Kube,
    pub agent_namespace: &'a str,
    pub bundle: &'a str,
    pub options: &'a Options,
    pub inventory: &'a Inventory,
    pub secret_reads: &'a SecretReads,
    pub handover: Option<&'a Handover>,
}

impl BundleRenderer<'_> {
    /// The render is not stored yet, so it has no name.
    pub async fn render(&self, mut plan: Plan, inputs: &Inputs) -> Result<Render, DeployError> {
        plan.deployed_kinds = self.deployed().map(|(kind, _)| kind).collect();
        let (has_chart, release) = (plan.chart.is_some(), HelmRelease::of(self.bundle, self.options));
        let mut job = Job {
            release: &release,
            options: &self.options.helm,
            inputs,
            is_upgrade: self.inventory.is_upgraded_by(&release),
            view: View::Cluster(self.kube),
            secret_reads: self.secret_reads,
        };
        let again = has_chart.then(|| plan.clone());
        let mut output = self.renderer.draft(plan, job).await?;
        let may_tell = has_chart || job.options.atomic || output.draft.manifests.iter().any(Hook::is_one);
        if !job.is_upgrade
            && may_tell
            && self.inventory.revision == 0
            && self.continues(&release, &output.draft).await?
        {
            job.is_upgrade = true;
            if let Some(plan) = again.clone() {
                output = self.renderer.draft(plan, job).await?;
            }
        }
        let Output { mut draft, refusal } = output;
        if let Some(handover) = self.handover.filter(|_| has_chart) {
            draft.take_over(handover)?;
        }
        // Helm sees the real cluster, so a chart's own kinds must be served before its final render.
        let served = self.scopes(&draft).await?;
        let missing = if has_chart {
            draft.prerequisites(&served, refusal.is_some(), |id| self.inventory.has_just_borrowed(id))
        } else {
            RawRender::default()
        };
        if !missing.manifests.is_empty() {
            let served = self.scopes(&missing).await?;
            return Ok(Render::NeedsDefinitions(missing.finish(self.bundle, self.options, &served)?.into()));
        }
        let Some((refusal, plan)) = refusal.zip(again) else {
            return self.finish(draft, &served, job.is_upgrade).await;
        };
        // Our own error names the template; Helm's is for when ours finds nothing wrong.
        if draft.clone().finish(self.bundle, self.options, &served)?.unscoped.is_empty() {
            return Err(refusal.into());
        }
        // An operator of the chart may define the missing kinds.
        let view = View::Expecting(self.kube, &AddedKinds::default().and_custom_kinds_of(&draft));
        let draft = self.renderer.draft(plan, Job { view, ..job }).await?.draft;
        let served = self.scopes(&draft).await?;
        self.finish(draft, &served, job.is_upgrade).await
    }

    /// An API that is down does not fail the render of a bundle that may have its cure: one that registers it, or already
    /// has objects in it. Those keep their scope, and a new kind gets its own once the API answers.
    pub async fn scopes(&self, draft: &RawRender) -> Result<Scopes, DeployError> {
        let (mut kinds, mut scopes) = (draft.kinds(self.options), Scopes::new());
        loop {
            let error = match self.discovery.scopes(kinds.iter().cloned().collect()).await {
                Ok(served) => return Ok(scopes.into_iter().chain(served).collect()),
                Err(error) => error,
            };
            let Some(down) = self.own_outage(&error, draft).await else { return Err(error) };
            kinds.retain(|(api_version, _)| api_version != down);
            let known = self.deployed().filter(|(kind, _)| kind.0 == down && !self.inventory.unscoped.contains(kind));
            let scope_of = |id: &ObjectId| if id.namespace.is_empty() { Scope::Cluster } else { Scope::Namespaced };
            scopes.extend(known.map(|(kind, id)| (kind, scope_of(id))));
        }
    }

    /// The API version of a failed discovery, if that API is down and this bundle may have its cure.
    async fn own_outage<'e>(&self, error: &'e DeployError, draft: &RawRender) -> Option<&'e str> {
        let DeployError::Discovery { api_version, .. } = error else { return None };
        let is_own = draft.registers(api_version) || self.deployed().any(|(kind, _)| kind.0 == *api_version);
        (is_own && self.discovery.is_down(api_version).await).then_some(api_version)
    }

    /// The objects of the running version.
    fn deployed(&self) -> impl Iterator<Item = (Kind, &ObjectId)> {
        let wanted = self.inventory.entries.iter().filter(|(_, entry)| entry.is_wanted());
        wanted.map(|(id, entry)| (id.kind_in(&entry.api_version), id))
    }

    pub async fn finish(&self, draft: RawRender, served: &Scopes, is_upgrade: bool) -> Result<Render, DeployError> {
        if self.inventory.would_be_emptied_by(&draft, self.options) {
            return Err(RenderError::Emptied.into());
        }
        let doubtful_api = draft.outages.first().cloned();
        let mut rendered = draft.finish(self.bundle, self.options, served)?;
        if let Some(api_version) = doubtful_api
            && !self.inventory.render.is_empty()
            && self.deployed().any(|(_, id)| rendered.get(id).is_none())
        {
            rendered.keep_objects_of(&*self.running_render().await?, &api_version);
        }
        if self.handover.is_some() {
            rendered.keep_only_delete_hooks();
        }
        self.copy_configuration(&mut rendered).await?;
        if rendered.may_supersede(self.inventory) {
            match self.running_render().await {
                Ok(running) => rendered.keep_superseded(&running, self.inventory),
                // This render may be the one that replaces it.
                Err(error) if error.reason() == Reason::RecordMissing => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Render::Objects { rendered: rendered.into(), name: String::new(), is_upgrade })
    }

    async fn running_render(&self) -> Result<Arc<Rendered>, DeployError> {
        read_render(self.records, Key::new(self.agent_namespace, &self.inventory.render)).await
    }

    async fn copy_configuration(&self, rendered: &mut Rendered) -> Result<(), DeployError> {
        let (configuration, mut live) = (Configuration::of(rendered, self.options), BTreeMap::new());
        if configuration.objects().is_empty() {
            return Ok(());
        }
        for manifest in configuration.objects().into_iter().filter_map(|id| rendered.get(id)) {
            let Some((endpoint, _)) = self.discovery.find(&manifest.kind()).await? else { continue };
            let found = endpoint.through(self.kube).get(&Key::new(&manifest.id.namespace, &manifest.id.name)).await?;
            live.extend(found.map(|object| (manifest.id.clone(), object)));
        }
        configuration.apply(rendered, self.inventory, &live);
        Ok(())
    }

    /// Whether Helm, Fleet or another bundle installed this release before. Its records may be gone, so its objects are asked.
    async fn continues(&self, release: &HelmRelease, draft: &RawRender) -> Result<bool, DeployError> {
        let mut witnesses = Vec::new();
        let is_own =
            |manifest: &&Manifest| !manifest.precedes_hooks() && !Hook::is_one(manifest) && !manifest.id.is_crd();
        for manifest in draft.manifests.iter().filter(is_own).take(WITNESSES) {
            let found = match self.discovery.find(&manifest.kind()).await {
                Err(error) if self.own_outage(&error, draft).await.is_some() => None,
                found => found?,
            };
            let Some((endpoint, scope)) = found else { continue };
            let namespace = match scope {
                Scope::Namespaced => self.options.namespace_for(&manifest.id.namespace),
                Scope::Cluster => "",
            };
            witnesses.push(endpoint.through(self.kube).get(&Key::new(namespace, &manifest.id.name)).await?);
        }
        Ok(continues_release(release, &witnesses))
    }
}

pub async fn read_render(kube: &Kube, key: Key) -> Result<Arc<Rendered>, DeployError> {
    read_with(kube, key, |json| serde_json::from_slice(json)).await
}

pub async fn read_excerpt(kube: &Kube, key: Key, objects: BTreeSet<ObjectId>) -> Result<Arc<Rendered>, DeployError> {
    read_with(kube, key, move |json| Rendered::excerpt(json, &objects)).await
}

async fn read_with(
    kube: &Kube,
    key: Key,
    parse: impl FnOnce(&[u8]) -> serde_json::Result<Rendered> + Send + 'static,
) -> Result<Arc<Rendered>, DeployError> {
    let json = blobs::read(kube, BlobKind::Render, &key).await.map_err(DeployError::ReadRender)?;
    let rendered = off_thread(move || parse(&json)).await;
    rendered.map(Arc::new).map_err(|_| DeployError::ReadRender(ReadError::Format(key)))
}
