//! What becomes of an object that has left Git.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{Agent, Entry, EntryState, Inventory, Live, Neighbours, ownership::wants_in};
use crate::{
    api::{BundleDeployment, BundleState, DeletionReason, keys},
    object::ObjectId,
    push,
    readiness::Health,
    status::state_of,
    text::some_of,
};

const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

/// Another BundleDeployment of the same GitRepo in this cluster.
#[derive(Debug)]
pub struct Sibling {
    pub name: String,
    /// Its inventory names the objects of its current version.
    pub recorded: bool,
    /// It has tried, and failed, to deploy that version.
    pub failed: bool,
    /// Its Bundle changed in one of the pushes that we are deploying, or later.
    pub since_our_push: bool,
}

impl Sibling {
    /// Nobody knows yet which objects it wants.
    pub fn has_stumbled_since_our_push(&self) -> bool {
        self.since_our_push && self.failed && !self.recorded
    }

    pub fn is_rendering(&self) -> bool {
        !self.recorded && !self.failed
    }

    pub fn of(own: &BundleDeployment, other: &BundleDeployment, neighbours: &Neighbours) -> Option<Self> {
        let name = other.metadata.name.clone()?;
        let repo = own.label(keys::REPO_NAME);
        let related =
            !repo.is_empty() && other.label(keys::REPO_NAME) == repo && own.metadata.name != other.metadata.name;
        (related && other.metadata.deletion_timestamp.is_none()).then(|| Self {
            recorded: neighbours
                .0
                .get(&name)
                .and_then(Option::as_ref)
                .is_some_and(|i| i.records(&other.spec.staged_deployment_id)),
            // Nor will it render a version that is only staged.
            failed: other.spec.paused
                || other.spec.deployment_id != other.spec.staged_deployment_id
                || state_of(other) == BundleState::ErrApplied,
            since_our_push: push::has_changed_since(other, own),
            name,
        })
    }
}

/// Why nothing may be pruned yet: an object that moved to another bundle must keep its UID.
#[derive(Debug, PartialEq, Eq)]
pub struct PruneHold {
    pub reason: String,
    /// The new value of [`Inventory::heirs`].
    pub heirs: BTreeSet<String>,
}

/// A sibling that has been broken since an earlier push cannot have taken what this push dropped, so it holds nothing up.
pub fn prune_hold(own: &BundleDeployment, heirs: &BTreeSet<String>, siblings: &[Sibling]) -> Option<PruneHold> {
    if own.holds_prune() && own.metadata.deletion_timestamp.is_none() {
        let reason = "pruning waits until every bundle of the commit has been read; see the GitRepo's status".into();
        return Some(PruneHold { reason, heirs: heirs.clone() });
    }
    let may_inherit = |sibling: &Sibling| sibling.since_our_push || heirs.contains(&sibling.name);
    let awaited: Vec<_> = siblings.iter().filter(|s| !s.recorded && (!s.failed || may_inherit(s))).collect();
    (!awaited.is_empty()).then(|| PruneHold {
        reason: format!(
            "pruning waits for {} to render, since objects may have moved there",
            some_of(awaited.iter().map(|sibling| &sibling.name), ", ")
        ),
        heirs: awaited.iter().filter(|s| s.failed && may_inherit(s)).map(|sibling| sibling.name.clone()).collect(),
    })
}

pub struct PruneContext<'a> {
    pub bundle: &'a str,
    pub deployment: &'a BundleDeployment,
    pub agent: &'a Agent,
    pub neighbours: &'a Neighbours,
    /// The cluster's other BundleDeployments.
    pub others: &'a [&'a BundleDeployment],
}

