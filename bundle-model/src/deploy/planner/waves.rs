//! Sync waves: an object is applied only once those of lower waves are applied and ready.

use std::{collections::BTreeSet, time::Duration};

use super::{
    context::{Planner, Step},
    prune,
};
use crate::{
    cause::Cause,
    deploy::{Entry, EntryState, Progress, Run, Stage, WaitOptions, await_readiness},
    manifest::Manifest,
    object::ObjectId,
    readiness::Health,
    render::Rendered,
};

/// A new custom resource of a kind without a rule shows no sign of work until its operator has seen it.
const OPERATOR_LAG: Duration = Duration::from_secs(2);

/// Whether the chosen objects below a wave let it begin.
pub fn await_lower(
    p: &mut Planner<'_>,
    rendered: &Rendered,
    wave: i64,
    chosen: &dyn Fn(&Manifest) -> bool,
) -> Step<Progress> {
    let lower = rendered.manifests.iter().filter(|it| it.wave < wave && it.after_promotion_of.is_empty() && chosen(it));
    let lower: Vec<_> = lower.filter_map(|it| p.state.inventory.entries.get_key_value(&it.id)).collect();
    if let Some((id, _)) = lower.iter().find(|(_, entry)| entry.state == EntryState::Pending) {
        return Ok(Progress::waiting(format!("wave {wave}: waiting for {id} to be applied")));
    }
    p.watch_kinds(lower.iter().filter(|(_, it)| it.is_applied()).map(|(id, entry)| id.kind_in(&entry.api_version)))?;
    let is_unseen =
        lower.iter().any(|(id, _)| !id.is_built_in() && p.live(id).is_some_and(|it| it.health == Health::Unjudged));
    let seen_by = p.state.memory.last_write.map(|it| it + OPERATOR_LAG).filter(|it| is_unseen && p.now < *it);
    let is_unready = |id: &ObjectId| p.live(id).is_some_and(|it| it.health.summary().is_some());
    let unready: BTreeSet<_> = lower.iter().filter(|(id, _)| is_unready(id)).map(|(id, it)| slot_of(id, it)).collect();
    let progress = await_readiness(lower, WaitOptions::default().with_health(), &p.ignore_rules, |id| p.live(id))?;
    prune_predecessors(p, &unready)?;
    let in_wave = |cause: Cause| cause.prefixed(format!("wave {wave}"));
    Ok(match (progress, seen_by) {
        (Progress::Complete, Some(time)) => {
            p.requeue_at(time);
            Progress::waiting(format!("wave {wave}: waiting for operators to see the earlier waves"))
        }
        (Progress::Complete, None) => Progress::Complete,
        (Progress::Waiting(cause), _) => Progress::Waiting(in_wave(cause)),
        (Progress::Failed(cause), _) => Progress::Failed(in_wave(cause)),
    })
}

/// A wave, a kind and a namespace. A renamed workload has the same as its predecessor.
type Slot = (i64, String, String);

fn slot_of(id: &ObjectId, entry: &Entry) -> Slot {
    (entry.wave, id.kind.clone(), id.namespace.clone())
}

/// A renamed workload may need a host port or a volume of the old one to get ready. Without waves the old one would be
/// pruned by now, too.
fn prune_predecessors(p: &mut Planner<'_>, unready: &BTreeSet<Slot>) -> Step<()> {
    let inventory = &p.state.inventory;
    let old = inventory.in_state(EntryState::Leaving).filter(|(id, entry)| {
        p.context.agent.stage_of(id) == Stage::Workloads && unready.contains(&slot_of(id, entry))
    });
    let old: BTreeSet<ObjectId> = old.map(|(id, _)| id.clone()).collect();
    if old.is_empty() || inventory.run.as_ref().is_some_and(Run::is_atomic) {
        return Ok(());
    }
    prune::prune_early(p, &old).map(drop)
}
