//! Objects annotated `helm.sh/hook`. They are no part of the release: each is created at its turn.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{manifest::Manifest, object::Lookup};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreRollback,
    PostRollback,
    PreDelete,
    PostDelete,
    /// This and those below are Argo CD's, which Helm's annotation cannot name.
    PreSync,
    Sync,
    PostSync,
    SyncFail,
}

impl HookEvent {
    /// Whether a hook for this event runs at another. A sync is an install or an upgrade.
    pub fn includes(self, other: Self) -> bool {
        match (self, other) {
            (Self::PreSync, Self::PreInstall | Self::PreUpgrade)
            | (Self::PostSync, Self::PostInstall | Self::PostUpgrade) => true,
            _ => self == other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeletePolicy {
    BeforeHookCreation,
    HookSucceeded,
    HookFailed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub events: BTreeSet<HookEvent>,
    pub weight: i64,
    pub policies: BTreeSet<DeletePolicy>,
    pub manifest: Manifest,
}

impl Hook {
    const EVENTS: &str = "helm.sh/hook";

    pub fn is_one(manifest: &Manifest) -> bool {
        !manifest.chart_crd && manifest.body.annotation(Self::EVENTS).is_some()
    }

    /// Whether it runs only once the objects of its version, or of its wave, have been applied.
    pub(crate) fn runs_only_after_writes(&self) -> bool {
        use HookEvent::{PostInstall, PostRollback, PostSync, PostUpgrade, Sync};
        self.events.iter().all(|event| matches!(event, PostInstall | PostUpgrade | PostRollback | Sync | PostSync))
    }

    /// Whether it never runs, as a test does not under `helm install`.
    pub(super) fn is_idle(manifest: &Manifest) -> bool {
        Self::is_one(manifest) && Self::events_of(manifest).is_empty()
    }

    pub(super) fn is_test(manifest: &Manifest) -> bool {
        manifest.body.annotation(Self::EVENTS).is_some_and(|events| events.trim().starts_with("test"))
    }

    fn events_of(manifest: &Manifest) -> BTreeSet<HookEvent> {
        listed(manifest, Self::EVENTS).into_iter().filter(|event| *event < HookEvent::PreSync).collect()
    }

    /// `policies` are those that it has besides Helm's.
    pub(super) fn of(manifest: Manifest, mut policies: BTreeSet<DeletePolicy>) -> Self {
        let weight = manifest.body.annotation("helm.sh/hook-weight").and_then(|weight| weight.trim().parse().ok());
        policies.append(&mut listed(&manifest, "helm.sh/hook-delete-policy"));
        if policies.is_empty() {
            policies.insert(DeletePolicy::BeforeHookCreation);
        }
        // Deleting either would delete all that it holds.
        if manifest.id.is_crd() || manifest.id.is_namespace() {
            policies.clear();
        }
        Self { events: Self::events_of(&manifest), weight: weight.unwrap_or(0), policies, manifest }
    }

    /// Within one weight, what a Job may need comes before any Job.
    pub(super) fn order(&self) -> (i64, bool, bool, String) {
        (self.weight, !self.manifest.id.is_namespace(), self.is_work(), self.manifest.id.name.clone())
    }

    /// Whether it is a Job or a Pod, which must run to completion. Any other kind is done once it exists.
    pub fn is_work(&self) -> bool {
        matches!(self.manifest.id.group_kind(), ("batch", "Job") | ("", "Pod"))
    }
}

fn listed<T: Ord + serde::de::DeserializeOwned>(manifest: &Manifest, annotation: &str) -> BTreeSet<T> {
    let words = manifest.body.annotation(annotation).unwrap_or_default().split(',');
    words.filter_map(|word| serde_json::from_value(word.trim().to_lowercase().into()).ok()).collect()
}
