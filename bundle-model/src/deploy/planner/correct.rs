//! Drift correction. Only the drifted object is written, and ever more rarely while it keeps drifting.

use std::time::Duration;

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{
    action::Purpose,
    apply,
    context::{Planner, Step},
    inspect::{inspect, store_comparisons},
    memory::{Correction, backoff},
    scale_down,
};
use crate::{
    api::keys,
    deploy::{Finding, ResourceStatus},
    object::ObjectId,
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// Longer than the longest pause: a writer that answers each correction at leisure is still fighting.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);

/// Corrects drift if `correctDrift` is set, or once for each request of `ballast repair`, also in a paused bundle.
pub fn inspect_and_correct(p: &mut Planner<'_>) -> Step<Vec<ResourceStatus>> {
    let mut statuses = inspect(p)?;
    let (inventory, now) = (&p.state.inventory, p.now);
    let repair = p.deployment.annotations().get(keys::REPAIR).filter(|request| **request != inventory.last_repair);
    let can_write = !p.deployment.is_being_removed() && !inventory.render.is_empty();
    let is_automatic = can_write && p.deployment.corrects_drift();
    let drifted: Vec<ObjectId> = statuses
        .iter()
        .filter(|(id, it)| inventory.entries[*id].needs_correction(&it.finding))
        .map(|(id, _)| id.clone())
        .collect();

    p.state.memory.corrections.retain(|_, correction| now < correction.not_before + FORGOTTEN_AFTER);
    let is_due = |id: &&ObjectId| {
        let has_paused = p.state.memory.corrections.get(*id).is_none_or(|correction| correction.not_before <= now);
        can_write && !p.state.corrected.contains(*id) && (repair.is_some() || is_automatic && has_paused)
    };
    let due = drifted.iter().filter(is_due).collect_vec();
    if !due.is_empty() {
        correct(p, &due, due.iter().any(|id| statuses[*id].finding == Finding::Missing))?;
    }
    if let Some(request) = repair {
        p.state.inventory.last_repair.clone_from(request);
    }
    p.save()?;
    store_comparisons(p)?;

    for (id, status) in statuses.iter_mut().filter(|(id, _)| drifted.binary_search(id).is_ok()) {
        let Some(correction) = p.state.memory.corrections.get(id) else { continue };
        let fought = is_automatic.then(|| "correction is backing off, since the change keeps coming back".into());
        status.obstacle = correction.obstacle.clone().or(fought).or(status.obstacle.take());
        if is_automatic {
            p.requeue_at(correction.not_before);
        }
    }
    if !is_automatic {
        p.state.memory.corrections.clear();
    }
    Ok(statuses.into_values().collect())
}

/// Asks for the first turn of the drifted objects to be written. Returns only if none can be.
fn correct(p: &mut Planner<'_>, due: &[&ObjectId], is_any_missing: bool) -> Step<()> {
    let rendered = p.excerpt(due.iter().copied())?;
    if is_any_missing && p.state.inventory.records(&p.deployment.spec.deployment_id) {
        p.prepare_namespace(&rendered)?;
    }
    let mut manifests = Vec::new();
    for id in due {
        match rendered.form_of(id, p.state.inventory.entries[*id].desired) {
            None => note_attempt(p, id, Some("its version has yet to render")),
            Some(it) if !apply::is_served(p, it) => note_attempt(p, id, Some("the cluster does not serve its kind")),
            Some(manifest) => manifests.push(manifest),
        }
    }
    let turn = manifests.into_iter().min_set_by_key(|manifest| p.context.agent.turn_of(manifest));
    if turn.is_empty() {
        return Ok(());
    }
    scale_down::release_claims(p, &turn, &p.observed.autoscalers)?;
    for manifest in &turn {
        note_attempt(p, &manifest.id, None);
    }
    Err(apply::write(p, &rendered, &turn, p.observed.autoscalers.clone(), Purpose::CorrectDrift))
}

fn note_attempt(p: &mut Planner<'_>, id: &ObjectId, obstacle: Option<&str>) {
    let attempts = p.state.memory.corrections.get(id).map_or(1, |earlier| earlier.attempts.saturating_add(1));
    let not_before = p.now + backoff(FIRST_PAUSE, attempts).min(LONGEST_PAUSE);
    p.state
        .memory
        .corrections
        .insert(id.clone(), Correction { attempts, not_before, obstacle: obstacle.map(Into::into) });
    p.state.corrected.insert(id.clone());
}
