//! The source controller: a GitRepo or a HelmOp to Bundles, and their status back. One runs for each of those kinds.
//!
//! It has two queues, so that a slow remote never holds up a status. [`sync`] polls and writes
//! Bundles; the other rolls up statuses.

mod collector;
mod poll;
mod poll_state;
mod rollback;
mod sync;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use bundle_model::{
    api::{
        Bundle, BundleDeployment, Cluster, Condition, ConditionType, GitRepo, HelmOp, Outcome, Source, SourceKind,
        SourceStatus,
    },
    interventions::Interventions,
    policy::{Rules, Violation},
    source::{Demands, Subject},
    status::{SyncReport, repo_status, rollup_debounce},
};
use itertools::Itertools;
use kube::{Resource, core::object::HasStatus};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{sync::watch, time::Instant};
use tracing::{info, warn};

use self::{collector::Collector, poll_state::Poll};
use crate::{
    fetch::credentials::CredentialStore,
    runtime::{
        client::{ApiError, Key},
        debounce::StatusDebouncer,
        metrics::METRICS,
        pool::Pool,
        printable,
        queue::{LONGEST_SLEEP, Queue, RequeueAfter},
        refs,
        store::Store,
        time,
    },
    storage::hub::{Hub, delay_for_bundles, source_of_bundle, source_of_deployment},
};

/// Many BundleDeployments change at once; this is how long a roll-up waits to take them together.
const COALESCE: Duration = Duration::from_millis(25);
/// The same for a change in a Cluster, which concerns every source beside it.
const COALESCE_CLUSTERS: Duration = Duration::from_secs(1);
/// A sync that waits for its remote costs little; the fetcher bounds the processes.
const SYNC_WORKERS: usize = 1024;
const CONCURRENT_WRITES: usize = 8;
const STATUS_ATTEMPTS: usize = 5;

#[derive(Clone)]
pub struct Settings {
    pub demands: Demands,
    pub timeout: Duration,
    pub agent_namespace: String,
}

/// A kind that is a source.
trait SourceResource:
    Source
    + Resource<DynamicType = ()>
    + HasStatus<Status = SourceStatus>
    + PartialEq
    + Serialize
    + DeserializeOwned
    + Clone
    + 'static
{
    /// Gives it the defaults of its namespace, and checks it against the rules there.
    fn admit(&mut self, rules: &Rules) -> Result<(), Violation>;
}

impl SourceResource for GitRepo {
    fn admit(&mut self, rules: &Rules) -> Result<(), Violation> {
        rules.admit_repo(&mut self.spec)
    }
}

impl SourceResource for HelmOp {
    fn admit(&mut self, rules: &Rules) -> Result<(), Violation> {
        rules.admit_helm_op(&mut self.spec)
    }
}

struct SourceController<S> {
    hub: Arc<Hub>,
    kind: SourceKind,
    sources: Arc<Store<S>>,
    settings: Settings,
    collector: Collector,
    credential_store: CredentialStore,
    /// By source, with what was polled. Another subject starts afresh.
    polls: Mutex<BTreeMap<Key, (Subject, Poll)>>,
    /// The commit that is on its way to Ready, and when the fetch that found it began.
    pending_commits: Mutex<BTreeMap<Key, (String, Instant)>>,
    syncs: Arc<Queue<Key>>,
    roll_ups: Arc<Queue<Key>>,
    debouncer: StatusDebouncer,
    /// Tells the fetches that are running of each change to an Intervention.
    interventions: watch::Sender<()>,
    /// Both queues write a source's status, one at a time.
    status_locks: Pool<Key, tokio::sync::Mutex<()>>,
}

pub async fn run(hub: Arc<Hub>, settings: Settings) {
    let collector = Collector::new(hub.clone());
    let repos = SourceController::new(&hub, SourceKind::GitRepo, hub.repos.clone(), &settings, &collector);
    let helm_ops = SourceController::new(&hub, SourceKind::HelmOp, hub.helm_ops.clone(), &settings, &collector);
    tokio::join!(repos.run(), helm_ops.run(), collector.run());
}

