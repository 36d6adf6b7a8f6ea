//! The revisions of a Rollout, each with its traffic and its pods.

use itertools::Itertools;
use kube_core::ResourceExt;
use serde_json::Value;

use crate::{
    api::{BundleDeployment, Load, Rollout, keys},
    explain::{Lineage, ResourceTree},
    object::Lookup,
    rollout::{Set, objects, pods_needed},
};

/// What is kept of a ReplicaSet.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaSetSummary {
    /// The UID of its owner, unless it is being deleted.
    owner: Option<String>,
    set: Set,
    images: Vec<String>,
}

impl ReplicaSetSummary {
    pub fn of(object: &Value) -> Self {
        let owner = Lineage::of(object).owner.filter(|_| object.text("/metadata/deletionTimestamp").is_empty());
        let images = object.items("/spec/template/spec/containers").iter().map(|it| it.text("/image").into());
        Self { owner: owner.map(|link| link.uid), set: objects::read_set(object), images: images.collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Role {
    Stable,
    Canary,
    /// Takes the place of the canary under blue-green.
    New,
    Old,
}

/// One ReplicaSet of a Rollout.
pub struct Revision {
    pub set: Set,
    pub role: Role,
    /// Its share of the traffic. `None` if the Rollout has no route.
    pub load: Option<Load>,
    /// That share in percent. With no route, the available pods share the traffic evenly.
    pub percent: i64,
    /// The available pods that its share of a route needs.
    pub needed: Option<i64>,
    pub images: Vec<String>,
}

impl<'a> ResourceTree<'a> {
    /// The BundleDeployment of this cluster that a Rollout belongs to.
    pub fn deployer_of(&self, rollout: &Rollout) -> Option<&'a BundleDeployment> {
        let owner = rollout.labels().get(keys::OWNER)?;
        self.deployments.iter().copied().find(|it| it.metadata.name.as_ref() == Some(owner) && self.is_local(it))
    }

    /// Whether a Rollout's messages and values may come from a Secret: its bundle read one, or cannot be seen.
    pub fn may_be_sensitive(&self, rollout: &Rollout) -> bool {
        rollout.labels().contains_key(keys::OWNER)
            && self.deployer_of(rollout).is_none_or(BundleDeployment::may_be_sensitive)
    }
}

impl Revision {
    /// The stable revision, the canary, and any other that still has pods. The newest is first.
    pub fn all_of<'a>(rollout: &Rollout, sets: impl IntoIterator<Item = &'a ReplicaSetSummary>) -> Vec<Self> {
        let status = rollout.status.clone().unwrap_or_default();
        let own = sets.into_iter().filter(|it| it.owner == rollout.metadata.uid).collect_vec();
        let routing = rollout.spec_in_force().strategy.canary.as_ref().and_then(|it| it.traffic_routing.as_ref());
        let full = routing.and_then(|it| it.max_traffic_weight).unwrap_or(100).max(1);
        let available = own.iter().map(|it| it.set.available).sum::<i64>().max(1);
        let revisions = own.into_iter().cloned().filter_map(|ReplicaSetSummary { set, images, .. }| {
            let role = match &set.hash {
                hash if *hash == status.stable_rs => Role::Stable,
                hash if *hash == status.current_pod_hash && rollout.spec.strategy.blue_green.is_some() => Role::New,
                hash if *hash == status.current_pod_hash => Role::Canary,
                _ if set.size + set.pods > 0 => Role::Old,
                _ => return None,
            };
            let recorded = status.canary.revisions.iter().find(|revision| revision.pod_template_hash == set.hash);
            let load = status.canary.weights.as_ref().map(|_| recorded.map(|it| it.load.clone()).unwrap_or_default());
            let (part, whole) =
                load.as_ref().map_or((set.available, available), |load| (load.weight.clamp(0, full), full));
            let percent = part.saturating_mul(100).saturating_add(whole / 2) / whole;
            let needed = load.is_some().then(|| pods_needed(status.desired_replicas, part, full));
            Some(Self { set, role, load, percent, needed, images })
        });
        revisions.sorted_by_key(|revision| -revision.set.revision).collect()
    }
}
