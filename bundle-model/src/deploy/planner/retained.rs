//! Follows the objects that a bundle retains, and prunes them once they are free to go.

use std::collections::BTreeSet;

use super::{
    action::Rights,
    context::{Planner, RECHECK, Step, attempt},
};
use crate::{
    api::keys,
    deploy::{EntryState, Progress, UsageCheck},
    object::Lookup,
};

/// Drops the retained objects that have been deleted, protected, or taken by another bundle. In doubt it drops none.
pub fn forget_lost(p: &mut Planner<'_>) -> Step<()> {
    // A kind that cannot be watched is reported when the bundle is inspected.
    if attempt(p.watch(|_, entry| entry.state == EntryState::Retained))?.is_err() {
        return Ok(());
    }
    let (bundle, mut lost) = (p.context.bundle, BTreeSet::new());
    let unseen = p.state.inventory.in_state(EntryState::Retained);
    let unseen =
        unseen.filter(|(id, entry)| p.is_watched(id, entry) && !p.live(id).is_some_and(|it| it.is_owned_by(bundle)));
    p.prefetch(Rights::Agent, unseen.map(|(id, entry)| id.reference(&entry.api_version)))?;
    for (id, entry) in p.state.inventory.in_state(EntryState::Retained) {
        let is_lost = match p.live(id) {
            _ if !p.is_watched(id, entry) => true,
            Some(live) if live.is_owned_by(bundle) => live.keep,
            // The watch may have yet to show a claim that was just labelled.
            _ => attempt(p.read(Rights::Agent, id, &entry.api_version))?
                .is_ok_and(|object| object.is_none_or(|object| object.label(keys::OWNER) != Some(bundle))),
        };
        lost.extend(is_lost.then(|| id.clone()));
    }
    p.state.inventory.forget_retained(p.context.neighbours, &lost, &p.observed.live);
    Ok(())
}

/// Hands the retained objects that may have become free to delete back to the prune, once in a reconcile.
pub fn reconsider(p: &mut Planner<'_>) {
    if std::mem::replace(&mut p.state.has_reconsidered, true) {
        return;
    }
    let (inventory, deletes_data) = (&p.state.inventory, p.deployment.deletes_data());
    let has_candidates = inventory.in_state(EntryState::Retained).any(|(_, it)| it.used_by.is_some() || deletes_data);
    let is_held = has_candidates && p.context.await_others(inventory).is_some();
    if is_held || !has_candidates && inventory.in_state(EntryState::Leaving).next().is_none() {
        if is_held {
            p.requeue_after(RECHECK);
        }
        p.state.memory.usage_check = None;
        return;
    }
    let wanted = inventory.entries.iter().filter(|(_, entry)| entry.is_wanted());
    let seen = wanted.filter_map(|(id, _)| p.live(id)).map(|it| (it.whole, it.health.clone())).collect();
    let last = p.state.memory.usage_check.take();
    let check = UsageCheck::next(last.as_ref(), seen, p.state.inventory.has_unwatched_consumers(), p.now);
    p.state.inventory.reconsider(|entry| if entry.used_by.is_some() { check.is_some() } else { deletes_data });
    p.state.memory.usage_check = check.or(last);
}

/// Ends a prune that has nothing more to delete now.
pub fn await_consumers(p: &mut Planner<'_>) -> Progress {
    let next_check = p.state.memory.usage_check.as_ref().map(UsageCheck::next_at);
    if let Some(time) = next_check.filter(|_| p.state.inventory.has_unwatched_consumers()) {
        p.requeue_at(time);
    }
    let Some((cause, deadline)) = p.state.inventory.await_consumers(p.context, p.now) else {
        return Progress::Complete;
    };
    p.requeue_at(deadline);
    Progress::Waiting(cause)
}
