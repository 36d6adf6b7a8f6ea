//! An executor for the deploy planner over objects in memory.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::{BundleDeployment, Time},
    cause::{Cause, Reason},
    deploy::{
        Agent, Answer, BundleContext, Claimant, Comparison, Configuration, Drift, IgnoreRule, Inventory, Live,
        Neighbours,
        planner::{Action, MAX_STEPS, Memory, Observed, Outcome, Plan, Render, Reply, State, Written, plan},
    },
    index::Index,
    manifest::Manifest,
    object::ObjectId,
    render::{Rendered, from_raw},
    values::Inputs,
};
use serde_json::{Value, json};

use crate::support::{files, served};

pub fn agent() -> Agent {
    Agent {
        namespace: "ballast-system".into(),
        name: "ballast".into(),
        work_namespaces: Vec::new(),
        requires_account: false,
    }
}

pub type Objects = BTreeMap<ObjectId, Value>;
type Admission = fn(&Objects, &Manifest) -> Result<(), Cause>;

/// The ID of a version is the text of its manifests.
#[derive(Clone, Default)]
pub struct Cluster {
    pub deployments: BTreeMap<String, BundleDeployment>,
    pub index: Option<Index>,
    pub inventories: BTreeMap<String, Result<Arc<Inventory>, String>>,
    pub objects: Objects,
    pub now: Time,
    /// Every write that has succeeded, such as `apply a` or `save`.
    pub writes: Vec<String>,
    /// How many objects the server has been asked to compare.
    pub comparisons: usize,
    /// The writes that fail, spelled in the same way.
    pub refused: Vec<String>,
    /// Why the watches do not show an apply.
    pub lag: Option<Cause>,
    /// The agent crashes once it has made this many writes in all.
    pub crash_after: Option<usize>,
    /// Changes the other BundleDeployments as soon as a write has been made.
    pub after_write: Option<fn(&mut BTreeMap<String, BundleDeployment>)>,
    /// Whether the server takes an object, given those that exist.
    pub admit: Option<Admission>,
    /// By name, the renders that depend on what was in the cluster.
    pub renders: BTreeMap<String, Arc<Rendered>>,
}

impl Cluster {
    /// Returns `None` if the agent crashed.
    pub fn reconcile(&mut self, bundle: &str, memory: &mut Memory) -> Option<Outcome> {
        let deployment = &self.deployments[bundle].clone();
        let stored = self.inventories.get(bundle).cloned().map(Result::unwrap).unwrap_or_default();
        let mut state = State::new(Ok(stored), std::mem::take(memory));
        for _ in 0..MAX_STEPS {
            let (observed, deployments, index) = (self.observe(&state), self.deployments.clone(), self.index.clone());
            let neighbours = &Neighbours::of(bundle, &self.inventories, |name| deployments.contains_key(name));
            let others = &deployments.values().collect::<Vec<_>>();
            let context =
                BundleContext { bundle, deployment, agent: &agent(), neighbours, others, index: index.as_ref() };
            match plan(&context, &observed, &mut state, self.now) {
                Plan::Done(outcome) => {
                    *memory = state.memory;
                    return Some(*outcome);
                }
                Plan::Act(actions) => {
                    for action in actions {
                        let result = self.execute(&action, &context, &state);
                        if self.crash_after.is_some_and(|limit| self.writes.len() >= limit) {
                            return None;
                        }
                        if !state.record(action, result) {
                            break;
                        }
                    }
                }
            }
        }
        unreachable!("the reconcile does not end: {:?}", self.writes);
    }

    fn observe(&self, state: &State) -> Observed {
        let live = |id: &ObjectId| Some((id.clone(), Live::of(id, self.objects.get(id)?.clone()).into()));
        Observed {
            kinds: state.objects().map(|(_, kind)| (kind.clone(), kind.0)).collect(),
            live: state.objects().filter_map(|(id, _)| live(id)).collect(),
            has_render: !state.inventory.render.is_empty(),
            ..Observed::default()
        }
    }

