//! Removes the objects that have left Git.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    action::{Action, Candidate, Rights},
    context::{Planner, Step, Stop, attempt},
    delete, retained,
};
use crate::{
    api::keys::{OWNER, PRUNE_PROTECTION},
    cause::{Cause, Reason},
    deploy::{Consumer, Decision, DeletionCause, EntryState, Live, Progress, Removal, plan_prune, prune_wait},
    object::{Lookup, ObjectId},
};

pub fn prune_all(p: &mut Planner<'_>) -> Step<Progress> {
    p.state.inventory.want_nothing();
    // Should the bundle return after a crash, the inventory must not say that deleted objects are applied.
    p.save()?;
    prune(p)
}

/// Each round retains or deletes the objects of one stage, or is the last.
pub fn prune(p: &mut Planner<'_>) -> Step<Progress> {
    retained::reconsider(p);
    while p.state.inventory.in_state(EntryState::Leaving).next().is_some() {
        let live = live_leaving(p)?;
        let plan = plan_prune(&p.state.inventory, &live, p.context);
        protect_namespaces(p, &plan)?;
        let inventory = &mut p.state.inventory;
        inventory.entries.retain(|id, _| !matches!(plan.get(id), Some(Removal::Forget | Removal::Keep)));

        let due = candidates(p, live, |id| plan.get(id) == Some(&Removal::Delete));
        if due.is_empty() {
            match prune_wait(&plan, p.deployment.metadata.deletion_timestamp.is_some()) {
                Some(cause) => return Ok(Progress::Waiting(cause)),
                None => break,
            }
        }
        if let Some(cause) = delete_when_free(p, due)? {
            return Ok(Progress::Waiting(cause));
        }
    }
    Ok(retained::await_consumers(p))
}

/// Prunes some objects before the version is applied, out of their order. Returns what that waits for.
pub fn prune_early(p: &mut Planner<'_>, chosen: &BTreeSet<ObjectId>) -> Step<Option<Cause>> {
    let live = live_leaving(p)?;
    let mut plan = plan_prune(&p.state.inventory, &live, p.context);
    plan.retain(|id, _| chosen.contains(id));
    let due = candidates(p, live, |id| matches!(plan.get(id), Some(Removal::Delete | Removal::AwaitTurn)));
    if due.is_empty() { Ok(prune_wait(&plan, true)) } else { delete_when_free(p, due) }
}

fn candidates(
    p: &Planner<'_>,
    live: BTreeMap<ObjectId, Arc<Live>>,
    chosen: impl Fn(&ObjectId) -> bool,
) -> Vec<Candidate> {
    let (entries, live) = (&p.state.inventory.entries, live.into_iter().filter(|(id, _)| chosen(id)));
    live.map(|(id, live)| Candidate { api_version: entries[&id].api_version.clone(), id, live }).collect()
}

/// Returns what it waits for, if they may have moved to another bundle.
fn delete_when_free(p: &mut Planner<'_>, mut due: Vec<Candidate>) -> Step<Option<Cause>> {
    let inventory = &p.state.inventory;
    if let Some(cause) = p.context.await_others(inventory) {
        // What `atomic` takes back is still this bundle's in Git, so it has moved to no other.
        due.retain(|it| inventory.undone.is_some() && inventory.entries[&it.id].is_undone);
        if due.is_empty() {
            return Ok(Some(cause));
        }
    }
    delete_or_retain(p, due).map(|()| None)
}

/// The leaving objects that still exist, and the workloads that take over from them.
fn live_leaving(p: &Planner<'_>) -> Step<BTreeMap<ObjectId, Arc<Live>>> {
    p.watch(|_, entry| entry.state == EntryState::Leaving)?;
    let leaving = || p.state.inventory.in_state(EntryState::Leaving).filter(|(id, entry)| p.is_watched(id, entry));
    // A cache cannot prove that an object is gone, and forgetting one that is not would orphan it.
    let unseen = || leaving().filter(|(id, _)| !p.observed.live.contains_key(id));
    p.prefetch(Rights::Bundle, unseen().map(|(id, entry)| id.reference(&entry.api_version)))?;

    let mut live: BTreeMap<_, _> = leaving().filter_map(|(id, _)| Some((id.clone(), p.live(id)?))).collect();
    for (id, entry) in unseen() {
        match attempt(p.read(Rights::Bundle, id, &entry.api_version))? {
            // It was refused to this account all along, or the watch would show it.
            Err(cause) if cause.reason == Reason::Forbidden => {}
            read => live.extend(read?.map(|object| (id.clone(), Live::of(id, (*object).clone()).into()))),
        }
    }
    let successors = live.iter().flat_map(|(id, live)| live.successors(id)).filter(|id| p.state.inventory.wants(id));
    let successors: Vec<_> = successors.filter_map(|id| p.live(&id).map(|found| (id, found))).collect();
    live.extend(successors);
    Ok(live)
}

