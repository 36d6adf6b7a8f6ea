//! The order in which the planner makes its decisions.

use super::{InForce, Observed, Plan, Policy, Strategy, Write, fallback, planner::Planner, report};
use crate::api::{Rollout, Time};

/// The next status and writes for a Rollout.
pub fn plan(rollout: &Rollout, observed: &Observed, now: Time) -> Plan {
    let in_force = InForce::of(rollout, &observed.faults);
    let is_own = in_force.as_ref().is_some_and(|in_force| !in_force.is_fallback);
    let invalid = if is_own { None } else { Policy::of(rollout).err() };
    let template =
        observed.faults.template.as_ref().filter(|_| invalid.is_none() && observed.faults.reference.is_none());
    let fault_detail = template.map(|fault| fault.detail.as_str());
    let fault = invalid.map(|invalid| invalid.to_string()).or_else(|| observed.faults.cause());
    let status = rollout.status.clone().unwrap_or_default();
    let has_revision = !status.current_pod_hash.is_empty() || observed.faults.template.is_none();
    let Some(InForce { rollout: effective, policy, is_fallback }) = in_force.filter(|_| has_revision) else {
        return report::invalid(rollout, &fault.unwrap_or_default(), fault_detail, now);
    };
    let mut planner = Planner {
        rollout: &effective,
        policy,
        is_fallback,
        fault,
        fault_detail,
        follows_template: true,
        observed,
        now,
        status,
        writes: Vec::new(),
        hold: None,
        overloaded: None,
        established: false,
        requeue_after: None,
    };
    planner.run();
    planner.finish()
}

impl Planner<'_> {
    fn run(&mut self) {
        self.status.canary.steered = self.policy.steered();
        self.status.canary.steered.extend_from_slice(&self.observed.leftovers);
        self.status.canary.steered.sort();
        self.status.canary.steered.dedup();
        if !self.is_fallback {
            self.status.last_valid_spec = Some(fallback::recorded_part(&self.rollout.spec));
        }
        self.follow_template();
        self.follow_commands();
        self.follow_verdicts();
        self.record_loads();
        if !self.ensure_current_set() || self.release_leftovers() || self.label_new_revision() {
            return;
        }

        if let Some((side, hash)) = self.observed.unmarked.and_then(|side| Some((side, self.selected(side)?.into()))) {
            return self.writes.push(Write::Select { side, hash });
        }
        match self.policy.strategy {
            Strategy::Basic => self.plan_without_route(),
            Strategy::Routed(_) => self.plan_with_route(),
            Strategy::BlueGreen { preview_pods } => self.plan_blue_green(preview_pods),
        }
        // Each of these trusts the counts that were read, so none may follow a write that changes them.
        if self.writes.is_empty() {
            self.restart_a_pod();
        }
        let is_settled = self.writes.is_empty();
        if is_settled {
            self.take_step();
            self.prune_history();
        }
        self.manage_runs();
        // Last, so that a workload or a pod which may not be changed holds up nothing else.
        if is_settled {
            self.shrink_workload();
            self.label_running_revisions();
        }
        if self.writes.is_empty() {
            self.record_selector();
        }
    }

    /// Selects the same revision again, which changes no traffic and records the selector.
    fn record_selector(&mut self) {
        let Some(side) = self.observed.unrecorded else { return };
        let set = self.selected(side).and_then(|hash| self.observed.set(hash));
        self.writes.extend(set.map(|set| Write::Select { side, hash: set.hash.clone() }));
    }
}
