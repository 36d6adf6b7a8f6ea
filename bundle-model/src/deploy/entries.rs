//! How the entries of an inventory change when a render is recorded, and when an object is applied.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Autoscaler, Autoscalers, Comparisons, Entry, EntryState, IgnoreRule, IgnoreRules, Inventory, Live, Neighbours, flux,
};
use crate::{
    api::{Options, keys},
    digest::Digest,
    manifest::Manifest,
    object::{Lookup, ObjectId},
    render::{Hook, HookEvent, RawRender, Rendered},
};

impl EntryState {
    /// Applied, with a digest that no live object matches.
    pub(super) fn unverified() -> Self {
        Self::Applied(Digest::of(&serde_json::Value::Null))
    }
}

impl Entry {
    pub(super) fn pending(manifest: &Manifest) -> Self {
        let is_left_out = manifest.is_left_out || flux::is_unmanaged(&manifest.body);
        Self {
            replicas: manifest.body.integer("/spec/replicas"),
            chart_crd: manifest.chart_crd,
            expires: manifest.expires(),
            api_version: manifest.api_version().into(),
            desired: manifest.digest(),
            wave: manifest.wave,
            copy_salt: manifest.body.annotation(keys::COPY_SALT).map(Into::into),
            is_create_only: manifest.is_create_only() && !is_left_out,
            is_left_out,
            state: if is_left_out { EntryState::Borrowed } else { EntryState::Pending },
            ..Self::default()
        }
    }

    /// Records the server's reply to an apply. If the apply `kept` live values, the reply differs from Git, so its
    /// digest is not recorded.
    /// The reply's replica count is Git's after admission, unless an autoscaler set it.
    pub fn applied(&mut self, reply: &Live, kept: &IgnoreRule, is_autoscaled: bool) {
        self.state = if kept.has_paths() { EntryState::unverified() } else { EntryState::Applied(reply.owned) };
        (self.steerers, self.is_repair, self.is_skipped) = (reply.steerers, false, false);
        if self.replicas.is_some() && !is_autoscaled && !kept.has_paths() {
            self.replicas = reply.replicas;
        }
    }

    /// Records that the bundle's object exists, and that an annotation forbade applying over it.
    pub fn skipped(&mut self) {
        (self.state, self.is_repair, self.is_skipped) = (EntryState::unverified(), false, !self.is_create_only);
    }
}

impl Inventory {
    /// Whether a render has no objects where this version has some, which is most often a mistake such as a lost value.
    /// Hooks, copies and a chart's `crds/` do not count, since they are there whatever the templates give.
    pub fn would_be_emptied_by(&self, raw: &RawRender, options: &Options) -> bool {
        let is_constant = |it: &Manifest| {
            it.chart_crd || it.origin == Manifest::COPIED || Hook::is_one(it) || options.argo_cd.is_hook(it)
        };
        let is_kept = |id: &ObjectId| raw.manifests.iter().any(|it| it.id.kind == id.kind && it.id.name == id.name);
        !options.allow_empty
            && raw.manifests.iter().all(is_constant)
            && self.entries.iter().any(|(id, entry)| entry.is_wanted() && !entry.chart_crd && !is_kept(id))
    }