impl<S: SourceResource> SourceController<S> {
    fn new(
        hub: &Arc<Hub>,
        kind: SourceKind,
        sources: Arc<Store<S>>,
        settings: &Settings,
        collector: &Collector,
    ) -> Arc<Self> {
        let syncs = Queue::new();
        Arc::new(Self {
            hub: hub.clone(),
            kind,
            sources,
            settings: settings.clone(),
            collector: collector.clone(),
            credential_store: CredentialStore::new(&hub.kube, settings.agent_namespace.clone(), &syncs),
            polls: Mutex::default(),
            pending_commits: Mutex::default(),
            syncs,
            roll_ups: Queue::new(),
            debouncer: StatusDebouncer::default(),
            interventions: watch::Sender::new(()),
            status_locks: Pool::default(),
        })
    }

    async fn run(self: Arc<Self>) {
        self.subscribe();
        for (key, source) in self.sources.entries() {
            // A pause that expires needs its timer again.
            if Source::status(&*source).is_some_and(|status| !status.holds.is_empty()) {
                self.roll_ups.add(key.clone());
            }
            self.syncs.add(key);
        }
        tokio::join!(
            self.syncs.run("source", SYNC_WORKERS, |key| self.clone().sync(key)),
            self.roll_ups.run("source", 4, |key| self.clone().roll_up(key)),
        );
    }

    fn subscribe(self: &Arc<Self>) {
        let this = self.clone();
        self.hub.interventions.on_change(move |change| {
            let sources = this.sources.in_namespace(&change.key.namespace);
            let is_concerned =
                |source: &&Arc<S>| change.sides().any(|it| it.concerns(&***source) || !it.spec.ends.is_empty());
            for source in sources.iter().filter(is_concerned) {
                this.syncs.add(Key::of(&**source));
                this.roll_ups.add_after(Key::of(&**source), COALESCE);
            }
            this.interventions.send_replace(());
        });
        let this = self.clone();
        self.hub.on_rules_change(move |namespace| {
            this.sources.in_namespace(namespace).iter().for_each(|source| this.syncs.add(Key::of(&**source)));
        });
        let (syncs, kind) = (self.syncs.clone(), self.kind);
        self.sources.on_change(move |change| {
            let last_webhook =
                |source| Some(&Source::status(source)?.last_webhook_time).filter(|time| !time.is_empty());
            if change.alters(|source| (&source.meta().uid, source.meta().generation, &source.meta().finalizers))
                || change.alters(last_webhook)
            {
                syncs.add(change.key.clone());
            }
        });
        let (syncs, roll_ups, hub) = (self.syncs.clone(), self.roll_ups.clone(), self.hub.clone());
        self.hub.bundles.on_change(move |change| {
            for source in change.sides().filter_map(|bundle| source_of_bundle(kind, bundle)) {
                roll_ups.add_after(source.clone(), COALESCE + delay_for_bundles(hub.count_bundles_of(kind, &source)));
                if change.alters(|bundle| bundle.metadata.generation) {
                    syncs.add(source);
                }
            }
        });
        let (roll_ups, sources, hub) = (self.roll_ups.clone(), self.sources.clone(), self.hub.clone());
        self.hub.clusters.on_change(move |change| {
            if change.alters(Cluster::is_silent) || change.alters(Cluster::removed_bundles) {
                for source in hub.users_of(&change.key.namespace).iter().flat_map(|it| sources.in_namespace(it)) {
                    roll_ups.add_after(Key::of(&*source), COALESCE_CLUSTERS);
                }
            }
        });
        let (roll_ups, hub) = (self.roll_ups.clone(), self.hub.clone());
        self.hub.deployments.on_change(move |change| {
            for source in change.sides().filter_map(|deployment| source_of_deployment(kind, deployment)) {
                let delay =
                    COALESCE + hub.delay_for_clusters() + delay_for_bundles(hub.count_bundles_of(kind, &source));
                roll_ups.add_after(source, delay);
            }
        });
        let (syncs, sources) = (self.syncs.clone(), self.sources.clone());
        self.hub.contents.parts.on_change(move |change| {
            if change.new.is_none() {
                sources.in_namespace(&change.key.namespace).iter().for_each(|source| syncs.add(Key::of(&**source)));
            }
        });
    }

    fn bundles_of(&self, source: &Key) -> Vec<Arc<Bundle>> {
        self.hub.bundles_of(self.kind, source)
    }

