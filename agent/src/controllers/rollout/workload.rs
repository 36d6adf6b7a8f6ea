//! Reads the workload that a Rollout's `workloadRef` names.

use bundle_model::api::Rollout;
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use super::{RolloutController, reader::Reader};
use crate::runtime::{
    cache::Cache,
    client::{ApiError, Endpoint, Key},
};

/// A workload has no label of ours to select on, so the generation of every one of its kind is kept.
pub fn watch_generations(endpoint: &Endpoint) -> Cache<Option<i64>> {
    let generation = |object: DynamicObject| Ok(object.metadata.generation);
    Cache::watch(&endpoint.resource.plural, endpoint.api(None), "", generation)
}

impl RolloutController {
    /// With the endpoint of its kind.
    pub(super) async fn read_workload(
        &self,
        rollout: &Rollout,
        reader: &Reader,
    ) -> Result<Option<(Endpoint, Value)>, ApiError> {
        let Some((reference, endpoint)) = rollout.spec.workload_ref.as_ref().zip(self.workload_endpoint(rollout))
        else {
            return Ok(None);
        };
        let watch = || self.queue_users_on_change(watch_generations(&endpoint));
        self.workloads.lock().entry(endpoint.resource.kind.clone()).or_insert_with(watch);
        let found = reader.get(&endpoint, &Key::new(Key::of(rollout).namespace, &reference.name), "").await?;
        Ok(found.map(|workload| (endpoint, workload)))
    }

    pub(super) fn workload_endpoint(&self, rollout: &Rollout) -> Option<Endpoint> {
        let kind = rollout.spec.workload_ref.as_ref()?.gvk().ok()?;
        Some(Endpoint { kube: self.kube.clone(), resource: ApiResource::from_gvk(&kind) })
    }

    pub(super) fn queue_users_on_change(&self, cache: Cache<Option<i64>>) -> Cache<Option<i64>> {
        let (rollouts, queue) = (self.rollouts.clone(), self.queue.clone());
        cache.on_change(move |change| {
            let names_it =
                |rollout: &Rollout| rollout.spec.workload_ref.as_ref().is_some_and(|it| it.name == change.key.name);
            for rollout in rollouts.in_namespace(&change.key.namespace).iter().filter(|it| names_it(it)) {
                queue.add(Key::of(&**rollout));
            }
        });
        cache
    }
}
