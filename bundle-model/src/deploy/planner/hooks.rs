//! Runs the hooks of one event, one after another. The cursor is saved after each step that could not
//! be told from the cluster afterwards.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;

use super::{
    action::{Action, CREATE_ONLY, Rights},
    apply::{self, DELETION_POLL},
    context::{Planner, Step, attempt},
    delete,
    obstacle::{self, Obstacle},
    waves,
};
use crate::{
    api::keys::HOOK_RUN,
    cause::{Cause, Reason},
    deploy::{Decision, DeletionCause, HookCursor, HookStep, Live, Progress, Started, Tidying, Work, is_at_work},
    manifest::Manifest,
    object::Lookup,
    render::{Hook, HookEvent, Rendered},
};

pub fn run_hooks(p: &mut Planner<'_>) -> Step<Progress> {
    let Some(mut run) = p.state.inventory.run.clone() else { return Ok(Progress::Complete) };
    let (token, deadline) = (run.token.clone(), p.now + run.wait_options.for_hook());
    let Some((event, cursor)) = run.hooks() else { return Ok(Progress::Complete) };
    let token = &format!("{token}-{event}");
    // A bundle that waits for a hook is woken often, and must not read its render each time.
    if let Some((started, live)) = started_hook(p)?
        && let HookStep::Await(cause) = started.judge(token, Some(&live), p.now)
    {
        return Ok(await_hook(p, event, &started, &cause));
    }

    let rendered = p.render()?;
    let hooks =
        rendered.hooks_for(event).into_iter().enumerate().map(|(at, hook)| hook.in_run(token, at)).collect_vec();
    let hooks = hooks.iter().collect_vec();
    let is_first = *cursor == HookCursor::default() && !hooks.is_empty();
    if is_first && matches!(event, HookEvent::PreInstall | HookEvent::PreUpgrade) {
        match apply::apply_from(p, &rendered, &Manifest::precedes_hooks)? {
            Progress::Complete => {}
            held_up => return Ok(held_up),
        }
    }
    while let Some(hook) = hooks.get(cursor.done).filter(|_| cursor.failure.is_none()) {
        if event == HookEvent::Sync && cursor.started.is_none() {
            match apply_through(p, &rendered, hook.weight)? {
                Progress::Complete => {}
                held_up => return Ok(held_up),
            }
        }
        let (Manifest { id, origin, .. }, object) = (&hook.manifest, read(p, hook)?);
        let live =
            object.as_deref().map(|it| Arc::new(Live::of(id, it.clone())).masked(p.state.inventory.is_sensitive()));
        match cursor.step(hook, token, live.as_deref(), p.now) {
            step @ (HookStep::Apply | HookStep::Clear) => {
                if let Err(cause) = attempt(start(p, hook, token, object.as_deref(), &step))? {
                    return after_refusal(p, &rendered, hook, cause);
                }
            }
            HookStep::AwaitDeletion => {
                p.requeue_after(DELETION_POLL);
                return Ok(Progress::waiting(format!("waiting for the previous {id} to be deleted")));
            }
            HookStep::Await(cause) => {
                return Ok(await_hook(p, event, cursor.started.get_or_insert(Started::new(hook, deadline)), &cause));
            }
            HookStep::NoteStart => cursor.started = Some(Started::new(hook, deadline)),
            HookStep::Succeeded => (cursor.done, cursor.started) = (cursor.done + 1, None),
            HookStep::Failed(cause) => {
                (cursor.failure, cursor.started) =
                    (Some(format!("the {event} hook {id} ({origin}) failed: {cause}")), None);
            }
        }
        save_cursor(p, cursor)?;
    }
    for (hook, tidying) in cursor.tidying(&hooks) {
        tidy(p, hook, &tidying, token)?;
    }
    cursor.failure.as_ref().map_or(Ok(Progress::Complete), |cause| Err(Cause::new(Reason::ReleaseFailed, cause).into()))
}

/// What comes before a `Sync` hook: the lower waves are ready, and the objects of its own wave are applied.
fn apply_through(p: &mut Planner<'_>, rendered: &Arc<Rendered>, wave: i64) -> Step<Progress> {
    match apply::apply_from(p, rendered, &|manifest| manifest.wave <= wave)? {
        Progress::Complete => waves::await_lower(p, rendered, wave, &|_| true),
        held_up => Ok(held_up),
    }
}

/// A hook cannot be created. If admission control refuses it, the version's changes to admission control go first.
fn after_refusal(p: &mut Planner<'_>, rendered: &Arc<Rendered>, hook: &Hook, cause: Cause) -> Step<Progress> {
    let obstacles = [Obstacle::of(p, &hook.manifest, cause)?];
    let cures = obstacle::possible_cures(p, &obstacles)?;
    if !cures.is_empty() && !p.state.inventory.is_deleting() {
        attempt(apply::apply_from(p, rendered, &|it| cures.contains(&it.id)))?.ok();
    }
    obstacle::conclude(p, &obstacles)
}

