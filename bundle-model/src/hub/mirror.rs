//! A downstream cluster's own copy of its BundleDeployments. The deploy controller works from that copy
//! alone, so nothing it does depends on the hub being there.

use kube_core::ResourceExt;

use super::Tombstone;
use crate::{
    api::{BundleDeployment, BundleDeploymentSpec, BundleDeploymentStatus, DeletionReason, keys},
    metadata,
};

const RELAYED: [&str; 4] = [keys::HOLD_DEPLOY, keys::HOLD_PRUNE, keys::REPAIR, keys::SKIP_HOOKS];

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
    let is_live = |deployment: &&BundleDeployment| deployment.metadata.deletion_timestamp.is_none();
    let pairs = || originals.iter().copied().map(|original| (original, find(copies, &original.name_any())));
    let is_new_version = |(original, copy): &(&BundleDeployment, Option<&BundleDeployment>)| {
        is_live(original)
            && copy.is_none_or(|copy| {
                copy.spec.staged_deployment_id != original.spec.staged_deployment_id
                    || copy.spec.deployment_id != spec_for(original, Some(copy)).deployment_id
            })
    };
    // The hub has lifted its holds once the whole push is there. It is not all here until the last of these is written.
    let is_partial = pairs().filter(is_new_version).count() > 1;

    let mut plan = MirrorPlan::default();
    for pair @ (original, copy) in pairs() {
        plan.reports.extend(copy.and_then(|copy| report(original, copy)).map(|status| (original, status)));
        let mut wanted = reflect(original, copy, namespace);
        if is_partial && is_new_version(&pair) {
            hold(&mut wanted, copy.is_some());
        }
        // One that is going is created again once it has gone.
        let is_writable = is_live(&original) && copy.is_none_or(|copy| is_live(&copy));
        if is_writable && copy != Some(&wanted) {
            plan.writes.push(wanted);
        } else if let Some(copy) = copy.filter(|copy| {
            wanted.annotations().contains_key(keys::SKIP_HOOKS) && !copy.annotations().contains_key(keys::SKIP_HOOKS)
        }) {
            let mut told = copy.clone();
            told.annotations_mut().insert(keys::SKIP_HOOKS.into(), "true".into());
            plan.writes.push(told);
        }
    }
    if pairs().any(|pair| is_new_version(&pair) && pair.1.is_none_or(|copy| is_live(&copy))) {
        // No hold is lifted while some version is still to arrive.
        plan.writes.retain(|wanted| {
            let copy = find(copies, &wanted.name_any());
            !copy.is_some_and(|copy| copy.spec == wanted.spec && (copy.holds_prune() || copy.holds_deploy()))
        });
    }

    for tombstone in
        tombstones.iter().filter(|tombstone| !find(originals, &tombstone.bundle).as_ref().is_some_and(is_live))
    {
        match find(copies, &tombstone.bundle) {
            None => plan.spent.push(tombstone),
            // This one only stops a removal that has begun.
            Some(copy) if is_live(&copy) && tombstone.deletion_reason == Some(DeletionReason::Returning) => {
                plan.spent.push(tombstone);
            }
            Some(copy) if plan.writes.is_empty() && (is_live(&copy) || tombstone.deletion_patch(copy).is_some()) => {
                plan.removals.push((copy, tombstone));
            }
            Some(_) => {}
        }
    }
    let names = copies.iter().copied().filter(is_live).map(ResourceExt::name_any);
    let is_accounted_for =
        |name: &String| find(originals, name).is_some() || tombstones.iter().any(|t| t.bundle == *name);
    plan.orphans = names.filter(|name| !is_accounted_for(name)).collect();
    plan
}

fn reflect(original: &BundleDeployment, copy: Option<&BundleDeployment>, namespace: &str) -> BundleDeployment {
    let mut wanted = copy.cloned().unwrap_or_else(|| BundleDeployment::blank(namespace, &original.name_any()));
    wanted.spec = spec_for(original, copy);
    let mut annotations = original.annotations().clone();
    annotations.retain(|key, _| RELAYED.contains(&key.as_str()));
    wanted
        .annotations_mut()
        .retain(|key, _| ![keys::HOLD_DEPLOY, keys::HOLD_PRUNE, keys::DELETION_REASON].contains(&key.as_str()));
    metadata::inherit(&mut wanted.metadata, original.labels(), &annotations);
    wanted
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

fn hold(copy: &mut BundleDeployment, has_objects: bool) {
    let holds = [(keys::HOLD_PRUNE, has_objects), (keys::HOLD_DEPLOY, !copy.spec.depends_on.is_empty())];
    copy.annotations_mut()
        .extend(holds.into_iter().filter(|(_, is_needed)| *is_needed).map(|(key, _)| (key.into(), "true".into())));
}

/// A status goes up only if it describes the very spec that the hub has now.
fn report(original: &BundleDeployment, copy: &BundleDeployment) -> Option<BundleDeploymentStatus> {
    let current = copy.status.as_ref().filter(|status| Some(status.observed_generation) == copy.metadata.generation)?;
    let status = BundleDeploymentStatus { observed_generation: original.metadata.generation?, ..current.clone() };
    (copy.spec == spec_for(original, Some(copy)) && original.status.as_ref() != Some(&status)).then_some(status)
}
