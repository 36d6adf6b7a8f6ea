//! Carries out the planner's writes.

use std::time::Duration;

use bundle_model::{
    api::{AnalysisRun, HeaderRoute, Rollout, TrafficObject},
    object::{Lookup, set},
    rollout::{InForce, Policy, Write, objects, steering},
};
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::{Resource, ResourceExt};
use serde_json::Value;
use tracing::debug;

use super::{MANAGER, RolloutController, observe::Observations};
use crate::runtime::client::{ApiError, Endpoint, Key};

const EVICTION_RETRY: Duration = Duration::from_secs(10);

type Edit<'a> = &'a (dyn Fn(&mut Value) + Sync);

impl RolloutController {
    /// Returns how soon to plan again.
    pub(super) async fn execute(
        &self,
        InForce { rollout, policy, .. }: &InForce<'_>,
        observations: &Observations,
        write: &Write,
    ) -> Result<Duration, ApiError> {
        let rollout: &Rollout = rollout;
        let Key { namespace, name } = Key::of(rollout);
        debug!(rollout = %Key::of(rollout), ?write);
        let (sets, runs) = (self.kube.endpoint::<ReplicaSet>(), &self.analysis.runs);
        let edit_set = async |hash: &String, edit: Edit<'_>| rewrite(&sets, observations.sets.get(hash), edit).await;
        match write {
            Write::Create { hash, revision } => drop(sets.create(&objects::new_set(rollout, hash, *revision)).await?),
            Write::Revise { hash, revision } => {
                edit_set(hash, &|live| objects::revise(live, rollout, *revision)).await?;
            }
            Write::Scale { hash, size } => edit_set(hash, &|live| set(live, &["spec", "replicas"], *size)).await?,
            Write::Delete { hash } => {
                if let Some(live) = observations.sets.get(hash) {
                    delete(&sets, live).await?;
                }
            }
            Write::Label { hash, metadata } => {
                edit_set(hash, &|live| objects::relabel(live, metadata)).await?;
                let own = observations.pods.iter().filter(|pod| pod.label(objects::HASH) == Some(hash));
                for pod in own.filter(|pod| objects::pod_metadata(pod).as_ref() != Some(metadata)) {
                    let patch = objects::relabelling(pod, metadata);
                    self.kube.endpoint::<Pod>().merge_patch(&Key::of_json(pod), &patch).await?;
                }
            }
            Write::Select { side, hash } => {
                let Some(pods) = observations.sets.get(hash) else { return Ok(Duration::ZERO) };
                for selector in policy.selectors(*side) {
                    let (object, edit) = (selector.object(), |live: &mut Value| selector.select(live, rollout, pods));
                    rewrite(&self.endpoint_of(object.kind), observations.steered.get(&object), &edit).await?;
                }
            }
            Write::Route { weight } => {
                self.write_routes(rollout, policy, observations, (*weight, &observations.observed.headers)).await?;
            }
            Write::Headers(headers) => {
                self.write_routes(rollout, policy, observations, (observations.observed.route.weight, headers)).await?;
            }
            Write::Cleanup(object) => {
                if let Some(live) = observations.steered.get(object) {
                    self.release_object(object, live, rollout).await?;
                }
            }
            Write::ScaleWorkload { size } => {
                if let Some((endpoint, workload)) = &observations.workload {
                    rewrite(endpoint, Some(workload), &|live| set(live, &["spec", "replicas"], *size)).await?;
                }
            }
            Write::Evict { pod } => match self.kube.endpoint::<Pod>().evict(&Key::new(namespace, pod)).await {
                Err(error) if error.code() == Some(429) => return Ok(EVICTION_RETRY),
                result => result?,
            },
            Write::StartAnalysis { name: run_name, step } => {
                if let Some(spec) = observations.analyses.get(step) {
                    let mut run = AnalysisRun::new(run_name, spec.clone());
                    run.metadata.namespace = Some(namespace);
                    run.owner_references_mut().extend(rollout.controller_owner_ref(&()));
                    run.labels_mut().insert(objects::ROLLOUT.into(), name.clone());
                    runs.create(&run).await?;
                }
            }
            Write::SuspendAnalysis { name, suspend } => {
                runs.change(&Key::new(namespace, name), |run| run.spec.suspend = *suspend).await?;
            }
            Write::StopAnalysis { name } => {
                runs.change(&Key::new(namespace, name), |run| run.spec.terminate = true).await?;
            }
            Write::DeleteAnalysis { name } => {
                if let Some(run) = runs.get(&Key::new(namespace, name)) {
                    runs.delete(&run).await?;
                }
            }
        }
        Ok(Duration::ZERO)
    }

    async fn write_routes(
        &self,
        rollout: &Rollout,
        policy: &Policy,
        observations: &Observations,
        wanted: (i64, &[HeaderRoute]),
    ) -> Result<(), ApiError> {
        let changes = steering::route_changes(rollout, policy.routes(), wanted, &|it| observations.steered.get(it));
        // One route that is refused must not keep an abort from the others.
        let mut result = Ok(());
        for (object, changed) in changes {
            let endpoint = self.endpoint_of(object.kind);
            result = result.and(if observations.steered.contains_key(&object) {
                endpoint.replace(&changed, MANAGER).await.map(drop)
            } else {
                endpoint.create(&changed).await.map(drop)
            });
        }
        result
    }

    /// Gives a steered object back, or deletes one that the Rollout made.
    pub(super) async fn release_object(
        &self,
        object: &TrafficObject,
        live: &Value,
        rollout: &Rollout,
    ) -> Result<(), ApiError> {
        let endpoint = self.endpoint_of(object.kind);
        match steering::released(live, rollout) {
            Some(released) => endpoint.replace(&released, MANAGER).await.map(drop),
            None => delete(&endpoint, live).await,
        }
    }
}

/// Deletes an object, on condition that it is still the version that was read.
async fn delete(endpoint: &Endpoint, live: &Value) -> Result<(), ApiError> {
    let version = live.text("/metadata/resourceVersion");
    endpoint.delete(&Key::of_json(live), live.text("/metadata/uid"), Some(version)).await
}

/// Replaces an object with an edited copy, on condition that it is still the version that was read.
async fn rewrite(endpoint: &Endpoint, read: Option<&Value>, edit: Edit<'_>) -> Result<(), ApiError> {
    let Some(mut object) = read.cloned() else { return Ok(()) };
    edit(&mut object);
    endpoint.replace(&object, MANAGER).await.map(drop)
}
