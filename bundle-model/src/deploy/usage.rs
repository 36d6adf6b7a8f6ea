//! Which of the objects that are about to be pruned are still in use: by a pod, or by a revision that may start one.
//!
//! A [`Usage`] is told what is sought, and then shown the workloads one at a time, so that no list is held whole.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    binding::{RBAC, accounts_of, role_of},
    owners_of,
    pod_needs::{can_be_needed, needs_of},
    stateful_set,
};
use crate::{
    api::{ResourceRef, Time, is_zero, keys},
    manifest::Manifest,
    object::{Lookup, ObjectId, group_of},
    rollout::objects::HASH,
};

/// API version, kind and plural, with each owner before what it owns. Workloads must be added in this order.
pub const WORKLOAD_KINDS: [(&str, &str, &str); 11] = [
    ("apps/v1", "Deployment", "deployments"),
    ("apps/v1", "StatefulSet", "statefulsets"),
    ("apps/v1", "DaemonSet", "daemonsets"),
    ("ballast.dev/v1alpha1", "Rollout", "rollouts"),
    ("argoproj.io/v1alpha1", "Rollout", "rollouts"),
    ("batch/v1", "CronJob", "cronjobs"),
    ("batch/v1", "Job", "jobs"),
    ("v1", "ReplicationController", "replicationcontrollers"),
    ("apps/v1", "ReplicaSet", "replicasets"),
    ("apps/v1", "ControllerRevision", "controllerrevisions"),
    ("v1", "Pod", "pods"),
];

/// What keeps an object in use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Consumer {
    pub object: ResourceRef,
    /// It has no owner and is not being deleted, so it will not go by itself.
    pub is_lasting: bool,
    /// The bundle that deployed it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub bundle: Option<String>,
}

impl Consumer {
    pub(super) fn lasting(object: &ResourceRef) -> Self {
        Self { object: object.clone(), is_lasting: true, bundle: None }
    }
}

#[derive(Default)]
pub struct Usage {
    /// For each object that a pod may refer to, the objects that then stay.
    sought: BTreeMap<ObjectId, BTreeSet<ObjectId>>,
    /// The same for ConfigMaps and Secrets that a controller made: the objects that own them stay.
    generated: BTreeMap<ObjectId, BTreeSet<ObjectId>>,
    consumers: BTreeMap<ObjectId, Consumer>,
    /// The workloads that are being pruned too.
    leaving: BTreeSet<ObjectId>,
    /// The UIDs of the workloads that no operator made, and that stay.
    declared: BTreeSet<String>,
    /// The revisions that may be scaled up though they have no pod: by the UID of their owner, a hash or a name.
    stable_revisions: BTreeSet<(String, String)>,
}

impl Usage {
    pub fn seek(&mut self, id: &ObjectId) {
        if can_be_needed(id) {
            self.sought.entry(id.clone()).or_default().insert(id.clone());
        }
    }

    pub fn is_binding(id: &ObjectId) -> bool {
        matches!(id.group_kind(), (RBAC, "RoleBinding" | "ClusterRoleBinding"))
    }

    /// Keeps a binding and its role for as long as a sought account that it binds. Rights that are taken from
    /// an account which stays in Git are meant to end, and are not kept.
    pub fn seek_binding(&mut self, id: &ObjectId, binding: &Value) {
        for account in accounts_of(id, binding) {
            if let Some(held) = self.sought.get_mut(&account) {
                held.extend([id.clone(), role_of(id, binding)]);
            }
        }
    }

    /// Keeps an object, such as an ExternalSecret, for as long as a ConfigMap or Secret that it owns is in use.
    pub fn seek_generated(&mut self, generated: ObjectId, owner: &ObjectId) {
        self.generated.entry(generated).or_default().insert(owner.clone());
    }

    /// Keeps a PersistentVolume for as long as the claim that it is bound to.
    pub fn seek_volume(&mut self, id: &ObjectId, volume: &Value) {
        let (namespace, name) = (volume.text("/spec/claimRef/namespace"), volume.text("/spec/claimRef/name"));
        let claim = ObjectId::new("", "PersistentVolumeClaim", namespace, name);
        match self.sought.get_mut(&claim) {
            _ if volume.text("/status/phase") != "Bound" => {}
            Some(held) => drop(held.insert(id.clone())),
            None => self.add_known(id, &Consumer::lasting(&claim.reference("v1"))),
        }
    }

