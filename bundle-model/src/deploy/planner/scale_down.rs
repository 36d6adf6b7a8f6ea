//! Keeps the claims that a StatefulSet with `whenScaled: Delete` would delete when an apply takes pods from it.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    action::{Action, Rights},
    context::{Planner, Step},
};
use crate::{
    deploy::{Autoscalers, OwnedData, stateful_set},
    manifest::Manifest,
    object::ObjectId,
};

/// Comes before these manifests are applied. The claims are then pruned like any other, and so retained.
pub fn release_claims(p: &mut Planner<'_>, manifests: &[&Manifest], autoscalers: &Autoscalers) -> Step<()> {
    let sets = manifests.iter().filter(|it| it.id.group_kind() == ("apps", "StatefulSet"));
    for set in sets.filter(|_| !p.deployment.deletes_data()).collect_vec() {
        let Some(live) = p.read(Rights::Bundle, &set.id, set.api_version())? else { continue };
        // Someone else may have set the policy.
        let has_policy = set.body.pointer(stateful_set::WHEN_SCALED).is_some();
        if !stateful_set::deletes_surplus_claims(&set.id, if has_policy { &set.body } else { &live }) {
            continue;
        }
        if p.claimant().claim(set, &live).is_err() || set.leaves_alone(&live) {
            continue;
        }
        let is_repair = p.state.inventory.entries.get(&set.id).is_some_and(|it| it.is_repair || it.is_applied());
        let desired = autoscalers.desired(set, &live, &p.ignore_rules.kept(&set.id, is_repair));
        let ids = stateful_set::surplus_claims(&live, &desired);
        p.prefetch(Rights::Agent, ids.iter().map(|id| id.reference("v1")))?;
        let mut claims = Vec::new();
        for id in ids {
            claims.extend(p.read(Rights::Agent, &id, "v1")?.and_then(|claim| OwnedData::of_surplus(id, &claim)));
        }
        if !claims.is_empty() {
            let adopted = claims.iter().map(|claim| claim.id.clone());
            let adopted = adopted.filter(|id| p.state.inventory.adopt_released(id, &set.id, p.context.neighbours));
            let adopted: BTreeSet<ObjectId> = adopted.collect();
            // The inventory names released data before that is labelled.
            p.save()?;
            p.perform(Action::Release { claims, adopted })?;
        }
    }
    Ok(())
}
