//! What applying the new versions would do to each object.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::{
    api::BundleDeployment,
    deploy::{
        Agent, Autoscalers, Claimant, EntryState, Exemption, Exemptions, Inventory, Live, Neighbours, PruneContext,
    },
    explain::{
        DryRun,
        preview::{self, Action, Overwrite, Step, hooks},
    },
    manifest::Manifest,
    object::ObjectId,
    render::{HookEvent, Release, Rendered},
};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;

use super::{
    BundlePreview,
    versions::{Next, Push, Version},
};
use crate::cli::{
    CliError,
    examiner::{CONCURRENCY, Examiner},
    run::{AGENT_NAME, WORKSPACE},
};

/// Every inventory is taken forward first, so that an object which moves between bundles is not taken for pruned.
pub async fn preview(
    examiner: &Examiner,
    agent_namespace: &str,
    pushes: Vec<Push>,
) -> Result<Vec<BundlePreview>, CliError> {
    let (mut previews, mut versions, mut deployments) = (Vec::new(), Vec::new(), BTreeMap::new());
    for push in pushes {
        previews.extend(push.remarks);
        versions.extend(push.versions);
        deployments.extend(push.deployments.into_iter().map(|deployment| (deployment.name_any(), deployment)));
    }
    let existing = examiner.inventories.iter().filter(|(bundle, _)| deployments.contains_key(*bundle));
    let mut inventories: BTreeMap<_, _> =
        existing.map(|(bundle, inventory)| (bundle.clone(), inventory.clone().ok())).collect();
    let (mut futures, mut namespaces) = (Vec::new(), BTreeSet::from([String::new()]));
    for Version { preview, deployment, inventory, next } in &versions {
        let mut future = Inventory::clone(inventory);
        match next {
            Some(next) => future.want(&next.rendered, &examiner.autoscalers, |_, _| None),
            None => future.want_nothing(),
        }
        let options = &deployment.spec.options;
        namespaces.extend((options.create_namespace != Some(false)).then(|| options.release_namespace().to_owned()));
        namespaces.extend(future.entries.keys().filter(|id| id.is_namespace()).map(|id| id.name.clone()));
        let future = Arc::new(future);
        inventories.insert(preview.bundle.clone(), Some(future.clone()));
        deployments.insert(preview.bundle.clone(), deployment.clone());
        futures.push(future);
    }

    let agent = Agent {
        namespace: agent_namespace.into(),
        name: AGENT_NAME.into(),
        work_namespaces: vec![WORKSPACE.into()],
        requires_account: false,
    };
    let others: Vec<&BundleDeployment> = deployments.values().collect();
    for (version, future) in versions.into_iter().zip(futures) {
        let bundle = version.preview.bundle.as_str();
        let mut neighbours = Neighbours(inventories.clone());
        neighbours.0.remove(bundle);
        let context = PruneContext {
            bundle,
            deployment: &version.deployment,
            agent: &agent,
            neighbours: &neighbours,
            others: &others,
        };
        let steps =
            Forecast { examiner, version: &version, future: &future, namespaces: &namespaces, context }.steps().await?;
        previews.push(BundlePreview { steps, ..version.preview });
    }
    Ok(previews)
}

struct Forecast<'a> {
    examiner: &'a Examiner,
    version: &'a Version,
    future: &'a Inventory,
    /// Those that the push sees to.
    namespaces: &'a BTreeSet<String>,
    context: PruneContext<'a>,
}

