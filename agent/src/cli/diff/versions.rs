//! The new version of each bundle that a push would change.

use std::collections::BTreeMap;

use bundle_model::{
    api::{Bundle, BundleDeployment, DeletionReason, GitRepo, Options, SkippedBase, keys},
    cause::Cause,
    content::Files,
    deploy::{Inventory, planner::Render},
    render::{HelmRelease, RenderError},
    source::{self, History, ScannedBundle, Scope},
    targeting::{HeldRemoval, ValuesSecret, deployment_id, options_for},
    values::{Input, Inputs, copies_of},
};
use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::ResourceExt;

use super::{merge::MergedTree, place::Place, report::BundlePreview};
use crate::{
    cli::{
        OperationError,
        age_keys::callers_keys,
        connection::Session,
        offline::{BlindSpot, renderer},
    },
    controllers::deploy::{BundleRenderer, DeployError, read_input_objects},
    operations::examiner::Examiner,
    render::{Job, SecretReads, VersionSources, View},
    runtime::client::Key,
};

#[derive(Default)]
pub struct Push {
    /// Every BundleDeployment of the cluster, as it is now.
    pub deployments: Vec<BundleDeployment>,
    pub versions: Vec<Version>,
    /// What has nothing to compare: faults, and notes on the whole.
    pub remarks: Vec<BundlePreview>,
}

/// One bundle after the push.
pub struct Version {
    pub preview: BundlePreview,
    /// As it would be, with nothing left to wait for. It is deleted if the bundle would leave the cluster.
    pub deployment: BundleDeployment,
    pub inputs: Inputs,
    archive: Vec<u8>,
}

pub struct Pusher<'a> {
    pub hub: &'a Session,
    pub examiner: &'a Examiner,
    pub tree: &'a MergedTree<'a>,
    pub repo: &'a GitRepo,
    pub place: &'a Place,
}

impl Pusher<'_> {
    /// Adds one GitRepo's part of a push.
    pub async fn add_to(&self, push: &mut Push) -> Result<(), OperationError> {
        let (Key { namespace, name }, tree) = (Key::of(self.repo), self.tree);
        let Place { cluster, clusters, groups, bundles, deployments } = self.place;
        let (groups, clusters) = (groups.iter().collect_vec(), clusters.iter().collect_vec());
        let mut left: BTreeMap<String, &BundleDeployment> = deployments
            .iter()
            .filter(|it| it.label(keys::REPO_NAME) == name && it.label(keys::BUNDLE_NAMESPACE) == namespace)
            .map(|it| (it.name_any(), it))
            .collect();
        let about =
            |bundle: &str| BundlePreview { repo: name.clone(), bundle: bundle.into(), ..BundlePreview::default() };
        let (versions, remarks, mut is_whole) = (&mut push.versions, &mut push.remarks, true);
        let paused = self.repo.spec.paused.then(|| format!("it is paused, so this waits for `ballast resume {name}`"));
        let gates = left.values().filter_map(|it| it.spec.gate.as_ref()).filter(|_| paused.is_none());
        let gates = gates.map(|gate| format!("a change would wait, since {}", gate.message)).unique().collect_vec();
        remarks.push(BundlePreview {
            warnings: tree.warnings.iter().cloned().chain(paused).chain(gates).collect(),
            ..about("")
        });

        let history = History::of(self.repo, &bundles.iter().collect_vec(), &deployments.iter().collect_vec());
        let scope = Scope { history: Some(history), ..Scope::new(&name, &self.repo.spec) };
        let scanned = source::scan(&tree.tree, &tree.working.commit, &scope, tree);
        let is_news = |base: &&_| self.repo.status.as_ref().is_none_or(|status| !status.skipped_bases.contains(base));
        let warnings = scanned.skipped.iter().filter(is_news).map(SkippedBase::note).collect();
        remarks.push(BundlePreview { warnings, ..about("") });
        for found in scanned {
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
            let Some(options) = options_for(&spec, cluster, &groups) else {
                let pushed = namesake.map(|current| Bundle { spec, ..current.clone() });
                let held =
                    pushed.and_then(|it| HeldRemoval::of(&it, &deployments.iter().collect_vec(), &clusters, &groups));
                if let Some(held) = held.filter(|held| held.clusters.contains(&cluster.name_any())) {
                    left.remove(&bundle.name);
                    remarks.push(BundlePreview { error: Some(held.to_string()), ..about(&bundle.name) });
                }
                continue;
            };
            let current = left.remove(&bundle.name);
            let inventory = self.examiner.inventory(&bundle.name, current)?;
            let notes = bundle.notes.iter().map(ToString::to_string);
            let frees_data = options.delete_data && inventory.retained().any(|it| it.used_by.is_none());
            match self.read_inputs(&bundle, &options).await {
                // That version runs in full, so its objects need not be read.
                Ok((id, inputs)) if inventory.is_of(&id, inputs.digest()) && inventory.is_settled() && !frees_data => {
                    remarks.push(BundlePreview { warnings: notes.collect(), ..about(&bundle.name) });
                }
                Ok((id, inputs)) => {
                    let mut deployment = current.cloned().unwrap_or_else(|| BundleDeployment::blank("", &bundle.name));
                    deployment.metadata.deletion_timestamp = None;
                    deployment.labels_mut().insert(keys::COMMIT.into(), tree.working.commit.clone());
                    (deployment.spec.staged_deployment_id, deployment.spec.deployment_id) = (id.clone(), id);
                    (deployment.spec.staged_options, deployment.spec.options) = (options.clone(), options);
                    let held = bundle.config.paused.then(|| "its fleet.yaml pauses it, so this waits".into());
                    let warnings = notes.chain(held).collect();
                    let preview = BundlePreview { warnings, ..about(&bundle.name) };
                    versions.push(Version::new(preview, deployment, inputs, archive.unwrap_or_default()));
                }
                Err(error) => remarks.push(BundlePreview { error: Some(error.to_string()), ..about(&bundle.name) }),
            }
        }
        // As for the agent, a bundle that was not found may only be unreadable.
        for (bundle, current) in left.into_iter().filter(|_| is_whole) {
            self.examiner.inventory(&bundle, Some(current))?;
            let mut deployment = current.clone();
            deployment.metadata.deletion_timestamp.clone_from(&current.metadata.creation_timestamp);
            deployment.annotations_mut().insert(keys::DELETION_REASON.into(), DeletionReason::Removed.name());
            let warnings = vec!["the push has no bundle of this name for this cluster".into()];
            versions.push(Version::new(
                BundlePreview { warnings, ..about(&bundle) },
                deployment,
                Inputs::default(),
                Vec::new(),
            ));
        }
        push.deployments.extend_from_slice(deployments);
        Ok(())
    }

    /// The ID of a bundle's version, and its inputs.
    async fn read_inputs(&self, bundle: &ScannedBundle, options: &Options) -> Result<(String, Inputs), DeployError> {
        let originals =
            read_input_objects(&self.hub.kube, Input::copied(options)?, &Key::of(self.repo).namespace).await?;
        let values_secret = ValuesSecret { copies: copies_of(options, &originals)?, ..ValuesSecret::default() };
        let id = deployment_id(&bundle.contents_id, options, &values_secret.copies);
        let objects = read_input_objects(&self.examiner.kube, Input::in_cluster(options)?, "").await?;
        Ok((id, Inputs::of(options, values_secret, &objects)?))
    }
}