    /// Makes the entries those of a render. An object needs no apply if it is unchanged both in Git and in the cluster.
    pub fn want(&mut self, rendered: &Rendered, autoscalers: &Autoscalers, live: &BTreeMap<ObjectId, Arc<Live>>) {
        let (mut wanted, superseded) = (BTreeMap::new(), self.superseded_by(rendered));
        for manifest @ Manifest { id, .. } in &rendered.manifests {
            let fresh = Entry::pending(manifest);
            let is_current = |entry: &Entry| {
                let has_run = entry.expires && matches!(entry.state, EntryState::Applied(_) | EntryState::Expired);
                let intact = |live: &Arc<Live>| {
                    entry.matches(live)
                        && !live.is_terminating()
                        && autoscalers.replica_drift(id, entry, live).is_none()
                };
                entry.desired == fresh.desired
                    && entry.chart_crd == fresh.chart_crd
                    && fresh.state == EntryState::Pending
                    && rendered.hooks.iter().all(|hook| hook.manifest.id != *id)
                    && live.get(id).map_or(has_run, intact)
            };
            let earlier = self.entries.remove(id);
            let was_applied = |entry: &Entry| entry.is_repair || entry.is_applied();
            let is_repair = earlier.as_ref().is_some_and(|entry| entry.desired == fresh.desired && was_applied(entry));
            let current = earlier.filter(is_current).map(|it| Entry {
                wave: fresh.wave,
                is_create_only: fresh.is_create_only,
                copy_salt: fresh.copy_salt.clone(),
                superseded: None,
                ..it
            });
            wanted.insert(id.clone(), current.unwrap_or(Entry { is_repair, ..fresh }));
        }
        self.mark_all_leaving();
        // An object that has become a hook is the hook's to replace, and must not be pruned from under it.
        let is_hook = |id: &ObjectId| rendered.hooks.iter().any(|hook| hook.manifest.id == *id);
        self.entries.retain(|id, entry| !is_hook(id) || id.is_storage() && entry.state == EntryState::Retained);
        self.entries.extend(wanted.into_iter().chain(superseded));
        self.has_delete_hooks =
            [HookEvent::PreDelete, HookEvent::PostDelete].iter().any(|event| !rendered.hooks_for(*event).is_empty());
        let custom = rendered.manifests.iter().filter(|manifest| !manifest.id.is_built_in());
        self.autoscalers = custom.filter_map(Autoscaler::declared_by).collect();
        // The edited objects are about to be applied again.
        self.comparisons = Comparisons::default();
        self.notes.clone_from(&rendered.notes);
        self.unscoped.clone_from(&rendered.unscoped);
        self.generated_keys.clone_from(&rendered.generated_keys);
        self.secret_words.retain_in(self.entries.iter().filter(|(_, entry)| !entry.is_wanted()).map(|(id, _)| id));
        self.secret_words.extend(&rendered.secret_words);
        self.was_sensitive =
            (self.was_sensitive || self.sensitive == Some(true)) && rendered.is_sensitive != Some(true);
        (self.sensitive, self.removed) = (rendered.is_sensitive, None);
    }

    /// After [`Self::want`]: an object that is ignored as a whole stays as it is, or missing, until Git changes it.
    pub fn spare_ignored(&mut self, ignore_rules: &IgnoreRules) {
        for (_, entry) in self
            .entries
            .iter_mut()
            .filter(|(id, entry)| entry.is_wanted() && ignore_rules.kept(id, entry.is_repair).is_total)
        {
            (entry.state, entry.is_repair) = (EntryState::unverified(), false);
        }
    }

    /// Marks as pending each object that a Rollout or an annotation has released, or that another bundle is handing back.
    pub fn reclaim(&mut self, neighbours: &Neighbours, live: &BTreeMap<ObjectId, Arc<Live>>) {
        for (id, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.is_applied()) {
            let is_offered = |live: &Arc<Live>| {
                live.steerers < entry.steerers
                    || live.owner.as_ref().is_some_and(|owner| neighbours.is_leaving(owner, id))
            };
            let is_released = entry.is_skipped && live.get(id).is_none_or(|live| !live.is_unmanaged);
            if is_released || live.get(id).is_some_and(is_offered) {
                entry.state = EntryState::Pending;
            }
        }
    }

    /// Marks every object for removal. Should the bundle return, its version must be recorded anew.
    pub fn want_nothing(&mut self) {
        self.provisional |= !self.entries.is_empty();
        self.mark_all_leaving();
    }

    pub(super) fn mark_all_leaving(&mut self) {
        self.entries.retain(|_, entry| entry.state != EntryState::Borrowed || entry.is_left_out);
        for entry in self.entries.values_mut().filter(|entry| entry.state != EntryState::Retained) {
            (entry.state, entry.superseded) = (EntryState::Leaving, None);
        }
    }

    /// Whether installing a chart's definition has been tried for the coming version, and someone else has it.
    pub fn has_just_borrowed(&self, id: &ObjectId) -> bool {
        self.provisional && self.entries.get(id).is_some_and(|entry| entry.state == EntryState::Borrowed)
    }

    /// Adds the definitions that a chart needs before it can be rendered. Nothing else changes.
    pub fn want_also(&mut self, definitions: &Rendered) {
        self.provisional = true;
        if definitions.is_sensitive == Some(true) {
            self.sensitive = Some(true);
        }
        self.secret_words.extend(&definitions.secret_words);
        for manifest in &definitions.manifests {
            let fresh = Entry::pending(manifest);
            if self.entries.get(&manifest.id).is_none_or(|entry| entry.desired != fresh.desired || !entry.is_wanted()) {
                self.entries.insert(manifest.id.clone(), fresh);
            }
        }
    }
}
