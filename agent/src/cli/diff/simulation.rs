//! An executor for the deploy planner that changes nothing. It reads the real cluster, notes each write as a step of the
//! preview, and replies as if the write had succeeded and the object were ready, so that the planner goes on to the end.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::{
    api::{BundleDeployment, ResourceRef, keys},
    cause::Reason,
    deploy::{
        BundleContext, DeletionCause, EntryState, Impact, Inventory, Live, Neighbours, Permit, Progress, Stage, Work,
        is_protected,
        planner::{self, Action, Batch, Candidate, MAX_STEPS, Memory, Observed, Plan, Render, Reply, State, Written},
    },
    explain::{
        Relief,
        preview::{self, Step},
    },
    index::Index,
    manifest::Manifest,
    object::{Lookup, ObjectId},
    readiness::Health,
    render::Rendered,
    values::Input,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    dry_run::{DryRunner, Judgement},
    refusals::{Refusal, reconsider},
    report::BundlePreview,
    versions::{Push, Version},
};
use crate::{
    cli::{OperationError, terminal},
    controllers::deploy::{DeployError, ImpactReader},
    operations::examiner::{CONCURRENCY, Examiner},
    runtime::time,
};

/// How often each bundle is deployed after all are recorded. One may wait for another to take an object over, or to
/// leave a Namespace.
const ROUNDS: usize = 3;

struct Simulation<'a> {
    examiner: &'a Examiner,
    deployments: BTreeMap<String, BundleDeployment>,
    inventories: BTreeMap<String, Result<Arc<Inventory>, String>>,
    /// The objects that have been read or written. `None` is one that does not exist.
    objects: BTreeMap<ObjectId, Option<Arc<Live>>>,
    /// By bundle, what the push makes of those that it changes.
    renders: BTreeMap<String, Arc<Rendered>>,
    relief: Relief,
    refusals: Vec<Refusal>,
}

pub async fn preview(examiner: &Examiner, push: Push) -> Result<Vec<BundlePreview>, OperationError> {
    let Push { deployments, mut versions, remarks } = push;
    let deployments = deployments.into_iter().chain(versions.iter().map(|version| version.deployment.clone()));
    // The preview shows where the push ends, whatever it waits for on the way.
    let without_dependencies = |mut deployment: BundleDeployment| {
        deployment.spec.depends_on.clear();
        (deployment.name_any(), deployment)
    };
    let mut simulation = Simulation {
        examiner,
        deployments: deployments.map(without_dependencies).collect(),
        inventories: examiner.inventories.clone(),
        objects: BTreeMap::new(),
        renders: BTreeMap::new(),
        relief: Relief::default(),
        refusals: Vec::new(),
    };
    // Every new version is recorded before anything is applied or pruned, as the index sees to in a cluster.
    let is_removed = |version: &&mut Version| version.deployment.is_being_removed();
    for version in versions.iter_mut().filter(|version| !is_removed(version)) {
        simulation.reconcile(version, 0).await?;
    }
    for round in 1..=ROUNDS {
        for version in versions.iter_mut().sorted_by_key(|version| !is_removed(version)) {
            simulation.reconcile(version, round).await?;
        }
    }
    let mut previews = versions.into_iter().map(|version| simulation.finish(version.preview)).collect_vec();
    reconsider(examiner, simulation.refusals, simulation.relief, &mut previews).await?;
    Ok([remarks, previews].concat())
}