impl Version {
    fn new(preview: BundlePreview, mut deployment: BundleDeployment, inputs: Inputs, archive: Vec<u8>) -> Self {
        deployment.spec.paused = false;
        let token = deployment.prune_token();
        deployment.annotations_mut().insert(keys::PRUNE_NOW.into(), token);
        Self { preview, deployment, inputs, archive }
    }

    pub async fn render(&self, examiner: &Examiner, inventory: &Inventory) -> Result<Render, Cause> {
        let (Examiner { kube, discovery, redactor, .. }, secret_reads) = (examiner, &SecretReads::default());
        let (renderer, bundle, options) = (&renderer(), &self.preview.bundle, &self.deployment.spec.options);
        let in_cluster = BundleRenderer {
            renderer,
            discovery,
            kube,
            records: kube,
            agent_namespace: &examiner.agent.namespace,
            bundle,
            options,
            inventory,
            secret_reads,
            handover: None,
        };
        let render = async {
            let (commit, files) = (self.deployment.label(keys::COMMIT), Files::from_archive(&self.archive)?);
            let sources =
                VersionSources { bundle, commit, files, options, inputs: &self.inputs, allows_stand_ins: true };
            let mut plan = sources.plan::<DeployError>(async { Ok(callers_keys().await) }, secret_reads).await?;
            plan.decryption.require_comparable().map_err(RenderError::Decryption)?;
            plan.draft.notes.extend(BlindSpot::of_decryption(&plan.decryption).map(Cause::warning));
            if let objects @ Render::Objects { .. } = in_cluster.render(plan.clone(), &self.inputs).await? {
                return Ok(objects);
            }
            // The agent would install the chart's definitions and then render it, which a preview cannot.
            let (release, version) = (&HelmRelease::of(bundle, options), kube.get::<Info>("/version").await?);
            let (is_upgrade, view) =
                (inventory.is_upgraded_by(release), View::Offline { kube_version: &version.git_version });
            let job = Job { release, options: &options.helm, inputs: &self.inputs, is_upgrade, view, secret_reads };
            let mut draft = renderer.draft(plan, job).await?.draft;
            draft.notes.push(Cause::warning(
                "its CRDs are not installed yet, so it was rendered without the cluster and `lookup`",
            ));
            let served = in_cluster.scopes(&draft).await?;
            in_cluster.finish(draft, &served, is_upgrade).await
        };
        render.await.map_err(|error| redactor.render_error(error, secret_reads))
    }
}
