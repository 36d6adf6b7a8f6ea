//! Steps, pauses, aborts and promotion.

use super::{
    Hold,
    planner::{Direction, Planner},
    policy::{PingPong, Step},
};
use crate::api::{AnalysisPhase, PauseCondition, PauseReason, PingOrPong, Time};

impl Planner<'_> {
    pub(super) fn step(&self) -> Option<Step> {
        self.policy.steps.get(self.status.current_step_index).copied()
    }

    /// Acts on what a command wrote into the status.
    pub(super) fn follow_commands(&mut self) {
        let last = self.policy.steps.len();
        if self.direction() == Direction::Rest || self.status.promote_full {
            let skips = self.direction() != Direction::Rest;
            self.clear_controls();
            (self.status.current_step_index, self.status.promote_full) = (last, skips);
        } else if self.status.abort && self.status.aborted_at.is_none() {
            self.abort("aborted by request".into());
        } else if self.is_blocked() {
            // A retry or a promotion waits until the fault is fixed.
        } else if !self.status.abort && self.status.aborted_at.is_some() {
            self.start_over();
        } else if self.status.controller_pause && self.status.pause_conditions.is_empty() {
            self.resume();
        }
        self.status.current_step_index = self.status.current_step_index.min(last);
    }

    pub(super) fn abort(&mut self, reason: String) {
        self.unpause();
        let status = &mut self.status;
        (status.abort, status.aborted_at, status.abort_reason) = (true, Some(self.now), reason);
        (status.current_step_index, status.promote_full) = (0, false);
    }

    /// Somebody promoted past whatever had paused the rollout.
    fn resume(&mut self) {
        let is_inconclusive =
            |run: Option<&super::Run>| run.is_some_and(|run| run.phase == AnalysisPhase::Inconclusive);
        let ends_step = matches!(self.step(), Some(Step::Pause(_))) || is_inconclusive(self.step_run());
        self.status.canary.background_analysis_waived |= is_inconclusive(self.background_run());
        self.status.current_step_index += usize::from(ends_step);
        self.unpause();
    }

    pub(super) fn unpause(&mut self) {
        self.status.pause_conditions.clear();
        self.status.controller_pause = false;
    }

    pub(super) fn step_pause_reason(&self) -> PauseReason {
        if self.policy.is_blue_green() { PauseReason::BlueGreenPause } else { PauseReason::CanaryPauseStep }
    }

    /// Returns when the pause began.
    pub(super) fn pause(&mut self, reason: PauseReason) -> Time {
        self.paused_since(reason).unwrap_or_else(|| {
            self.status.pause_conditions.push(PauseCondition { reason, start_time: self.now });
            self.status.controller_pause = true;
            self.now
        })
    }

    pub(super) fn paused_since(&self, reason: PauseReason) -> Option<Time> {
        self.status.pause_conditions.iter().find(|pause| pause.reason == reason).map(|pause| pause.start_time)
    }

    /// Completes at most one step, or promotes.
    pub(super) fn take_step(&mut self) {
        if !self.established
            || self.is_blocked()
            || self.rollout.spec.paused
            || self.paused_since(PauseReason::InconclusiveAnalysisRun).is_some()
        {
            return;
        }
        let is_done = match self.step() {
            Some(Step::Pause(duration)) => {
                let since = self.pause(self.step_pause_reason());
                duration.is_some_and(|duration| self.has_elapsed(since, duration))
            }
            Some(Step::Analysis) if self.skips_analysis() => true,
            Some(Step::Analysis) => self.step_run().is_some_and(|run| run.phase == AnalysisPhase::Successful),
            Some(Step::Weight(_) | Step::Scale(_) | Step::HeaderRoute) | None => true,
        };
        if !is_done {
            return;
        }
        if self.status.current_step_index + 1 >= self.policy.steps.len() && self.lacks_background_evidence() {
            return self.hold(Hold::Evidence);
        }
        if self.step().is_some() {
            self.unpause();
            self.status.current_step_index += 1;
        } else {
            self.status.stable_rs = self.status.current_pod_hash.clone();
            self.clear_controls();
            if self.policy.ping_pong == PingPong::Swapping {
                self.swap_sides();
            }
        }
    }

    /// The Service that has all the traffic becomes the stable one. Nothing changes but its name in the status.
    fn swap_sides(&mut self) {
        let canary = &mut self.status.canary;
        let was_ping = canary.stable_ping_pong == Some(PingOrPong::Ping);
        canary.stable_ping_pong = Some(if was_ping { PingOrPong::Pong } else { PingOrPong::Ping });
        canary.weights.iter_mut().for_each(|weights| std::mem::swap(&mut weights.stable, &mut weights.canary));
    }
}
