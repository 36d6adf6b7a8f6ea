//! Applies the pending objects of the inventory, turn by turn.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use itertools::Itertools;

use super::{
    action::{Action, Batch, Purpose, Rights, Write, Written},
    context::{DISCOVERY_LAG, Planner, RECHECK, Step, Stop, attempt},
    obstacle::{self, Obstacle},
    promotion::{awaits_promotion, end_superseded},
    scale_down, waves,
};
use crate::{
    cause::{Cause, Reason},
    deploy::{Autoscalers, Denial, EntryState, Holds, Live, Progress, Stage, Turn},
    manifest::Manifest,
    object::ObjectId,
    readiness::Health,
    render::Rendered,
};

/// An object that is being deleted need not carry our label, so no watch may show it go.
pub const DELETION_POLL: Duration = Duration::from_secs(2);

pub fn apply_pending(p: &mut Planner<'_>) -> Step<Progress> {
    if !p.state.has_reclaimed {
        // A kind that cannot be watched is reported when the bundle is inspected.
        attempt(p.watch(|_, entry| entry.is_applied()))?.ok();
        p.state.inventory.reclaim(p.context.neighbours, &p.observed.live);
        p.state.has_reclaimed = true;
    }
    reclaim_missing(p)?;
    end_superseded(p)?;
    let (inventory, memory) = (&p.state.inventory, &mut p.state.memory);
    memory.foreign.retain(|id, _| inventory.entries.get(id).is_some_and(|entry| entry.state == EntryState::Pending));

    // A bundle that only waits for others to let go is woken often, and must not read its render each time.
    let claimant = p.claimant();
    let holders = inventory.in_state(EntryState::Pending).map(|(id, entry)| {
        let owner = p.observed.live.get(id)?.owner.as_deref()?;
        (!entry.chart_crd && claimant.is_held_by(id, owner)).then_some((id, owner))
    });
    let can_take = |(_, owner): &(_, &str)| p.context.waiting_dependents().iter().any(|it| it == owner);
    if let Some(contested) = holders.collect::<Option<Vec<_>>>()
        && !contested.iter().unique_by(|it| it.1).any(can_take)
    {
        return Ok(p.context.contested(&contested));
    }
    let rendered = p.render()?;
    p.prepare_namespace(&rendered)?;
    apply_from(p, &rendered, &|_| true)
}

/// Marks as pending each object that is to be created if it is missing, that someone else provided, and that has gone.
/// It lacked our label, so no watch shows that.
fn reclaim_missing(p: &mut Planner<'_>) -> Step<()> {
    let borrowed = p.state.inventory.in_state(EntryState::Borrowed).filter(|(_, entry)| entry.is_create_only);
    let borrowed = borrowed.map(|(id, entry)| id.reference(&entry.api_version)).collect_vec();
    p.prefetch(Rights::Bundle, borrowed.clone())?;
    for object in borrowed {
        let id = ObjectId::from(&object);
        match attempt(p.read(Rights::Bundle, &id, &object.api_version))? {
            Ok(None) => p.state.inventory.entries.entry(id).or_default().state = EntryState::Pending,
            _ => p.requeue_after(RECHECK),
        }
    }
    Ok(())
}

