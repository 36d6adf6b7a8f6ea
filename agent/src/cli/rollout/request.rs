//! `promote`, `abort` and `retry`, which are written to a Rollout's status.

use std::time::Duration;

use bundle_model::{
    api::{Rollout, RolloutCommand},
    explain::LeaseState,
    object::set,
    rollout::{self, CommandError, Position},
};
use clap::Args;
use serde_json::json;

use super::handle::{Handle, RolloutError, Target, headline};
use crate::{
    cli::{CliError, intervention::Reason, terminal::print},
    runtime::{printable, store::decode, time},
};

#[derive(Args)]
pub struct Request {
    #[command(flatten)]
    pub target: Target,
    /// Act only on this revision [default: the one that the command finds]
    #[arg(long, value_name = "HASH")]
    revision: Option<String>,
    /// Act only at this step, as `status` numbers it [default: the one that the command finds]
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    #[command(flatten)]
    reason: Reason,
    /// Give up after this long, if the agent has not confirmed it
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = crate::flags::duration)]
    timeout: Duration,
}

impl Request {
    /// Writes the command, and reports success once the agent has carried it out.
    pub async fn send(&self, handle: &Handle<'_>, command: rollout::Command, done: &str) -> Result<(), CliError> {
        let (session, key, (_, seen)) = (handle.session, &handle.key, handle.read().await?);
        let is_abort = matches!(command, rollout::Command::Abort { .. });
        // With no agent running, only an abort is written. Any other command would take effect later, unexpectedly.
        if !is_abort && matches!(session.agent().await.lease, LeaseState::Lapsed | LeaseState::Released) {
            session.require_agent("that it is running, so nothing was done", self.timeout).await?;
        }
        let found = Position::of(&seen);
        let revision = self.revision.clone().unwrap_or(found.revision);
        let position = Position { revision, step: self.step.unwrap_or(found.step) };
        if command == rollout::Command::Promote && seen.spec.paused && position == Position::of(&seen) {
            self.resume(handle, &seen).await?;
            return Ok(print(&format!("{key} resumed\n"))?);
        }

        let written = self.write(handle, command, &position).await?;
        if command == rollout::Command::PromoteFull && written.spec.paused {
            self.resume(handle, &written).await?;
        }
        let written = written.status.unwrap_or_default();
        let what = match command {
            rollout::Command::Abort { now: true } => format!("that all traffic of {key} is back on stable"),
            _ => format!("that {key} is {done}"),
        };
        let is_confirmed = async |is_alive| {
            let (_, live) = handle.read().await?;
            let status = live.status.clone().unwrap_or_default();
            Ok(command.is_confirmed(&written, &status, is_alive).map_err(RolloutError::from)?.then_some(live))
        };
        let live =
            session.confirm(&format!("{what}; the request stays in its status"), self.timeout, is_confirmed).await?;
        let revision = printable(&position.revision);
        Ok(print(&format!("{key} {done} at revision {revision}\n{}\n", headline(&live).1))?)
    }

    /// Each attempt is conditional on the version read, which must still be at the same position.
    async fn write(
        &self,
        handle: &Handle<'_>,
        command: rollout::Command,
        position: &Position,
    ) -> Result<Rollout, CliError> {
        // A step that completes meanwhile is no reason to refuse an abort.
        let is_at_any_step = matches!(command, rollout::Command::Abort { .. }) && self.step.is_none();
        // Nothing may keep an abort from being written.
        let by = handle.session.user().await.unwrap_or_default();
        let given =
            RolloutCommand { by, reason: printable(&self.reason.reason), at: time(), ..RolloutCommand::default() };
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
        handle.session.confirm("the latest change to the rollout, so nothing was done", self.timeout, written).await
    }

    async fn resume(&self, handle: &Handle<'_>, seen: &Rollout) -> Result<(), CliError> {
        let generation = handle.resume(seen).await?;
        handle.await_observed(generation, &format!("that {} is resumed", handle.key), self.timeout).await.map(drop)
    }
}
