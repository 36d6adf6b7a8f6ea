//! A downstream cluster's own copy of its BundleDeployments. The deploy controller works from that copy
//! alone, so nothing it does depends on the hub being there.

use std::collections::BTreeMap;

use kube_core::ResourceExt;

use super::Tombstone;
use crate::{
    api::{BundleDeployment, BundleDeploymentSpec, BundleDeploymentStatus, DeletionReason, keys},
    metadata,
};

const RELAYED: [&str; 4] = [keys::PRUNE_NOW, keys::REPAIR, keys::SKIP_HOOKS, keys::STAGED_AT];

#[derive(Debug, Default, PartialEq)]
pub struct MirrorPlan<'a> {
    /// Copies to create or update, each once its files and values are here.
    pub writes: Vec<BundleDeployment>,
    /// Copies to remove. Planned only when nothing is left to write, so that whatever inherits their objects is here first.
    pub removals: Vec<(&'a BundleDeployment, &'a Tombstone)>,
    /// Tombstones that have been acted on in full.
    pub spent: Vec<&'a Tombstone>,
    /// Originals, with the status to give each.
    pub reports: Vec<(&'a BundleDeployment, BundleDeploymentStatus)>,
    /// Copies that the hub neither has nor has removed. They carry on.
    pub orphans: Vec<String>,
}

/// `originals` and `copies` are sorted by name.
pub fn plan<'a>(
    originals: &[&'a BundleDeployment],
    copies: &[&'a BundleDeployment],
    tombstones: &[&'a Tombstone],
    namespace: &str,
) -> MirrorPlan<'a> {
    let find = |among: &[&'a BundleDeployment], name: &str| {
        among.binary_search_by(|other| other.metadata.name.as_deref().cmp(&Some(name))).ok().map(|index| among[index])
    };
    let has_tombstone = |name: &str| tombstones.iter().any(|tombstone| tombstone.bundle == name);

    let mut plan = MirrorPlan::default();
    for original in originals.iter().copied() {
        let copy = find(copies, &original.name_any());
        plan.reports.extend(copy.and_then(|copy| report(original, copy)).map(|status| (original, status)));
        let wanted = match copy {
            // Only its annotations change. If it is wanted again, its removal is called off.
            Some(copy) if copy.is_deleted() => {
                let mut wanted = copy.clone();
                wanted.annotations_mut().extend(relayed(original));
                if !original.is_deleted() && copy.is_being_removed() && !has_tombstone(&original.name_any()) {
                    wanted.annotations_mut().insert(keys::DELETION_REASON.into(), DeletionReason::Returning.name());
                }
                wanted
            }
            _ if !original.is_deleted() => reflect(original, copy, namespace),
            _ => continue,
        };
        plan.writes.extend((copy != Some(&wanted)).then_some(wanted));
    }

    let is_unwanted = |name: &str| find(originals, name).is_none_or(BundleDeployment::is_deleted);
    for tombstone in tombstones.iter().filter(|tombstone| is_unwanted(&tombstone.bundle)) {
        match find(copies, &tombstone.bundle) {
            None => plan.spent.push(tombstone),
            // This one only stops a removal that has begun.
            Some(copy) if !copy.is_deleted() && tombstone.deletion_reason == Some(DeletionReason::Returning) => {
                plan.spent.push(tombstone);
            }
            Some(copy)
                if plan.writes.is_empty() && (!copy.is_deleted() || tombstone.deletion_patch(copy).is_some()) =>
            {
                plan.removals.push((copy, tombstone));
            }
            Some(_) => {}
        }
    }
    let names = copies.iter().copied().filter(|copy| !copy.is_deleted()).map(ResourceExt::name_any);
    plan.orphans = names.filter(|name| find(originals, name).is_none() && !has_tombstone(name)).collect();
    plan
}

fn reflect(original: &BundleDeployment, copy: Option<&BundleDeployment>, namespace: &str) -> BundleDeployment {
    let mut wanted = copy.cloned().unwrap_or_else(|| BundleDeployment::blank(namespace, &original.name_any()));
    wanted.spec = spec_for(original, copy);
    wanted.annotations_mut().remove(keys::DELETION_REASON);
    metadata::inherit(&mut wanted.metadata, original.labels(), &relayed(original));
    wanted
}

fn relayed(original: &BundleDeployment) -> BTreeMap<String, String> {
    original.annotations().clone().into_iter().filter(|(key, _)| RELAYED.contains(&key.as_str())).collect()
}

fn spec_for(original: &BundleDeployment, copy: Option<&BundleDeployment>) -> BundleDeploymentSpec {
    let mut spec = original.spec.clone();
    let running = copy.map(|copy| copy.spec.clone()).unwrap_or_default();
    // A rebuilt hub has given this cluster no version yet. The one that it has carries on, with its account and rules.
    if spec.deployment_id.is_empty() {
        spec.deployment_id.clone_from(&running.deployment_id);
        (spec.options, spec.values_hash, spec.depends_on) = (running.options, running.values_hash, running.depends_on);
    }
    // A copy has generations of its own, since it may miss some of the original's.
    spec.deployment_generation = if spec.deployment_id == running.deployment_id {
        running.deployment_generation
    } else {
        copy.and_then(|copy| copy.metadata.generation).unwrap_or(0) + 1
    };
    spec
}

/// The status to write to the hub, if it has changed and describes the spec that the hub has now.
fn report(original: &BundleDeployment, copy: &BundleDeployment) -> Option<BundleDeploymentStatus> {
    let current = copy.current_status()?;
    let status = BundleDeploymentStatus { observed_generation: original.metadata.generation?, ..current.clone() };
    (copy.spec == spec_for(original, Some(copy)) && original.status.as_ref() != Some(&status)).then_some(status)
}
