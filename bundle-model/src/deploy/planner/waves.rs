//! Sync waves: an object is applied only once those of lower waves are applied and ready.

use std::time::Duration;

use super::context::{Planner, Step};
use crate::{
    cause::Cause,
    deploy::{EntryState, Progress, WaitOptions, await_readiness},
    manifest::Manifest,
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
    let lower = rendered.manifests.iter().filter(|it| it.wave < wave && chosen(it));
    let lower: Vec<_> = lower.filter_map(|it| p.state.inventory.entries.get_key_value(&it.id)).collect();
    if let Some((id, _)) = lower.iter().find(|(_, entry)| entry.state == EntryState::Pending) {
        return Ok(Progress::waiting(format!("wave {wave}: waiting for {id} to be applied")));
    }
    p.watch_kinds(lower.iter().filter(|(_, it)| it.is_applied()).map(|(id, entry)| id.kind_in(&entry.api_version)))?;
    let is_unseen =
        lower.iter().any(|(id, _)| !id.is_built_in() && p.live(id).is_some_and(|it| it.health == Health::Unjudged));
    let seen_by = p.state.memory.last_write.map(|it| it + OPERATOR_LAG).filter(|it| is_unseen && p.now < *it);
    let in_wave = |cause: Cause| cause.prefixed(format!("wave {wave}"));
    Ok(
        match (await_readiness(lower, WaitOptions::default().with_health(), &p.ignore_rules, |id| p.live(id))?, seen_by)
        {
            (Progress::Complete, Some(time)) => {
                p.requeue_at(time);
                Progress::waiting(format!("wave {wave}: waiting for operators to see the earlier waves"))
            }
            (Progress::Complete, None) => Progress::Complete,
            (Progress::Waiting(cause), _) => Progress::Waiting(in_wave(cause)),
            (Progress::Failed(cause), _) => Progress::Failed(in_wave(cause)),
        },
    )
}
