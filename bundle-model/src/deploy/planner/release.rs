//! Takes a recorded revision through its run: hooks, writes, the wait for readiness, and what `atomic`
//! makes of a failure.

use super::{
    action::Action,
    apply,
    context::{Planner, Step, attempt},
    hooks, prune, version,
};
use crate::{
    cause::{Cause, Reason},
    deploy::{Attempt, FailureHooks, HookCursor, Operation, Phase, Progress, Recovery, Run, Verdict, await_readiness},
};

pub fn install(p: &mut Planner<'_>) -> Step<Progress> {
    let mut progress = finish_run(p)?;
    if progress == Progress::Complete {
        progress = apply::apply_pending(p)?;
    }
    if progress == Progress::Complete {
        progress = prune::prune(p)?;
        // Until it is saved, a restart may still need the render that the run could fall back on.
        p.save()?;
        p.perform(Action::CollectRenders(p.state.inventory.renders()))?;
    }
    let Some(undone) = &p.state.inventory.undone else { return Ok(progress) };
    let message = progress.cause().map_or_else(|| undone.clone(), |rest| format!("being {undone}; {rest}"));
    Ok(Progress::Failed(Cause::new(Reason::RolledBack, message)))
}

/// Each round ends a phase. A run has five and its hooks for a failure, and may be followed by one more run, of a rollback.
pub fn finish_run(p: &mut Planner<'_>) -> Step<Progress> {
    p.state.inventory.set_clock(Some(p.now));
    while let Some(run) = p.state.inventory.run.clone() {
        if let Some(FailureHooks::Running { cursor, deadline }) = &run.on_failure {
            let is_late = cursor.started.is_none() && p.now >= *deadline;
            match attempt(hooks::run_hooks(p))? {
                Ok(waiting @ Progress::Waiting(_)) if !is_late => return Ok(waiting),
                Err(cause) if !is_late && (cause.reason == Reason::Conflict || cause.reason.is_outage()) => {
                    return Err(cause.into());
                }
                // Their own failure adds nothing to the one that set them off, which the next round finds again.
                _ => set_failure_hooks(p, None)?,
            }
            continue;
        }
        let result = attempt(match (&run.phase, run.operation) {
            (Phase::Failed(cause), _) => return Ok(Progress::Failed(Cause::new(Reason::ReleaseFailed, cause))),
            (Phase::Before(_) | Phase::During(_) | Phase::After(_), _) => hooks::run_hooks(p),
            (Phase::Write, Operation::Delete) => prune::prune_all(p),
            (Phase::Write, _) => apply::apply_pending(p),
            (Phase::Wait, _) => wait(p, &run),
        })?;
        let (Some(attempt), Some(run)) = (Attempt::of(&result), p.state.inventory.run.clone()) else {
            return Ok(result?);
        };
        let is_refused = matches!(attempt, Attempt::Refused(_));
        let verdict = run.judge(attempt, p.now);
        if run.on_failure.is_some() && (is_refused || matches!(verdict, Verdict::Recover(..) | Verdict::Late(_))) {
            let deadline = p.now + run.wait_options.for_hook();
            set_failure_hooks(p, Some(FailureHooks::Running { cursor: HookCursor::default(), deadline }))?;
            continue;
        }
        match verdict {
            Verdict::Advance => p.state.inventory.run = run.advanced(p.now),
            Verdict::Recover(recovery, cause) => recover(p, recovery, cause)?,
            Verdict::Late(cause) => return Ok(Progress::Failed(Cause::new(Reason::TimedOut, cause))),
            Verdict::Stay(deadline) => {
                if let Some(deadline) = deadline {
                    p.requeue_at(deadline);
                }
                return Ok(result?);
            }
        }
    }
    Ok(Progress::Complete)
}

fn set_failure_hooks(p: &mut Planner<'_>, on_failure: Option<FailureHooks>) -> Step<()> {
    p.state.inventory.run = p.state.inventory.run.take().map(|run| Run { on_failure, ..run });
    p.save()
}

/// Waits for readiness. As under Helm, what has left Git goes first, since it may be in the way. With `atomic` it
/// stays until the end, so that a rollback finds it with its data.
fn wait(p: &mut Planner<'_>, run: &Run) -> Step<Progress> {
    if !run.is_atomic() {
        prune::prune(p)?;
    }
    p.watch(|_, entry| entry.is_wanted())?;
    Ok(await_readiness(&p.state.inventory.entries, run.wait_options, &p.ignore_rules, |id| p.live(id))?)
}

fn recover(p: &mut Planner<'_>, recovery: Recovery, cause: String) -> Step<()> {
    match recovery {
        Recovery::Stop => p.state.inventory.stop(cause),
        Recovery::Disregard => {
            p.state.inventory.run = None;
            p.state.disregarded = Some(cause);
        }
        Recovery::Uninstall => p.state.inventory.undo_install(&cause),
        Recovery::RollBackTo(name) => {
            let rendered = p.stored_render(&name)?;
            version::watch_objects_of(p, &rendered)?;
            p.state.inventory.mark_undone();
            version::want(p, &rendered);
            p.state.inventory.roll_back(name, &cause, p.now);
        }
    }
    p.save()
}
