//! Holds back an object that a stable revision still reads, until its Rollout has promoted the new one.
//!
//! Nothing waits for such an object, since whatever needs its new content has a copy. The bundle is not Ready
//! meanwhile because the Rollout is not.

use std::collections::BTreeSet;

use super::{
    action::Rights,
    context::{Planner, Step},
};
use crate::{deploy::read_by, object::ObjectId, readiness::Health};

/// Lets go of the superseded objects that no stable revision needs any more, or that another bundle has taken.
pub fn end_superseded(p: &mut Planner<'_>) -> Step<()> {
    let mut over = Vec::new();
    for (id, entry) in &p.state.inventory.entries {
        let Some(superseded) = &entry.superseded else { continue };
        let is_taken = p.live(id).is_some_and(|live| !live.is_owned_by(p.context.bundle));
        if is_taken || !entry.is_applied() || !awaits_promotion(p, id, &superseded.rollouts)? {
            over.push(id.clone());
        }
    }
    for id in over {
        let rendered = p.render()?;
        p.state.inventory.end_superseded(&id, &rendered);
    }
    Ok(())
}

pub fn awaits_promotion(p: &Planner<'_>, object: &ObjectId, rollouts: &BTreeSet<ObjectId>) -> Step<bool> {
    if rollouts.is_empty() {
        return Ok(false);
    }
    p.watch(|id, _| rollouts.contains(id))?;
    let is_ready = |id: &ObjectId| p.live(id).is_some_and(|live| live.health == Health::Ready);
    for (id, entry) in rollouts.iter().filter_map(|id| p.state.inventory.entries.get_key_value(id)) {
        // After `rollout undo` it is Ready, but on the old template.
        if !entry.is_applied()
            || !is_ready(id)
            || p.read(Rights::Bundle, id, &entry.api_version)?.is_some_and(|live| read_by(&live).contains(object))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
