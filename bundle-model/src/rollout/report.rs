//! The part of a Rollout's status that people read, and the progress deadline.

use itertools::Itertools;

use super::{
    Hold, Plan, Set, Side,
    objects::HASH,
    planner::{Direction, Planner},
    policy::Step,
};
use crate::{
    api::{
        AnalysisPhase, BlueGreenStatus, ConditionStatus, ConditionType, PauseReason, Rollout, RolloutPhase,
        RolloutStatus, Time,
    },
    cause::Reason,
    conditions::Conditions,
    text::{MAX_MESSAGE, clip},
};

const UNCHECKED: &str = "the API server has not answered about its templates";

/// The plan for a Rollout that has never had a valid spec, and so has nothing to look after.
pub(super) fn invalid(rollout: &Rollout, cause: &str, detail: Option<&str>, now: Time) -> Plan {
    let previous = rollout.status.clone().unwrap_or_default();
    let time = now.to_string();
    let mut conditions = Conditions::new(&previous.conditions, &time);
    let (reason, message) = invalidity(cause, detail);
    conditions.set(ConditionType::InvalidSpec, ConditionStatus::True, &reason.name(), message);
    for kind in [ConditionType::Healthy, ConditionType::Ready] {
        conditions.set(kind, ConditionStatus::False, "InvalidSpec", "");
    }
    let status = RolloutStatus {
        observed_generation: rollout.metadata.generation.unwrap_or_default().to_string(),
        phase: Some(RolloutPhase::Degraded),
        message: clip(&format!("InvalidSpec: {cause}"), MAX_MESSAGE),
        conditions: conditions.finish_at(rollout.metadata.generation),
        awaiting_progress_since: None,
        ..previous.clone()
    };
    Plan { status, writes: Vec::new(), hold: None, requeue_after: None }
}

