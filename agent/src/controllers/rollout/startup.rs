//! Finds the Rollouts that need a reconcile when the agent starts, with a few lists in place of requests for each.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bundle_model::{
    api::{Rollout, RolloutPhase},
    rollout::{Faults, marks::STEERED, steering},
};
use futures::future::join_all;
use itertools::Itertools;
use kube::ResourceExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::{RolloutController, needs_finalizer, reader::Reader, workload::watch_generations};
use crate::runtime::{client::Key, queue::RequeueAfter, store::is_deleted};

/// How long to wait for the watches, and then for the lists. After that, Rollouts are reconciled that may not need it.
const WATCH_TIME: Duration = Duration::from_secs(5);
const LIST_TIME: Duration = Duration::from_secs(30);

/// A Rollout for which a reconcile would write nothing.
struct AtRest {
    requeue_after: RequeueAfter,
}

impl RolloutController {
    /// Watches the kinds that the Rollouts already use. Their first lists queue nothing, so [`Self::queue_those_with_work`]
    /// must follow.
    pub(super) async fn start_watches(&self) {
        let rollouts = self.rollouts.all();
        let steered = rollouts.iter().filter_map(|it| it.status.as_ref()).flat_map(|status| &status.canary.steered);
        let steered = steered.map(|object| object.kind).collect::<BTreeSet<_>>().into_iter().map(async |kind| {
            let cache = Self::watch(&self.endpoint_of(kind), STEERED);
            let _ = timeout(WATCH_TIME, cache.listed()).await;
            self.watches.lock().entry(kind).or_insert_with(|| self.queue_on_change(cache));
        });
        let workloads = rollouts.iter().filter_map(|it| self.workload_endpoint(it));
        let workloads = workloads.unique_by(|it| it.resource.kind.clone()).map(async |endpoint| {
            let cache = watch_generations(&endpoint);
            let _ = timeout(WATCH_TIME, cache.listed()).await;
            self.workloads.lock().entry(endpoint.resource.kind).or_insert_with(|| self.queue_users_on_change(cache));
        });
        tokio::join!(join_all(steered), join_all(workloads));
    }

    /// Any change after the lists comes through a watch, so a Rollout that they show to be at rest can wait for that.
    pub(super) async fn queue_those_with_work(&self) {
        let (reader, deadline) = (Reader::of_lists(), Instant::now() + LIST_TIME);
        let is_busy =
            |it: &Arc<Rollout>| it.status.as_ref().is_none_or(|it| it.phase == Some(RolloutPhase::Progressing));
        let (busy, others): (Vec<_>, Vec<_>) = self.rollouts.all().into_iter().partition(is_busy);
        for rollout in busy {
            self.queue.add(Key::of(&*rollout));
        }
        for rollout in others {
            let key = Key::of(&*rollout);
            match timeout_at(deadline, Box::pin(self.at_rest(&rollout, &reader))).await {
                Ok(Some(AtRest { requeue_after: None })) => {}
                Ok(Some(AtRest { requeue_after: Some(delay) })) => self.queue.add_after(key, delay),
                Ok(None) | Err(_) => self.queue.add(key),
            }
        }
    }

    async fn at_rest(&self, rollout: &Rollout, reader: &Reader) -> Option<AtRest> {
        let has_finalizer = rollout.finalizers().iter().any(|it| it == steering::FINALIZER);
        if is_deleted(rollout) || needs_finalizer(rollout) && !has_finalizer {
            return None;
        }
        let (_, observations, plan) = self.observe_and_plan(rollout, reader).await.ok()?;
        let is_settled = plan.writes.is_empty()
            && rollout.status.as_ref() == Some(&plan.status)
            && observations.observed.faults == Faults::default();
        is_settled.then_some(AtRest { requeue_after: plan.requeue_after })
    }
}
