//! The ConfigMaps and Secrets that Git has dropped or changed, and that the stable revision of a Rollout still reads.
//!
//! An abort needs them, so until the promotion they stay among the bundle's objects in their earlier form. They are
//! checked for drift and repaired like any other.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Entry, EntryState, Inventory, read_by};
use crate::{digest::Digest, manifest::Manifest, object::ObjectId, render::Rendered, rollout::lint::is_rollout};

/// How many a render keeps. The oldest come first, being those of the stable revision. Others are retained while in use.
const MAX_SUPERSEDED: usize = 100;

/// Marks an entry that describes an object's earlier form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Superseded {
    pub rollouts: BTreeSet<ObjectId>,
    /// Git has another form of the object, as opposed to none.
    pub is_replaced: bool,
}

impl Rendered {
    /// Whether [`Self::keep_superseded`] may find something. The running render is costly to read.
    pub fn may_supersede(&self, inventory: &Inventory) -> bool {
        let is_configuration = |id: &ObjectId| matches!(id.group_kind(), ("", "ConfigMap" | "Secret"));
        let mut applied = inventory.entries.iter().filter(|(_, entry)| entry.is_applied());
        !inventory.render.is_empty()
            && self.manifests.iter().any(|it| is_rollout(&it.id))
            && applied.any(|(id, _)| is_configuration(id) && !self.applies_at_once(id))
    }

    fn applies_at_once(&self, id: &ObjectId) -> bool {
        self.get(id).is_some_and(|it| it.after_promotion_of.is_empty())
    }

    /// Takes over from the `running` render what its Rollouts read, and this one's do not.
    pub fn keep_superseded(&mut self, running: &Self, inventory: &Inventory) {
        let mut readers = BTreeMap::<ObjectId, BTreeSet<ObjectId>>::new();
        for rollout in running.manifests.iter().filter(|it| is_rollout(&it.id)) {
            for id in read_by(&rollout.body) {
                readers.entry(id).or_default().insert(rollout.id.clone());
            }
        }
        let newly = readers
            .into_iter()
            .filter_map(|(id, after_promotion_of)| Some(Manifest { after_promotion_of, ..running.get(&id)?.clone() }));
        let mut kept: Vec<Manifest> = Vec::new();
        for mut manifest in running.superseded.iter().cloned().chain(newly) {
            let (id, digest) = (&manifest.id, manifest.digest());
            manifest.after_promotion_of.retain(|it| self.get(it).is_some_and(|it| !read_by(&it.body).contains(id)));
            let is_applied = inventory.entries.get(id).is_some_and(|it| it.is_applied() && it.desired == digest);
            let is_awaited = !manifest.after_promotion_of.is_empty() && !self.applies_at_once(id);
            if is_applied && is_awaited && kept.len() < MAX_SUPERSEDED && kept.iter().all(|it| it.id != *id) {
                kept.push(manifest);
            }
        }
        if !kept.is_empty() {
            self.inherit_sensitivity(running);
        }
        self.superseded = kept;
    }

    /// The current or superseded manifest of an object, whichever has this digest.
    pub fn form_of(&self, id: &ObjectId, digest: Digest) -> Option<&Manifest> {
        let earlier = self.superseded.iter().filter(|it| it.id == *id);
        self.get(id).into_iter().chain(earlier).find(|manifest| manifest.digest() == digest)
    }
}

impl Inventory {
    /// The entries that keep their form under a render.
    pub(super) fn superseded_by(&self, rendered: &Rendered) -> Vec<(ObjectId, Entry)> {
        let kept = rendered.superseded.iter().filter_map(|manifest @ Manifest { id, .. }| {
            let entry = self.entries.get(id).filter(|it| it.is_applied() && it.desired == manifest.digest())?;
            let successor = rendered.get(id).map(Entry::pending);
            let mark = Superseded { rollouts: manifest.after_promotion_of.clone(), is_replaced: successor.is_some() };
            let copy_salt = successor.and_then(|it| it.copy_salt);
            Some((id.clone(), Entry { superseded: Some(mark.into()), copy_salt, ..entry.clone() }))
        });
        kept.collect()
    }

    /// Lets an object take the form that Git has, or be pruned.
    pub fn end_superseded(&mut self, id: &ObjectId, rendered: &Rendered) {
        if let Some(entry) = self.entries.get_mut(id) {
            let leaving = || Entry { state: EntryState::Leaving, superseded: None, ..entry.clone() };
            *entry = rendered.get(id).map_or_else(leaving, Entry::pending);
        }
    }
}