impl PruneContext<'_> {
    /// The bundle that is to take an object over. Another GitRepo's tenant is not waited for: it can
    /// name any object, whether or not it may ever write it.
    pub(super) fn heir_of(&self, id: &ObjectId) -> Option<&str> {
        let is_stranger = |other: &BundleDeployment| {
            let account = &other.spec.options.service_account;
            !account.is_empty()
                && *account != self.deployment.spec.options.service_account
                && other.label(keys::REPO_NAME) != self.deployment.label(keys::REPO_NAME)
        };
        self.neighbours
            .claimants_of(id)
            .find(|name| !self.others.iter().any(|other| other.name_any() == *name && is_stranger(other)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    /// Drop the entry: the object is gone, or is no longer ours.
    Forget,
    /// Drop the entry and leave the object, and with it its Namespace.
    Keep,
    /// Its turn has come, and [`super::Deletion::decide`] has the last word.
    Delete,
    /// It has been deleted, and its finalizers are running.
    AwaitDeletion,
    /// This bundle wants it. The entry stays until that bundle's mark is on it, so that it is never nobody's.
    AwaitHandover(String),
    /// This bundle is about to take its objects out of the Namespace.
    AwaitVacancy(String),
    /// The workload that replaces it does not carry the load yet.
    AwaitSuccessor(ObjectId),
    /// A Rollout may still be sending traffic through it.
    AwaitRelease,
    /// A later stage must be gone first.
    AwaitTurn,
}

/// Decides for every leaving entry, given the live objects of those that still exist and of their counterparts.
pub fn plan_prune(
    inventory: &Inventory,
    live: &BTreeMap<ObjectId, Live>,
    context: &PruneContext<'_>,
) -> BTreeMap<ObjectId, Removal> {
    let leaving = inventory.in_state(EntryState::Leaving);
    let mut plan: BTreeMap<_, _> =
        leaving.map(|(id, entry)| (id.clone(), removal(id, entry, live.get(id), inventory, context))).collect();
    for (id, removal) in plan.iter_mut().filter(|(_, removal)| **removal == Removal::Delete) {
        let has_taken_over = |successor: &ObjectId| {
            live.get(successor).is_some_and(|live| live.health == Health::Ready && !live.is_repointing)
        };
        if let Some(successor) =
            id.counterpart().filter(|successor| inventory.wants(successor) && !has_taken_over(successor))
        {
            *removal = Removal::AwaitSuccessor(successor);
        }
    }
    let going = plan.iter().filter(|(_, removal)| {
        matches!(removal, Removal::Delete | Removal::AwaitDeletion | Removal::AwaitSuccessor(_))
    });
    let last_stage = going.map(|(id, _)| context.agent.stage_of(id)).max();
    for (id, removal) in &mut plan {
        if *removal == Removal::Delete && Some(context.agent.stage_of(id)) < last_stage {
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
    context: &PruneContext<'_>,
) -> Removal {
    let Some(live) = live.filter(|live| live.is_owned_by(context.bundle)) else { return Removal::Forget };
    let deployment = context.deployment;
    let stays = live.keep
        || deployment.keeps_resources() && deployment.metadata.deletion_timestamp.is_some()
        || id.is_crd() && (entry.chart_crd || !deployment.spec.options.delete_crd_resources)
        || context.agent.depends_on(id);
    match context.heir_of(id) {
        _ if stays => Removal::Keep,
        _ if live.is_terminating() => Removal::AwaitDeletion,
        Some(heir) => Removal::AwaitHandover(heir.into()),
        None if live.steerers > 0 && deployment.metadata.deletion_timestamp.is_none() => Removal::AwaitRelease,
        None if id.is_namespace() => occupied(&id.name, inventory, context).unwrap_or(Removal::Delete),
        None => Removal::Delete,
    }
}

/// What `deleteNamespace` makes of the release namespace, once the bundle's own objects are gone.
pub fn namespace_removal(live: &Live, inventory: &Inventory, context: &PruneContext<'_>) -> Removal {
    let name = context.deployment.spec.options.release_namespace();
    let id = ObjectId::new("", "Namespace", "", name);
    if live.keep || live.is_terminating() || context.agent.depends_on(&id) {
        return Removal::Keep;
    }
    let is_declared_elsewhere = context.heir_of(&id).is_some();
    occupied(name, inventory, context).unwrap_or(if is_declared_elsewhere { Removal::Keep } else { Removal::Delete })
}

/// Deleting a Namespace deletes all that is in it.
fn occupied(namespace: &str, inventory: &Inventory, context: &PruneContext<'_>) -> Option<Removal> {
    let own = context.deployment;
    let may_move_out = |name: &str| {
        context.others.iter().filter(|other| other.name_any() == name).any(|other| {
            other.metadata.deletion_timestamp.is_some()
                || Sibling::of(own, other, context.neighbours).is_some_and(|sibling| {
                    sibling.is_rendering() || DeletionReason::of(own).is_some_and(DeletionReason::is_of_whole_repo)
                })
        })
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
pub fn prune_wait(plan: &BTreeMap<ObjectId, Removal>, uninstalling: bool) -> Option<String> {
    let is_blocking = uninstalling
        || plan.keys().any(|id| id.kind == "Rollout")
        || plan.values().any(|removal| *removal == Removal::AwaitTurn);
    // A successor that is being waited for is the cause of the rest.
    let mut by_cause = plan.iter().sorted_by_key(|(_, removal)| !matches!(removal, Removal::AwaitSuccessor(_)));
    by_cause.find_map(|(id, removal)| match removal {
        Removal::AwaitHandover(heir) => Some(format!("waiting for bundle {heir} to take over {id}")),
        Removal::AwaitSuccessor(successor) => Some(format!("waiting for {successor} to take over from {id}")),
        Removal::AwaitRelease => Some(format!("waiting for a Rollout to let go of {id}")),
        Removal::AwaitVacancy(occupant) => Some(format!("waiting for bundle {occupant} to leave {id}")),
        Removal::AwaitDeletion if is_blocking => Some(format!("waiting for the finalizers of {id}")),
        _ => None,
    })
}
