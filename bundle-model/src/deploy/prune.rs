//! What becomes of an object that has left Git.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{BundleContext, Entry, EntryState, Inventory, Live, neighbours::wants_in};
use crate::{
    api::{BundleDeployment, DeletionReason},
    cause::{Cause, Reason},
    object::ObjectId,
    readiness::Health,
};

const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    /// Drop the entry: the object is gone, or is no longer ours.
    Forget,
    /// Drop the entry and leave the object, and with it its Namespace.
    Keep,
    /// Its turn has come, and [`super::Deletion::decide`] makes the final decision.
    Delete,
    /// It has been deleted, and its finalizers are running.
    AwaitDeletion,
    /// This bundle wants it. The entry stays until that bundle's mark is on it, so that it always has an owner.
    AwaitHandover(String),
    /// This bundle is about to take its objects out of the Namespace.
    AwaitVacancy(String),
    /// The workload that replaces it does not carry the load yet.
    AwaitSuccessor(ObjectId),
    /// A Rollout may still be sending traffic through it.
    AwaitRelease,
    /// A later wave or stage must be gone first.
    AwaitTurn,
}

/// Decides for every leaving entry, given the live objects of those that still exist and of their counterparts.
pub fn plan_prune(
    inventory: &Inventory,
    live: &BTreeMap<ObjectId, Arc<Live>>,
    context: &BundleContext<'_>,
) -> BTreeMap<ObjectId, Removal> {
    let leaving = inventory.in_state(EntryState::Leaving);
    let mut plan: BTreeMap<_, _> = leaving
        .map(|(id, entry)| (id.clone(), removal(id, entry, live.get(id).map(Arc::as_ref), inventory, context)))
        .collect();
    for (id, removal) in plan.iter_mut().filter(|(_, removal)| **removal == Removal::Delete) {
        let has_taken_over = |successor: &ObjectId| {
            live.get(successor).is_some_and(|live| live.health == Health::Ready && !live.is_repointing)
        };
        let mut successors = live.get(id).into_iter().flat_map(|live| live.successors(id));
        if let Some(successor) = successors.find(|it| inventory.wants(it) && !has_taken_over(it)) {
            *removal = Removal::AwaitSuccessor(successor);
        }
    }
    let going = plan.iter().filter(|(_, removal)| {
        matches!(removal, Removal::Delete | Removal::AwaitDeletion | Removal::AwaitSuccessor(_))
    });
    let turn_of = |id: &ObjectId| (inventory.entries[id].wave, context.agent.stage_of(id));
    let last_turn = going.map(|(id, _)| turn_of(id)).max();
    for (id, removal) in &mut plan {
        if *removal == Removal::Delete && Some(turn_of(id)) < last_turn {
            *removal = Removal::AwaitTurn;
        }
    }
    plan
}

fn removal(
    id: &ObjectId,
    entry: &Entry,
    live: Option<&Live>,
    inventory: &Inventory,
    context: &BundleContext<'_>,
) -> Removal {
    if entry.is_left_out && live.is_some() {
        return Removal::Keep;
    }
    let Some(live) = live.filter(|live| live.is_owned_by(context.bundle)) else { return Removal::Forget };
    let deployment = context.deployment;
    let stays = live.keep
        || deployment.keeps_resources() && deployment.metadata.deletion_timestamp.is_some()
        || id.is_crd() && (entry.chart_crd || !deployment.spec.options.delete_crd_resources)
        || context.agent.depends_on(id);
    match context.next_owner_of(id) {
        _ if stays => Removal::Keep,
        _ if live.is_terminating() => Removal::AwaitDeletion,
        Some(successor) => Removal::AwaitHandover(successor.into()),
        None if live.steerers > 0 && deployment.metadata.deletion_timestamp.is_none() => Removal::AwaitRelease,
        None if id.is_namespace() => occupied(&id.name, inventory, context).unwrap_or(Removal::Delete),
        None => Removal::Delete,
    }
}

/// What `deleteNamespace` makes of the release namespace, once the bundle's own objects are gone.
pub fn namespace_removal(live: &Live, inventory: &Inventory, context: &BundleContext<'_>) -> Removal {
    let name = context.deployment.spec.options.release_namespace();
    let id = ObjectId::namespace(name);
    if live.keep || live.is_terminating() || context.agent.depends_on(&id) {
        return Removal::Keep;
    }
    let is_declared_elsewhere = context.next_owner_of(&id).is_some();
    occupied(name, inventory, context).unwrap_or(if is_declared_elsewhere { Removal::Keep } else { Removal::Delete })
}

/// Why a Namespace cannot be deleted now, if it is a system one or a bundle has objects in it.
fn occupied(namespace: &str, inventory: &Inventory, context: &BundleContext<'_>) -> Option<Removal> {
    let is_whole_repo = DeletionReason::of(context.deployment).is_some_and(DeletionReason::is_of_whole_repo);
    let may_move_out = |name: &str| {
        let is_going = |other: &BundleDeployment| {
            other.metadata.deletion_timestamp.is_some() || is_whole_repo && context.is_sibling(other)
        };
        context.other(name).is_some_and(is_going) || context.may_change(name)
    };
    let mut occupants = context.neighbours.occupants(namespace);
    if SYSTEM_NAMESPACES.contains(&namespace)
        || wants_in(inventory, namespace)
        || occupants.any(|(name, wants)| wants && !may_move_out(name))
    {
        return Some(Removal::Keep);
    }
    context.neighbours.occupants(namespace).next().map(|(name, _)| Removal::AwaitVacancy(name.into()))
}

/// What a plan with nothing to delete waits for. A finalizer that holds up nothing else shows as an extra object instead.
pub fn prune_wait(plan: &BTreeMap<ObjectId, Removal>, must_be_gone: bool) -> Option<Cause> {
    let is_blocking = must_be_gone
        || plan.keys().any(|id| id.kind == "Rollout")
        || plan.values().any(|removal| *removal == Removal::AwaitTurn);
    // A successor that is being waited for is the cause of the rest.
    let mut by_cause = plan.iter().sorted_by_key(|(_, removal)| !matches!(removal, Removal::AwaitSuccessor(_)));
    let message = by_cause.find_map(|(id, removal)| match removal {
        Removal::AwaitHandover(successor) => Some(format!("waiting for bundle {successor} to take over {id}")),
        Removal::AwaitSuccessor(successor) => Some(format!("waiting for {successor} to take over from {id}")),
        Removal::AwaitRelease => Some(format!("waiting for a Rollout to let go of {id}")),
        Removal::AwaitVacancy(occupant) => Some(format!("waiting for bundle {occupant} to leave {id}")),
        Removal::AwaitDeletion if is_blocking => Some(format!("waiting for the finalizers of {id}")),
        _ => None,
    });
    Some(Cause::new(Reason::Pruning, message?))
}
