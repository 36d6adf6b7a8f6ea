//! What to do next about the hook whose turn it is.
//!
//! A hook's object carries the token of the run that made it, and the cursor moves on only once its
//! outcome is known. So after a crash the object is found and judged, not made a second time.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Live, Work};
use crate::{
    api::{Time, keys},
    object::{Lookup, ObjectId, set},
    render::{DeletePolicy, Hook},
};

/// How far the hooks of one event have got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookCursor {
    /// How many have succeeded.
    pub done: usize,
    pub started: Option<Started>,
    /// Why the next one failed. All that is left is to tidy up.
    pub failure: Option<String>,
}

/// A Job or Pod that has been created.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub id: ObjectId,
    pub api_version: String,
    pub deadline: Time,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HookStep {
    /// Create it, or write over what is there.
    Apply,
    /// Delete what an earlier run left under its name.
    Clear,
    AwaitDeletion,
    /// Note in the cursor that it has been created.
    NoteStart,
    Await(String),
    Succeeded,
    Failed(String),
}

/// What becomes of a hook's object once the hooks of its event have ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Tidying {
    Delete,
    RestoreTtl,
}

impl Started {
    pub fn new(hook: &Hook, deadline: Time) -> Self {
        Self { id: hook.manifest.id.clone(), api_version: hook.manifest.api_version().into(), deadline }
    }

    pub fn judge(&self, token: &str, live: Option<&Live>, now: Time) -> HookStep {
        let live = live.filter(|live| live.hook_run.as_deref() == Some(token));
        let summary = live.and_then(|live| live.health.summary());
        let cause = summary.map_or("it is running".into(), |summary| summary.message.join(", "));
        match live.map(|live| live.work) {
            None => HookStep::Failed("it was deleted before it was seen to succeed".into()),
            Some(Work::Succeeded) => HookStep::Succeeded,
            Some(Work::Failed) => HookStep::Failed(cause),
            Some(_) if now >= self.deadline => HookStep::Failed(format!("timed out: {cause}")),
            Some(_) => HookStep::Await(cause),
        }
    }
}

impl HookCursor {
    pub fn step(&self, hook: &Hook, token: &str, live: Option<&Live>, now: Time) -> HookStep {
        let is_of_this_run = live.is_some_and(|live| live.hook_run.as_deref() == Some(token));
        match (&self.started, live) {
            (Some(started), _) => started.judge(token, live, now),
            (None, Some(_)) if is_of_this_run && hook.is_work() => HookStep::NoteStart,
            (None, Some(_)) if is_of_this_run => HookStep::Succeeded,
            (None, Some(live)) if live.is_terminating() => HookStep::AwaitDeletion,
            // A Job or Pod cannot be run again in place, whatever its policy.
            (None, Some(_)) if hook.is_work() || hook.policies.contains(&DeletePolicy::BeforeHookCreation) => {
                HookStep::Clear
            }
            (None, _) => HookStep::Apply,
        }
    }

    /// The cleanup of each hook that ran, in reverse order, so that a Job is deleted before the account that it ran as.
    pub fn tidying<'h>(&self, hooks: &[&'h Hook]) -> Vec<(&'h Hook, Tidying)> {
        let reached = hooks.iter().enumerate().take(self.done + usize::from(self.failure.is_some()));
        let tidyings = reached.rev().filter_map(|(index, hook)| {
            let policy = if index < self.done { DeletePolicy::HookSucceeded } else { DeletePolicy::HookFailed };
            let deletion = hook.policies.contains(&policy).then_some(Tidying::Delete);
            Some((*hook, deletion.or(hook.manifest.expires().then_some(Tidying::RestoreTtl))?))
        });
        tidyings.collect()
    }
}

impl Hook {
    /// The hook at some position of a run. One with `generateName` gets a new name for each run.
    pub fn in_run(&self, token: &str, position: usize) -> Self {
        let mut hook = self.clone();
        if hook.manifest.needs_name() {
            hook.manifest.generate_name(&format!("{token}/{position}"));
        }
        hook
    }

    /// The object to apply, annotated with the token of the run.
    pub fn body(&self, token: &str) -> Value {
        let mut body = self.manifest.body.clone();
        set(&mut body, &["metadata", "annotations", keys::HOOK_RUN], token);
        body
    }

    /// The object without its TTL, which could remove it before its outcome has been seen.
    pub fn lasting_body(&self, token: &str) -> Value {
        let mut body = self.body(token);
        if self.manifest.expires() {
            body.remove("/spec", "ttlSecondsAfterFinished");
        }
        body
    }
}
