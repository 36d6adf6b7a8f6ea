//! What the writes of a push change about the server's answers. A dry run sees none of those writes, so it may refuse
//! an object that the push would get through.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    cause::{Cause, Reason},
    deploy::Exclusive,
    manifest::Manifest,
    object::ObjectId,
};

#[derive(Default)]
pub struct Relief {
    /// What objects give up, and none has taken yet.
    freed: BTreeSet<Exclusive>,
    /// The admission policies that change or go, as they are now.
    policies: Vec<Value>,
    /// The webhook configurations whose bundle changes a workload or a Service, which may be their backend.
    revived: Vec<Value>,
    /// How many objects go, by kind and namespace. Each makes room for one in a quota.
    room: BTreeMap<(String, String), usize>,
}

fn quota_of(id: &ObjectId) -> (String, String) {
    (id.kind.clone(), id.namespace.clone())
}

impl Relief {
    /// Whether a write of this object can bear on another's ports, hosts or admission.
    pub fn may_come_from(id: &ObjectId) -> bool {
        Exclusive::can_be_held_by(id) || id.is_admission_policy()
    }

    /// An object is null before it is created, and after it is deleted.
    pub fn note_write(&mut self, id: &ObjectId, before: &Value, after: &Value) {
        let kept = Exclusive::all_of(id, after);
        self.freed.extend(Exclusive::all_of(id, before));
        self.freed.retain(|it| !kept.contains(it));
        if id.is_admission_policy() && !before.is_null() {
            self.policies.push(before.clone());
        }
        if after.is_null() {
            *self.room.entry(quota_of(id)).or_default() += 1;
        }
    }

    /// Notes that the bundle with these objects changes one that may serve its webhooks.
    pub fn note_backend_change(&mut self, objects: &[Manifest]) {
        self.revived.extend(objects.iter().filter(|it| it.id.is_admission_policy()).map(|it| it.body.clone()));
    }

    /// The manifest for another dry run, which does not ask for what will be free.
    pub fn for_retry(&self, manifest: &Manifest) -> Manifest {
        Exclusive::without(manifest, &self.freed)
    }

    /// Whether the push may remove the cause of an object's refusal. If that takes room in a quota, it is used up.
    pub fn removes(&mut self, id: &ObjectId, cause: &Cause) -> bool {
        let is_by_any = |policies: &[Value]| policies.iter().any(|policy| cause.is_refusal_by(policy));
        match (cause.reason, self.room.get_mut(&quota_of(id))) {
            (Reason::Denied, _) => is_by_any(&self.policies),
            (Reason::WebhookUnavailable, _) => is_by_any(&self.policies) || is_by_any(&self.revived),
            (Reason::QuotaFull, Some(room @ 1..)) => {
                *room -= 1;
                true
            }
            _ => false,
        }
    }
}
