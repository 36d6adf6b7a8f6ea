//! The rollout controller: Rollout to ReplicaSets, Services and routes.
//!
//! A reconcile [`observe`]s, asks the planner, writes the status and then [`execute`]s. Watches only say
//! when to look. What is planned from is read from the API server itself: one guardrail spans a
//! ReplicaSet, a Service and a route, and three caches that lag by different amounts could together
//! show a state that never was.

mod execute;
mod observe;
mod reader;
mod startup;
mod workload;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use bundle_model::{
    api::{Rollout, TrafficKind},
    object::Lookup,
    rollout::{
        Cleanup, Faults, InForce, Plan, Policy, Workload,
        marks::{Mark, STEERED},
        objects, plan, plan_cleanup, steering,
    },
    status::StateCounts,
};
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use parking_lot::Mutex;
use tracing::info;

use self::{observe::Observations, reader::Reader};
use super::analysis::AnalysisController;
use crate::runtime::{
    cache::Cache,
    client::{ApiError, Endpoint, Key, Kube, to_json},
    fair::{Limit, Share, Workers},
    metrics::METRICS,
    queue::{EVERY_KEY, Queue, RequeueAfter},
    refs,
    store::{Store, is_deleted},
    time,
};

pub use observe::sets_of;

static WORKERS: Workers = Workers::new(Limit { total: 16, per_source: 12 }, Limit { total: 96, per_source: 48 });
/// The least time before a Rollout is looked at again unprompted, so that nothing can make it spin.
const SHORTEST_REQUEUE: Duration = Duration::from_millis(20);
/// How often to look again at a Rollout with [`Faults`], since no watch shows a missing object arrive.
const RECHECK: Duration = Duration::from_secs(5);
/// The field manager of the selectors and weights.
const MANAGER: &str = "ballast-rollouts";

/// What is cached of a watched object: the Rollouts to reconcile when it changes, and its version.
#[derive(PartialEq)]
struct WatchedObject {
    rollouts: Vec<Key>,
    version: String,
}

pub struct RolloutController {
    kube: Kube,
    rollouts: Arc<Store<Rollout>>,
    analysis: Arc<AnalysisController>,
    queue: Arc<Queue<Key>>,
    /// A route's kind is watched once it has been found to exist.
    watches: Mutex<BTreeMap<TrafficKind, Cache<WatchedObject>>>,
    /// By kind, once some `workloadRef` has named that.
    workloads: Mutex<BTreeMap<String, Cache<Option<i64>>>>,
}

impl RolloutController {
    pub fn new(kube: Kube, analysis: Arc<AnalysisController>) -> Arc<Self> {
        Arc::new(Self {
            rollouts: Store::watch(&kube),
            kube,
            analysis,
            queue: Queue::new(),
            watches: Mutex::default(),
            workloads: Mutex::default(),
        })
    }

    pub async fn run(self: Arc<Self>) {
        self.rollouts.listed_eventually().await;
        self.analysis.runs.listed_eventually().await;
        let rollouts = self.rollouts.clone();
        METRICS.count_at_scrape(move || vec![StateCounts::of_rollouts(&refs(&rollouts.all()))]);
        let sets = Self::watch(&self.kube.endpoint::<ReplicaSet>(), objects::ROLLOUT);
        let _ = tokio::join!(sets.listed(), self.start_watches());
        let _sets = self.queue_on_change(sets);
        let queue = self.queue.clone();
        self.rollouts.on_change(move |change| queue.add(change.key.clone()));
        let queue = self.queue.clone();
        self.analysis.runs.on_change(move |change| {
            for owner in change.sides().filter_map(|run| run.labels().get(objects::ROLLOUT)) {
                queue.add(Key::new(&change.key.namespace, owner));
            }
        });
        let visit = |key: Key| {
            let this = self.clone();
            WORKERS.run(Share::of_namespace(&key.namespace), move || this.reconcile(key))
        };
        tokio::join!(self.queue_those_with_work(), self.queue.run("rollout", EVERY_KEY, visit));
    }

    fn watch(endpoint: &Endpoint, label: &str) -> Cache<WatchedObject> {
        Cache::watch(&endpoint.resource.plural, endpoint.api(None), label, |object: DynamicObject| {
            let object = to_json(object)?;
            let owner = object.label(objects::ROLLOUT).map(|name| Key::new(object.text("/metadata/namespace"), name));
            let rollouts = Mark::all(&object).map(|(it, _)| Key::new(it.namespace, it.name)).chain(owner).collect();
            let version = object.text("/metadata/resourceVersion").into();
            Ok(WatchedObject { rollouts, version })
        })
    }

