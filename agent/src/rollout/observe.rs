//! Reads all that the planner needs to know about one Rollout.

use std::collections::BTreeMap;

use bundle_model::{
    analysis::run_spec,
    api::{
        AnalysisRunSpec, AnalysisTemplate, AnalysisTemplateSpec, AnalysisUse, ClusterAnalysisTemplate, Rollout,
        Steered, SteeredKind,
    },
    object::Lookup,
    rollout::{Observed, Policy, Set, Side, hash_of, objects, restart_is_due, template_digest},
};
use itertools::Itertools;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::ResourceExt;
use serde_json::Value;

use super::Steerer;
use crate::shared::{
    api::{ApiError, Key, Kube},
    store::is_deleted,
    time,
};

/// What was observed, and the objects as they were read. Writes are conditional on those versions.
#[derive(Default)]
pub struct Snapshot {
    pub observed: Observed,
    pub sets: BTreeMap<String, Value>,
    pub steered: BTreeMap<Steered, Value>,
    /// By step; `None` is the background.
    pub analyses: BTreeMap<Option<usize>, AnalysisRunSpec>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    /// The Rollout's to mend. It goes into the status.
    #[error("{0}")]
    Spec(String),
    #[error(transparent)]
    Api(#[from] ApiError),
}

fn fault(cause: &impl ToString) -> Fault {
    Fault::Spec(cause.to_string())
}

pub async fn sets_of(kube: &Kube, rollout: &Rollout) -> Result<Vec<Value>, ApiError> {
    let selector = format!("{}={}", objects::ROLLOUT, rollout.name_any());
    let mut sets = kube.endpoint::<ReplicaSet>().list(&Key::of(rollout).namespace, &selector).await?;
    sets.retain(|set| objects::is_child_of(set, rollout) && set.text("/metadata/deletionTimestamp").is_empty());
    Ok(sets)
}

impl Steerer {
    pub(super) async fn observe(&self, rollout: &Rollout, policy: &Policy) -> Result<Snapshot, ApiError> {
        let mut snapshot = Snapshot::default();
        let read = async {
            self.read_analyses(rollout, &mut snapshot).await?;
            self.read_steered(rollout, policy, &mut snapshot).await?;
            // Last, since pods are what may change by the time of the write.
            self.read_sets(rollout, &mut snapshot).await
        };
        match read.await {
            Err(Fault::Api(error)) => return Err(error),
            result => snapshot.observed.fault = result.err().map(|fault| fault.to_string()),
        }
        Ok(snapshot)
    }

    async fn read_sets(&self, rollout: &Rollout, snapshot: &mut Snapshot) -> Result<(), Fault> {
        let observed = &mut snapshot.observed;
        for object in sets_of(&self.kube, rollout).await? {
            let set = objects::read_set(&object);
            snapshot.sets.insert(set.hash.clone(), object);
            observed.sets.push(set);
        }
        let digest = template_digest(rollout);
        if observed.sets.iter().all(|set| set.digest != digest) {
            // Only the server can say whether a pod template is valid.
            match self.kube.endpoint::<ReplicaSet>().try_create(&objects::new_set(rollout, &hash_of(rollout), 1)).await
            {
                Err(error) if error.is_conflict() => match self.own_set_named_for_template(rollout, &digest).await? {
                    Some(object) => {
                        let set = objects::read_set(&object);
                        snapshot.sets.insert(set.hash.clone(), object);
                        // Revision 0 makes the planner write our marks again.
                        observed.sets.push(Set { revision: 0, ..set });
                    }
                    None => observed.name_taken = true,
                },
                Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                    return Err(fault(
                        &error.rejection().map_or_else(|| error.to_string(), |rejection| rejection.describe()),
                    ));
                }
                other => other?,
            }
        }
        if restart_is_due(rollout, time()) {
            let selector = format!("{} in ({})", objects::HASH, snapshot.sets.keys().join(","));
            let pods = self.kube.endpoint::<Pod>().list(&Key::of(rollout).namespace, &selector).await?;
            let is_ours = |pod: &&Value| {
                snapshot.sets.values().any(|set| pod["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"])
            };
            observed.pods = Some(pods.iter().filter(is_ours).filter_map(objects::read_pod).collect());
        }
        Ok(())
    }

    /// The same owner and the same template is an earlier create of ours that the list did not show. Anything else is a collision.
    async fn own_set_named_for_template(&self, rollout: &Rollout, digest: &str) -> Result<Option<Value>, ApiError> {
        let key = Key::new(Key::of(rollout).namespace, objects::set_name(rollout, &hash_of(rollout)));
        let is_ours = |set: &Value| {
            objects::is_child_of(set, rollout)
                && objects::read_set(set).digest == digest
                && set.text("/metadata/deletionTimestamp").is_empty()
        };
        Ok(self.kube.endpoint::<ReplicaSet>().get(&key).await?.filter(is_ours))
    }

