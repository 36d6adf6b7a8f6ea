//! What `promote`, `abort` and `retry` write, and how the agent confirms them.

use crate::api::{Rollout, RolloutAction, RolloutCommand, RolloutStatus};

/// How many commands a status keeps.
const RECORDED: usize = 5;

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
    #[error("the revision {0} arrived before the agent had confirmed this; look again")]
    Superseded(String),
    #[error("no update is under way")]
    AtRest,
    #[error("the update is aborted; use retry, or promote --full")]
    Aborted,
    #[error("no step can be taken: {0}\nMend that first. An abort and a revert still work.")]
    Blocked(String),
    #[error("the update is not aborted")]
    NotAborted,
    #[error("no step is left; it is promoted once its pods are available")]
    NoStepLeft,
    #[error("it is not waiting to be promoted: {0}\nWait for that, or skip every gate with --full.")]
    NotPaused(String),
}

impl Command {
    /// The status to write, conditional on the version of `rollout`.
    pub fn apply(self, rollout: &Rollout, meant_for: &Position) -> Result<RolloutStatus, CommandError> {
        let mut status = rollout.status.clone().unwrap_or_default();
        let in_force = rollout.spec_in_force();
        let steps = in_force.strategy.steps().len();
        let is_blue_green = in_force.strategy.blue_green.is_some();
        let position = Position::of(rollout);
        let is_observed = status.observed_generation == rollout.metadata.generation.unwrap_or_default().to_string();
        let is_at_rest = status.stable_rs == status.current_pod_hash;
        match self {
            _ if position != *meant_for => return Err(CommandError::MovedOn(position)),
            // An abort waits for nothing: a spec that an autoscaler keeps changing may never be up to date.
            _ if !is_observed && (is_at_rest || !matches!(self, Self::Abort { .. })) => {
                return Err(CommandError::Unobserved);
            }
            _ if is_at_rest => return Err(CommandError::AtRest),
            Self::Promote if status.abort => return Err(CommandError::Aborted),
            Self::Retry if !status.abort && status.aborted_at.is_none() => return Err(CommandError::NotAborted),
            Self::Promote | Self::Retry if status.steps_blocked => return Err(CommandError::Blocked(status.message)),
            Self::Promote if status.controller_pause => status.pause_conditions.clear(),
            Self::Promote if is_blue_green => return Err(CommandError::NotPaused(status.message)),
            Self::Promote if status.current_step_index >= steps => return Err(CommandError::NoStepLeft),
            Self::Promote => status.current_step_index += 1,
            Self::PromoteFull => (status.promote_full, status.abort) = (true, false),
            Self::Abort { now } => (status.abort, status.abort_now, status.promote_full) = (true, now, false),
            Self::Retry => status.abort = false,
        }
        Ok(status)
    }

    /// Adds the command to a status. `given` says by whom, why and when.
    pub fn record(self, status: &mut RolloutStatus, given: RolloutCommand) {
        let action = match self {
            Self::Promote => RolloutAction::Promote,
            Self::PromoteFull => RolloutAction::PromoteFull,
            Self::Abort { .. } => RolloutAction::Abort,
            Self::Retry => RolloutAction::Retry,
        };
        status.commands.push(RolloutCommand { action, revision: status.current_pod_hash.clone(), ..given });
        status.commands.drain(..status.commands.len().saturating_sub(RECORDED));
    }

    /// Whether the agent has carried out the command, which wrote the status `written`.
    ///
    /// Only the agent writes the message and the conditions. If it has no reason to change them, as
    /// when an abort is repeated, an unchanged status confirms the command once the agent has renewed its Lease.
    pub fn is_confirmed(
        self,
        written: &RolloutStatus,
        live: &RolloutStatus,
        is_alive: bool,
    ) -> Result<bool, CommandError> {
        if live.current_pod_hash != written.current_pod_hash {
            return Err(CommandError::Superseded(live.current_pod_hash.clone()));
        }
        let has_answered = (&live.message, &live.conditions) != (&written.message, &written.conditions);
        let is_promoted = live.stable_rs == live.current_pod_hash;
        let is_done = match self {
            Self::Promote => has_answered && (!live.controller_pause || !live.pause_conditions.is_empty()),
            Self::PromoteFull => is_promoted || live.promote_full && live.aborted_at.is_none(),
            Self::Abort { now } => live.abort && live.aborted_at.is_some() && !(now && has_traffic(live)),
            Self::Retry => live.attempt > written.attempt,
        };
        Ok(is_done && (has_answered || is_alive))
    }
}

/// Whether the route, as the agent last read it, gives the current revision a share.
fn has_traffic(status: &RolloutStatus) -> bool {
    let mut sides = status.canary.weights.iter().flat_map(|weights| [&weights.stable, &weights.canary]);
    sides.any(|side| side.pod_template_hash == status.current_pod_hash && side.load.given() > 0)
}
