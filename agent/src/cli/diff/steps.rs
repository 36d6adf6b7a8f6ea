//! What applying the new versions would do to each object.

use std::collections::BTreeMap;

use bundle_model::{
    api::keys,
    deploy::{
        Agent, Autoscalers, BundleContext, Deletion, EntryState, Impact, Inventory, Live, Operation, is_protected,
    },
    explain::{
        Claim, DryRun, PredictedBundle, PredictedCluster,
        preview::{self, Action, Overwrite, Step, hooks},
    },
    manifest::Manifest,
    mask::Mask,
    object::{Lookup, ObjectId},
    render::Rendered,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{
    BundlePreview,
    versions::{Next, Push, Version},
};
use crate::{
    cli::{
        CliError,
        examiner::{CONCURRENCY, Examiner},
        terminal,
    },
    controllers::deploy::{DeployError, ImpactReader},
    daemon::{AGENT_NAME, WORKSPACE},
};

pub async fn preview(
    examiner: &Examiner,
    agent_namespace: &str,
    pushes: Vec<Push>,
) -> Result<Vec<BundlePreview>, CliError> {
    let (mut previews, mut versions, mut deployments) = (Vec::new(), Vec::new(), Vec::new());
    for push in pushes {
        previews.extend(push.remarks);
        versions.extend(push.versions);
        deployments.extend(push.deployments);
    }
    let inventories = examiner.inventories.iter().map(|(bundle, inventory)| (bundle.clone(), inventory.clone().ok()));
    let mut outlook = PredictedCluster::new(deployments, inventories.collect());
    let advance = |Version { deployment, inventory, next, .. }: &Version| {
        let rendered = next.as_ref().map(|next| &*next.rendered);
        outlook.advance(deployment, Inventory::clone(inventory), rendered, &examiner.autoscalers)
    };
    let prospects: Vec<PredictedBundle> = versions.iter().map(advance).collect();

    let agent = &Agent {
        namespace: agent_namespace.into(),
        name: AGENT_NAME.into(),
        work_namespaces: vec![WORKSPACE.into()],
        requires_account: false,
    };
    let others = &outlook.deployments();
    for (version, prospect) in versions.iter().zip(&prospects) {
        let (bundle, deployment) = (&version.preview.bundle, &version.deployment);
        let context = BundleContext {
            bundle,
            deployment,
            agent,
            neighbours: &outlook.neighbours_of(bundle),
            others,
            index: None,
        };
        let steps =
            Forecast { examiner, version, push: &versions, outlook: &outlook, prospect, context }.steps().await?;
        previews.push(BundlePreview { steps, ..version.preview.clone() });
    }
    Ok(previews)
}

struct Forecast<'a> {
    examiner: &'a Examiner,
    version: &'a Version,
    /// Every version of the push.
    push: &'a [Version],
    outlook: &'a PredictedCluster,
    prospect: &'a PredictedBundle,
    context: BundleContext<'a>,
}