/// Holds up a new version or a removal while a hook is running: it may be half-way through a migration.
pub fn await_running_hook(p: &mut Planner<'_>) -> Step<Option<Progress>> {
    let Some((started, live)) = started_hook(p)?.filter(|(started, _)| p.now < started.deadline) else {
        return Ok(None);
    };
    // A Job's status does not tell a pod in its init containers from one that cannot start.
    let is_running = if live.work == Work::Idle {
        let (namespace, job_uid) = (started.id.namespace.clone(), live.uid.clone());
        attempt(p.perform(Action::ReadHookPods { namespace, job_uid }))?.ok();
        p.state.hook_pods.as_ref().is_none_or(|pods| pods.iter().any(is_at_work))
    } else {
        live.work == Work::Running
    };
    Ok(is_running.then(|| {
        p.requeue_at(started.deadline);
        Progress::waiting(format!("waiting for the previous version's hook {} to end; delete it to go on", started.id))
    }))
}

fn started_hook(p: &Planner<'_>) -> Step<Option<(Started, Arc<Live>)>> {
    let Some(started) = p.state.inventory.started_hook() else { return Ok(None) };
    p.watch_kinds([started.id.kind_in(&started.api_version)])?;
    Ok(p.live(&started.id).map(|live| (started.clone(), live)))
}

fn await_hook(p: &mut Planner<'_>, event: HookEvent, started: &Started, cause: &str) -> Progress {
    p.requeue_at(started.deadline);
    Progress::waiting(format!("waiting for the {event} hook {}: {cause}", started.id))
}

fn save_cursor(p: &mut Planner<'_>, cursor: &HookCursor) -> Step<()> {
    if let Some(run) = &mut p.state.inventory.run {
        let event = run.hooks().map(|(event, saved)| {
            saved.clone_from(cursor);
            event
        });
        // A timeout that has set off the hooks for a failure must still stand after them.
        if event != Some(HookEvent::SyncFail) {
            run.since = Some(p.now);
        }
    }
    p.save()
}

fn read(p: &Planner<'_>, hook: &Hook) -> Step<Option<Arc<Value>>> {
    p.read(Rights::Bundle, &hook.manifest.id, hook.manifest.api_version())
}

/// Asks for a hook's object to be applied, or first for that of an earlier run to be deleted.
fn start(p: &Planner<'_>, hook: &Hook, token: &str, existing: Option<&Value>, step: &HookStep) -> Step<()> {
    if let Some(object) = existing {
        let refused = |denial| Cause::new(Reason::Refused, denial).about(&hook.manifest.id).at(&hook.manifest.origin);
        p.claimant().claim(&hook.manifest, object).map_err(refused)?;
        // What may not be deleted, such as a claim, is written over instead.
        if *step == HookStep::Clear {
            delete_hook(p, hook, object)?;
        }
    }
    let version = existing.map_or(CREATE_ONLY, |object| object.text("/metadata/resourceVersion"));
    Err(p.request(apply_hook(hook, hook.lasting_body(token), version)))
}

fn tidy(p: &mut Planner<'_>, hook: &Hook, tidying: &Tidying, token: &str) -> Step<()> {
    let Some(object) = read(p, hook)?.filter(|object| object.annotation(HOOK_RUN) == Some(token)) else {
        return Ok(());
    };
    match tidying {
        Tidying::Delete => {
            if delete_hook(p, hook, &object)? == Decision::RetainData {
                p.state.inventory.retain_from_hook(&hook.manifest.id);
            }
            Ok(())
        }
        Tidying::RestoreTtl => {
            let mut body = hook.body(token);
            // Were it gone by now, an apply would run it again; one that names a UID cannot create.
            body["metadata"]["uid"] = object["metadata"]["uid"].clone();
            p.perform(apply_hook(hook, body, ""))
        }
    }
}

fn apply_hook(hook: &Hook, body: Value, version: &str) -> Action {
    Action::ApplyHook { manifest: Manifest { body, ..hook.manifest.clone() }.into(), version: version.into() }
}

/// See [`delete::delete_unless_kept`].
fn delete_hook(p: &Planner<'_>, hook: &Hook, object: &Value) -> Step<Decision> {
    let cause = DeletionCause::Hook { deletes_data: p.deployment.deletes_data() };
    delete::delete_unless_kept(p, &hook.manifest.id, hook.manifest.api_version(), object, cause)
}