    fn execute(&mut self, action: &Action, context: &BundleContext<'_>, state: &State) -> Result<Reply, Cause> {
        let (bundle, spec) = (context.bundle, &context.deployment.spec);
        let render = |text: &str| -> Result<Arc<Rendered>, Cause> {
            let rendered =
                from_raw(&files(&[("m.yaml", text)])).and_then(|raw| raw.finish(bundle, &spec.options, &served()));
            rendered.map(Arc::new).map_err(|error| Cause::new(Reason::RenderFailed, error))
        };
        Ok(match action {
            Action::Read(_, objects) => {
                Reply::Objects(objects.iter().map(|it| Ok(self.objects.get(&it.into()).cloned())).collect())
            }
            Action::ReadInputs => Reply::Inputs(Some(Inputs::default())),
            Action::Render => {
                let (name, is_upgrade) = (spec.deployment_id.clone(), state.inventory.revision > 0);
                let mut rendered = render(&name)?;
                let configuration = Configuration::of(&rendered, &spec.options);
                if !configuration.objects().is_empty() {
                    configuration.apply(Arc::make_mut(&mut rendered), &state.inventory, &self.objects);
                    if let Some(running) = self.renders.get(&state.inventory.render) {
                        Arc::make_mut(&mut rendered).keep_superseded(running, &state.inventory);
                    }
                    self.renders.insert(name.clone(), rendered.clone());
                }
                Reply::NewRender(Render::Objects { rendered, name, is_upgrade })
            }
            Action::ReadRender(name) => {
                Reply::StoredRender(self.renders.get(name).cloned().map_or_else(|| render(name), Ok)?)
            }
            Action::ReadExcerpt(name, objects) => {
                let rendered = self.renders.get(name).cloned().map_or_else(|| render(name), Ok)?;
                Reply::StoredRender(
                    Rendered::excerpt(&serde_json::to_vec(&*rendered).unwrap(), objects).unwrap().into(),
                )
            }
            Action::ReadImpact { .. } => Reply::Impact(Box::default()),
            Action::SaveInventory => {
                self.write("save".into())?;
                self.inventories.insert(bundle.into(), Ok(state.inventory.clone().into()));
                Reply::Done
            }
            Action::DeleteInventory => {
                self.write("forget".into())?;
                self.inventories.remove(bundle);
                Reply::Done
            }
            Action::RemoveFinalizer => {
                self.write("finalize".into())?;
                self.deployments.remove(bundle);
                Reply::Done
            }
            Action::Apply(batch) => Reply::Written {
                results: batch.writes().map(|(it, _)| self.apply(it, context, &batch.overrides)).collect(),
                lag: self.lag.clone(),
            },
            Action::DryRun(manifest) => self.check(manifest).map(|()| Reply::Done)?,
            Action::ApplyHook { manifest, .. } => Reply::Hook(self.store("run", manifest)?),
            Action::Delete { permits, .. } => {
                let mut delete =
                    |id: &ObjectId| self.write(format!("delete {}", id.name)).map(|()| drop(self.objects.remove(id)));
                Reply::Deleted(permits.iter().map(|(permit, _)| delete(&permit.id)).collect())
            }
            Action::Compare { subjects, rendered } => {
                self.comparisons += subjects.len();
                let answers = subjects.iter().map(|subject| {
                    let Some(live) = &subject.live else { return Ok(Answer::Missing) };
                    let prediction = as_stored(subject.manifest_in(rendered.as_ref().unwrap()).unwrap());
                    let (mask, object) = (state.inventory.mask(&subject.id), &self.objects[&subject.id]);
                    let drift = Drift::predicted(mask, object, &prediction, &IgnoreRule::default());
                    Ok(Answer::Compared(Comparison { desired: subject.entry.desired, live: live.whole, drift }))
                });
                Reply::Compared(answers.collect())
            }
            _ => Reply::Done,
        })
    }

    fn apply(&mut self, manifest: &Manifest, context: &BundleContext<'_>, overrides: &[String]) -> Written {
        let claimant =
            Claimant::new(context.bundle, &context.deployment.spec.options, context.neighbours).overriding(overrides);
        if let Some(Err(denial)) = self.objects.get(&manifest.id).map(|live| claimant.claim(manifest, live)) {
            if manifest.is_create_only() {
                return Written::Skipped(None);
            }
            return Written::Denied(denial);
        }
        if self.objects.get(&manifest.id).is_some_and(|live| manifest.leaves_alone(live)) {
            return Written::Skipped(Some(String::new()));
        }
        self.store("apply", manifest)
            .map_or_else(Written::Failed, |it| Written::Applied(Live::of(&manifest.id, it).into()))
    }

    fn check(&self, manifest: &Manifest) -> Result<(), Cause> {
        self.admit.map_or(Ok(()), |admit| admit(&self.objects, manifest))
    }

    fn store(&mut self, verb: &str, manifest: &Manifest) -> Result<Value, Cause> {
        self.check(manifest)?;
        self.write(format!("{verb} {}", manifest.id.name))?;
        let mut object = as_stored(manifest);
        // A controller has counted generations, and has yet to see this one.
        if let Some(before) = self.objects.get(&manifest.id).filter(|it| it["metadata"]["generation"].is_i64()) {
            object["metadata"]["generation"] = json!(before["metadata"]["generation"].as_i64().unwrap() + 1);
            object["status"] = before["status"].clone();
        }
        self.objects.insert(manifest.id.clone(), object.clone());
        Ok(object)
    }

    fn write(&mut self, what: String) -> Result<(), Cause> {
        if self.refused.contains(&what) {
            return Err(Cause::new(Reason::Refused, format!("no {what}")));
        }
        self.writes.push(what);
        self.after_write.iter().for_each(|change| change(&mut self.deployments));
        Ok(())
    }

    /// Makes a text the version of a bundle.
    pub fn push(&mut self, bundle: &str, text: &str) -> &mut BundleDeployment {
        let deployment =
            self.deployments.entry(bundle.into()).or_insert_with(|| BundleDeployment::blank("cluster", bundle));
        *deployment.metadata.generation.get_or_insert(0) += 1;
        (deployment.spec.deployment_id, deployment.spec.staged_deployment_id) = (text.into(), text.into());
        deployment
    }
}

fn as_stored(manifest: &Manifest) -> Value {
    let mut object = manifest.body.clone();
    object["metadata"]["managedFields"] =
        json!([{"manager": "ballast", "operation": "Apply", "fieldsV1": {"f:data": {}}}]);
    object
}
