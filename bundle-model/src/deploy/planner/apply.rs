//! Applies the pending objects of the inventory, stage by stage.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;

use super::{
    action::{Action, Batch, Purpose, Write, Written},
    context::{DISCOVERY_LAG, Planner, Step, Stop, attempt},
};
use crate::{
    cause::{Cause, Reason},
    deploy::{Autoscalers, Denial, EntryState, Live, Progress, Stage},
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
    let (inventory, memory) = (&p.state.inventory, &mut p.state.memory);
    memory.foreign.retain(|id, _| inventory.entries.get(id).is_some_and(|entry| entry.state == EntryState::Pending));

    // A bundle that only waits for others to let go is woken often, and must not read its render each time.
    let claimant = p.claimant();
    let holders = inventory.in_state(EntryState::Pending).map(|(id, entry)| {
        let owner = p.observed.live.get(id)?.owner.as_deref()?;
        (!entry.chart_crd && claimant.is_held_by(id, owner)).then_some((id, owner))
    });
    let can_take = |(_, owner): &(_, &str)| p.context.waiting_dependents().iter().any(|it| it == owner);
    if let Some(held) =
        holders.collect::<Option<Vec<_>>>().filter(|held| !held.iter().unique_by(|it| it.1).any(can_take))
    {
        return Ok(p.context.contested(&held));
    }
    let rendered = p.render()?;
    p.prepare_namespace(&rendered)?;
    apply_from(p, &rendered, |_| true)
}

/// Applies the chosen pending objects of a render. A failure ends it after its stage, since later stages may need
/// what failed. An object that another bundle holds does not.
pub fn apply_from(p: &mut Planner<'_>, rendered: &Arc<Rendered>, chosen: impl Fn(&Manifest) -> bool) -> Step<Progress> {
    p.watch(|id, _| id.is_crd())?;
    let (mut held, mut open) = (Vec::new(), Vec::new());
    let pending = p.state.inventory.in_state(EntryState::Pending).filter_map(|(id, _)| rendered.get(id));
    for manifest in pending.filter(|manifest| chosen(manifest)) {
        match p.state.unapplied.get(&manifest.id) {
            Some(Written::Denied(Denial::HeldBy(owner))) => held.push((&manifest.id, owner.as_str())),
            _ => open.push(manifest),
        }
    }
    let manifests = open.into_iter().min_set_by_key(|manifest| p.context.agent.stage_of(&manifest.id));
    let Some(first) = manifests.first() else { return Ok(p.context.contested(&held)) };

    Cause::join(manifests.iter().filter_map(|manifest| failure(p, manifest)).collect()).map_or(Ok(()), Err)?;
    if let Some(terminating) = manifests.iter().find(|manifest| p.state.unapplied.contains_key(&manifest.id)) {
        p.requeue_after(DELETION_POLL);
        return Ok(Progress::waiting(format!("waiting for the previous {} to be deleted", terminating.id)));
    }
    if p.context.agent.stage_of(&first.id) > Stage::Foundations
        && let Some(definition) = unestablished_definition(p)
    {
        require_accepted_definitions(p, rendered)?;
        return Ok(Progress::waiting(format!("waiting for {definition} to be established")));
    }

    let is_in_stage = |id: &ObjectId| manifests.binary_search_by(|manifest| manifest.id.cmp(id)).is_ok();
    p.watch(|id, _| is_in_stage(id) || id.counterpart().is_some_and(|other| is_in_stage(&other)))?;
    if let Some(unserved) = manifests.iter().find(|manifest| !is_served(p, manifest)) {
        return await_kind(p, unserved, rendered);
    }
    let autoscalers = p.observed.autoscalers.clone().after(&p.state.inventory, rendered);
    Err(write(p, rendered, &manifests, autoscalers, Purpose::Deploy))
}

/// Asks for one stage to be applied.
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

/// Why the apply of an object has failed in this reconcile.
fn failure(p: &Planner<'_>, manifest: &Manifest) -> Option<Cause> {
    let cause = match p.state.unapplied.get(&manifest.id)? {
        Written::Failed(cause) => cause.clone(),
        Written::Denied(denial) => Cause::new(Reason::Refused, denial),
        _ => return None,
    };
    Some(cause.about(&manifest.id).at(&manifest.origin))
}

/// The Deployment that a new Rollout replaces, or the other way round.
fn predecessor_of(p: &Planner<'_>, id: &ObjectId) -> Option<Arc<Live>> {
    let (other, entry) = p.state.inventory.entries.get_key_value(&id.counterpart()?)?;
    p.live(other).filter(|_| p.live(id).is_none() && entry.state == EntryState::Leaving)
}

/// Whether the kind is served in the manifest's own version.
pub fn is_served(p: &Planner<'_>, manifest: &Manifest) -> bool {
    p.observed.kinds.get(&manifest.kind()).is_some_and(|version| version == manifest.api_version())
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