/// Applies the chosen pending objects of a render. After a failure it goes on with what [`Holds`] allows, and tries again
/// whenever that has written something. An object that another bundle holds stops nothing.
pub fn apply_from(p: &mut Planner<'_>, rendered: &Arc<Rendered>, chosen: &dyn Fn(&Manifest) -> bool) -> Step<Progress> {
    p.watch(|id, _| id.is_crd())?;
    let (mut contested, mut turns) = (Vec::new(), BTreeMap::<Turn, Vec<&Manifest>>::new());
    let pending = p.state.inventory.in_state(EntryState::Pending).filter_map(|(id, _)| rendered.get(id));
    for manifest in pending.filter(|manifest| chosen(manifest)) {
        match p.state.unapplied.get(&manifest.id) {
            Some(Written::Denied(Denial::HeldBy(owner))) => contested.push((&manifest.id, owner.clone())),
            _ if awaits_promotion(p, &manifest.id, &manifest.after_promotion_of)? => {}
            _ => turns.entry(p.context.agent.turn_of(manifest)).or_default().push(manifest),
        }
    }
    let mut stuck = Stuck { holds: Holds::new(rendered), obstacles: Vec::new(), wait: None };
    let mut begun = None;
    for (turn, mut manifests) in turns {
        if begun != Some(turn.wave) {
            match waves::await_lower(p, rendered, turn.wave, chosen)? {
                Progress::Complete => begun = Some(turn.wave),
                wait => {
                    stuck.wait.get_or_insert(wait);
                    let cures = obstacle::possible_cures(p, &stuck.obstacles)?;
                    manifests.retain(|it| cures.contains(&it.id));
                }
            }
        }
        if turn.stage > Stage::Foundations
            && let Some(definition) = unestablished_definition(p)
        {
            require_accepted_definitions(p, rendered)?;
            stuck.wait = Some(Progress::waiting(format!("waiting for {definition} to be established")));
            break;
        }
        apply_turn(p, rendered, turn, &manifests, &mut stuck)?;
    }
    if std::mem::take(&mut p.state.may_retry) {
        p.state.unapplied.retain(|_, written| !matches!(written, Written::Failed(_)));
        return apply_from(p, rendered, chosen);
    }
    let contested = p.context.contested(&contested.iter().map(|(id, owner)| (*id, owner.as_str())).collect_vec());
    let mut all = [obstacle::conclude(p, &stuck.obstacles)?, contested].into_iter().chain(stuck.wait);
    Ok(all.find(|progress| *progress != Progress::Complete).unwrap_or(Progress::Complete))
}

/// What the earlier turns have left unapplied.
struct Stuck<'a> {
    holds: Holds<'a>,
    obstacles: Vec<Obstacle>,
    /// The first thing that is only waited for.
    wait: Option<Progress>,
}

/// Asks for the objects of one turn to be applied. Returns only if each is held or has been tried, and adds them to `stuck`.
fn apply_turn<'a>(
    p: &mut Planner<'_>,
    rendered: &Arc<Rendered>,
    turn: Turn,
    manifests: &[&'a Manifest],
    stuck: &mut Stuck<'a>,
) -> Step<()> {
    let is_in_turn = |id: &ObjectId| manifests.binary_search_by(|manifest| manifest.id.cmp(id)).is_ok();
    let watched = attempt(p.watch(|id, _| is_in_turn(id) || id.counterpart().is_some_and(|other| is_in_turn(&other))))?;
    let cures = obstacle::possible_cures(p, &stuck.obstacles)?;
    let is_held = |it: &Manifest| stuck.holds.includes(it, turn.stage, cures.contains(&it.id));
    let (held, open): (Vec<&Manifest>, Vec<_>) = manifests.iter().partition(|it| is_held(it));
    let is_due = |it: &&Manifest| !p.state.unapplied.contains_key(&it.id) && is_served(p, it);
    let due = open.iter().copied().filter(is_due).collect_vec();
    if !due.is_empty() {
        // After a crash, what is not recorded is applied again, and by then a webhook may refuse it.
        if turn.stage == Stage::Interceptors {
            p.save()?;
        }
        let autoscalers = p.observed.autoscalers.clone().after(&p.state.inventory, rendered);
        scale_down::release_claims(p, &due, &autoscalers)?;
        return Err(write(p, rendered, &due, autoscalers, Purpose::Deploy));
    }
    for manifest in held {
        stuck.holds.add(manifest, turn.stage, false);
    }
    for manifest in open {
        let result = match p.state.unapplied.get(&manifest.id) {
            Some(Written::Failed(cause)) => Err(cause.clone()),
            Some(Written::Denied(denial)) => Err(Cause::new(Reason::Refused, denial)),
            Some(_) => {
                p.requeue_after(DELETION_POLL);
                Ok(Progress::waiting(format!("waiting for the previous {} to be deleted", manifest.id)))
            }
            None => watched.clone().and(attempt(await_kind(p, manifest, rendered))?),
        };
        let obstacle = match result {
            Ok(wait) => {
                stuck.wait.get_or_insert(wait);
                None
            }
            Err(cause) => Some(Obstacle::of(p, manifest, cause)?),
        };
        stuck.holds.add(manifest, turn.stage, obstacle.as_ref().is_some_and(|it| !it.is_curable()));
        stuck.obstacles.extend(obstacle);
    }
    Ok(())
}

