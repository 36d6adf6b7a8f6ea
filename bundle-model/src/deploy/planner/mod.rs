//! The deploy planner: [`plan`] says what to do next for one bundle, or else what its status is.
//!
//! An executor calls it in a loop: it observes, plans, carries out the [`Action`]s, and gives each result to
//! [`State::record`]. Every call starts from the top, and skips what the inventory and the recorded results show to be
//! done. So each step must be safe to repeat, as it must be after a crash anyway.
//!
//! In order: `version` renders and records a new version. `release` takes it through its `hooks`, `apply` and `prune`,
//! or `uninstall` removes it. Then `inspect` compares the cluster with the inventory, and `correct` undoes drift.

mod action;
mod apply;
mod context;
mod correct;
mod delete;
mod hooks;
mod inspect;
mod memory;
mod observed;
mod obstacle;
mod promotion;
mod prune;
mod release;
mod retained;
mod scale_down;
mod state;
mod uninstall;
mod version;
mod waves;

use std::time::Duration;

pub use self::{
    action::{Action, Batch, CREATE_ONLY, Candidate, Purpose, Render, Reply, Rights, Written},
    context::RECHECK,
    memory::Memory,
    observed::Observed,
    state::State,
};
use self::{
    context::{Planner, Step, Stop, attempt},
    memory::Failure,
};
use super::{
    BundleContext, Entry, EntryState, Finding, Progress, Report, ResourceStatus, dependency_fault, deployment_status,
};
use crate::{
    api::{BundleDeploymentStatus, Time},
    cause::{Cause, Reason},
    names,
};

/// How many times an executor plans in one reconcile. After that it gives up, and the bundle is reconciled again.
pub const MAX_STEPS: usize = 2000;

#[derive(Debug)]
pub enum Plan {
    /// Carry these out in order, up to the first that fails. Then plan again.
    Act(Vec<Action>),
    Done(Box<Outcome>),
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// `None` leaves the status as it is.
    pub status: Option<BundleDeploymentStatus>,
    /// Why the reconcile must be repeated. A failure to deploy is not this: it is in the status, with its own backoff.
    pub error: Option<Cause>,
    /// Nothing is left to apply or prune, so changes to other bundles need not wake this one.
    pub is_settled: bool,
    /// When to reconcile again if nothing changes before then.
    pub requeue_at: Option<Time>,
}

/// Plans the next step of one reconcile. It does no I/O, and changes only `state`.
pub fn plan(context: &BundleContext<'_>, observed: &Observed, state: &mut State, now: Time) -> Plan {
    if std::mem::take(&mut state.has_written) {
        state.memory.last_write = Some(now);
    }
    let outcome = match reconcile(&mut Planner::new(context, observed, state, now)) {
        Ok(outcome) => outcome,
        Err(Stop::Act(actions)) => return Plan::Act(actions),
        Err(Stop::Fail(cause)) => Outcome { error: Some(cause), ..Outcome::default() },
    };
    Plan::Done(Outcome { requeue_at: state.requeue_at, ..outcome }.into())
}

fn reconcile(p: &mut Planner<'_>) -> Step<Outcome> {
    let settled = |is_settled| Ok(Outcome { is_settled, ..Outcome::default() });
    if let Some(cause) = p.state.unreadable.clone() {
        return Ok(report(p, Progress::Failed(cause.clone()), Err(cause)));
    }
    if let Some(cause) = p.state.lag.clone() {
        p.save()?;
        return Err(cause.into());
    }
    if p.observed.is_removed {
        return settled(uninstall::prune_after_removal(p)?);
    }
    if p.deployment.is_being_replaced() {
        return settled(true);
    }
    let progress = match p.state.progress.clone() {
        Some(progress) => progress,
        None => deploy(p)?,
    };
    p.state.progress = Some(progress.clone());
    if p.deployment.is_being_removed() && progress == Progress::Complete {
        uninstall::finish(p)?;
        return settled(true);
    }
    match attempt(correct::inspect_and_correct(p))? {
        Ok(statuses) => Ok(report(p, progress, Ok(statuses))),
        Err(cause) if cause.reason == Reason::Conflict => Err(cause.into()),
        Err(cause) => Ok(Outcome { error: Some(cause.clone()), ..report(p, progress, Err(cause)) }),
    }
}