/// Protects the Namespaces of kept objects, since no inventory will know of those objects any longer.
fn protect_namespaces(p: &Planner<'_>, plan: &BTreeMap<ObjectId, Removal>) -> Step<()> {
    let kept = plan.iter().filter(|(_, removal)| **removal == Removal::Keep).map(|(id, _)| id);
    let is_left_out = |id: &ObjectId| p.state.inventory.entries[id].is_left_out;
    let names = kept.map(|id| if id.is_namespace() && is_left_out(id) { &id.name } else { &id.namespace });
    let names: BTreeSet<&String> = names.filter(|name| !name.is_empty()).collect();
    p.prefetch(Rights::Agent, names.iter().map(|name| ObjectId::namespace(name).reference("v1")))?;
    for name in names {
        let Some(live) = p.read(Rights::Agent, &ObjectId::namespace(name), "v1")? else { continue };
        let may_be_deleted =
            live.label(OWNER).is_some() || p.deployment.spec.options.delete_namespace && *name == p.release.namespace;
        if may_be_deleted && live.annotation(PRUNE_PROTECTION).is_none() {
            let version = live.text("/metadata/resourceVersion").into();
            p.perform(Action::ProtectNamespace { name: name.clone(), version })?;
        }
    }
    Ok(())
}

/// Notes in the inventory the objects that stay, and asks for the others to be deleted.
fn delete_or_retain(p: &mut Planner<'_>, due: Vec<Candidate>) -> Step<()> {
    let cause = DeletionCause::Prune { deletes_data: p.deployment.deletes_data() };
    // Only custom workloads are not found by listing, and a render is costly to read.
    let has_custom = p.state.inventory.entries.iter().any(|(id, entry)| entry.is_wanted() && !id.is_built_in());
    let decisions = delete::decide(p, &due, cause, has_custom.then(|| p.render()).transpose()?)?;

    let aggregates: BTreeSet<ObjectId> = due.iter().filter(|it| it.live.is_aggregate).map(|it| it.id.clone()).collect();
    let (inventory, mut permits) = (&mut p.state.inventory, Vec::new());
    for (Candidate { id, api_version, .. }, decision) in due.into_iter().zip(decisions) {
        match decision {
            Decision::Delete(permit) => permits.push((permit, api_version)),
            Decision::Keep => drop(inventory.entries.remove(&id)),
            Decision::RetainData => inventory.retain(&id, None),
            Decision::RetainInUse(user) => {
                inventory.retain(&id, Some(Consumer { object: p.context.neighbours.mask_name(user.object), ..user }));
            }
        }
    }
    if permits.is_empty() {
        return Ok(());
    }
    // Kubernetes creates an aggregated ClusterRole again if it sees one of its parts go first.
    if permits.iter().any(|(permit, _)| aggregates.contains(&permit.id)) {
        permits.retain(|(permit, _)| aggregates.contains(&permit.id));
    }
    let owned = permits.iter().flat_map(|(permit, _)| permit.owned_data.iter().map(|data| (&data.id, &permit.id)));
    let adopted = owned.filter(|(id, owner)| inventory.adopt_released(id, owner, p.context.neighbours));
    let adopted: BTreeSet<ObjectId> = adopted.map(|(id, _)| id.clone()).collect();
    // The inventory names released data before that is labelled.
    let save = (!adopted.is_empty()).then_some(Action::SaveInventory);
    Err(match p.request(Action::Delete { permits, cause, adopted }) {
        Stop::Act(delete) => Stop::Act(save.into_iter().chain(delete).collect()),
        failure @ Stop::Fail(_) => failure,
    })
}
