//! Holds back an object that a stable revision still reads, until its Rollout has promoted the new one.
//!
//! Nothing waits for such an object, since whatever needs its new content has a copy. The bundle is not Ready
//! meanwhile because the Rollout is not.

use super::{
    action::Rights,
    context::{Planner, Step},
};
use crate::{deploy::read_by, manifest::Manifest, object::ObjectId, readiness::Health};

pub fn awaits_promotion(p: &Planner<'_>, manifest: &Manifest) -> Step<bool> {
    let rollouts = &manifest.after_promotion_of;
    if rollouts.is_empty() {
        return Ok(false);
    }
    p.watch(|id, _| rollouts.contains(id))?;
    let is_ready = |id: &ObjectId| p.live(id).is_some_and(|live| live.health == Health::Ready);
    for (id, entry) in rollouts.iter().filter_map(|id| p.state.inventory.entries.get_key_value(id)) {
        // After `rollout undo` it is Ready, but on the old template.
        if !entry.is_applied()
            || !is_ready(id)
            || p.read(Rights::Bundle, id, &entry.api_version)?.is_some_and(|live| read_by(&live).contains(&manifest.id))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