    async fn read_steered(&self, rollout: &Rollout, policy: &Policy, snapshot: &mut Snapshot) -> Result<(), Fault> {
        let (Key { namespace, name }, wanted) = (Key::of(rollout), policy.steered());
        let recorded = rollout.status.iter().flat_map(|status| &status.canary.steered);
        snapshot.steered = self.read_marked(rollout, recorded.filter(|object| !wanted.contains(object))).await?;
        let observed = &mut snapshot.observed;
        observed.leftovers = snapshot.steered.keys().cloned().collect();

        for object in wanted {
            let endpoint = self.endpoint_of(object.kind);
            let live = endpoint.get(&Key::new(&namespace, &object.name)).await?;
            let live =
                live.ok_or_else(|| fault(&format!("the {} {} does not exist", endpoint.resource.kind, object.name)))?;
            self.ensure_watch(object.kind);
            if let Some(route) = policy.route.as_ref().filter(|_| object.kind != SteeredKind::Service) {
                observed.route = route.read(&live).map_err(|missing| fault(&missing))?;
                let is_marked = objects::is_marked_for(&live, &name, route);
                observed.route.exact &= is_marked;
                // Marked for other Services, whose backends must be given back their weights first.
                observed.leftovers.extend((!is_marked && objects::is_steered_by(&live, &name)).then(|| object.clone()));
            } else {
                objects::unfit_service(&live, rollout).map_or(Ok(()), |cause| Err(Fault::Spec(cause)))?;
                let is_stable = policy.stable_service.as_ref() == Some(&object.name);
                let selects = if is_stable { &mut observed.stable_selects } else { &mut observed.canary_selects };
                *selects = objects::selected_hash(&live).map(Into::into);
                if selects.is_some() && !objects::is_steered_by(&live, &name) {
                    observed.unmarked = Some(if is_stable { Side::Stable } else { Side::Canary });
                }
            }
            snapshot.steered.insert(object, live);
        }
        Ok(())
    }

    /// Those of some objects that carry this Rollout's mark.
    pub(super) async fn read_marked(
        &self,
        rollout: &Rollout,
        candidates: impl Iterator<Item = &Steered>,
    ) -> Result<BTreeMap<Steered, Value>, ApiError> {
        let Key { namespace, name } = Key::of(rollout);
        let mut marked = BTreeMap::new();
        for object in candidates {
            let live = self.endpoint_of(object.kind).get(&Key::new(&namespace, &object.name)).await?;
            marked.extend(live.filter(|live| objects::is_steered_by(live, &name)).map(|live| (object.clone(), live)));
        }
        Ok(marked)
    }

    async fn read_analyses(&self, rollout: &Rollout, snapshot: &mut Snapshot) -> Result<(), Fault> {
        let uid = rollout.uid().unwrap_or_default();
        let mut runs = self
            .analyst
            .runs
            .select(|_, run| run.owner_references().iter().any(|owner| owner.uid == uid) && !is_deleted(run));
        runs.sort_by_key(|run| run.creation_timestamp());
        snapshot.observed.runs = runs.iter().map(|run| run.as_ref().into()).collect();

        // An abort needs no template, and a missing one must not stand in its way.
        let canary = rollout
            .spec
            .strategy
            .canary
            .as_ref()
            .filter(|_| !rollout.status.as_ref().is_some_and(|status| status.abort));
        let Some(canary) = canary else { return Ok(()) };
        let steps =
            canary.steps.iter().enumerate().filter_map(|(index, step)| Some((Some(index), step.analysis.as_ref()?)));
        for (step, using) in steps.chain(canary.analysis.iter().map(|using| (None, using))).collect_vec() {
            let (spec, checks) =
                run_spec(rollout, using, &self.templates(rollout, using).await?).map_err(|error| fault(&error))?;
            for check in checks {
                if step.is_some() && !check.ends() {
                    return Err(fault(&format!(
                        "metric {} has no count, so the step that uses it would never end",
                        check.name
                    )));
                }
                let forbidden = check.probe.request().and_then(|request| self.analyst.http.forbids(&request.url));
                forbidden.map_or(Ok(()), |cause| Err(fault(&format!("metric {}: {cause}", check.name))))?;
            }
            snapshot.analyses.insert(step, spec);
        }
        Ok(())
    }

    async fn templates(&self, rollout: &Rollout, using: &AnalysisUse) -> Result<Vec<AnalysisTemplateSpec>, Fault> {
        let mut templates = Vec::new();
        for reference in &using.templates {
            let (endpoint, namespace) = if reference.cluster_scope {
                (self.kube.endpoint::<ClusterAnalysisTemplate>(), String::new())
            } else {
                (self.kube.endpoint::<AnalysisTemplate>(), Key::of(rollout).namespace)
            };
            let found = endpoint.get(&Key::new(namespace, &reference.template_name)).await?;
            let mut found = found.ok_or_else(|| {
                fault(&format!("the {} {} does not exist", endpoint.resource.kind, reference.template_name))
            })?;
            templates.push(serde_json::from_value(found["spec"].take()).map_err(|error| fault(&error))?);
        }
        Ok(templates)
    }
}
