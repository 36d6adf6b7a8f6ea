//! Reads the workload that a Rollout's `workloadRef` names.

use bundle_model::api::Rollout;
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use super::RolloutController;
use crate::runtime::{
    cache::Cache,
    client::{ApiError, Endpoint, Key},
};

impl RolloutController {
    /// With the endpoint of its kind.
    pub(super) async fn read_workload(&self, rollout: &Rollout) -> Result<Option<(Endpoint, Value)>, ApiError> {
        let Some(reference) = &rollout.spec.workload_ref else { return Ok(None) };
        let Ok(kind) = reference.gvk() else { return Ok(None) };
        let endpoint = Endpoint { kube: self.kube.clone(), resource: ApiResource::from_gvk(&kind) };
        self.workloads.lock().entry(kind.kind).or_insert_with(|| self.watch_workloads(&endpoint));
        let found = endpoint.get(&Key::new(Key::of(rollout).namespace, &reference.name)).await?;
        Ok(found.map(|workload| (endpoint, workload)))
    }

    /// A workload has no label of ours to select on, so the generation of every one of its kind is kept.
    fn watch_workloads(&self, endpoint: &Endpoint) -> Cache<Option<i64>> {
        let generation = |object: DynamicObject| Ok(object.metadata.generation);
        let cache = Cache::watch(&endpoint.resource.plural, endpoint.api(None), "", generation);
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
