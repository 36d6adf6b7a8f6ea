//! Argo CD's sync waves and hooks. Public charts carry these annotations, so they count only if `argoCD` says so.

use std::collections::{BTreeMap, BTreeSet};

use super::{DeletePolicy, Hook, HookEvent, RenderError};
use crate::{
    api::ArgoOptions,
    manifest::Manifest,
    object::{Lookup, ObjectId},
    text::some_of,
};

const WAVE: &str = "argocd.argoproj.io/sync-wave";
const HOOK: &str = "argocd.argoproj.io/hook";
const DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

/// No event runs a hook that is marked `Skip`.
const EVENTS: [(&str, Option<HookEvent>); 7] = [
    ("PreSync", Some(HookEvent::PreSync)),
    ("Sync", Some(HookEvent::Sync)),
    ("PostSync", Some(HookEvent::PostSync)),
    ("SyncFail", Some(HookEvent::SyncFail)),
    ("PreDelete", Some(HookEvent::PreDelete)),
    ("PostDelete", Some(HookEvent::PostDelete)),
    ("Skip", None),
];

const POLICIES: [(&str, DeletePolicy); 3] = [
    ("BeforeHookCreation", DeletePolicy::BeforeHookCreation),
    ("HookSucceeded", DeletePolicy::HookSucceeded),
    ("HookFailed", DeletePolicy::HookFailed),
];

impl ArgoOptions {
    pub fn is_hook(&self, manifest: &Manifest) -> bool {
        self.hooks && !manifest.chart_crd && manifest.body.annotation(HOOK).is_some()
    }

    /// Whether it is an ordinary object marked `Skip`. Argo CD does not apply such an object, and does not prune it either.
    pub(super) fn skips(&self, manifest: &Manifest) -> bool {
        self.hooks && !Hook::is_one(manifest) && manifest.body.annotation(HOOK).map(str::trim) == Some("Skip")
    }

    /// A note for each annotation that would have an effect if it were switched on.
    pub(super) fn notes(&self, manifests: &[Manifest]) -> impl Iterator<Item = String> {
        let note = |annotation: &str, option: &str, is_on: bool| {
            let has_it = |it: &&Manifest| it.body.annotation(annotation).is_some_and(|value| value.trim() != "0");
            let ids: BTreeSet<&ObjectId> = manifests
                .iter()
                .filter(has_it)
                .filter(|it| !Hook::is_one(it) && !self.is_hook(it))
                .map(|it| &it.id)
                .collect();
            (!is_on && !ids.is_empty())
                .then(|| format!("{annotation} has no effect without argoCD.{option}: {}", some_of(ids, ", ")))
        };
        [note(WAVE, "syncWaves", self.sync_waves), note(HOOK, "hooks", self.hooks)].into_iter().flatten()
    }

    /// As in Argo CD, an object's own `hook` annotation takes the place of Helm's, and `sync-wave` that of its weight.
    pub(super) fn hook(&self, manifest: Manifest) -> Result<Hook, RenderError> {
        let is_argos = self.is_hook(&manifest);
        let wave = if is_argos || self.sync_waves { wave_of(&manifest)? } else { None };
        let (events, policies) = if is_argos {
            (Some(listed(&manifest, HOOK, &EVENTS)?), listed(&manifest, DELETE_POLICY, &POLICIES)?)
        } else {
            (None, BTreeSet::new())
        };
        let hook = Hook::of(manifest, policies);
        let events = events.map_or(hook.events, |events| events.into_iter().flatten().collect());
        Ok(Hook { events, weight: wave.unwrap_or(hook.weight), ..hook })
    }

    /// Gives each object its wave. A Namespace or a definition goes no later than the first object that needs it.
    pub(super) fn assign_waves(&self, manifests: &mut [Manifest], hooks: &[Hook]) -> Result<(), RenderError> {
        if !self.sync_waves {
            return Ok(());
        }
        for manifest in &mut *manifests {
            manifest.wave = wave_of(manifest)?.unwrap_or(0);
        }
        let during = hooks.iter().filter(|hook| hook.events.contains(&HookEvent::Sync));
        let users = manifests.iter().map(|it| (&it.id, it.wave)).chain(during.map(|it| (&it.manifest.id, it.weight)));
        // By the group and kind that a definition serves, and by `("", name)` for a Namespace.
        let mut first_use: BTreeMap<(String, String), i64> = BTreeMap::new();
        for (id, wave) in users {
            for key in [(String::new(), id.namespace.clone()), (id.group.clone(), id.kind.clone())] {
                first_use.entry(key).and_modify(|first| *first = wave.min(*first)).or_insert(wave);
            }
        }
        for Manifest { id, body, wave, .. } in manifests.iter_mut().filter(|it| it.id.is_namespace() || it.id.is_crd())
        {
            let name = if id.is_crd() { body.text("/spec/names/kind") } else { &id.name };
            *wave =
                first_use.get(&(body.text("/spec/group").into(), name.into())).map_or(*wave, |first| *first.min(wave));
        }
        Ok(())
    }
}

fn wave_of(manifest: &Manifest) -> Result<Option<i64>, RenderError> {
    let wave = manifest.body.annotation(WAVE).map(|text| text.trim().parse()).transpose();
    wave.map_err(|_| {
        RenderError::in_file(&manifest.origin, format!("{}: {WAVE} must be a whole number", manifest.id), "")
    })
}

/// The meanings of the words in an annotation. A hook that never ran because of a typo would be worse than an error.
fn listed<T: Copy + Ord>(
    manifest: &Manifest,
    annotation: &str,
    known: &[(&str, T)],
) -> Result<BTreeSet<T>, RenderError> {
    let unknown = || {
        let words = itertools::join(known.iter().map(|(word, _)| word), ", ");
        RenderError::in_file(&manifest.origin, format!("{}: {annotation} takes only {words}", manifest.id), "")
    };
    let words = manifest.body.annotation(annotation).into_iter().flat_map(|text| text.split(','));
    words
        .map(|word| known.iter().find(|(it, _)| *it == word.trim()).map(|(_, meaning)| *meaning).ok_or_else(unknown))
        .collect()
}
