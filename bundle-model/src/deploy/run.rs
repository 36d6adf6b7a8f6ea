//! The course of one revision, for a bundle that has hooks or waits for readiness. It is kept in the
//! inventory, so a restart carries on where it was. A bundle with neither has no run.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{EntryState, HookCursor, Inventory, Live, Work};
use crate::{
    api::{HelmOptions, Time},
    object::ObjectId,
    render::{HookEvent, Rendered},
};

/// Helm's own default, for `atomic` without `timeoutSeconds`.
const ATOMIC_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    Install,
    Upgrade,
    Rollback,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Before(HookCursor),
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
    /// When the phase began.
    pub since: Time,
    /// Tells this run's hook objects from those of any other.
    pub token: String,
    /// The stored render of the last revision that succeeded, if `atomic` may need it.
    pub fallback: Option<String>,
    /// Objects that were there before it, and that a rollback must therefore not delete.
    pub adopted: BTreeSet<ObjectId>,
}

/// What follows a failure that waiting cannot mend.
#[derive(Debug, PartialEq, Eq)]
pub enum Recovery {
    Stop,
    Disregard,
    RollBackTo(String),
    Uninstall,
}

/// How long to wait for readiness, if at all.
pub fn readiness_timeout(helm: &HelmOptions) -> Option<Duration> {
    helm.timeout().or(helm.atomic.then_some(ATOMIC_TIMEOUT))
}

impl Run {
    pub fn new(operation: Operation, token: String, now: Time) -> Self {
        let phase = Phase::Before(HookCursor::default());
        Self { operation, phase, since: now, token, fallback: None, adopted: BTreeSet::new() }
    }

    pub fn is_needed(rendered: &Rendered, helm: &HelmOptions) -> bool {
        let is_for_deletion = |event: &HookEvent| matches!(event, HookEvent::PreDelete | HookEvent::PostDelete);
        readiness_timeout(helm).is_some() || !rendered.hooks.iter().flat_map(|hook| &hook.events).all(is_for_deletion)
    }

    /// The hooks that are being run, and how far they have got.
    pub fn hooks(&mut self) -> Option<(HookEvent, &mut HookCursor)> {
        use HookEvent::{
            PostDelete, PostInstall, PostRollback, PostUpgrade, PreDelete, PreInstall, PreRollback, PreUpgrade,
        };
        let (before, after) = match self.operation {
            Operation::Install => (PreInstall, PostInstall),
            Operation::Upgrade => (PreUpgrade, PostUpgrade),
            Operation::Rollback => (PreRollback, PostRollback),
            Operation::Delete => (PreDelete, PostDelete),
        };
        match &mut self.phase {
            Phase::Before(cursor) => Some((before, cursor)),
            Phase::After(cursor) => Some((after, cursor)),
            _ => None,
        }
    }

    pub fn cursor(&self) -> Option<&HookCursor> {
        if let Phase::Before(cursor) | Phase::After(cursor) = &self.phase { Some(cursor) } else { None }
    }

    /// The run in its next phase, or `None` if it is over.
    pub fn advanced(self, helm: &HelmOptions, now: Time) -> Option<Self> {
        let waits = self.can_fail_atomically() && readiness_timeout(helm).is_some();
        let phase = match self.phase {
            Phase::Before(_) => Phase::Write,
            Phase::Write if waits => Phase::Wait,
            Phase::Write | Phase::Wait => Phase::After(HookCursor::default()),
            Phase::After(_) | Phase::Failed(_) => return None,
        };
        Some(Self { phase, since: now, ..self })
    }

    fn can_fail_atomically(&self) -> bool {
        matches!(self.operation, Operation::Install | Operation::Upgrade)
    }

    pub fn is_atomic(&self, helm: &HelmOptions) -> bool {
        helm.atomic && self.can_fail_atomically()
    }

    /// After the objects have gone there is nothing left to protect, and a hook may have lost its namespace.
    pub fn is_dispensable(&self) -> bool {
        self.operation == Operation::Delete && matches!(self.phase, Phase::After(_))
    }

    /// When this phase counts as failed. A hook has a deadline of its own.
    pub fn deadline(&self, helm: &HelmOptions) -> Option<Time> {
        let is_timed = self.phase == Phase::Wait || self.phase == Phase::Write && self.is_atomic(helm);
        readiness_timeout(helm).filter(|_| is_timed).map(|timeout| self.since + timeout)
    }

    /// An upgrade of what another tool deployed has nothing to go back to.
    pub fn recovery(&self, helm: &HelmOptions) -> Recovery {
        match (self.operation, &self.fallback) {
            _ if self.is_dispensable() => Recovery::Disregard,
            _ if !self.is_atomic(helm) => Recovery::Stop,
            (_, Some(render)) => Recovery::RollBackTo(render.clone()),
            (Operation::Install, None) => Recovery::Uninstall,
            _ => Recovery::Stop,
        }
    }
}

/// The first object that the wait for readiness is not done with, and why.
pub fn first_unready(
    inventory: &Inventory,
    helm: &HelmOptions,
    live: impl Fn(&ObjectId) -> Option<std::sync::Arc<Live>>,
) -> Option<Unready> {
    let applied = inventory.entries.iter().filter(|(_, entry)| matches!(entry.state, EntryState::Applied(_)));
    let awaited = applied.filter(|(id, _)| helm.wait_for_jobs || id.group_kind() != ("batch", "Job"));
    let unready = awaited.filter_map(|(id, entry)| match live(id) {
        None => (!entry.expires).then(|| Unready { cause: format!("{id} is missing"), is_final: false }),
        Some(live) => Some(Unready {
            cause: format!("{id}: {}", live.health.summary()?.message.join(", ")),
            is_final: live.work == Work::Failed,
        }),
    });
    unready.min_by_key(|unready| !unready.is_final)
}

#[derive(Debug, PartialEq, Eq)]
pub struct Unready {
    pub cause: String,
    /// It is a Job or a Pod that has failed.
    pub is_final: bool,
}
