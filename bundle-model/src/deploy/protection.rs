//! The marks with which users forbid deleting an object.

use serde_json::Value;

use super::flux;
use crate::{
    api::keys,
    object::Lookup,
    render::marks::{ARGO_OPTIONS, HELM_POLICY},
};

/// Under `confirm`, Argo CD waits for a person. Ballast has no such step, so it leaves the object.
const PROTECTIVE_OPTIONS: [&str; 4] = ["Prune=false", "Delete=false", "Prune=confirm", "Delete=confirm"];

/// Whether an object carries such a mark of Helm, Flux, Argo CD or Ballast.
pub fn is_protected(object: &Value) -> bool {
    let says = |value: Option<&str>, word: &str| value.is_some_and(|value| value.trim().eq_ignore_ascii_case(word));
    let mut options = object.annotation(ARGO_OPTIONS).unwrap_or_default().split(',');
    says(object.annotation(HELM_POLICY), "keep")
        || flux::forbids_pruning(object)
        || options.any(|option| PROTECTIVE_OPTIONS.iter().any(|known| says(Some(option), known)))
        || object.annotation(keys::PRUNE_PROTECTION).is_some()
}
