//! Takes the pods from the Deployment that `workloadRef` names, as the Rollout's own become available.

use super::{Side, Write, planner::Planner};
use crate::api::ScaleDown;

impl Planner<'_> {
    pub(super) fn shrink_workload(&mut self) {
        let Some((reference, workload)) = self.rollout.spec.workload_ref.as_ref().zip(self.observed.workload) else {
            return;
        };
        // Once only, so that whoever takes the Rollout away can give the workload its pods back first.
        let is_done = self.status.workload_scaled_down || workload.size == 0;
        self.status.workload_scaled_down = is_done && reference.scale_down != ScaleDown::Never;
        let lacking = (self.policy.replicas - self.serving(self.stable())).max(0);
        let size = match reference.scale_down {
            ScaleDown::Progressively if workload.size <= self.policy.replicas => lacking,
            ScaleDown::OnSuccess | ScaleDown::Progressively if lacking == 0 => 0,
            _ => workload.size,
        };
        // Its last pods have traffic until the stable Service has left them, and proxies have followed (G4).
        let is_selected = self.policy.selectors(Side::Stable).is_empty() || self.observed.stable_selects.is_some();
        let has_drained = self.status.canary.repointed_at.is_none() && (size > 0 || is_selected);
        // A Rollout with no replicas has taken over nothing.
        if size < workload.size && has_drained && self.policy.replicas > 0 && !self.is_fallback && !is_done {
            self.writes.push(Write::ScaleWorkload { size });
        }
    }
}
