//! The progress of one revision, for a bundle that has hooks or waits for readiness. It is kept in the
//! inventory, so a restart carries on where it was. A bundle with neither has no run.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{HookCursor, Progress};
use crate::{
    api::{HelmOptions, Time, is_zero},
    cause::{Cause, Reason},
    object::ObjectId,
    render::{HookEvent, Rendered},
};

/// Helm's own default, for `atomic` without `timeoutSeconds`.
const ATOMIC_TIMEOUT: Duration = Duration::from_mins(5);
/// Without `timeoutSeconds`. Fleet sets no bound there, and migrations can be slow.
const HOOK_TIMEOUT: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    Install,
    Upgrade,
    Rollback,
    Delete,
}

impl Operation {
    /// The hooks before it, and those after.
    pub fn hook_events(self) -> [HookEvent; 2] {
        match self {
            Self::Install => [HookEvent::PreInstall, HookEvent::PostInstall],
            Self::Upgrade => [HookEvent::PreUpgrade, HookEvent::PostUpgrade],
            Self::Rollback => [HookEvent::PreRollback, HookEvent::PostRollback],
            Self::Delete => [HookEvent::PreDelete, HookEvent::PostDelete],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Before(HookCursor),
    /// The hooks that run between the waves of objects.
    During(HookCursor),
    /// The objects are being applied, or deleted.
    Write,
    Wait,
    After(HookCursor),
    /// Only a new revision goes on from here.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub operation: Operation,
    pub phase: Phase,
    #[serde(rename = "patience")]
    pub wait_options: WaitOptions,
    /// When the run last moved on. `None` while the bundle is paused.
    pub since: Option<Time>,
    /// Tells this run's hook objects from those of any other.
    pub token: String,
    /// The stored render of the last revision that succeeded, if `atomic` may need it.
    pub fallback: Option<String>,
    /// Objects that were there before it, and that a rollback must therefore not delete.
    pub adopted: BTreeSet<ObjectId>,
    /// `None` if it has no hooks for a failure, or they have run.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub on_failure: Option<FailureHooks>,
}

/// The hooks that run once if a revision fails, before anything else is made of the failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureHooks {
    Waiting,
    /// No hook starts after the deadline.
    Running {
        cursor: HookCursor,
        deadline: Time,
    },
}

/// What follows a failure that waiting cannot fix.
#[derive(Debug, PartialEq, Eq)]
pub enum Recovery {
    Stop,
    Disregard,
    RollBackTo(String),
    Uninstall,
}

/// What came of one attempt at the current phase.
#[derive(Debug, PartialEq, Eq)]
pub enum Attempt {
    Done,
    Waiting(String),
    /// A fault that may pass by itself.
    Faulted(String),
    /// The server, or another owner, has said no.
    Refused(String),
    /// A hook or a Job has failed.
    Failed(String),
}

impl Attempt {
    /// `None` if the attempt was made from an old state, and so says nothing.
    pub fn of(result: &Result<Progress, Cause>) -> Option<Self> {
        Some(match result {
            Ok(Progress::Complete) => Self::Done,
            Ok(Progress::Waiting(cause)) => Self::Waiting(cause.to_string()),
            Ok(Progress::Failed(cause)) | Err(cause) => match cause.reason {
                Reason::Conflict => return None,
                Reason::ReleaseFailed => Self::Failed(cause.to_string()),
                Reason::ObjectFailed
                | Reason::Refused
                | Reason::Denied
                | Reason::QuotaFull
                | Reason::NamespaceMissing
                | Reason::Forbidden
                | Reason::KindNotServed => Self::Refused(cause.to_string()),
                _ => Self::Faulted(cause.to_string()),
            },
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Advance,
    /// Say what the attempt said, and look again by this time.
    Stay(Option<Time>),
    /// Say this, and carry on if readiness comes after all.
    Late(String),
    Recover(Recovery, String),
}

/// The options that govern a run. It keeps its own, so that it can end while a newer version is held up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitOptions {
    timeout_seconds: Option<u64>,
    pub atomic: bool,
    pub(super) wait_for_jobs: bool,
    /// It waits for readiness even without a timeout, and an object that fails ends the wait with an error.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) awaits_health: bool,
}

impl WaitOptions {
    pub fn of(helm: &HelmOptions) -> Self {
        let timeout_seconds = u64::try_from(helm.timeout_seconds).ok().filter(|seconds| *seconds > 0);
        Self { timeout_seconds, atomic: helm.atomic, wait_for_jobs: helm.wait_for_jobs, awaits_health: false }
    }

    /// With the wait that Argo CD puts between waves, and before `PostSync` hooks.
    pub fn with_health(self) -> Self {
        Self { wait_for_jobs: true, awaits_health: true, ..self }
    }

    pub fn for_hook(self) -> Duration {
        self.timeout_seconds.map_or(HOOK_TIMEOUT, Duration::from_secs)
    }

    fn for_readiness(self) -> Option<Duration> {
        self.timeout_seconds.map(Duration::from_secs).or(self.atomic.then_some(ATOMIC_TIMEOUT))
    }
}

impl Run {
    pub fn new(operation: Operation, wait_options: WaitOptions, token: String, now: Time) -> Self {
        let phase = Phase::Before(HookCursor::default());
        Self {
            operation,
            phase,
            wait_options,
            since: Some(now),
            token,
            fallback: None,
            adopted: BTreeSet::new(),
            on_failure: None,
        }
    }

    pub fn is_needed(&self, rendered: &Rendered) -> bool {
        let is_for_deletion = |event: &HookEvent| matches!(event, HookEvent::PreDelete | HookEvent::PostDelete);
        self.wait_options.for_readiness().is_some()
            || !rendered.hooks.iter().flat_map(|hook| &hook.events).all(is_for_deletion)
    }

    /// The hooks that are being run, and how far they have got.
    pub fn hooks(&mut self) -> Option<(HookEvent, &mut HookCursor)> {
        let [before, after] = self.operation.hook_events();
        match (&mut self.on_failure, &mut self.phase) {
            (Some(FailureHooks::Running { cursor, .. }), _) => Some((HookEvent::SyncFail, cursor)),
            (_, Phase::Before(cursor)) => Some((before, cursor)),
            (_, Phase::During(cursor)) => Some((HookEvent::Sync, cursor)),
            (_, Phase::After(cursor)) => Some((after, cursor)),
            _ => None,
        }
    }

    pub fn cursor(&self) -> Option<&HookCursor> {
        match (&self.on_failure, &self.phase) {
            (Some(FailureHooks::Running { cursor, .. }), _)
            | (_, Phase::Before(cursor) | Phase::During(cursor) | Phase::After(cursor)) => Some(cursor),
            _ => None,
        }
    }

    /// The run in its next phase, or `None` if it is over.
    pub fn advanced(self, now: Time) -> Option<Self> {
        let waits = self.wait_options.awaits_health || self.wait_options.for_readiness().is_some();
        let phase = match self.phase {
            Phase::Before(_) if self.moves_forward() => Phase::During(HookCursor::default()),
            Phase::Before(_) | Phase::During(_) => Phase::Write,
            Phase::Write if self.moves_forward() && waits => Phase::Wait,
            Phase::Write | Phase::Wait => Phase::After(HookCursor::default()),
            Phase::After(_) | Phase::Failed(_) => return None,
        };
        Some(Self { phase, since: Some(now), ..self })
    }

    fn moves_forward(&self) -> bool {
        matches!(self.operation, Operation::Install | Operation::Upgrade)
    }

    pub fn is_atomic(&self) -> bool {
        self.wait_options.atomic && self.moves_forward()
    }

    /// Whether a failure is ignored, as that of a post-delete hook is. The objects are gone by then, and the hook's
    /// namespace or kind may be too.
    fn is_dispensable(&self) -> bool {
        self.operation == Operation::Delete && matches!(self.phase, Phase::After(_))
    }

    pub fn judge(&self, attempt: Attempt, now: Time) -> Verdict {
        let gives_up = self.is_atomic() || self.is_dispensable();
        let (cause, limit) = match (attempt, self.cursor()) {
            (Attempt::Done, _) => return Verdict::Advance,
            (Attempt::Failed(cause), _) => return Verdict::Recover(self.recovery(), cause),
            (Attempt::Refused(cause), _) if gives_up => return Verdict::Recover(self.recovery(), cause),
            // A hook that has started has a deadline of its own.
            (Attempt::Waiting(cause), Some(cursor))
                if cursor.started.is_some() || !matches!(self.phase, Phase::During(_)) =>
            {
                (cause, cursor.started.is_none().then(|| self.wait_options.for_hook()))
            }
            (Attempt::Waiting(cause), None) if self.phase == Phase::Wait => (cause, self.wait_options.for_readiness()),
            (Attempt::Waiting(cause) | Attempt::Faulted(cause), _) if gives_up => {
                (cause, self.wait_options.for_readiness().or(Some(ATOMIC_TIMEOUT)))
            }
            _ => return Verdict::Stay(None),
        };
        let Some((since, limit)) = self.since.zip(limit) else { return Verdict::Stay(None) };
        let cause = format!("timed out after {}: {cause}", humantime::format_duration(limit));
        match self.phase {
            _ if now < since + limit => Verdict::Stay(Some(since + limit)),
            Phase::Wait if !gives_up => Verdict::Late(cause),
            _ => Verdict::Recover(self.recovery(), cause),
        }
    }

    /// What to do after a failure. An upgrade of what another tool deployed has nothing to roll back to.
    fn recovery(&self) -> Recovery {
        match (self.operation, &self.fallback) {
            _ if self.is_dispensable() => Recovery::Disregard,
            _ if !self.is_atomic() => Recovery::Stop,
            (_, Some(render)) => Recovery::RollBackTo(render.clone()),
            (Operation::Install, None) => Recovery::Uninstall,
            _ => Recovery::Stop,
        }
    }
}