impl Forecast<'_> {
    async fn steps(&self) -> Result<Vec<Step>, CliError> {
        let (Version { inventory, deployment, next, .. }, mut steps) = (self.version, Vec::new());
        if let Some(Next { rendered, hooks: events }) = next {
            let namespace = self.if_absent(self.prospect.implied_namespace(rendered)).await?;
            steps.extend(namespace.map(|id| Step::new(Action::Create, id.reference("v1"))));
            let autoscalers = self.examiner.autoscalers.clone().after(inventory, rendered);
            let writes = rendered.manifests.iter().map(|it| self.write(it, rendered, &autoscalers));
            let writes: Vec<Option<Step>> = stream::iter(writes).buffered(CONCURRENCY).try_collect().await?;
            steps.extend(writes.into_iter().flatten());
            steps.extend(events.iter().flat_map(|events| hooks(rendered, *events)));
        } else if !deployment.skips_delete_hooks()
            && inventory.needs_delete_hooks(&self.context)
            && let Some(earlier) = self.examiner.render(inventory).await?
        {
            steps.extend(hooks(&earlier, Operation::Delete.hook_events()));
        }

        let mut live = BTreeMap::new();
        for (id, entry) in self.prospect.inventory.in_state(EntryState::Leaving) {
            live.extend(
                self.examiner.live(id, &entry.api_version).await?.map(|object| (id.clone(), Live::of(id, object))),
            );
        }
        let (certain, deletions) = preview::removals(&self.prospect.inventory, &live, &self.context);
        let impact = self.impact(&deletions).await?;
        // A failure has been warned of above.
        let now = ImpactReader::new(&self.examiner.kube, &self.examiner.discovery).usage(&deletions).await;
        let (now, inventory) = (now.unwrap_or_default(), &self.prospect.inventory);
        steps.extend(certain);
        steps.extend(deletions.into_iter().flat_map(|it| preview::deletion(inventory, it, &impact, &now)));
        Ok(steps)
    }

    /// As it will be once the push has rolled out: the workloads of its bundles are as in Git, and their old pods gone.
    async fn impact(&self, deletions: &[Deletion<'_>]) -> Result<Impact, CliError> {
        let is_pushed = |bundle: &str| self.push.iter().any(|version| version.preview.bundle == bundle);
        let remains = |object: &Value| {
            object.items("/metadata/ownerReferences").is_empty()
                && (!object.label(keys::OWNER).is_some_and(is_pushed) || is_protected(object))
        };
        let wanted = self.push.iter().flat_map(|version| &version.next).flat_map(|next| &next.rendered.manifests);
        let reader = ImpactReader::new(&self.examiner.kube, &self.examiner.discovery)
            .wanting(wanted)
            .of_bundle(&self.prospect.inventory);
        match reader.counting_only(&remains).read(deletions).await {
            Err(error @ DeployError::Impact { .. }) => {
                terminal::warn(&format!("{error}; so more may be retained than is shown"));
                Ok(Impact::default())
            }
            impact => Ok(impact?),
        }
    }

    async fn if_absent(&self, namespace: Option<ObjectId>) -> Result<Option<ObjectId>, CliError> {
        let Some(id) = namespace else { return Ok(None) };
        Ok(self.examiner.live(&id, "v1").await?.is_none().then_some(id))
    }

    async fn write(
        &self,
        manifest: &Manifest,
        rendered: &Rendered,
        autoscalers: &Autoscalers,
    ) -> Result<Option<Step>, CliError> {
        let (id, prospect) = (&manifest.id, self.prospect);
        let is_sensitive = rendered.is_sensitive.unwrap_or_else(|| self.version.inventory.is_sensitive());
        let mask = self.examiner.mask(id, is_sensitive, &rendered.generated_keys);
        let kept = prospect.kept_fields(id);
        if kept.is_total {
            return Ok(None);
        }
        let Some(live) = &self.examiner.live(id, manifest.api_version()).await? else {
            return if prospect.would_create(id) { self.create(manifest, mask).await.map(Some) } else { Ok(None) };
        };
        match prospect.claim(manifest, live, self.context.neighbours) {
            Claim::Granted => {}
            Claim::Waived => return Ok(None),
            Claim::Denied(cause) => return Ok(Some(Step::fail(manifest, &cause))),
        }
        // The live object has the values of the version that is deployed, which may be of another bundle.
        let former = live.label(keys::OWNER).and_then(|bundle| self.examiner.inventories.get(bundle));
        let was_sensitive = former.is_some_and(|inventory| inventory.as_ref().map_or(true, |it| it.is_sensitive()));
        let former_keys = former.and_then(|it| it.as_ref().ok()).map(|it| &it.generated_keys);
        let keys = former_keys.unwrap_or(&rendered.generated_keys).union(&rendered.generated_keys);
        let mask = self.examiner.mask(id, is_sensitive || was_sensitive, &keys);
        let desired = &Examiner::desired(autoscalers, manifest, live, &kept);
        let dry_run = self.examiner.predict(manifest, desired, mask).await?;
        let repaired = dry_run.rejection().and_then(|rejection| rejection.without_leftovers(desired, live));
        let can_clear = self.can_clear(manifest, repaired).await?;
        let (is_unchanged, force) = (prospect.is_unchanged(id), prospect.deployment.spec.options.helm.force);
        Ok(Overwrite { manifest, mask, live, desired, dry_run, is_unchanged, force, can_clear }.step())
    }

    async fn create(&self, manifest: &Manifest, mask: Mask<'_>) -> Result<Step, CliError> {
        if let Some(ObjectId { name, .. }) = self.if_absent(self.outlook.namespace_needed_by(&manifest.id)).await? {
            return Ok(Step::fail(manifest, &format!("the namespace {name} does not exist, and nothing creates it")));
        }
        Ok(match self.examiner.predict(manifest, &manifest.body, mask).await? {
            DryRun::Refused { cause, .. } => Step::fail(manifest, &cause),
            DryRun::Unknown => {
                Step::create(manifest, mask).because("there was no dry run, so the server may yet refuse it")
            }
            DryRun::Predicted(_) => Step::create(manifest, mask),
        })
    }

    /// Whether the server takes the object once the leftovers that block an apply are gone.
    async fn can_clear(&self, manifest: &Manifest, repaired: Option<Value>) -> Result<bool, CliError> {
        let kind = (manifest.api_version().into(), manifest.id.kind.clone());
        let (Some(repaired), Some((endpoint, _))) = (repaired, self.examiner.discovery.find(&kind).await?) else {
            return Ok(false);
        };
        Ok(endpoint.try_replace(&repaired).await.is_ok())
    }
}
