//! The claims that a StatefulSet makes from its templates, one for each template and ordinal.

use std::ops::Range;

use itertools::iproduct;
use serde_json::Value;

use crate::object::{Lookup, ObjectId};

pub(super) const WHEN_SCALED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";
/// How many of the ordinals that one apply takes away are looked at.
const MAX_SURPLUS: usize = 10_000;

pub(super) fn first_ordinal(set: &Value) -> i64 {
    set.integer("/spec/ordinals/start").unwrap_or(0)
}

fn ordinals(set: &Value) -> Range<i64> {
    first_ordinal(set)..first_ordinal(set).saturating_add(set.integer("/spec/replicas").unwrap_or(1))
}

pub(super) fn ordinal_of(claim: &ObjectId) -> Option<i64> {
    claim.name.rsplit_once('-')?.1.parse().ok()
}

fn claim(set: &Value, template: &Value, ordinal: i64) -> ObjectId {
    let name = format!("{}-{}-{ordinal}", template.text("/metadata/name"), set.text("/metadata/name"));
    ObjectId::new("", "PersistentVolumeClaim", set.text("/metadata/namespace"), &name)
}

pub(super) fn is_claim_of(set: &Value, id: &ObjectId) -> bool {
    let templates = set.items("/spec/volumeClaimTemplates");
    ordinal_of(id).is_some_and(|ordinal| templates.iter().any(|template| claim(set, template, ordinal) == *id))
}

/// Whether a claim is for a pod that the set has, or may get again. One that deletes surplus claims expects no old one.
pub(super) fn may_use(set_id: &ObjectId, set: &Value, id: &ObjectId) -> bool {
    let is_surplus = || ordinal_of(id).is_some_and(|ordinal| !ordinals(set).contains(&ordinal));
    is_claim_of(set, id) && !(deletes_surplus_claims(set_id, set) && is_surplus())
}

pub(super) fn deletes_surplus_claims(id: &ObjectId, set: &Value) -> bool {
    id.group_kind() == ("apps", "StatefulSet") && set.text(WHEN_SCALED) == "Delete"
}

/// The claims of the pods that the live set has and the desired one lacks.
pub(super) fn surplus_claims(live: &Value, desired: &Value) -> Vec<ObjectId> {
    // The count stays as it is if Git has never given one.
    let count = desired
        .integer("/spec/replicas")
        .or(live.integer("/spec/replicas").filter(|_| !super::fields::owns_replicas(live)));
    let (had, start) = (ordinals(live), first_ordinal(desired));
    let end = start.saturating_add(count.unwrap_or(1));
    let surplus = (had.start..had.end.min(start)).chain(had.start.max(end)..had.end).take(MAX_SURPLUS);
    let claims = iproduct!(surplus, live.items("/spec/volumeClaimTemplates"));
    claims.map(|(ordinal, template)| claim(live, template, ordinal)).collect()
}
