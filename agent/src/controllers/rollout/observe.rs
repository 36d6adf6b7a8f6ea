//! Reads all that the planner needs to know about one Rollout.

use std::{borrow::Cow, collections::BTreeMap};

use bundle_model::{
    analysis::{Analysis, AnalysisFault, analyses_of, templates_of},
    api::{
        AnalysisRun, AnalysisRunSpec, AnalysisTemplate, ClusterAnalysisTemplate, Rollout, TemplateRef, TrafficObject,
    },
    object::Lookup,
    rollout::{
        Faults, InForce, InvalidSpec, Observed, Policy, Set, TemplateFault, hash_of,
        marks::{Mark, STEERED},
        objects, recover_spec, restart_is_due, template_digest,
    },
};
use itertools::Itertools;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::ResourceExt;
use serde_json::Value;
use tracing::warn;

use super::{RolloutController, reader::Reader};
use crate::runtime::{
    client::{ApiError, Endpoint, Key, Kube},
    store::is_deleted,
    time,
};

/// What was observed, and the objects as they were read. Writes are conditional on those versions.
#[derive(Default)]
pub struct Observations {
    pub observed: Observed,
    pub sets: BTreeMap<String, Value>,
    pub pods: Vec<Value>,
    pub workload: Option<(Endpoint, Value)>,
    pub steered: BTreeMap<TrafficObject, Value>,
    /// By step; `None` is the background.
    pub analyses: BTreeMap<Option<usize>, AnalysisRunSpec>,
}

impl Observations {
    fn add_set(&mut self, set: Set, object: Value) {
        self.sets.insert(set.hash.clone(), object);
        self.observed.sets.push(set);
    }

    /// Records that the server failed to answer a check.
    /// That must not keep a running Rollout from an abort or a failover.
    fn leave_unchecked(&mut self, rollout: &Rollout, error: ApiError) -> Result<(), ApiError> {
        if rollout.status.as_ref().is_none_or(|status| status.stable_rs.is_empty()) {
            return Err(error);
        }
        warn!(rollout = %Key::of(rollout), code = error.code(), "cannot check its templates");
        self.observed.faults.unchecked = true;
        Ok(())
    }
}

/// Whether a ReplicaSet belongs to the Rollout, and is not being deleted.
fn is_own_set(set: &Value, rollout: &Rollout) -> bool {
    let is_owner = |reference: &Value| reference["uid"].as_str() == rollout.metadata.uid.as_deref();
    set.items("/metadata/ownerReferences").iter().any(is_owner) && set.text("/metadata/deletionTimestamp").is_empty()
}

pub async fn sets_of(kube: &Kube, rollout: &Rollout) -> Result<Vec<Value>, ApiError> {
    read_own_sets(kube, rollout, &Reader::Server).await
}

async fn read_own_sets(kube: &Kube, rollout: &Rollout, reader: &Reader) -> Result<Vec<Value>, ApiError> {
    let Key { namespace, name } = Key::of(rollout);
    let mut sets = reader.labelled(&kube.endpoint::<ReplicaSet>(), &namespace, objects::ROLLOUT, &[&name]).await?;
    sets.retain(|set| is_own_set(set, rollout));
    Ok(sets)
}

impl RolloutController {
    /// Observes by the spec that is in force. If a last valid spec has to be recovered, `rollout` gains it.
    pub(super) async fn observe(
        &self,
        rollout: &mut Cow<'_, Rollout>,
        reader: &Reader,
    ) -> Result<Observations, ApiError> {
        let mut faults = Faults::default();
        if let Some(own) = InForce::own(rollout, &faults) {
            let observations = self.read(&own, reader).await?;
            if InForce::own(rollout, &observations.observed.faults).is_some() {
                return Ok(observations);
            }
            faults = observations.observed.faults;
        }
        if let Some(status) = rollout.status.as_ref().filter(|status| status.last_valid_spec.is_none()) {
            let recovered =
                recover_spec(rollout, &self.read_marked(rollout, status.canary.steered.iter(), reader).await?);
            rollout.to_mut().status.get_or_insert_default().last_valid_spec = recovered;
        }
        let mut observations = match InForce::last_valid(rollout) {
            Some(last_valid) => self.read(&last_valid, reader).await?,
            None => Observations::default(),
        };
        observations.observed.faults = faults.or(observations.observed.faults);
        Ok(observations)
    }