impl Simulation<'_> {
    /// Round 0 only records the version.
    async fn reconcile(&mut self, version: &mut Version, round: usize) -> Result<(), OperationError> {
        let (bundle, all) = (&version.preview.bundle.clone(), self.deployments.clone());
        let stored = self.inventories.get(bundle).cloned().and_then(Result::ok).unwrap_or_default();
        let mut state = State::new(Ok(stored), Memory::default());
        let staying = all.iter().filter(|(_, deployment)| !deployment.is_being_removed());
        let bundles = staying.map(|(name, deployment)| (name.clone(), deployment.staged_version())).collect();
        let context = BundleContext {
            bundle,
            deployment: &all[bundle],
            agent: &self.examiner.agent,
            neighbours: &Neighbours::of(bundle, &self.inventories, |name| all.contains_key(name)),
            others: &all.values().collect_vec(),
            index: Some(&Index { bundles, ..Index::default() }),
        };
        for _ in 0..MAX_STEPS {
            let observed = self.observe(&context, &state).await?;
            let plan = planner::plan(&context, &observed, &mut state, time());
            let (Plan::Act(actions), None, None) = (plan, &state.progress, &version.preview.error) else { break };
            for action in actions {
                let is_write =
                    matches!(action, Action::Apply(_) | Action::ApplyHook { .. } | Action::ReadImpact { .. });
                if round == 0 && is_write {
                    return Ok(());
                }
                match self.execute(&action, &context, &state, version).await {
                    Ok(reply) => drop(state.record(action, Ok(reply))),
                    Err(OperationError::Cause(cause)) => version.preview.error = Some(cause.to_string()),
                    Err(error) => return Err(error),
                }
            }
        }
        match state.progress.filter(|_| round == ROUNDS) {
            // A run that has already failed in the cluster is no fault of the push, and gets a warning instead.
            Some(Progress::Failed(cause)) if !matches!(cause.reason, Reason::ReleaseFailed | Reason::RolledBack) => {
                version.preview.error.get_or_insert_with(|| cause.to_string());
            }
            Some(Progress::Waiting(cause)) => version.preview.warnings.push(format!("it would not finish: {cause}")),
            _ => {}
        }
        Ok(())
    }

    /// Other bundles' objects are left out, so that the planner tries to apply them and the dry run says why it cannot.
    async fn observe(&mut self, context: &BundleContext<'_>, state: &State) -> Result<Observed, OperationError> {
        let unread =
            state.objects().filter(|(id, _)| !self.objects.contains_key(id)).map(async |(id, (api_version, _))| {
                let unseen = json!({"metadata": {"labels": {keys::OWNER: context.bundle}}});
                let object = self.examiner.live_or(id, &api_version, unseen).await?;
                Ok::<_, OperationError>((id.clone(), object.map(|object| settled(id, object))))
            });
        let read: Vec<_> = stream::iter(unread).buffered(CONCURRENCY).try_collect().await?;
        self.objects.extend(read);
        let own = state.objects().filter_map(|(id, _)| {
            let live = self.objects.get(id)?.clone().filter(|live| live.is_owned_by(context.bundle))?;
            if state.inventory.wants(id) {
                return Some((id.clone(), live));
            }
            // Finalizers are taken to finish, and a Rollout to let go of a Service that leaves Git with it.
            (!live.is_terminating()).then(|| (id.clone(), Live { steerers: 0, ..(*live).clone() }.into()))
        });
        let served = state.objects().map(|(_, kind)| kind).filter(|kind| !state.inventory.unscoped.contains(kind));
        let inputs = Input::in_cluster(&context.deployment.spec.options).unwrap_or_default();
        Ok(Observed {
            kinds: served.map(|kind| (kind.clone(), kind.0)).collect(),
            live: own.collect(),
            autoscalers: self.examiner.autoscalers.clone(),
            has_render: !state.inventory.render.is_empty(),
            input_versions: inputs.into_iter().map(|input| (input, None)).collect(),
            ..Observed::default()
        })
    }

    async fn execute(
        &mut self,
        action: &Action,
        context: &BundleContext<'_>,
        state: &State,
        version: &mut Version,
    ) -> Result<Reply, OperationError> {
        let (examiner, bundle, inventory) = (self.examiner, context.bundle, &state.inventory);
        let steps = &mut version.preview.steps;
        Ok(match action {
            Action::Read(_, objects) => Reply::Objects(self.read(objects).await?.into_iter().map(Ok).collect()),
            Action::Release { adopted, .. } => {
                let labelled = |id: &ObjectId| settled(id, json!({"metadata": {"labels": {keys::OWNER: bundle}}}));
                self.objects.extend(adopted.iter().map(|id| (id.clone(), Some(labelled(id)))));
                Reply::Done
            }
            Action::ReadInputs => Reply::Inputs(Some(version.inputs.clone())),
            Action::Render => {
                let mut render = version.render(examiner, inventory).await?;
                if let Render::Objects { rendered, name, .. } = &mut render {
                    bundle.clone_into(name);
                    version.preview.warnings.extend_from_slice(&rendered.notes);
                    self.renders.insert(bundle.into(), rendered.clone());
                }
                Reply::NewRender(render)
            }
            Action::ReadRender(name) | Action::ReadExcerpt(name, _) => match self.renders.get(name) {
                Some(rendered) => Reply::StoredRender(rendered.clone()),
                None => Reply::StoredRender(examiner.read_render(name).await?),
            },
            Action::SaveInventory => {
                examiner.mask_names_of(bundle, inventory);
                self.inventories.insert(bundle.into(), Ok(inventory.clone().into()));
                Reply::Done
            }
            Action::PrepareNamespace { is_declared: false } => {
                let options = &context.deployment.spec.options;
                let id = ObjectId::namespace(options.release_namespace());
                if options.create_namespace != Some(false)
                    && !self.has(&id)
                    && examiner.live_or(&id, "v1", Value::Null).await?.is_none()
                {
                    steps.push(Step::new(preview::Action::Create, id.reference("v1")));
                    self.objects.insert(id.clone(), Some(settled(&id, json!({}))));
                }
                Reply::Done
            }
            Action::Apply(batch) => {
                Reply::Written { results: self.apply(batch, context, inventory, steps).await?, lag: None }
            }
            Action::ApplyHook { manifest, version } => {
                let event =
                    inventory.run.clone().and_then(|mut run| Some(run.hooks()?.0)).filter(|_| !version.is_empty());
                steps.extend(
                    event.map(|event| Step::on(preview::Action::RunHook, manifest).because(format!("a {event} hook"))),
                );
                let mut object = manifest.body.clone();
                object["status"] =
                    json!({"phase": "Succeeded", "conditions": [{"type": "Complete", "status": "True"}]});
                self.objects.insert(manifest.id.clone(), Some(settled(&manifest.id, object.clone())));
                Reply::Hook(object)
            }
            Action::ReadImpact { candidates, cause: cause @ DeletionCause::Prune { .. }, .. } => {
                Reply::Impact(self.note_prune(candidates, *cause, inventory, steps).await?.into())
            }
            Action::ReadImpact { .. } => Reply::Impact(Box::default()),
            Action::Delete { permits, .. } => {
                for (Permit { id, .. }, api_version) in permits {
                    let before = if Relief::may_come_from(id) {
                        examiner.live_or(id, api_version, Value::Null).await?
                    } else {
                        None
                    };
                    self.relief.note_write(id, &before.unwrap_or_default(), &Value::Null);
                    self.objects.insert(id.clone(), None);
                }
                Reply::Deleted(vec![Ok(()); permits.len()])
            }
            _ => Reply::Done,
        })
    }

    async fn apply(
        &mut self,
        batch: &Batch,
        context: &BundleContext<'_>,
        inventory: &Inventory,
        steps: &mut Vec<Step>,
    ) -> Result<Vec<Written>, OperationError> {
        let creates = &|id: &ObjectId| self.has(id) || self.inventories.values().flatten().any(|it| it.wants(id));
        let runner = DryRunner { examiner: self.examiner, context, inventory, batch, creates };
        let dry_runs = stream::iter(batch.writes()).map(|(manifest, kept)| runner.judge(manifest, kept));
        let judgements: Vec<Judgement> = dry_runs.buffered(CONCURRENCY).try_collect().await?;
        let (mut written, mut changes_backend) = (Vec::new(), false);
        for ((Manifest { id, body, .. }, _), Judgement { step, change, refusal }) in batch.writes().zip(judgements) {
            let may_serve = context.agent.stage_of(id) == Stage::Workloads || id.kind == "Service";
            changes_backend |= may_serve && step.is_some() && refusal.is_none();
            if let Some((before, after)) = change {
                self.relief.note_write(id, &before, &after);
            }
            steps.extend(step);
            self.refusals.extend(refusal);
            let live = settled(id, body.clone());
            written.push(Written::Applied((*live).clone().into()));
            self.objects.insert(id.clone(), Some(live));
        }
        if let Some(rendered) = self.renders.get(context.bundle).filter(|_| changes_backend) {
            self.relief.note_backend_change(&rendered.manifests);
        }
        Ok(written)
    }

    /// Only a StatefulSet and its claims are read, to see what a scale-down would release. The planner has seen every
    /// other object of the bundle's own, and a hook is made afresh.
    async fn read(&self, objects: &[ResourceRef]) -> Result<Vec<Option<Value>>, OperationError> {
        let reads = objects.iter().map(async |object| {
            let id = &ObjectId::from(object);
            let is_unseen_claim = id.is_storage() && !self.objects.contains_key(id);
            if is_unseen_claim || id.kind == "StatefulSet" && self.has(id) {
                self.examiner.live(id, &object.api_version).await
            } else {
                Ok(None)
            }
        });
        stream::iter(reads).buffered(CONCURRENCY).try_collect().await
    }

    fn has(&self, id: &ObjectId) -> bool {
        self.objects.get(id).is_some_and(Option::is_some)
    }

    /// Judges deletions as the cluster will be once the push has rolled out: the workloads of its bundles are as in
    /// Git, and their old pods gone.
    async fn note_prune(
        &self,
        candidates: &[Candidate],
        cause: DeletionCause,
        inventory: &Inventory,
        steps: &mut Vec<Step>,
    ) -> Result<Impact, OperationError> {
        let is_pushed = |bundle: &str| {
            self.renders.contains_key(bundle)
                || self.deployments.get(bundle).is_some_and(BundleDeployment::is_being_removed)
        };
        let remains = |object: &Value| {
            object.items("/metadata/ownerReferences").is_empty()
                && (!object.label(keys::OWNER).is_some_and(is_pushed) || is_protected(object))
        };
        let reader = || ImpactReader::new(&self.examiner.kube, &self.examiner.discovery);
        let deletions = candidates.iter().map(|candidate| candidate.deletion(cause)).collect_vec();
        let wanted = self.renders.values().flat_map(|rendered| &rendered.manifests);
        let impact = match reader().wanting(wanted).of_bundle(inventory).counting_only(&remains).read(&deletions).await
        {
            Err(error @ DeployError::Impact { .. }) => {
                terminal::warn(&format!("{error}; so more may be retained than is shown"));
                Impact::default()
            }
            impact => impact?,
        };
        // A failure has been warned of above.
        let now = reader().usage(&deletions).await.unwrap_or_default();
        for (candidate, deletion) in candidates.iter().zip(deletions) {
            steps.extend(preview::deletion(&candidate.id.reference(&candidate.api_version), deletion, &impact, &now));
        }
        Ok(impact)
    }

    /// Adds the objects that the planner left behind, and drops the steps that repeat one or are no news.
    fn finish(&self, mut preview: BundlePreview) -> BundlePreview {
        let bundle = &preview.bundle;
        let (Some(Ok(before)), Some(Ok(after))) = (self.examiner.inventories.get(bundle), self.inventories.get(bundle))
        else {
            return preview;
        };
        if !before.is_settled() && !self.renders.contains_key(bundle) && before.revision == after.revision {
            let warning = "the cluster has this version, but has not finished with it; see `ballast status`";
            preview.warnings.push(warning.into());
        }
        let is_own = |live: &Arc<Live>| live.is_owned_by(bundle) && !live.is_terminating();
        let is_left =
            |id: &ObjectId| !after.entries.contains_key(id) && self.objects.get(id).into_iter().flatten().any(is_own);
        let left = before.entries.iter().filter(|(id, entry)| entry.state != EntryState::Retained && is_left(id));
        preview
            .steps
            .extend(left.map(|(id, entry)| Step::new(preview::Action::Keep, id.reference(&entry.api_version))));
        let mut seen: BTreeSet<ResourceRef> =
            before.retained().filter(|it| it.used_by.is_some()).map(|it| it.object).collect();
        let is_removal = |step: &Step| matches!(step.action, preview::Action::Prune | preview::Action::Retain);
        preview.steps.retain(|step| !is_removal(step) || seen.insert(step.object.clone()));
        preview
    }
}

/// An object as it is once it has become ready, or has run.
fn settled(id: &ObjectId, object: Value) -> Arc<Live> {
    Live { health: Health::Ready, work: Work::Succeeded, is_repointing: false, ..Live::of(id, object) }.into()
}