    /// Notes a workload that is pruned at a later stage. It keeps no custom resource, which must go before its operator.
    pub fn add_leaving(&mut self, id: &ObjectId) {
        self.leaving.insert(id.clone());
    }

    /// The namespaces whose workloads must be added. The empty one stands for all.
    pub fn namespaces(&self) -> BTreeSet<String> {
        let all: BTreeSet<String> =
            self.sought.keys().chain(self.generated.keys()).map(|id| id.namespace.clone()).collect();
        if all.contains("") { [String::new()].into() } else { all }
    }

    /// Adds an object that Git wants, which may be a workload of a kind that is not listed.
    pub fn add_manifest(&mut self, manifest: &Manifest) {
        if manifest.id.group_kind() != ("batch", "Job") {
            self.note(&manifest.id, manifest.api_version(), &manifest.body, true);
        }
    }

    /// Adds a live object of one of the [`WORKLOAD_KINDS`].
    pub fn add_workload(&mut self, api_version: &str, kind: &str, object: &Value, now: Time) {
        let name = object.text("/metadata/name");
        let id = ObjectId::new(group_of(api_version), kind, object.text("/metadata/namespace"), name);
        let (uid, owners) = (object.text("/metadata/uid"), owners_of(object));
        let is_declared = !self.leaving.contains(&id) && owners.iter().all(|owner| self.declared.contains(&owner.uid));
        if is_declared && kind != "Pod" {
            self.declared.insert(uid.into());
        }
        let stable = ["/status/stableRS", "/status/currentRevision"].map(|field| object.text(field));
        self.stable_revisions.extend(stable.into_iter().filter(|it| !it.is_empty()).map(|it| (uid.into(), it.into())));

        let is_stable = |revision: &str| {
            owners.iter().any(|owner| self.stable_revisions.contains(&(owner.uid.clone(), revision.into())))
        };
        let has_ended = |condition: &Value| {
            matches!(condition.text("/type"), "Complete" | "Failed") && condition["status"] == "True"
        };
        let may_run_pods = match kind {
            "Pod" => !matches!(object.text("/status/phase"), "Succeeded" | "Failed"),
            "Job" => !object.items("/status/conditions").iter().any(has_ended),
            "ControllerRevision" => is_stable(name),
            "ReplicaSet" => {
                owners.is_empty()
                    || object.integer("/spec/replicas") != Some(0)
                    || object.label(HASH).is_some_and(is_stable)
            }
            _ => true,
        };
        // A pod's time of deletion is the end of its grace period. One on a dead node stays long after that.
        let is_gone = Time::parse(object.text("/metadata/deletionTimestamp")).is_some_and(|deleted| deleted <= now);
        if may_run_pods && !is_gone {
            self.note(&id, api_version, object, is_declared);
        }
    }

    /// Records an object as the consumer of what its pods need.
    /// An operator's own pods do not keep the resource that they were made for, or it could never be deleted.
    fn note(&mut self, id: &ObjectId, api_version: &str, object: &Value, is_declared: bool) {
        let is_lasting = object.items("/metadata/ownerReferences").is_empty()
            && object.text("/metadata/deletionTimestamp").is_empty();
        let bundle = object.label(keys::OWNER).map(Into::into);
        let consumer = Consumer { object: id.reference(api_version), is_lasting, bundle };
        let mut needs = needs_of(&id.namespace, object);
        if id.kind == "StatefulSet" {
            needs.extend(self.sought.keys().filter(|claim| stateful_set::may_use(id, object, claim)).cloned());
        }
        for need in needs {
            let generators = self.generated.get(&need).filter(|_| is_declared);
            for held in self.sought.get(&need).into_iter().chain(generators).flatten() {
                if self.consumers.get(held).is_none_or(|known| consumer.is_lasting && !known.is_lasting) {
                    self.consumers.insert(held.clone(), consumer.clone());
                }
            }
        }
    }

    /// Adds what an earlier check has found.
    pub fn add_known(&mut self, id: &ObjectId, consumer: &Consumer) {
        self.consumers.insert(id.clone(), consumer.clone());
    }

    /// The first lasting consumer that was added, or else the first of any. A Namespace is in use if an object in it is.
    pub fn consumer_of(&self, id: &ObjectId) -> Option<&Consumer> {
        let within = || self.consumers.iter().find(|(used, _)| id.is_namespace() && used.namespace == id.name);
        self.consumers.get(id).or_else(|| Some(within()?.1))
    }
}
