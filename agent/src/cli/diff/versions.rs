//! The new version of each bundle that a push would change.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, ClusterGroup, GitRepo, Options, keys},
    content::{ContentError, Files},
    deploy::{Inventory, Operation},
    render::{HelmRelease, HookEvent, Plan, RawRender, RenderError, Rendered},
    source::{self, ScannedBundle, Scope},
    targeting::{HeldRemoval, ValuesSecret, deployment_id, namespace_of, options_for},
    values::{Input, InputError, Inputs, copies_of},
};
use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::ResourceExt;
use serde_json::Value;

use super::{BundlePreview, DiffError};
use crate::{
    cli::{CliError, connection::Session, examiner::Examiner, offline::renderer},
    controllers::deploy::{BundleRenderer, DeployError, RenderOutcome},
    fetch::WorkingTree,
    render::{Job, SecretReads, View},
    runtime::client::{ApiError, Key, Kube},
    storage::inputs::{endpoint, key_of},
};

/// One GitRepo's part of a push.
pub struct Push {
    /// Every BundleDeployment of the cluster, as it is now.
    pub deployments: Vec<BundleDeployment>,
    pub versions: Vec<Version>,
    /// What has nothing to compare: faults, and notes on the whole.
    pub remarks: Vec<BundlePreview>,
}

pub struct Version {
    pub preview: BundlePreview,
    /// As it would be.
    pub deployment: BundleDeployment,
    /// As it is.
    pub inventory: Arc<Inventory>,
    /// `None` if the bundle would leave the cluster.
    pub next: Option<Next>,
}

pub struct Next {
    pub rendered: Arc<Rendered>,
    /// Those that would run. It is `None` for a version that the cluster has already begun.
    pub hooks: Option<[HookEvent; 2]>,
}

pub struct Pusher<'a> {
    pub hub: &'a Session,
    pub examiner: &'a Examiner,
    pub tree: &'a WorkingTree,
    pub repo: &'a GitRepo,
    pub cluster: &'a Cluster,
}

#[derive(Debug, thiserror::Error)]
enum VersionError {
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Deploy(#[from] Box<DeployError>),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Stored(#[from] CliError),
}

impl Pusher<'_> {
    pub async fn push(&self) -> Result<Push, CliError> {
        let (Key { namespace, name }, tree) = (Key::of(self.repo), self.tree);
        let groups: Vec<ClusterGroup> = self.hub.list(&namespace, "").await?;
        let clusters: Vec<Cluster> = self.hub.list(&namespace, "").await?;
        let (groups, clusters) = (groups.iter().collect_vec(), clusters.iter().collect_vec());
        let bundles: Vec<Bundle> = self.hub.list(&namespace, "").await?;
        let deployments: Vec<BundleDeployment> = self.hub.list(&namespace_of(self.cluster), "").await?;
        let mut left: BTreeMap<String, &BundleDeployment> =
            deployments.iter().filter(|it| it.label(keys::REPO_NAME) == name).map(|it| (it.name_any(), it)).collect();
        let about =
            |bundle: &str| BundlePreview { repo: name.clone(), bundle: bundle.into(), ..BundlePreview::default() };
        let (mut versions, mut remarks, mut is_whole) = (Vec::new(), Vec::new(), true);
        if self.repo.spec.paused {
            remarks.push(BundlePreview {
                warnings: vec![format!("it is paused, so this waits for `ballast resume {name}`")],
                ..about("")
            });
        }

        for found in source::scan(&tree.tree, &tree.commit, &Scope::new(&name, &self.repo.spec), tree) {
            let (bundle, archive) = match found {
                Ok(loaded) => loaded,
                Err(error) => {
                    is_whole = false;
                    remarks.push(BundlePreview { error: Some(error.to_string()), ..about("") });
                    continue;
                }
            };
            let namesake = bundles.iter().find(|other| other.name_any() == bundle.name);
            if let Some(conflict) = namesake.and_then(|other| source::name_conflict(self.repo, &bundle, other)) {
                is_whole = false;
                let error = Some(format!("{conflict}; set name in its fleet.yaml"));
                remarks.push(BundlePreview { error, ..about(&bundle.name) });
                continue;
            }
            let spec = source::bundle_spec(&self.repo.spec, &bundle);
            let Some(options) = options_for(&spec, self.cluster, &groups) else {
                let pushed = namesake.map(|current| Bundle { spec, ..current.clone() });
                let held =
                    pushed.and_then(|it| HeldRemoval::of(&it, &deployments.iter().collect_vec(), &clusters, &groups));
                if let Some(held) = held.filter(|held| held.clusters.contains(&self.cluster.name_any())) {
                    left.remove(&bundle.name);
                    remarks.push(BundlePreview { error: Some(held.to_string()), ..about(&bundle.name) });
                }
                continue;
            };
            let current = left.remove(&bundle.name);
            let inventory = self.examiner.inventory(&bundle.name, current)?;
            let notes = bundle.notes.iter().map(ToString::to_string);
            match self.render(&bundle, &archive.unwrap_or_default(), &options, &inventory).await {
                Ok(None) => remarks.push(BundlePreview { warnings: notes.collect(), ..about(&bundle.name) }),
                Ok(Some(next)) => {
                    let mut deployment = current.cloned().unwrap_or_else(|| BundleDeployment::blank("", &bundle.name));
                    (deployment.spec.staged_options, deployment.spec.options) = (options.clone(), options);
                    let held = bundle.config.paused.then(|| "its fleet.yaml pauses it, so this waits".into());
                    let begun = (next.hooks.is_none() && !inventory.is_settled()).then(|| {
                        "the cluster has this version, but has not finished with it; see `ballast status`".into()
                    });
                    let warnings = notes.chain(next.rendered.notes.clone()).chain(held).chain(begun).collect();
                    let preview = BundlePreview { warnings, ..about(&bundle.name) };
                    versions.push(Version { preview, deployment, inventory, next: Some(next) });
                }
                Err(error) => remarks.push(BundlePreview { error: Some(error.to_string()), ..about(&bundle.name) }),
            }
        }
        // As for the agent, a bundle that was not found may only be unreadable.
        for (bundle, current) in left.into_iter().filter(|_| is_whole) {
            let (inventory, mut deployment) = (self.examiner.inventory(&bundle, Some(current))?, current.clone());
            deployment.metadata.deletion_timestamp.clone_from(&current.metadata.creation_timestamp);
            let preview = BundlePreview {
                warnings: vec!["the push has no bundle of this name for this cluster".into()],
                ..about(&bundle)
            };
            versions.push(Version { preview, deployment, inventory, next: None });
        }
        Ok(Push { deployments, versions, remarks })
    }

