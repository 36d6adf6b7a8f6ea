//! Decides whether a deployed object may be deleted, whatever the cause.
//!
//! Only [`Deletion::decide`] makes a [`Permit`], and the
//! agent deletes nothing that it deployed without one. Which objects a prune puts forward, and when, is for [`super::plan_prune`].

use std::collections::BTreeMap;

use super::{Consumer, Contents, Live, OwnedData, Usage};
use crate::{object::ObjectId, rejection::Rejection};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeletionCause {
    /// It has left Git, its bundle is being removed, or `atomic` takes it back.
    Prune { deletes_data: bool },
    /// `deleteNamespace` asks for the Namespace with all that is in it.
    DeleteNamespace,
    /// An immutable field changed, and it is to be created again.
    Replace,
    /// A hook's deletion policy asks for it.
    Hook { deletes_data: bool },
}

#[derive(Clone, Copy)]
pub struct Deletion<'a> {
    pub id: &'a ObjectId,
    pub live: &'a Live,
    pub cause: DeletionCause,
}

/// What else in the cluster some deletions would affect.
#[derive(Default)]
pub struct Impact {
    pub usage: Usage,
    /// The data that has an owner, and would be deleted with it.
    pub owned_data: Vec<OwnedData>,
    /// See [`super::Inventory::has_secrets_of_data`].
    pub has_secrets_of_data: bool,
    /// By Namespace. One that is missing here is taken to hold data.
    pub contents: BTreeMap<String, Contents>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Delete(Permit),
    /// It is protected: it stays, and the bundle stops tracking it.
    Keep,
    /// It stays until someone asks for data to be deleted.
    RetainData,
    /// It stays until nothing refers to it.
    RetainInUse(Consumer),
}

/// Permission to delete one version of one object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Permit {
    pub id: ObjectId,
    pub uid: String,
    pub resource_version: String,
    /// To be released from it first.
    pub owned_data: Vec<OwnedData>,
}

impl Deletion<'_> {
    pub fn deletes_data(&self) -> bool {
        match self.cause {
            DeletionCause::Prune { deletes_data } | DeletionCause::Hook { deletes_data } => deletes_data,
            DeletionCause::DeleteNamespace => true,
            DeletionCause::Replace => false,
        }
    }

    /// The decision, if the object stays whatever else is in the cluster. Its [`Impact`] need not be read then.
    pub fn refusal(&self) -> Option<Decision> {
        let Self { id, live, cause } = *self;
        let holds_objects = id.is_crd() || id.is_namespace();
        let stays = match cause {
            DeletionCause::Prune { .. } | DeletionCause::DeleteNamespace => live.keep,
            // A changed Job is always a new Job. A Rollout would take its serving pods with it.
            DeletionCause::Replace => match id.group_kind() {
                ("batch", "Job") => false,
                ("ballast.dev", "Rollout") => true,
                _ => live.keep || holds_objects,
            },
            // As under Helm, a hook's own policy outranks `keep`.
            DeletionCause::Hook { .. } => holds_objects,
        };
        if stays {
            return Some(Decision::Keep);
        }
        (id.is_storage() && !self.deletes_data()).then_some(Decision::RetainData)
    }

    /// Whether [`Impact::usage`] bears on it. What is replaced, or made by a hook, comes back under the same name.
    pub fn depends_on_usage(&self) -> bool {
        matches!(self.cause, DeletionCause::Prune { .. })
    }

    /// Whether [`Impact::owned_data`] bears on it. The other cluster-scoped kinds of Kubernetes own no data.
    pub fn may_own_data(&self) -> bool {
        !self.id.namespace.is_empty() || !self.id.is_built_in() || self.id.is_crd() || self.id.is_namespace()
    }

    /// The decision on a Namespace, if it stays for what it holds.
    fn refusal_for(&self, contents: Option<&Contents>) -> Option<Decision> {
        let Some(contents) = contents else { return Some(Decision::RetainData) };
        if contents.has_protected {
            return Some(Decision::Keep);
        }
        if !self.deletes_data() && !contents.data.is_empty() {
            return Some(Decision::RetainData);
        }
        if self.cause == DeletionCause::DeleteNamespace {
            return None;
        }
        // One bundle's request to delete data covers neither what another retains, nor what others run here.
        let is_covered = |bundle: &str| self.deletes_data() && self.live.is_owned_by(bundle);
        let uncovered = contents.deployed.iter().find(|(bundle, _)| !is_covered(bundle)).map(|(_, object)| object);
        Some(Decision::RetainInUse(Consumer::lasting(uncovered.or(contents.workload.as_ref())?)))
    }

    pub fn decide(&self, impact: &Impact) -> Decision {
        let Self { id, live, .. } = *self;
        if let Some(refusal) = self.refusal() {
            return refusal;
        }
        if id.is_secret() && impact.has_secrets_of_data && self.cause == (DeletionCause::Prune { deletes_data: false })
        {
            return Decision::RetainData;
        }
        if let Some(consumer) = impact.usage.consumer_of(id).filter(|_| self.depends_on_usage()) {
            return Decision::RetainInUse(consumer.clone());
        }
        if id.is_namespace()
            && let Some(decision) = self.refusal_for(impact.contents.get(&id.name))
        {
            return decision;
        }
        Decision::Delete(Permit {
            id: id.clone(),
            uid: live.uid.clone(),
            resource_version: live.resource_version.clone(),
            owned_data: impact.owned_data.iter().filter(|data| data.goes_with(id, &live.uid)).cloned().collect(),
        })
    }
}

impl Rejection {
    /// Whether the object is to be deleted and created again. A Job's template is immutable, so a changed Job is a new
    /// Job. Anything else is replaced only by `force`, and never if it holds data or other objects.
    pub fn calls_for_recreation(&self, id: &ObjectId, live: &Live, force: bool) -> bool {
        let may_go = Deletion { id, live, cause: DeletionCause::Replace }.refusal().is_none();
        (id.group_kind() == ("batch", "Job") || force) && may_go && self.is_for_immutable_fields()
    }
}