impl Forecast<'_> {
    async fn steps(&self) -> Result<Vec<Step>, CliError> {
        let (Version { inventory, deployment, next, .. }, mut steps) = (self.version, Vec::new());
        let earlier = self.examiner.render(inventory).await?;
        if let Some(Next { rendered, hooks: events }) = next {
            let release = Release::of(self.context.bundle, &deployment.spec.options);
            steps.extend(self.new_namespace(&release, rendered).await?);
            let autoscalers = self.examiner.autoscalers.clone().after(inventory, rendered);
            let writes = rendered.manifests.iter().map(|manifest| {
                self.write(
                    manifest,
                    earlier.as_ref().and_then(|earlier| earlier.get(&manifest.id)),
                    &release,
                    &autoscalers,
                )
            });
            let writes: Vec<Option<Step>> = stream::iter(writes).buffered(CONCURRENCY).try_collect().await?;
            steps.extend(writes.into_iter().flatten());
            steps.extend(events.iter().flat_map(|events| hooks(rendered, *events)));
        } else if let Some(earlier) = earlier.filter(|_| !deployment.skips_delete_hooks()) {
            steps.extend(hooks(&earlier, [HookEvent::PreDelete, HookEvent::PostDelete]));
        }

        let mut live = BTreeMap::new();
        for (id, entry) in self.future.in_state(EntryState::Leaving) {
            live.extend(
                self.examiner.live(id, &entry.api_version).await?.map(|object| (id.clone(), Live::of(id, object))),
            );
        }
        steps.extend(preview::removals(self.future, &live, &self.context));
        Ok(steps)
    }

    async fn new_namespace(&self, release: &Release, rendered: &Rendered) -> Result<Option<Step>, CliError> {
        let id = ObjectId::new("", "Namespace", "", &release.namespace);
        let is_implied =
            rendered.get(&id).is_none() && self.version.deployment.spec.options.create_namespace != Some(false);
        Ok((is_implied && self.examiner.live(&id, "v1").await?.is_none())
            .then(|| Step::new(Action::Create, id.reference("v1"))))
    }

    async fn write(
        &self,
        manifest: &Manifest,
        earlier: Option<&Manifest>,
        release: &Release,
        autoscalers: &Autoscalers,
    ) -> Result<Option<Step>, CliError> {
        let (id, options) = (&manifest.id, &self.version.deployment.spec.options);
        let fail = |cause: String| Ok(Some(Step::fail(manifest, &cause)));
        let Some(live) = self.examiner.live(id, manifest.api_version()).await? else {
            if self.future.entries.get(id).is_some_and(|entry| entry.state != EntryState::Pending) {
                return Ok(None);
            }
            if !self.namespaces.contains(&id.namespace)
                && self.examiner.live(&ObjectId::new("", "Namespace", "", &id.namespace), "v1").await?.is_none()
            {
                return fail(format!("the namespace {} does not exist, and nothing creates it", id.namespace));
            }
            return match self.examiner.predict(manifest, &manifest.body).await? {
                DryRun::Refused { cause, .. } => fail(cause),
                _ => Ok(Some(Step::create(manifest))),
            };
        };
        let claimant = Claimant {
            bundle: self.context.bundle,
            release,
            take_ownership: options.helm.take_ownership,
            neighbours: self.context.neighbours,
        };
        match claimant.claim(manifest, &live) {
            Err(_) if manifest.chart_crd => return Ok(None),
            Err(denial) => return fail(denial.to_string()),
            Ok(()) => {}
        }

        // Fields that are not drift are not reset either, unless Git has changed the object.
        let is_unchanged = self.future.entries.get(id).is_some_and(|entry| entry.is_repair);
        let kept =
            if is_unchanged { Exemptions::new(&options.diff.compare_patches).of(id) } else { Exemption::default() };
        let desired = Examiner::desired(autoscalers, manifest, &live, &kept);
        let dry_run = self.examiner.predict(manifest, &desired).await?;
        let repaired = dry_run.rejection().and_then(|rejection| rejection.without_leftovers(&desired, &live));
        let can_clear = self.can_clear(manifest, repaired).await?;
        let (live, desired, force) = (&live, &desired, options.helm.force);
        Ok(Overwrite { manifest, earlier, live, desired, dry_run, is_unchanged, force, can_clear }.step())
    }

    /// Whether the server takes the object once the leftovers that block an apply are gone.
    async fn can_clear(&self, manifest: &Manifest, repaired: Option<serde_json::Value>) -> Result<bool, CliError> {
        let kind = (manifest.api_version().into(), manifest.id.kind.clone());
        let (Some(repaired), Some((endpoint, _))) = (repaired, self.examiner.discovery.find(&kind).await?) else {
            return Ok(false);
        };
        Ok(endpoint.try_replace(&repaired).await.is_ok())
    }
}