    /// `None` if that version runs in full. The agent would not render it again, so its random values stay.
    async fn render(
        &self,
        bundle: &ScannedBundle,
        archive: &[u8],
        options: &Options,
        inventory: &Inventory,
    ) -> Result<Option<Next>, VersionError> {
        let originals = self.read(&self.hub.kube, Input::copied(options)?).await?;
        let values_secret = ValuesSecret { copies: copies_of(options, &originals)?, ..ValuesSecret::default() };
        let id = deployment_id(&bundle.contents_id, options, &values_secret.copies);
        let inputs =
            Inputs::of(options, values_secret, &self.read(&self.examiner.kube, Input::in_cluster(options)?).await?)?;
        if inventory.is_of(&id, inputs.digest()) {
            let frees_data = options.delete_data && inventory.retained().any(|it| it.used_by.is_none());
            let stored =
                if inventory.is_settled() && !frees_data { None } else { self.examiner.render(inventory).await? };
            return Ok(stored.map(|rendered| Next { rendered, hooks: None }));
        }
        let plan = Plan::of(&bundle.name, &self.tree.commit, Files::from_archive(archive)?, options)?;
        let (Examiner { kube, discovery, redactor, .. }, secret_reads) = (self.examiner, &SecretReads::default());
        let bundle_renderer = BundleRenderer {
            renderer: &renderer(),
            discovery,
            kube,
            bundle: &bundle.name,
            options,
            inventory,
            secret_reads,
        };
        let next = next_version(&bundle_renderer, plan, &inputs).await;
        Ok(Some(next.map_err(|error| Box::new(if secret_reads.any() { redactor.render_error(error) } else { error }))?))
    }

    async fn read(
        &self,
        kube: &Kube,
        inputs: impl IntoIterator<Item = Input>,
    ) -> Result<BTreeMap<Input, Value>, ApiError> {
        let mut objects = BTreeMap::new();
        for input in inputs {
            let object = endpoint(kube, input.kind).get(&key_of(&input, &Key::of(self.repo).namespace)).await?;
            objects.extend(object.map(|object| (input, object)));
        }
        Ok(objects)
    }
}

async fn next_version(bundle_renderer: &BundleRenderer<'_>, plan: Plan, inputs: &Inputs) -> Result<Next, DeployError> {
    let BundleRenderer { discovery, bundle, options, inventory, .. } = *bundle_renderer;
    let (draft, is_upgrade) = match bundle_renderer.draft(plan.clone(), inputs).await? {
        RenderOutcome::Objects { draft, is_upgrade } => (draft, is_upgrade),
        RenderOutcome::NeedsDefinitions(_) => draft_offline(bundle_renderer, plan, inputs).await?,
    };
    if draft.would_empty(inventory, options) {
        return Err(RenderError::Emptied.into());
    }
    let served = discovery.scopes(draft.kinds(options).into_iter().collect()).await?;
    let hooks = if is_upgrade { Operation::Upgrade } else { Operation::Install }.hook_events();
    Ok(Next { rendered: draft.finish(bundle, options, &served)?.into(), hooks: Some(hooks) })
}

/// The agent would install a chart's definitions and then render it, which a preview cannot.
async fn draft_offline(
    bundle_renderer: &BundleRenderer<'_>,
    plan: Plan,
    inputs: &Inputs,
) -> Result<(RawRender, bool), DeployError> {
    let BundleRenderer { renderer, kube, bundle, options, inventory, secret_reads, .. } = *bundle_renderer;
    let (release, version) = (HelmRelease::of(bundle, options), kube.get::<Info>("/version").await?);
    let (is_upgrade, view) = (inventory.is_upgraded_by(&release), View::Offline { kube_version: &version.git_version });
    let job = Job { release: &release, options: &options.helm, inputs, is_upgrade, view, secret_reads };
    let mut draft = renderer.draft(plan, job).await?.draft;
    let note = "its CRDs are not installed yet, so it was rendered without the cluster and `lookup`";
    draft.notes.push(bundle_model::cause::Cause::warning(note));
    Ok((draft, is_upgrade))
}

/// A downstream agent's copies say which Cluster it is.
pub async fn confirm_identity(remote: &Session, cluster: &str) -> Result<(), CliError> {
    let copies: Vec<BundleDeployment> = remote.list("", "").await?;
    match copies.iter().map(|copy| copy.label(keys::CLUSTER)).find(|name| *name != cluster) {
        Some(other) => Err(DiffError::OtherCluster(other.into()).into()),
        None => Ok(()),
    }
}
