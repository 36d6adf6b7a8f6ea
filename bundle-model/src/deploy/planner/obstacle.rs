//! Why an object cannot be applied, and what the bundle can do about it other than going on with the rest.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    action::{Action, Rights, Written},
    context::{Planner, Step, attempt},
    memory::Failure,
    prune,
};
use crate::{
    cause::{Cause, Reason},
    deploy::{EntryState, Exclusive, Progress, Stage},
    manifest::Manifest,
    object::ObjectId,
    readiness::Health,
    text::some_of,
};

/// How long admission control, discovery or a quota may take to notice a write.
const PROPAGATION: Duration = Duration::from_secs(5);
/// How long after the last write an operator that is still starting excuses a missing kind or webhook.
const STARTUP: Duration = Duration::from_mins(2);
const MAX_DRY_RUNS: usize = 100;
const RETRY: Duration = Duration::from_secs(1);

pub struct Obstacle {
    cause: Cause,
    /// The objects that have left Git, and without which it should go through.
    in_the_way: BTreeSet<ObjectId>,
}

impl Obstacle {
    pub fn of(p: &Planner<'_>, manifest: &Manifest, mut cause: Cause) -> Step<Self> {
        let Manifest { id, origin, .. } = manifest;
        let mut in_the_way = match cause.reason {
            Reason::Refused | Reason::Denied => {
                attempt(holders(p, manifest, EntryState::Leaving))?.unwrap_or_else(|hidden| {
                    // The server stops at a taken port, before it asks its webhooks.
                    if hidden.reason.is_of_admission() {
                        (cause.reason, cause.refusers) = (hidden.reason, hidden.refusers);
                    }
                    BTreeSet::new()
                })
            }
            Reason::QuotaFull => existing(p, EntryState::Leaving, |it| {
                it.group_kind() == id.group_kind() && it.namespace == id.namespace
            })?,
            _ => BTreeSet::new(),
        };
        if !in_the_way.is_empty() {
            cause.message = format!("{}; what it needs is held by {}", cause.message, some_of(&in_the_way, ", "));
        } else if cause.reason.is_of_admission() {
            in_the_way = refusers(p, &cause)?;
        } else if cause.reason == Reason::Refused
            && let Some(holder) = attempt(holders(p, manifest, EntryState::Pending))?.unwrap_or_default().first()
        {
            cause.message = format!("{}; {holder} must give up what it needs, in an earlier push", cause.message);
        }
        Ok(Self { cause: if cause.object.is_some() { cause } else { cause.about(id).at(origin) }, in_the_way })
    }

    /// Whether another write of the bundle may remove it.
    pub fn is_curable(&self) -> bool {
        self.needs_pods()
            || matches!(self.cause.reason, Reason::Denied | Reason::QuotaFull)
            || !self.in_the_way.is_empty()
    }

    /// Whether an operator that starts may remove it.
    fn needs_pods(&self) -> bool {
        matches!(self.cause.reason, Reason::WebhookUnavailable | Reason::KindNotServed | Reason::NamespaceMissing)
    }
}

/// The objects that go ahead of their turn and their wave. Once admission control has refused something, those are the
/// webhooks and policies that exist, since a change to one may be the cure. A new one could only refuse more.
pub fn possible_cures(p: &Planner<'_>, obstacles: &[Obstacle]) -> Step<BTreeSet<ObjectId>> {
    if !obstacles.iter().any(|it| it.cause.reason.is_of_admission()) {
        return Ok(BTreeSet::new());
    }
    existing(p, EntryState::Pending, ObjectId::is_admission_policy)
}

/// The other objects in one state that have something that the manifest asks for. Fails if it is refused without that too.
fn holders(p: &Planner<'_>, manifest: &Manifest, state: EntryState) -> Step<BTreeSet<ObjectId>> {
    let wanted = Exclusive::all_of(&manifest.id, &manifest.body);
    let (mut holders, mut held) = (BTreeSet::new(), BTreeSet::new());
    let may_hold = |id: &ObjectId| !wanted.is_empty() && *id != manifest.id && Exclusive::can_be_held_by(id);
    for (id, object) in read_existing(p, state, may_hold)? {
        let has = Exclusive::all_of(&id, &object);
        if !has.is_disjoint(&wanted) {
            held.extend(has);
            holders.insert(id);
        }
    }
    if !holders.is_empty() {
        p.perform(Action::DryRun(Exclusive::without(manifest, &held).into()))?;
    }
    Ok(holders)
}

/// The webhook configurations and policies that have left Git, and that the refusal names.
fn refusers(p: &Planner<'_>, cause: &Cause) -> Step<BTreeSet<ObjectId>> {
    let policies = read_existing(p, EntryState::Leaving, ObjectId::is_admission_policy)?;
    Ok(policies.into_iter().filter(|(_, policy)| cause.is_refusal_by(policy)).map(|(id, _)| id).collect())
}

