//! The revisions of a Rollout.

use bundle_model::{
    api::{Load, Rollout},
    object::Lookup,
    rollout::{Set, objects},
};
use itertools::Itertools;

use super::Query;
use crate::{controllers::rollout::sets_of, runtime::client::ApiError};

/// One ReplicaSet of a Rollout.
pub struct Revision {
    pub set: Set,
    /// `stable`, `canary` or `old`. Under blue-green, `new` takes the place of `canary`.
    pub role: &'static str,
    /// Its share of the traffic. `None` if the Rollout has no route.
    pub load: Option<Load>,
    pub images: Vec<String>,
}

impl Query {
    /// The stable revision, the canary, and any other that still has pods. The newest is first.
    pub async fn revisions(&self, rollout: &Rollout) -> Result<Vec<Revision>, ApiError> {
        let (status, sets) = (rollout.status.clone().unwrap_or_default(), sets_of(&self.kube, rollout).await?);
        let revisions = sets.iter().filter_map(|object| {
            let set = objects::read_set(object);
            let role = match &set.hash {
                hash if *hash == status.stable_rs => "stable",
                hash if *hash == status.current_pod_hash && rollout.spec.strategy.blue_green.is_some() => "new",
                hash if *hash == status.current_pod_hash => "canary",
                _ if set.size + set.pods > 0 => "old",
                _ => return None,
            };
            let recorded = status.canary.revisions.iter().find(|revision| revision.pod_template_hash == set.hash);
            let load = status.canary.weights.as_ref().map(|_| recorded.map(|it| it.load.clone()).unwrap_or_default());
            let images = object.items("/spec/template/spec/containers").iter().map(|it| it.text("/image").into());
            Some(Revision { set, role, load, images: images.collect() })
        });
        Ok(revisions.sorted_by_key(|revision| -revision.set.revision).collect())
    }
}
