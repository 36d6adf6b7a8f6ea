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

    /// Whether it never runs, as a test does not under `helm install`.
    pub(super) fn is_idle(manifest: &Manifest) -> bool {
        Self::is_one(manifest) && listed::<HookEvent>(manifest, Self::EVENTS).is_empty()
    }

    pub(super) fn is_test(manifest: &Manifest) -> bool {
        manifest.body.annotation(Self::EVENTS).is_some_and(|events| events.trim().starts_with("test"))
    }

    pub(super) fn of(manifest: Manifest) -> Self {
        let weight = manifest.body.annotation("helm.sh/hook-weight").and_then(|weight| weight.trim().parse().ok());
        let mut policies = listed(&manifest, "helm.sh/hook-delete-policy");
        if policies.is_empty() {
            policies.insert(DeletePolicy::BeforeHookCreation);
        }
        // Deleting either would delete all that it holds.
        if manifest.id.is_crd() || manifest.id.is_namespace() {
            policies.clear();
        }
        Self { events: listed(&manifest, Self::EVENTS), weight: weight.unwrap_or(0), policies, manifest }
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