    fn queue_on_change(&self, cache: Cache<WatchedObject>) -> Cache<WatchedObject> {
        let queue = self.queue.clone();
        cache.on_change(move |change| {
            for rollout in change.sides().flat_map(|watched| &watched.rollouts) {
                queue.add(rollout.clone());
            }
        });
        cache
    }

    fn ensure_watch(&self, kind: TrafficKind) {
        self.watches
            .lock()
            .entry(kind)
            .or_insert_with(|| self.queue_on_change(Self::watch(&self.endpoint_of(kind), STEERED)));
    }

    fn endpoint_of(&self, kind: TrafficKind) -> Endpoint {
        Endpoint { kube: self.kube.clone(), resource: ApiResource::from_gvk(&kind.gvk()) }
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> Result<RequeueAfter, ApiError> {
        let Some(mut rollout) = self.rollouts.get(&key) else { return Ok(None) };
        if is_deleted(&*rollout) {
            return self.release(&rollout).await;
        }
        if needs_finalizer(&rollout) {
            rollout = self.rollouts.add_finalizer(rollout, steering::FINALIZER).await?;
        }

        let (subject, observations, plan) = self.observe_and_plan(&rollout, &Reader::Server).await?;
        self.rollouts.update_status(&rollout, &plan.status).await?;
        let before = rollout.status.as_ref().map(|status| (status.phase, &status.message));
        if let Some(phase) = plan.status.phase.filter(|_| before != Some((plan.status.phase, &plan.status.message))) {
            let message = Some(plan.status.message.as_str()).filter(|message| !message.is_empty());
            info!(rollout = %key, ?phase, "{}", message.unwrap_or("nothing is left to do"));
        }
        let recheck = (observations.observed.faults != Faults::default()).then_some(RECHECK);
        let mut requeue_after = plan.requeue_after.into_iter().chain(recheck).min();
        if let Some(in_force) = InForce::of(&subject, &observations.observed.faults) {
            for write in &plan.writes {
                requeue_after = Some(self.execute(&in_force, &observations, write).await?);
            }
        }
        Ok(requeue_after.map(|delay| delay.max(SHORTEST_REQUEUE)))
    }

    /// Also returns the Rollout as it was planned for: with the template of its workload.
    async fn observe_and_plan<'a>(
        &self,
        rollout: &'a Rollout,
        reader: &Reader,
    ) -> Result<(Cow<'a, Rollout>, Observations, Plan), ApiError> {
        let workload = self.read_workload(rollout, reader).await?;
        let mut subject = rollout.with_workload(workload.as_ref().map(|(_, object)| object));
        let mut observations = self.observe(&mut subject, reader).await?;
        observations.observed.workload = workload.as_ref().map(|(_, object)| Workload::of(object));
        observations.workload = workload;
        let plan = plan(&subject, &observations.observed, time());
        Ok((subject, observations, plan))
    }

    async fn release(&self, rollout: &Rollout) -> Result<RequeueAfter, ApiError> {
        let recorded = rollout.status.as_ref().map(|status| status.canary.steered.as_slice()).unwrap_or_default();
        let marked = self.read_marked(rollout, recorded.iter(), &Reader::Server).await?;
        match plan_cleanup(rollout, marked.keys().cloned().collect(), time()) {
            Cleanup::Objects(chosen) => {
                for (object, live) in marked.iter().filter(|(object, _)| chosen.contains(object)) {
                    self.release_object(object, live, rollout).await?;
                }
            }
            Cleanup::Record(status) => self.rollouts.set_status(rollout, &status).await?,
            Cleanup::Wait(delay) => return Ok(Some(delay.max(SHORTEST_REQUEUE))),
            Cleanup::Done => return self.rollouts.remove_finalizer(rollout, steering::FINALIZER).await.map(|()| None),
        }
        Ok(Some(SHORTEST_REQUEUE))
    }
}

/// Whether it steers Services or routes, which must be released before it goes.
fn needs_finalizer(rollout: &Rollout) -> bool {
    Policy::without_workload(rollout).is_ok_and(|policy| !policy.steered().is_empty())
}
