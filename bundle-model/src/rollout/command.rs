//! What `promote`, `abort` and `retry` write.

use crate::api::{Rollout, RolloutStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Promote,
    PromoteFull,
    /// `now` overrides G1, and moves all traffic at once.
    Abort {
        now: bool,
    },
    Retry,
}

/// The revision and step that a command is meant for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub revision: String,
    /// From 1, as it is shown.
    pub step: usize,
}

impl Position {
    pub fn of(rollout: &Rollout) -> Self {
        let status = rollout.status.clone().unwrap_or_default();
        Self { revision: status.current_pod_hash, step: status.current_step_index.saturating_add(1) }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error("the rollout is now at revision {} step {}, so nothing was done; look again", .0.revision, .0.step)]
    MovedOn(Position),
    #[error("the agent has not yet seen the latest change to the rollout; try again")]
    Unobserved,
    #[error("no update is under way")]
    AtRest,
    #[error("the update is aborted; use retry, or promote --full")]
    Aborted,
    #[error("the update is not aborted")]
    NotAborted,
    #[error("no step is left; it is promoted once its pods are available")]
    NoStepLeft,
}

impl Command {
    /// The status to write, conditional on the version of `rollout`.
    pub fn apply(self, rollout: &Rollout, meant_for: &Position) -> Result<RolloutStatus, CommandError> {
        let mut status = rollout.status.clone().unwrap_or_default();
        let steps = rollout.spec.strategy.canary.as_ref().map_or(0, |canary| canary.steps.len());
        let position = Position::of(rollout);
        match self {
            _ if position != *meant_for => return Err(CommandError::MovedOn(position)),
            _ if status.observed_generation != rollout.metadata.generation.unwrap_or_default().to_string() => {
                return Err(CommandError::Unobserved);
            }
            _ if status.stable_rs == status.current_pod_hash => return Err(CommandError::AtRest),
            Self::Promote if status.abort => return Err(CommandError::Aborted),
            Self::Promote if status.controller_pause => status.pause_conditions.clear(),
            Self::Promote if status.current_step_index >= steps => return Err(CommandError::NoStepLeft),
            Self::Promote => status.current_step_index += 1,
            Self::PromoteFull => (status.promote_full, status.abort) = (true, false),
            Self::Abort { now } => (status.abort, status.abort_now, status.promote_full) = (true, now, false),
            Self::Retry if !status.abort => return Err(CommandError::NotAborted),
            Self::Retry => status.abort = false,
        }
        Ok(status)
    }
}