impl Planner<'_> {
    pub(super) fn finish(mut self) -> Plan {
        if self.direction() != Direction::Forward {
            self.hold_for_stable();
        }
        self.count_pods();
        self.status.blue_green =
            if self.policy.is_blue_green() { self.blue_green_status() } else { BlueGreenStatus::default() };
        let unfinished = self.unfinished();
        let timed_out = self.follow_deadline(unfinished.is_some());
        let is_paused = self.rollout.spec.paused || !self.status.pause_conditions.is_empty();
        let phase = match () {
            () if self.status.abort || timed_out || self.fault.is_some() => RolloutPhase::Degraded,
            () if is_paused => RolloutPhase::Paused,
            () if unfinished.is_some() => RolloutPhase::Progressing,
            () => RolloutPhase::Healthy,
        };
        self.status.message = clip(&self.message(unfinished.as_deref(), timed_out), MAX_MESSAGE);
        (self.status.phase, self.status.steps_blocked) = (Some(phase), self.is_blocked());
        self.status.observed_generation = self.rollout.metadata.generation.unwrap_or_default().to_string();
        self.status.workload_observed_generation =
            self.observed.workload.map(|it| it.generation.to_string()).unwrap_or_default();
        self.set_conditions(timed_out, is_paused);
        Plan { status: self.status, writes: self.writes, hold: self.hold, requeue_after: self.requeue_after }
    }

    fn count_pods(&mut self) {
        let total = |count: fn(&Set) -> i64| self.observed.sets.iter().map(count).sum();
        self.status.updated_replicas = self.observed.set(self.current()).map_or(0, |set| set.pods);
        let status = &mut self.status;
        (status.replicas, status.ready_replicas) = (total(|set| set.pods), total(|set| set.ready));
        (status.available_replicas, status.desired_replicas) = (total(|set| set.available), self.policy.replicas);
        // Idle pods would dilute the load that an autoscaler measures.
        let active = self.observed.stable_selects.as_ref().filter(|_| self.policy.is_blue_green());
        status.hpa_replicas = active.and_then(|hash| self.observed.set(hash)).map_or(status.replicas, |set| set.pods);
        let mut selector = self.rollout.spec.selector.clone().unwrap_or_default();
        selector.match_labels.extend(active.map(|hash| (HASH.into(), hash.clone())));
        if !self.is_fallback || active.is_some() {
            status.selector = selector.to_string();
        }
    }

    /// What keeps the rollout from Healthy.
    fn unfinished(&self) -> Option<String> {
        let (index, steps) = (self.status.current_step_index, self.policy.steps.len());
        let weight = if self.policy.is_basic() { self.wanted_weight() } else { self.observed.route.weight };
        let is_unselected =
            !self.policy.selectors(Side::Stable).is_empty() && self.selected(Side::Stable) != Some(self.stable());
        Some(match self.direction() {
            Direction::Aborted if weight == 0 => format!("aborted: {}", self.status.abort_reason),
            Direction::Aborted => format!("aborted: {}; weight {weight}", self.status.abort_reason),
            Direction::Forward if self.policy.is_blue_green() => self.blue_green_position().into(),
            Direction::Forward if index < steps => format!("step {}/{steps}, weight {weight}", index + 1),
            Direction::Forward => format!("promoting, weight {weight}"),
            Direction::Rest if self.hold.is_some() || self.observed.set(self.stable()).is_none() => {
                "waiting for pods".into()
            }
            Direction::Rest if self.has_pod_to_restart(self.stable()) => "restarting pods".into(),
            Direction::Rest if is_unselected => "moving the stable Service".into(),
            Direction::Rest if self.policy.is_basic() && self.status.replicas > self.status.updated_replicas => {
                "waiting for old pods to go".into()
            }
            Direction::Rest if !self.follows_template && self.fault.is_none() => {
                "waiting to start a new revision".into()
            }
            Direction::Rest => return None,
        })
    }

    /// Returns whether the deadline has passed. It does not run while a timer or a person is being waited for.
    fn follow_deadline(&mut self, is_unfinished: bool) -> bool {
        let (before, status) = (self.rollout.status.clone().unwrap_or_default(), &self.status);
        let is_measuring = self.step_run().is_some_and(|run| run.phase == AnalysisPhase::Running);
        let is_waiting = is_measuring
            || self.established && self.is_blocked()
            || !status.pause_conditions.is_empty()
            || matches!(self.hold, Some(Hold::Drain | Hold::Unconfirmed | Hold::Evidence));
        let is_due =
            is_unfinished && !status.abort && !self.rollout.spec.paused && (!is_waiting || self.overloaded.is_some());
        let has_progressed = status.current_step_index != before.current_step_index
            || status.updated_replicas != before.updated_replicas
            || status.replicas - status.updated_replicas < before.replicas - before.updated_replicas
            || status.available_replicas > before.available_replicas
            || status.desired_replicas > before.desired_replicas;
        let since = is_due.then(|| status.awaiting_progress_since.filter(|_| !has_progressed).unwrap_or(self.now));
        self.status.awaiting_progress_since = since;
        let timed_out = since.is_some_and(|since| self.has_elapsed(since, self.policy.deadline));
        if timed_out && self.rollout.spec.progress_deadline_abort && self.direction() == Direction::Forward {
            let cause = self.hold.as_ref().map(|hold| format!(" ({hold})")).unwrap_or_default();
            self.abort(format!("the progress deadline passed{cause}"));
            self.writes.clear();
        }
        timed_out
    }

    fn message(&self, position: Option<&str>, timed_out: bool) -> String {
        let is_inconclusive = self.paused_since(PauseReason::InconclusiveAnalysisRun).is_some();
        let activity = match (self.step(), self.paused_since(self.step_pause_reason())) {
            _ if is_inconclusive => Some("paused: an analysis is inconclusive; promote or abort".into()),
            _ if self.rollout.spec.paused => Some("paused by spec.paused".into()),
            (Some(Step::Pause(None)), Some(_)) => Some("paused until promoted".into()),
            (Some(Step::Pause(Some(duration))), Some(_)) => {
                Some(format!("paused for {}", humantime::format_duration(duration)))
            }
            _ => self.step_run().map(|run| format!("analysis {} is running", run.name)),
        };
        let failure =
            self.observed.sets.iter().filter(|set| self.is_active(&set.hash)).find_map(|set| set.failure.clone());
        let (position, fault) =
            (position.map(String::from), self.fault.as_ref().map(|cause| format!("InvalidSpec: {cause}")));
        let (first, second) =
            if self.direction() == Direction::Aborted { (&position, &fault) } else { (&fault, &position) };
        let parts = [
            first.clone(),
            second.clone(),
            (self.observed.faults.unchecked && position.is_some()).then(|| UNCHECKED.into()),
            timed_out.then(|| "the progress deadline has passed".into()),
            self.overloaded.map(overload),
            activity,
            self.hold.as_ref().map(ToString::to_string),
            failure.filter(|_| position.is_some()),
        ];
        parts.into_iter().flatten().join("; ")
    }

    fn set_conditions(&mut self, timed_out: bool, is_paused: bool) {
        let time = self.now.to_string();
        let previous = std::mem::take(&mut self.status.conditions);
        let mut conditions = Conditions::new(&previous, &time);
        let mut flag = |kind, holds: bool, reason: &str, message: &str| {
            conditions.set(kind, if holds { ConditionStatus::True } else { ConditionStatus::False }, reason, message);
        };
        let status = &self.status;
        let error = match (status.abort, timed_out) {
            (true, _) => "RolloutAborted",
            (false, true) => "ProgressDeadlineExceeded",
            (false, false) => "",
        };
        let is_available = status.available_replicas >= self.policy.replicas - self.policy.unavailable;
        flag(ConditionType::Available, is_available, "", "");
        flag(ConditionType::Progressing, error.is_empty(), error, &status.abort_reason);
        flag(ConditionType::Paused, is_paused, "", "");
        flag(ConditionType::Completed, self.direction() == Direction::Rest, "", "");
        for kind in [ConditionType::Healthy, ConditionType::Ready] {
            let reason = if self.fault.is_some() { "InvalidSpec" } else { "" };
            flag(kind, status.phase == Some(RolloutPhase::Healthy), reason, "");
        }
        if let Some(cause) = &self.fault {
            let (reason, message) = invalidity(cause, self.fault_detail);
            flag(ConditionType::InvalidSpec, true, &reason.name(), message);
        }
        if let Some(hold) = &self.hold {
            flag(ConditionType::Held, true, "Guardrail", &hold.to_string());
        }
        if let Some(side) = self.overloaded {
            flag(ConditionType::Overloaded, true, "OnlyLiveSide", &overload(side));
        }
        if let Some(failure) = self.observed.sets.iter().find_map(|set| set.failure.as_ref()) {
            flag(ConditionType::ReplicaFailure, true, "FailedCreate", failure);
        }
        self.status.conditions = conditions.finish_at(self.rollout.metadata.generation);
    }
}

/// The reason and message of the condition `InvalidSpec`. `Refused` marks the API server's own words, which the status's
/// message does not have.
fn invalidity<'a>(cause: &'a str, detail: Option<&'a str>) -> (Reason, &'a str) {
    detail.map_or((Reason::InvalidSpec, cause), |detail| (Reason::Refused, detail))
}

fn overload(side: Side) -> String {
    format!("the {side} side takes all traffic, since the other has no available pod")
}
