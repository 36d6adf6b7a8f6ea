//! The annotations with which Flux's users say how one object is treated. Each may be a label too.

use serde_json::Value;

use crate::{
    api::keys,
    manifest::Manifest,
    object::Lookup,
    render::marks::{FLUX_FORCE, FLUX_PRUNE, FLUX_RECONCILE, FLUX_SSA},
};

pub(super) fn says(object: &Value, key: &str, word: &str) -> bool {
    [object.annotation(key), object.label(key)].iter().flatten().any(|value| value.trim().eq_ignore_ascii_case(word))
}

/// Whether it is neither applied nor pruned. The mark counts in Git, and on the live object.
pub(super) fn is_unmanaged(object: &Value) -> bool {
    says(object, FLUX_RECONCILE, "disabled") || says(object, FLUX_SSA, "Ignore")
}

pub(super) fn forbids_pruning(object: &Value) -> bool {
    says(object, FLUX_PRUNE, "disabled") || is_unmanaged(object)
}

impl Manifest {
    /// Whether it is created if it is missing, and never updated.
    pub fn is_create_only(&self) -> bool {
        says(&self.body, FLUX_SSA, "IfNotPresent")
    }

    /// Whether the fields that other tools applied stay theirs when it is adopted.
    pub(super) fn shares_fields(&self) -> bool {
        says(&self.body, FLUX_SSA, "Merge")
    }

    /// Whether it is replaced when its immutable fields differ. So is a copy, which its author cannot annotate.
    pub(super) fn is_forced(&self) -> bool {
        says(&self.body, FLUX_FORCE, "enabled") || self.body.annotation(keys::COPY_OF).is_some()
    }

    /// Whether it must not be applied over an object that exists.
    pub fn leaves_alone(&self, live: &Value) -> bool {
        self.is_create_only() || is_unmanaged(live)
    }
}
