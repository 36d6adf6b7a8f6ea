//! The annotations with which Flux's users say how one object is treated. Each may be a label too.

use serde_json::Value;

use crate::{manifest::Manifest, object::Lookup};

fn says(object: &Value, name: &str, word: &str) -> bool {
    let key = format!("kustomize.toolkit.fluxcd.io/{name}");
    [object.annotation(&key), object.label(&key)].iter().flatten().any(|value| value.trim().eq_ignore_ascii_case(word))
}

/// Whether it is neither applied nor pruned. The mark counts in Git, and on the live object.
pub(super) fn is_unmanaged(object: &Value) -> bool {
    says(object, "reconcile", "disabled") || says(object, "ssa", "Ignore")
}

pub(super) fn forbids_pruning(object: &Value) -> bool {
    says(object, "prune", "disabled") || is_unmanaged(object)
}

impl Manifest {
    /// Whether it is created if it is missing, and never updated.
    pub fn is_create_only(&self) -> bool {
        says(&self.body, "ssa", "IfNotPresent")
    }

    /// Whether the fields that other tools applied stay theirs when it is adopted.
    pub(super) fn shares_fields(&self) -> bool {
        says(&self.body, "ssa", "Merge")
    }

    /// Whether it is replaced when its immutable fields differ.
    pub(super) fn is_forced(&self) -> bool {
        says(&self.body, "force", "enabled")
    }

    /// Whether it must not be applied over an object that exists.
    pub fn leaves_alone(&self, live: &Value) -> bool {
        self.is_create_only() || is_unmanaged(live)
    }
}