/// Takes the bundle as far towards its spec as it can go now, unless it is backing off from a failure.
fn deploy(p: &mut Planner<'_>) -> Step<Progress> {
    if p.state.is_first_step() {
        note_expired_jobs(p);
    }
    retained::forget_lost(p)?;
    let earlier = p.state.memory.failure.clone().filter(|failure| failure.is_of(p.deployment));
    let failure = match earlier {
        Some(failure) if failure.is_backing_off(p.observed, p.now) => p.save().map(|()| failure)?,
        earlier => match advance_and_save(p)? {
            Ok(progress) => {
                p.state.memory.failure = None;
                return Ok(progress);
            }
            Err(cause) if cause.reason == Reason::Conflict => return Err(cause.into()),
            Err(cause) => {
                p.state.has_failed = true;
                Failure::after(earlier.as_ref(), cause, p.deployment, p.observed, p.now)
            }
        },
    };
    p.requeue_at(failure.retry_at);
    Ok(p.state.memory.failure.insert(failure).progress())
}

/// Saves also after a failure, so that what was applied before it need not be applied again.
fn advance_and_save(p: &mut Planner<'_>) -> Step<Result<Progress, Cause>> {
    if let Some(cause) = p.state.failure_of(&Action::SaveInventory) {
        return Ok(Err(cause));
    }
    let result = attempt(advance(p))?;
    let (inventory, is_complete) = (&mut p.state.inventory, result == Ok(Progress::Complete));
    // A run that has stopped goes on giving its old error, and so keeps that one's full text.
    if is_complete || result.is_err() || !p.observed.withheld.is_empty() {
        inventory.withheld.clone_from(&p.observed.withheld);
    }
    inventory.was_sensitive &= !is_complete;
    p.save()?;
    Ok(result)
}

fn advance(p: &mut Planner<'_>) -> Step<Progress> {
    if p.deployment.is_being_removed() {
        return uninstall::uninstall(p);
    }
    if !names::is_short_name(p.context.bundle) {
        let message = "the BundleDeployment's name labels its objects, so it must be at most 63 characters";
        return Err(Cause::new(Reason::InvalidSpec, message).into());
    }
    if let Some(progress) = p.state.inventory.stand_still(&p.deployment.spec) {
        return Ok(progress);
    }
    let recorded = match p.state.held_up.clone() {
        Some(held_up) => held_up,
        None => attempt(version::record(p))?,
    };
    if recorded == Ok(Progress::Complete) {
        version::resolve_scopes(p)?;
        return release::install(p);
    }
    // While the new version is held up, the one before must still run its hooks or be rolled back. The new one is not
    // tried again in between, since it could not see a hook that has only just been created.
    if p.state.held_up.is_some() || p.state.inventory.run.is_some() && !p.state.inventory.is_deleting() {
        p.state.held_up = Some(recorded.clone());
        if attempt(release::finish_run(p))? == Ok(Progress::Complete) {
            p.requeue_after(Duration::ZERO);
        }
    }
    Ok(recorded?)
}

/// Marks the Jobs that succeeded and were then removed by their TTL, so that they do not count as missing.
fn note_expired_jobs(p: &mut Planner<'_>) {
    for id in p.observed.finished_jobs.iter().filter(|id| !p.observed.live.contains_key(id)) {
        let can_expire = |entry: &&mut Entry| entry.expires && entry.is_applied();
        if let Some(entry) = p.state.inventory.entries.get_mut(id).filter(can_expire) {
            entry.state = EntryState::Expired;
        }
    }
}

fn report(p: &Planner<'_>, progress: Progress, statuses: Result<Vec<ResourceStatus>, Cause>) -> Outcome {
    let inventory = &p.state.inventory;
    let has_all = statuses.as_ref().is_ok_and(|all| all.iter().all(|it| it.finding != Finding::NotOurs));
    let fault = dependency_fault(p.deployment, p.context.others);
    let is_settled = progress == Progress::Complete && inventory.is_settled() && has_all && fault.is_none();
    let mut notes = p.ignore_rules.notes(inventory);
    let unmanaged = p.observed.live.iter().filter(|(id, live)| live.is_unmanaged && inventory.wants(id));
    notes.extend(unmanaged.map(|(id, _)| format!("{id} is not updated or checked for drift, as its annotation asks")));
    notes.extend(fault);
    let rival_claims = p.context.neighbours.rival_claims(inventory);
    let report = Report { inventory, progress, statuses, rival_claims, notes };
    let status = Some(deployment_status(p.deployment, report, &p.now.to_seconds()));
    Outcome { status, is_settled, ..Outcome::default() }
}
