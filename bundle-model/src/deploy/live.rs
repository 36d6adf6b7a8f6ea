//! The summary of a live object that the watch cache keeps.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{fields, flux, protection::is_protected, scale_target::referenced_workload, stateful_set};
use crate::{
    api::RolloutCommand,
    api::keys,
    digest::Digest,
    object::{Lookup, ObjectId, container_statuses},
    readiness::Health,
    rollout::lint::is_rollout,
    rollout::marks::Mark,
};

/// A few hundred bytes, however large the object.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about one object")]
pub struct Live {
    pub uid: String,
    pub resource_version: String,
    pub created_at: String,
    /// The bundle whose mark it carries.
    pub owner: Option<String>,
    /// It carries an annotation that forbids deleting it.
    pub keep: bool,
    /// It carries an annotation that forbids updating it.
    pub is_unmanaged: bool,
    pub replicas: Option<i64>,
    /// Of a StatefulSet's pods.
    pub first_ordinal: i32,
    pub health: Health,
    /// What a sensitive render shows in place of `health`, if that may quote a value.
    pub health_without_quotes: Option<Box<Health>>,
    pub deleted: bool,
    /// The digest of the fields that we own: their names and values. Whoever changes one takes it from us, so this
    /// moves even when the value we gave was an empty one that the server never stored.
    pub owned: Digest,
    /// The digest of all that can affect drift. A dry run's result stays valid while this is unchanged.
    pub whole: Digest,
    /// It has fields that we may have to inherit: from a change of ours other than an apply, or from Flux or Argo CD.
    pub has_strays: bool,
    /// How many Rollouts manage this Service or route.
    pub steerers: usize,
    /// It is a Rollout that has just pointed its Service at its pods, and proxies may not have caught up.
    pub is_repointing: bool,
    /// The workload that a Rollout takes its template from.
    pub workload_ref: Option<Box<ObjectId>>,
    /// What people have told a Rollout to do.
    pub commands: Vec<RolloutCommand>,
    /// The run that made it, if it is a hook.
    pub hook_run: Option<String>,
    pub work: Work,
    /// It is a ClusterRole that a controller fills with the rules of others.
    pub is_aggregate: bool,
    /// The StorageClass of a claim that is pending, and that no pod has asked for.
    pub idle_claim_class: Option<String>,
}

/// How far a Job or a Pod has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Nothing of it runs, or it is of another kind.
    Idle,
    Running,
    Succeeded,
    Failed,
}

impl Work {
    fn of(id: &ObjectId, object: &Value, health: &Health) -> Self {
        match (id.group_kind(), object.text("/status/phase"), health) {
            (("", "Pod"), "Succeeded", _) | (("batch", "Job"), _, Health::Ready) => Self::Succeeded,
            (("", "Pod"), "Failed", _) | (("batch", "Job"), _, Health::Failed(_)) => Self::Failed,
            (("", "Pod"), _, health) if *health == Health::Ready || is_at_work(object) => Self::Running,
            (("batch", "Job"), ..) if object.integer("/status/ready") > Some(0) => Self::Running,
            _ => Self::Idle,
        }
    }
}

/// Whether any container of a pod runs, be it only an init container.
pub fn is_at_work(pod: &Value) -> bool {
    container_statuses(pod).any(|container| container["state"]["running"].is_object())
}

impl Live {
    /// The workloads that could take this one's traffic when it goes.
    pub fn successors(&self, id: &ObjectId) -> impl Iterator<Item = ObjectId> + use<> {
        id.counterpart().into_iter().chain(self.workload_ref.as_deref().cloned())
    }

    pub fn of(id: &ObjectId, object: Value) -> Self {
        let steerers = Mark::all(&object).count();
        let has_strays =
            fields::managers(&object).any(|entry| fields::is_our_update(entry) || fields::is_gitops_controller(entry));
        let health = Health::of(id, &object);
        let may_quote = !matches!(health, Health::Ready | Health::Unjudged | Health::Removing);
        let without_quotes = may_quote.then(|| Health::without_quotes(id, &object));
        Self {
            health_without_quotes: without_quotes.filter(|plain| *plain != health).map(Box::new),
            hook_run: object.annotation(keys::HOOK_RUN).map(Into::into),
            work: Work::of(id, &object, &health),
            uid: object.text("/metadata/uid").to_owned(),
            resource_version: object.text("/metadata/resourceVersion").into(),
            created_at: object.text("/metadata/creationTimestamp").into(),
            owner: object.label(keys::OWNER).map(Into::into),
            keep: is_protected(&object),
            is_unmanaged: flux::is_unmanaged(&object),
            replicas: object.integer("/spec/replicas"),
            first_ordinal: stateful_set::first_ordinal(&object).try_into().unwrap_or(0),
            health,
            deleted: !object.text("/metadata/deletionTimestamp").is_empty(),
            has_strays,
            is_aggregate: object["aggregationRule"].is_object(),
            idle_claim_class: idle_claim_class(id, &object),
            steerers,
            commands: Vec::deserialize(&object["status"]["commands"])
                .ok()
                .filter(|_| is_rollout(id))
                .unwrap_or_default(),
            workload_ref: referenced_workload(&object).map(Box::new),
            is_repointing: !object.text("/status/canary/repointedAt").is_empty(),
            owned: Digest::of(&owned_part(&object)),
            whole: Digest::of(&settings(object)),
        }
    }

    /// The object with a health message that quotes no values, if the bundle `is_sensitive`.
    pub fn masked(self: Arc<Self>, is_sensitive: bool) -> Arc<Self> {
        match self.health_without_quotes.as_deref().filter(|_| is_sensitive) {
            Some(health) => Self { health: health.clone(), ..(*self).clone() }.into(),
            None => self,
        }
    }

    /// Whether a StatefulSet has no pod for one of its claims.
    pub(super) fn is_scaled_away(&self, claim: &ObjectId) -> bool {
        let position = stateful_set::ordinal_of(claim).map(|ordinal| ordinal - i64::from(self.first_ordinal));
        position.zip(self.replicas).is_some_and(|(position, count)| !(0..count).contains(&position))
    }

    pub fn is_owned_by(&self, bundle: &str) -> bool {
        self.owner.as_deref() == Some(bundle)
    }

    pub fn is_terminating(&self) -> bool {
        self.deleted
    }
}

fn idle_claim_class(id: &ObjectId, claim: &Value) -> Option<String> {
    let is_idle = id.group_kind() == ("", "PersistentVolumeClaim")
        && claim.text("/status/phase") == "Pending"
        && claim.text("/spec/volumeName").is_empty()
        && claim.text("/metadata/deletionTimestamp").is_empty()
        && claim.annotation("volume.kubernetes.io/selected-node").is_none();
    is_idle.then(|| claim.text("/spec/storageClassName").into())
}

fn owned_part(object: &Value) -> Value {
    let fields = fields::compared(object);
    let values = if fields::is_leaf(&fields) { json!({}) } else { fields::project(object, &fields) };
    Value::Array(vec![fields, values])
}

/// The object without what changes by itself, and without what a list omits from its items.
fn settings(mut object: Value) -> Value {
    for key in ["apiVersion", "kind", "status"] {
        object.remove("", key);
    }
    for key in ["generation", "managedFields", "resourceVersion"] {
        object.remove("/metadata", key);
    }
    if object.integer("/spec/replicas").is_some() {
        object.remove("/spec", "replicas");
    }
    object
}
