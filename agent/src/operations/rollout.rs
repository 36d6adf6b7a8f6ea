//! Reads one Rollout, and gives it `promote`, `abort` and `retry`, which are written to its status.

use std::{io, time::Duration};

use bundle_model::{
    api::{Rollout, RolloutCommand, RolloutPhase},
    explain::LeaseState,
    object::{Lookup, set},
    rollout::{Command, CommandError, Position, UndoError},
};
use serde_json::{Value, json};

use super::{Caller, MANAGER, OperationError, Request, Tone};
use crate::runtime::{
    client::{ApiError, Endpoint, Key},
    printable,
    store::decode,
    time,
};

const ATTEMPTS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum RolloutError {
    #[error("there is no Rollout {0}; `ballast rollout list` gives the namespace of each, for -n")]
    NotFound(Key),
    #[error(
        "the rollout is Degraded\nRevert the change in Git, or push a fix. `ballast rollout status` without --watch says what its pods are doing."
    )]
    Degraded,
    #[error(
        "the rollout is not Healthy yet\nWait longer with --timeout. Without --watch, this also says what its pods are doing."
    )]
    Timeout,
    #[error("cannot follow the rollout: {0}")]
    Watch(String),
    #[error(transparent)]
    Refused(#[from] CommandError),
    #[error(transparent)]
    Undo(#[from] UndoError),
    #[error("the template was written, but the agent has not returned to that revision: {0}")]
    NotTaken(String),

    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<RolloutError> for OperationError {
    fn from(error: RolloutError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub struct Handle<'a> {
    pub caller: &'a Caller,
    pub rollouts: Endpoint,
    pub key: Key,
}

impl<'a> Handle<'a> {
    pub fn new(caller: &'a Caller, key: Key) -> Self {
        Self { caller, rollouts: caller.kube.endpoint::<Rollout>(), key }
    }

    pub async fn read(&self) -> Result<(Value, Rollout), RolloutError> {
        let json = self.rollouts.get(&self.key).await?.ok_or_else(|| RolloutError::NotFound(self.key.clone()))?;
        Ok((json.clone(), decode(json)?))
    }

    /// Clears `spec.paused`, unless the spec has changed since it was read. Returns the new generation.
    pub async fn resume(&self, seen: &Rollout) -> Result<i64, RolloutError> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let (mut json, rollout) = self.read().await?;
            if rollout.metadata.generation != seen.metadata.generation {
                return Err(CommandError::MovedOn(Position::of(&rollout)).into());
            }
            json.remove("/spec", "paused");
            match self.rollouts.replace(&json, MANAGER).await {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {}
                result => return Ok(result?.integer("/metadata/generation").unwrap_or_default()),
            }
        }
    }

    /// Waits until the agent has seen a generation of the spec, which has `what` in it.
    pub async fn await_observed(
        &self,
        generation: i64,
        what: &str,
        timeout: Duration,
    ) -> Result<Rollout, OperationError> {
        let is_observed = async |_| {
            let (_, live) = self.read().await?;
            let observed = live.status.as_ref().and_then(|status| status.observed_generation.parse().ok());
            Ok((observed >= Some(generation)).then_some(live))
        };
        self.caller.confirm(&format!("{what}; the request stays in its spec"), timeout, is_observed).await
    }
}

/// The revision and step that a command is meant for. Each is the one that it finds, if unset.
#[derive(Default)]
pub struct Expected {
    pub revision: Option<String>,
    pub step: Option<usize>,
}

impl Request<'_> {
    /// Writes the command, and reports success once the agent has carried it out. Returns the Rollout as it then is,
    /// unless it was only resumed.
    pub async fn steer(
        &self,
        handle: &Handle<'_>,
        command: Command,
        expected: &Expected,
    ) -> Result<Option<Rollout>, OperationError> {
        let (key, (_, seen)) = (&handle.key, handle.read().await?);
        let done = match command {
            Command::Promote => "promoted",
            Command::PromoteFull => "promoted in full",
            Command::Abort { .. } => "aborted",
            Command::Retry => "retried",
        };
        let is_abort = matches!(command, Command::Abort { .. });
        // With no agent running, only an abort is written. Any other command would take effect later, unexpectedly.
        if !is_abort && matches!(self.agent().await.lease, LeaseState::Lapsed | LeaseState::Released) {
            self.require_agent("that it is running, so nothing was done", self.timeout).await?;
        }
        let found = Position::of(&seen);
        let revision = expected.revision.clone().unwrap_or(found.revision);
        let position = Position { revision, step: expected.step.unwrap_or(found.step) };
        if command == Command::Promote && seen.spec.paused && position == Position::of(&seen) {
            self.resume_rollout(handle, &seen).await?;
            if let Err(error) = self.record_resume(handle).await {
                self.console.warn(&format!("your name and reason are not recorded: {error}"));
            }
            self.console.say(Tone::Plain, &format!("{key} resumed"))?;
            return Ok(None);
        }

        let written = self.write_command(handle, command, &position, expected).await?;
        if command == Command::PromoteFull && written.spec.paused {
            self.resume_rollout(handle, &written).await?;
        }
        let written = written.status.unwrap_or_default();
        let what = match command {
            Command::Abort { now: true } => format!("that all traffic of {key} is back on stable"),
            _ => format!("that {key} is {done}"),
        };
        let is_confirmed = async |is_alive| {
            let (_, live) = handle.read().await?;
            let status = live.status.clone().unwrap_or_default();
            Ok(command.is_confirmed(&written, &status, is_alive).map_err(RolloutError::from)?.then_some(live))
        };
        let live =
            self.confirm(&format!("{what}; the request stays in its status"), self.timeout, is_confirmed).await?;
        let revision = printable(&position.revision);
        self.console.say(Tone::Plain, &format!("{key} {done} at revision {revision}"))?;
        Ok(Some(live))
    }

    /// Each attempt is conditional on the version read, which must still be at the same position.
    async fn write_command(
        &self,
        handle: &Handle<'_>,
        command: Command,
        position: &Position,
        expected: &Expected,
    ) -> Result<Rollout, OperationError> {
        // A step that completes meanwhile is no reason to refuse an abort.
        let is_at_any_step = matches!(command, Command::Abort { .. }) && expected.step.is_none();
        let given = self.signature().await;
        let attempt = async || -> Result<Rollout, RolloutError> {
            let (mut json, rollout) = handle.read().await?;
            let step = if is_at_any_step { Position::of(&rollout).step } else { position.step };
            let mut status = command.apply(&rollout, &Position { step, ..position.clone() })?;
            command.record(&mut status, given.clone());
            set(&mut json, &["status"], json!(status));
            Ok(decode(handle.rollouts.replace_status(&json).await?)?)
        };
        let written = async |_| match attempt().await {
            Err(RolloutError::Refused(CommandError::Unobserved)) => Ok(None),
            Err(RolloutError::Api(error)) if error.is_conflict() => Ok(None),
            result => Ok(Some(result?)),
        };
        self.confirm("the latest change to the rollout, so nothing was done", self.timeout, written).await
    }

    /// Who gives a command, why and when. The name is left out if it cannot be had, since nothing may block an abort.
    async fn signature(&self) -> RolloutCommand {
        let by = self.user().await.unwrap_or_default();
        RolloutCommand { by, reason: printable(&self.reason), at: time(), ..RolloutCommand::default() }
    }

    /// Clearing `spec.paused` leaves no name by itself.
    async fn record_resume(&self, handle: &Handle<'_>) -> Result<(), RolloutError> {
        let (given, mut attempts) = (self.signature().await, 1..ATTEMPTS);
        loop {
            let (mut json, rollout) = handle.read().await?;
            let mut status = rollout.status.unwrap_or_default();
            Command::Promote.record(&mut status, given.clone());
            set(&mut json, &["status"], json!(status));
            match handle.rollouts.replace_status(&json).await {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {}
                written => return Ok(written.map(drop)?),
            }
        }
    }

    async fn resume_rollout(&self, handle: &Handle<'_>, seen: &Rollout) -> Result<(), OperationError> {
        let generation = handle.resume(seen).await?;
        handle.await_observed(generation, &format!("that {} is resumed", handle.key), self.timeout).await.map(drop)
    }
}

/// The phase, and one line that describes the Rollout. A status of an older spec counts as Progressing.
pub fn headline(rollout: &Rollout) -> (RolloutPhase, String) {
    let generation = rollout.metadata.generation.unwrap_or_default().to_string();
    let status = rollout.status.as_ref().filter(|status| status.observed_generation == generation);
    let phase = status.and_then(|status| status.phase).unwrap_or(RolloutPhase::Progressing);
    match status.map_or("waiting for the agent", |status| &status.message) {
        "" => (phase, format!("{phase:?}")),
        message => (phase, format!("{phase:?}: {}", printable(&message))),
    }
}
