//! `restartAt`: replaces pods one at a time, without a new revision.

use std::time::Duration;

use super::{Pod, Strategy, Write, planner::Planner};
use crate::{
    api::{Rollout, Time},
    budget::spare,
};

/// Whether the planner needs to be told of the pods.
pub fn restart_is_due(rollout: &Rollout, now: Time) -> bool {
    let done = rollout.status.as_ref().and_then(|status| status.restarted_at);
    rollout.spec.restart_at.is_some_and(|time| time <= now && done != Some(time))
}

impl<'a> Planner<'a> {
    fn pods_to_restart(&self) -> impl Iterator<Item = &'a Pod> {
        let cutoff = self.rollout.spec.restart_at.filter(|_| restart_is_due(self.rollout, self.now));
        let pods = self.observed.pods.iter().flatten();
        pods.filter(move |pod| Some(pod.created_at) < cutoff && self.is_active(&pod.hash))
    }

    pub(super) fn has_pod_to_restart(&self, hash: &str) -> bool {
        self.pods_to_restart().any(|pod| pod.hash == hash)
    }

    pub(super) fn restart_a_pod(&mut self) {
        let Some(time) = self.rollout.spec.restart_at else { return };
        if !self.has_elapsed(time, Duration::ZERO) || self.observed.pods.is_none() || self.rollout.spec.paused {
            return;
        }
        let may_go = |pod: &&Pod| {
            let all_serving = self.observed.sets.iter().map(|set| self.serving(&set.hash)).sum();
            let surplus = self.serving(&pod.hash) - self.policy.need(self.carried(&pod.hash));
            match self.policy.strategy {
                _ if !pod.ready => true,
                Strategy::Basic => spare(all_serving, self.policy.replicas, self.policy.unavailable) > 0,
                Strategy::Routed(_) => surplus > 0,
                Strategy::BlueGreen { .. } => surplus + self.policy.unavailable > 0,
            }
        };
        if self.pods_to_restart().next().is_none() {
            self.status.restarted_at = Some(time);
        } else if let Some(pod) =
            self.pods_to_restart().filter(may_go).min_by_key(|pod| (pod.ready, pod.created_at, &pod.name))
        {
            self.writes.push(Write::Evict { pod: pod.name.clone() });
        }
    }
}