    async fn read(
        &self,
        InForce { rollout, policy, .. }: &InForce<'_>,
        reader: &Reader,
    ) -> Result<Observations, ApiError> {
        let mut observations = Observations::default();
        self.read_analyses(rollout, reader, &mut observations).await?;
        self.read_steered(rollout, policy, reader, &mut observations).await?;
        // Last, since pods are what may change by the time of the write.
        self.read_sets(rollout, reader, &mut observations).await?;
        Ok(observations)
    }

    async fn read_sets(
        &self,
        rollout: &Rollout,
        reader: &Reader,
        observations: &mut Observations,
    ) -> Result<(), ApiError> {
        for object in read_own_sets(&self.kube, rollout, reader).await? {
            observations.add_set(objects::read_set(&object), object);
        }
        let digest = template_digest(rollout);
        let is_new = !rollout.awaits_workload() && observations.observed.sets.iter().all(|set| !set.is_of(&digest));
        // A plan from lists only has to show that there is work, and must not wait for a webhook.
        if is_new && matches!(reader, Reader::Server) {
            // Only the server can say whether a pod template is valid.
            match self.kube.endpoint::<ReplicaSet>().try_create(&objects::new_set(rollout, &hash_of(rollout), 1)).await
            {
                Ok(()) => {}
                Err(error) if error.is_conflict() => match self.own_set_named_for_template(rollout, &digest).await? {
                    // Revision 0 makes the planner write our marks again.
                    Some(object) => observations.add_set(Set { revision: 0, ..objects::read_set(&object) }, object),
                    None => observations.observed.name_taken = true,
                },
                Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                    let fault = TemplateFault::new(error.rejection().as_ref(), error.to_string());
                    observations.observed.faults.template = Some(fault);
                }
                Err(error) => observations.leave_unchecked(rollout, error)?,
            }
        }
        self.read_pods(rollout, reader, observations).await
    }

    /// Pods are read only for a restart, or to keep their metadata.
    async fn read_pods(
        &self,
        rollout: &Rollout,
        reader: &Reader,
        observations: &mut Observations,
    ) -> Result<(), ApiError> {
        let restarts = restart_is_due(rollout, time());
        let has_metadata = rollout.spec.strategy.pod_metadata().is_some()
            || observations.observed.sets.iter().any(|set| set.pod_metadata.is_some());
        if observations.sets.is_empty() || !restarts && !has_metadata {
            return Ok(());
        }
        let (namespace, hashes) =
            (Key::of(rollout).namespace, observations.sets.keys().map(String::as_str).collect_vec());
        let mut pods = reader.labelled(&self.kube.endpoint::<Pod>(), &namespace, objects::HASH, &hashes).await?;
        let uids = observations.sets.values().map(|set| &set["metadata"]["uid"]).collect_vec();
        pods.retain(|pod| {
            uids.contains(&&pod["metadata"]["ownerReferences"][0]["uid"]) && objects::read_pod(pod).is_some()
        });
        for set in &mut observations.observed.sets {
            let mut own = pods.iter().filter(|pod| pod.label(objects::HASH) == Some(&set.hash));
            set.has_stale_pods = own.any(|pod| objects::pod_metadata(pod) != set.pod_metadata);
        }
        observations.observed.pods = restarts.then(|| pods.iter().filter_map(objects::read_pod).collect());
        observations.pods = pods;
        Ok(())
    }

    /// The ReplicaSet that has the template's name, if it has our owner and template: an earlier create that the list
    /// did not show. Any other is a name collision.
    async fn own_set_named_for_template(&self, rollout: &Rollout, digest: &str) -> Result<Option<Value>, ApiError> {
        let key = Key::new(Key::of(rollout).namespace, objects::set_name(rollout, &hash_of(rollout)));
        let is_ours = |set: &Value| is_own_set(set, rollout) && objects::read_set(set).digest == digest;
        Ok(self.kube.endpoint::<ReplicaSet>().get(&key).await?.filter(is_ours))
    }

    async fn read_steered(
        &self,
        rollout: &Rollout,
        policy: &Policy,
        reader: &Reader,
        observations: &mut Observations,
    ) -> Result<(), ApiError> {
        let (namespace, wanted) = (Key::of(rollout).namespace, policy.steered());
        let recorded = rollout.status.iter().flat_map(|status| &status.canary.steered);
        observations.steered =
            self.read_marked(rollout, recorded.filter(|object| !wanted.contains(object)), reader).await?;
        observations.observed.leftovers = observations.steered.keys().cloned().collect();
        for object in wanted {
            if let Some(live) = self.read_traffic_object(&object, &namespace, reader).await? {
                self.ensure_watch(object.kind);
                observations.steered.insert(object, live);
            }
        }
        observations.observed.read_references(rollout, policy, |object| observations.steered.get(object));
        Ok(())
    }

    /// Those of some objects that carry this Rollout's mark.
    pub(super) async fn read_marked(
        &self,
        rollout: &Rollout,
        candidates: impl Iterator<Item = &TrafficObject>,
        reader: &Reader,
    ) -> Result<BTreeMap<TrafficObject, Value>, ApiError> {
        let namespace = Key::of(rollout).namespace;
        let mut marked = BTreeMap::new();
        for object in candidates {
            let live = self.read_traffic_object(object, &namespace, reader).await?;
            marked.extend(live.filter(|live| Mark::of(live, rollout).is_some()).map(|live| (object.clone(), live)));
        }
        Ok(marked)
    }

    async fn read_traffic_object(
        &self,
        object: &TrafficObject,
        namespace: &str,
        reader: &Reader,
    ) -> Result<Option<Value>, ApiError> {
        reader
            .get(&self.endpoint_of(object.kind), &Key::new(object.namespace_or(namespace), &object.name), STEERED)
            .await
    }

    async fn read_analyses(
        &self,
        rollout: &Rollout,
        reader: &Reader,
        observations: &mut Observations,
    ) -> Result<(), ApiError> {
        let uid = rollout.uid().unwrap_or_default();
        let is_ours = |run: &AnalysisRun| run.owner_references().iter().any(|owner| owner.uid == uid);
        let mut runs = self.analysis.runs.select(|_, run| is_ours(run) && !is_deleted(run));
        runs.sort_by_key(|run| run.creation_timestamp());
        observations.observed.runs = runs.iter().map(|run| run.as_ref().into()).collect();

        let mut templates: BTreeMap<TemplateRef, Option<Value>> = BTreeMap::new();
        loop {
            let used = templates_of(rollout, |template| templates.get(template)?.as_ref());
            let Some(template) = used.into_iter().find(|template| !templates.contains_key(template)) else { break };
            let (endpoint, namespace) = if template.cluster_scope {
                (self.kube.endpoint::<ClusterAnalysisTemplate>(), String::new())
            } else {
                (self.kube.endpoint::<AnalysisTemplate>(), Key::of(rollout).namespace)
            };
            match reader.get(&endpoint, &Key::new(namespace, &template.template_name), "").await {
                Ok(found) => drop(templates.insert(template, found)),
                Err(error) => return observations.leave_unchecked(rollout, error),
            }
        }
        for analysis in analyses_of(rollout, |template| templates.get(template)?.as_ref()) {
            match analysis.and_then(|analysis| self.check_hosts(analysis)) {
                Ok(Analysis { step, spec, .. }) => drop(observations.analyses.insert(step, spec)),
                Err(fault) => _ = observations.observed.faults.analysis.get_or_insert(fault),
            }
        }
        Ok(())
    }

    fn check_hosts(&self, analysis: Analysis) -> Result<Analysis, AnalysisFault> {
        let refused = analysis.checks.iter().find_map(|check| {
            let problem = check.urls.iter().find_map(|url| self.analysis.http.forbids(url))?.to_string();
            Some(InvalidSpec { field: format!("metric {}:", check.name), problem })
        });
        refused.map_or(Ok(analysis), |invalid| Err(invalid.into()))
    }
}
