//! Reads what the gates of a namespace depend on, and keeps the statuses of Schedules.

use std::sync::Arc;

use bundle_model::{
    api::{ClusterGroup, Intervention, Schedule, Time},
    interventions::Interventions,
    policy::Rules,
    targeting::{Gates, Window},
};

use super::context::TargetController;
use crate::runtime::{
    client::ApiError,
    queue::{LONGEST_SLEEP, RequeueAfter},
    refs, time,
};

/// What applies to the Bundles of one namespace, as the caches had it at one time.
pub struct Surroundings {
    pub groups: Vec<Arc<ClusterGroup>>,
    pub rules: Rules,
    schedules: Vec<Arc<Schedule>>,
    interventions: Vec<Arc<Intervention>>,
    now: Time,
}

impl Surroundings {
    pub fn gates(&self) -> Gates<'_> {
        Gates::new(Interventions::new(refs(&self.interventions), self.now), &refs(&self.schedules))
    }

    /// When to look again, for a gate that changes by itself or a soak that ends.
    pub fn requeue_after(&self, soak_end: Option<Time>) -> RequeueAfter {
        let sleep = self.gates().next_change().into_iter().chain(soak_end).min().map(|next| time().until(next));
        sleep.or((!self.schedules.is_empty()).then_some(LONGEST_SLEEP)).map(|it| it.min(LONGEST_SLEEP))
    }
}

impl TargetController {
    pub(super) fn surroundings(&self, namespace: &str) -> Surroundings {
        Surroundings {
            groups: self.hub.groups.in_namespace(namespace),
            schedules: self.hub.schedules.in_namespace(namespace),
            interventions: self.hub.interventions.in_namespace(namespace),
            rules: self.hub.rules_in(namespace),
            now: time(),
        }
    }

    pub(super) async fn report_schedules(&self, namespace: &str) -> Result<RequeueAfter, ApiError> {
        let (surroundings, clusters) = (self.surroundings(namespace), self.clusters_in(namespace));
        for schedule in self.hub.schedules.in_namespace(namespace) {
            let window = Window::of(&schedule, surroundings.now);
            let status = window.status(&refs(&clusters), &refs(&surroundings.groups), surroundings.now);
            self.hub.schedules.set_status(&schedule, &status).await?;
        }
        Ok(surroundings.requeue_after(None))
    }
}