/// Asks for one turn to be applied.
pub fn write(
    p: &Planner<'_>,
    rendered: &Arc<Rendered>,
    manifests: &[&Manifest],
    autoscalers: Autoscalers,
    purpose: Purpose,
) -> Stop {
    let (spec, is_correction) = (&p.deployment.spec, purpose == Purpose::CorrectDrift);
    let force = spec.options.helm.force || is_correction && spec.correct_drift.as_ref().is_some_and(|it| it.force);
    let writes = manifests.iter().map(|manifest| {
        let id = manifest.id.clone();
        let is_repair = is_correction || p.state.inventory.entries.get(&id).is_some_and(|entry| entry.is_repair);
        let adjusted = predecessor_of(p, &id).and_then(|predecessor| autoscalers.inherit_count(manifest, &predecessor));
        let is_superseded = p.state.inventory.entries.get(&id).is_some_and(|entry| entry.superseded.is_some());
        let adjusted = adjusted.or_else(|| is_superseded.then(|| (*manifest).clone()));
        Write { kept: p.ignore_rules.kept(&id, is_repair), adjusted: adjusted.map(Box::new), id }
    });
    p.request(Action::Apply(Batch {
        writes: writes.collect(),
        rendered: rendered.clone(),
        purpose,
        force,
        overrides: if is_correction { Vec::new() } else { p.context.waiting_dependents() },
        autoscalers,
    }))
}

/// The Deployment that a new Rollout replaces, or the other way round.
fn predecessor_of(p: &Planner<'_>, id: &ObjectId) -> Option<Arc<Live>> {
    let (other, entry) = p.state.inventory.entries.get_key_value(&id.counterpart()?)?;
    p.live(other).filter(|_| p.live(id).is_none() && entry.state == EntryState::Leaving)
}

/// Whether the kind is served in the manifest's own version, and was when the manifest got its scope.
pub fn is_served(p: &Planner<'_>, manifest: &Manifest) -> bool {
    let kind = manifest.kind();
    p.observed.kinds.get(&kind) == Some(&kind.0) && !p.state.inventory.unscoped.contains(&kind)
}

fn await_kind(p: &mut Planner<'_>, manifest: &Manifest, rendered: &Rendered) -> Step<Progress> {
    // Its watch may be of another version, from before this one was served.
    p.perform(Action::Watch([manifest.kind()].into()))?;
    let is_applied =
        |id: &ObjectId| p.state.inventory.entries.get(id).zip(p.live(id)).is_some_and(|(it, live)| it.matches(&live));
    if !rendered.definition_of(manifest).is_some_and(is_applied) {
        return Err(Cause::kind_not_served(&manifest.kind()).into());
    }
    p.requeue_after(DISCOVERY_LAG);
    Ok(Progress::waiting(format!("waiting for the kind {} to be served", manifest.id.kind)))
}

fn unestablished_definition(p: &Planner<'_>) -> Option<ObjectId> {
    let applied = p.state.inventory.entries.iter().filter(|(id, entry)| id.is_crd() && entry.is_applied());
    applied.map(|(id, _)| id).find(|id| p.live(id).is_some_and(|live| live.health != Health::Ready)).cloned()
}

pub fn require_accepted_definitions(p: &Planner<'_>, rendered: &Rendered) -> Result<(), Cause> {
    for id in rendered.manifests.iter().map(|manifest| &manifest.id).filter(|id| id.is_crd()) {
        if let Some(Health::Failed(cause)) = p.live(id).as_ref().map(|live| &live.health) {
            return Err(Cause::new(Reason::Refused, format!("it was not accepted: {cause}")).about(id));
        }
    }
    Ok(())
}