    fn deployments_of(&self, source: &Key) -> Vec<Arc<BundleDeployment>> {
        self.hub.deployments_of(self.kind, source)
    }

    async fn roll_up(self: Arc<Self>, key: Key) -> Result<RequeueAfter, ApiError> {
        let shown = self.sources.get(&key).and_then(|source| Some(Source::status(&*source)?.summary.clone()));
        let delay = rollup_debounce(shown.as_ref(), &refs(&self.bundles_of(&key)), &refs(&self.deployments_of(&key)));
        let interventions = self.hub.interventions.in_namespace(&key.namespace);
        // A command waits for what it has asked for.
        let is_awaited =
            self.sources.get(&key).is_some_and(|source| interventions.iter().any(|it| it.concerns(&*source)));
        if let Some(left) = self.debouncer.left(&key, delay.filter(|_| !is_awaited)) {
            return Ok(Some(left));
        }
        let expiry = Interventions::new(refs(&interventions), time()).next_change().filter(|_| is_awaited);
        self.write_status(&key, None).await.map(|()| expiry.map(|at| time().until(at).min(LONGEST_SLEEP)))
    }

    /// A webhook may stamp this status at any time, so a conflict is expected, and is settled here.
    async fn write_status(&self, key: &Key, sync: Option<(&dyn Source, &SyncReport)>) -> Result<(), ApiError> {
        let lock = self.status_locks.share(key.clone(), Default::default);
        let _guard = lock.lock().await;
        let mut attempts = 1..STATUS_ATTEMPTS;
        loop {
            let Some(source) = self.sources.get(key) else { return Ok(()) };
            if sync.is_some_and(|(synced, _)| synced.metadata().uid != source.meta().uid) {
                return Ok(());
            }
            let (bundles, deployments) = (self.bundles_of(key), self.deployments_of(key));
            let mappings = self.hub.mappings_of(&key.namespace);
            let clusters =
                mappings.workspaces().into_iter().flat_map(|it| self.hub.clusters.in_namespace(it)).collect_vec();
            let interventions = self.hub.interventions.in_namespace(&key.namespace);
            let report = sync.map(|(synced, report)| (synced.generation().unwrap_or_default(), report));
            let status = repo_status(
                &*source,
                report,
                &refs(&bundles),
                &refs(&deployments),
                &refs(&clusters),
                &Interventions::new(refs(&interventions), time()),
            );
            match self.sources.update_status(&source, &status).await {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {
                    let is_newer = |cached: &S| cached.meta().resource_version != source.meta().resource_version;
                    self.sources.catch_up_entry(key, is_newer).await?;
                }
                Err(error) => return Err(error),
                Ok(()) => {
                    self.observe_push_to_ready(key, &status);
                    let is_new =
                        Source::status(&*source).is_none_or(|old| logged_fields(old) != logged_fields(&status));
                    if let Some((_, report)) = sync.filter(|_| is_new) {
                        log(&format!("{}/{}", key.namespace, self.kind.qualify(&key.name)), report);
                    }
                    return Ok(());
                }
            }
        }
    }

    fn observe_push_to_ready(&self, source: &Key, status: &SourceStatus) {
        let Some(head) = status.history.first().filter(|head| head.outcome == Outcome::Ready) else { return };
        if let Entry::Occupied(pending) = self.pending_commits.lock().entry(source.clone())
            && pending.get().0 == head.commit
        {
            METRICS.push_to_ready.observe(pending.remove().1.elapsed().as_secs_f64());
        }
    }
}

fn logged_fields(status: &SourceStatus) -> (&str, Option<&Condition>) {
    (&status.commit, ConditionType::Stalled.find(&status.conditions))
}

fn log(repo: &str, report: &SyncReport) {
    match report {
        SyncReport::Invalid(cause) => warn!(%repo, "{}", printable(cause)),
        SyncReport::FetchFailed { cause, .. } => warn!(%repo, "{}", printable(cause)),
        SyncReport::Done { commit, errors, .. } if errors.is_empty() => info!(%repo, commit, "synced"),
        SyncReport::Done { commit, errors, .. } => warn!(%repo, commit, "{}", printable(&errors.iter().join("; "))),
        SyncReport::Writing { .. } => {}
    }
}
