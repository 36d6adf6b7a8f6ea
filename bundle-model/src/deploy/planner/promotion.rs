//! Holds back the objects that a stable revision still reads, until its Rollout has promoted the new one.

use super::context::{Planner, Step};
use crate::{
    deploy::{EntryState, Progress, WaitOptions, await_readiness},
    manifest::Manifest,
};

/// Whether the Rollouts that an object waits for let it be applied. One that has aborted is a failure.
pub fn await_promotion(p: &Planner<'_>, manifest: &Manifest) -> Step<Progress> {
    let rollouts = &manifest.after_promotion_of;
    if rollouts.is_empty() {
        return Ok(Progress::Complete);
    }
    let entries = || rollouts.iter().filter_map(|id| p.state.inventory.entries.get_key_value(id));
    if let Some((id, _)) = entries().find(|(_, entry)| entry.state == EntryState::Pending) {
        return Ok(Progress::waiting(format!("{} is updated after {id}", manifest.id)));
    }
    p.watch(|id, _| rollouts.contains(id))?;
    let prefix = format!("{} is updated at promotion", manifest.id);
    Ok(match await_readiness(entries(), WaitOptions::default().with_health(), &p.ignore_rules, |id| p.live(id))? {
        Progress::Complete => Progress::Complete,
        Progress::Waiting(cause) => Progress::Waiting(cause.prefixed(prefix)),
        Progress::Failed(cause) => Progress::Failed(cause.prefixed(prefix)),
    })
}