/// Reads the [`existing`] objects whole. Leaves out those that cannot be read.
fn read_existing(
    p: &Planner<'_>,
    state: EntryState,
    chosen: impl Fn(&ObjectId) -> bool,
) -> Step<Vec<(ObjectId, Arc<Value>)>> {
    let (ids, mut found) = (existing(p, state, chosen)?, Vec::new());
    let api_version = |id: &ObjectId| p.state.inventory.entries[id].api_version.as_str();
    p.prefetch(Rights::Bundle, ids.iter().map(|id| id.reference(api_version(id))))?;
    for id in ids {
        let object = attempt(p.read(Rights::Bundle, &id, api_version(&id)))?.ok().flatten();
        found.extend(object.map(|object| (id, object)));
    }
    Ok(found)
}

/// Those of the chosen objects in one state that exist.
fn existing(p: &Planner<'_>, state: EntryState, chosen: impl Fn(&ObjectId) -> bool) -> Step<BTreeSet<ObjectId>> {
    attempt(p.watch(|id, entry| entry.state == state && chosen(id)))?.ok();
    let ids = p.state.inventory.in_state(state).map(|(id, _)| id);
    Ok(ids.filter(|id| chosen(id) && p.observed.live.contains_key(id)).cloned().collect())
}

/// What comes of the obstacles that are left once everything else is applied.
///
/// Objects are pruned ahead of their time only if that clears every obstacle. Otherwise the running version would lose
/// them to a version that may never be complete.
pub fn conclude(p: &mut Planner<'_>, obstacles: &[Obstacle]) -> Step<Progress> {
    let Some(cause) = Cause::join(obstacles.iter().map(|it| it.cause.clone()).collect()) else {
        return Ok(Progress::Complete);
    };
    let is_cleared = |it: &Obstacle| {
        let rivals = obstacles
            .iter()
            .filter(|other| other.cause.reason == Reason::QuotaFull && other.in_the_way == it.in_the_way);
        it.in_the_way.len() >= rivals.count().max(1)
    };
    if obstacles.iter().all(is_cleared) && is_rest_acceptable(p)? {
        // A policy that is being renamed stays until its successor is in force, unless it stays down and judges nothing.
        let is_renaming = p.state.inventory.in_state(EntryState::Pending).any(|(id, _)| id.is_admission_policy());
        let is_lasting =
            p.state.memory.failure.as_ref().is_some_and(Failure::is_lasting) && !is_cure_under_way(p, true);
        let stays = |it: &Obstacle, id: &ObjectId| {
            is_renaming && id.is_admission_policy() && !(is_lasting && it.cause.reason == Reason::WebhookUnavailable)
        };
        let due = obstacles.iter().flat_map(|it| it.in_the_way.iter().filter(|id| !stays(it, id))).cloned().collect();
        if let Some(wait) = prune::prune_early(p, &due)? {
            return Ok(Progress::waiting(format!("{cause}; {wait}")));
        }
    }
    if obstacles.iter().all(Obstacle::is_curable) && is_cure_under_way(p, obstacles.iter().all(Obstacle::needs_pods)) {
        p.requeue_after(RETRY);
        return Ok(Progress::Waiting(Cause { reason: Reason::Waiting, ..cause.prefixed("trying again") }));
    }
    Err(cause.into())
}

/// Whether nothing is known to be wrong with the objects that are held back, or belong to later waves.
fn is_rest_acceptable(p: &Planner<'_>) -> Step<bool> {
    if p.state.unapplied.values().any(|it| matches!(it, Written::Denied(_))) {
        return Ok(false);
    }
    let rendered = p.render()?;
    let untried = p.state.inventory.in_state(EntryState::Pending).filter(|(id, _)| !p.state.unapplied.contains_key(id));
    // A changed Job is refused as an update, and then recreated.
    let untried = untried.filter_map(|(id, _)| rendered.get(id)).filter(|it| it.id.kind != "Job");
    for manifest in untried.take(MAX_DRY_RUNS) {
        let result = attempt(p.perform(Action::DryRun(manifest.clone().into())))?;
        if result.is_err_and(|cause| cause.reason == Reason::Refused) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether the bundle's last write may have yet to take effect. An error would fail pipelines and set off `atomic`.
fn is_cure_under_way(p: &mut Planner<'_>, needs_pods: bool) -> bool {
    let Some(last_write) = p.state.memory.last_write else { return false };
    let is_starting = |id: &ObjectId| {
        p.context.agent.stage_of(id) == Stage::Workloads
            && p.live(id).is_some_and(|live| matches!(live.health, Health::InProgress(_)))
    };
    if needs_pods && p.now < last_write + STARTUP && p.state.inventory.entries.keys().any(is_starting) {
        p.state.memory.last_seen_starting = p.now;
    }
    p.now < last_write.max(p.state.memory.last_seen_starting) + PROPAGATION
}
