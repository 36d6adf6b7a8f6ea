//! A bundle's objects, down to their pods.

use std::sync::Arc;

use serde_json::Value;

use super::Health;
use crate::{
    api::ResourceRef,
    explain::{Lineage, Link, PodTrouble, may_have_pods},
    object::{Lookup, ObjectId, container_statuses},
};

/// Kubernetes cuts a long name short before it makes another from it, but keeps at least this much.
const KEPT_OF_NAME: usize = 40;

/// What is kept of a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSummary {
    pub object: ResourceRef,
    pub owner: Option<Link>,
    pub health: Health,
    pub label: &'static str,
    pub restarts: i64,
    pub containers: Vec<String>,
    pub trouble: Option<PodTrouble>,
}

impl PodSummary {
    pub fn of(pod: &Value) -> Self {
        let (phase, trouble) = (pod.text("/status/phase"), PodTrouble::of(pod));
        let (health, label) = match &trouble {
            _ if !pod.text("/metadata/deletionTimestamp").is_empty() => (Health::NotReady, "Terminating"),
            None if phase == "Succeeded" => (Health::Ready, "Completed"),
            None => (Health::Ready, "Ready"),
            Some(_) if phase == "Failed" => (Health::Failed, "Failed"),
            Some(trouble) if trouble.exit.is_some() => (Health::Failed, "Crashing"),
            Some(_) if phase == "Pending" => (Health::NotReady, "Pending"),
            Some(_) => (Health::NotReady, "Not ready"),
        };
        let containers = pod.items("/spec/initContainers").iter().chain(pod.items("/spec/containers"));
        Self {
            object: ObjectId::new("", "Pod", pod.text("/metadata/namespace"), pod.text("/metadata/name"))
                .reference("v1"),
            owner: Lineage::of(pod).owner,
            health,
            label,
            restarts: container_statuses(pod).filter_map(|it| it.integer("/restartCount")).fold(0, i64::saturating_add),
            containers: containers.map(|it| it.text("/name").into()).collect(),
            trouble,
        }
    }

    /// Whether its owners are worth reading. Built-in workloads and Rollouts name what they make after themselves.
    pub fn may_descend_from(&self, object: &ResourceRef) -> bool {
        let (id, owner) = (ObjectId::from(object), self.owner.as_ref().map_or(&self.object, |link| &link.object));
        let is_named_after = || owner.name.starts_with(&id.name[..id.name.floor_char_boundary(KEPT_OF_NAME)]);
        id.namespace == self.object.namespace
            && may_have_pods(&id)
            && (!id.is_built_in() && id.group != "ballast.dev" || is_named_after() || self.object == *object)
    }
}

/// What one object has made, and what that has made in turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Branch {
    pub object: ResourceRef,
    pub branches: Vec<Branch>,
    /// The worst is first.
    pub pods: Vec<Arc<PodSummary>>,
}

impl Branch {
    /// `owned` has pods with their owners, nearest first. Those that do not descend from the object are left out.
    pub fn of(object: &ResourceRef, owned: &[(Arc<PodSummary>, Vec<ResourceRef>)]) -> Self {
        let (mut root, id) = (Self { object: object.clone(), ..Self::default() }, ObjectId::from(object));
        for (pod, owners) in owned {
            let depth = owners.iter().position(|it| it.name == id.name && ObjectId::from(it) == id);
            if let Some(depth) = depth.or((pod.object == *object).then_some(0)) {
                root.insert(&owners[..depth], pod);
            }
        }
        root
    }

    fn insert(&mut self, owners: &[ResourceRef], pod: &Arc<PodSummary>) {
        let Some((top, below)) = owners.split_last() else {
            let place = self.pods.partition_point(|it| (it.health, &it.object.name) < (pod.health, &pod.object.name));
            return self.pods.insert(place, pod.clone());
        };
        let place = self.branches.binary_search_by(|it| it.object.cmp(top)).unwrap_or_else(|place| {
            self.branches.insert(place, Self { object: top.clone(), ..Self::default() });
            place
        });
        self.branches[place].insert(below, pod);
    }

    /// Its object, and every one below it.
    pub fn objects(&self) -> Vec<&ResourceRef> {
        let below = self.branches.iter().flat_map(Self::objects).chain(self.pods.iter().map(|pod| &pod.object));
        [&self.object].into_iter().chain(below).collect()
    }

    pub fn all_pods(&self) -> Vec<&PodSummary> {
        self.branches.iter().flat_map(Self::all_pods).chain(self.pods.iter().map(AsRef::as_ref)).collect()
    }
}
