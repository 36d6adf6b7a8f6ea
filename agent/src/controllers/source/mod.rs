//! The source controller: GitRepo to Bundles, and their status back.
//!
//! It has two queues, so that a slow remote never holds up a status. [`sync`] polls and writes
//! Bundles; the other rolls up statuses and collects unused content.

mod poll;
mod poll_state;
mod sync;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use bundle_model::{
    api::{Cluster, Condition, ConditionType, GitRepo, Outcome, SourceStatus, keys},
    source::Policy,
    status::{SyncReport, repo_status, rollup_debounce},
};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use self::poll_state::Poll;
use crate::{
    fetch::{credentials::CredentialStore, request::Subject},
    runtime::{
        client::{ApiError, Key},
        debounce::StatusDebouncer,
        metrics::METRICS,
        now,
        pool::Pool,
        printable,
        queue::{Queue, RequeueAfter},
        refs,
    },
    storage::hub::{Hub, repo_of_bundle, repo_of_deployment},
};

/// Many BundleDeployments change at once; this is how long a roll-up waits to take them together.
const COALESCE: Duration = Duration::from_millis(25);
const COLLECT_AFTER: Duration = Duration::from_secs(1);
/// A sync that waits for its remote costs little; the fetcher bounds the processes.
const SYNC_WORKERS: usize = 1024;
const CONCURRENT_WRITES: usize = 8;
const STATUS_ATTEMPTS: usize = 5;

pub struct Settings {
    pub policy: Policy,
    pub timeout: Duration,
    pub agent_namespace: String,
}

pub struct SourceController {
    hub: Arc<Hub>,
    settings: Settings,

    credential_store: CredentialStore,
    /// By GitRepo, with what was polled. Another subject starts afresh.
    polls: Mutex<BTreeMap<Key, (Subject, Poll)>>,
    /// The commit that is on its way to Ready, and when the fetch that found it began.
    pending_commits: Mutex<BTreeMap<Key, (String, Instant)>>,
    syncs: Arc<Queue<Key>>,
    tasks: Arc<Queue<Task>>,
    debouncer: StatusDebouncer,
    /// Both queues write a GitRepo's status, one at a time.
    status_locks: Pool<Key, tokio::sync::Mutex<()>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
enum Task {
    #[display("status of GitRepo {_0}")]
    RollUp(Key),
    #[display("unused content in {namespace}")]
    Collect { namespace: String },
}

impl SourceController {
    pub fn new(hub: Arc<Hub>, settings: Settings) -> Arc<Self> {
        let syncs = Queue::new();
        let credential_store = CredentialStore::new(&hub.kube, settings.agent_namespace.clone(), &syncs);
        Arc::new(Self {
            hub,
            settings,
            credential_store,
            syncs,

            polls: Mutex::default(),
            pending_commits: Mutex::default(),
            tasks: Queue::new(),
            debouncer: StatusDebouncer::default(),
            status_locks: Pool::default(),
        })
    }

    pub async fn run(self: Arc<Self>) {
        self.subscribe();
        self.hub.repos.entries().into_iter().for_each(|(key, _)| self.syncs.add(key));
        self.hub.contents.parts.entries().into_iter().for_each(|(key, _)| collect_soon(&self.tasks, &key.namespace));
        tokio::join!(
            self.syncs.run("source", SYNC_WORKERS, |key| self.clone().sync(key)),
            self.tasks.run("source", 4, |task| self.clone().run_task(task)),
        );
    }

    fn subscribe(&self) {
        let queue = self.syncs.clone();
        self.hub.repos.on_change(move |change| {
            if change.alters(|repo| (&repo.metadata.uid, repo.metadata.generation, &repo.metadata.finalizers))
                || change.alters(|repo| {
                    repo.status.as_ref().map(|status| &status.last_webhook_time).filter(|time| !time.is_empty())
                })
            {
                queue.add(change.key.clone());
            }
        });
        let (queue, tasks) = (self.syncs.clone(), self.tasks.clone());
        self.hub.bundles.on_change(move |change| {
            for repo in change.sides().filter_map(repo_of_bundle) {
                tasks.add_after(Task::RollUp(repo.clone()), COALESCE);
                if change.alters(|bundle| bundle.metadata.generation) {
                    queue.add(repo);
                }
            }
            if change.alters(|bundle| (&bundle.spec.contents_id, &bundle.spec.values_hash)) {
                collect_soon(&tasks, &change.key.namespace);
            }
        });
        let (tasks, repos) = (self.tasks.clone(), self.hub.repos.clone());
        self.hub.clusters.on_change(move |change| {
            if change.alters(Cluster::is_silent) || change.alters(Cluster::removed_bundles) {
                for repo in repos.in_namespace(&change.key.namespace) {
                    tasks.add_after(Task::RollUp(Key::of(&*repo)), COLLECT_AFTER);
                }
            }
        });
        let (tasks, hub) = (self.tasks.clone(), self.hub.clone());
        self.hub.deployments.on_change(move |change| {
            for deployment in change.sides() {
                if let Some(repo) = repo_of_deployment(deployment) {
                    tasks.add_after(Task::RollUp(repo), COALESCE + hub.settling_time());
                }
                if change.alters(|deployment| deployment.metadata.generation) {
                    collect_soon(&tasks, deployment.label(keys::BUNDLE_NAMESPACE));
                }
            }
        });
        let (queue, repos) = (self.syncs.clone(), self.hub.repos.clone());
        self.hub.contents.parts.on_change(move |change| {
            if change.new.is_none() {
                repos.in_namespace(&change.key.namespace).iter().for_each(|repo| queue.add(Key::of(&**repo)));
            }
        });
    }

    async fn run_task(self: Arc<Self>, task: Task) -> Result<RequeueAfter, ApiError> {
        match task {
            Task::RollUp(repo) => {
                let shown = self.hub.repos.get(&repo).and_then(|repo| Some(repo.status.as_ref()?.summary.clone()));
                let (bundles, deployments) = (self.hub.bundles_of(&repo), self.hub.deployments_of(&repo));
                let delay = rollup_debounce(shown.as_ref(), &refs(&bundles), &refs(&deployments));
                if let Some(left) = self.debouncer.left(&repo, delay) {
                    return Ok(Some(left));
                }
                self.write_status(&repo, None).await?;
            }
            Task::Collect { namespace } => {
                self.hub.contents.collect(&namespace, |part| self.is_in_use(&namespace, &part.blob)).await?;
            }
        }
        Ok(None)
    }

    fn is_in_use(&self, namespace: &str, content: &str) -> bool {
        self.hub.bundles.any(|_, bundle| bundle.needs_content(namespace, content))
            || self.hub.deployments.any(|_, deployment| deployment.needs_content(namespace, content))
    }

    /// A webhook may stamp this status at any time, so a conflict is expected, and is settled here.
    async fn write_status(&self, key: &Key, sync: Option<(&GitRepo, &SyncReport)>) -> Result<(), ApiError> {
        let lock = self.status_locks.share(key.clone(), Default::default);
        let _guard = lock.lock().await;
        let mut attempts = 1..STATUS_ATTEMPTS;
        loop {
            let Some(repo) = self.hub.repos.get(key) else { return Ok(()) };
            if sync.is_some_and(|(synced, _)| synced.metadata.uid != repo.metadata.uid) {
                return Ok(());
            }
            let (bundles, deployments) = (self.hub.bundles_of(key), self.hub.deployments_of(key));
            let clusters = self.hub.clusters.in_namespace(&key.namespace);
            let report = sync.map(|(synced, report)| (synced.metadata.generation.unwrap_or_default(), report));
            let status = repo_status(&repo, report, &refs(&bundles), &refs(&deployments), &refs(&clusters), &now());
            match self.hub.repos.update_status(&repo, &status).await {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {
                    let is_newer =
                        |cached: &GitRepo| cached.metadata.resource_version != repo.metadata.resource_version;
                    self.hub.repos.catch_up_entry(key, is_newer).await?;
                }
                Err(error) => return Err(error),
                Ok(()) => {
                    self.observe_push_to_ready(key, &status);
                    let is_new = repo.status.as_ref().is_none_or(|old| logged_fields(old) != logged_fields(&status));
                    if let Some((_, report)) = sync.filter(|_| is_new) {
                        log(key, report);
                    }
                    return Ok(());
                }
            }
        }
    }

    fn observe_push_to_ready(&self, repo: &Key, status: &SourceStatus) {
        let Some(head) = status.history.first().filter(|head| head.outcome == Outcome::Ready) else { return };
        if let Entry::Occupied(pending) = self.pending_commits.lock().entry(repo.clone())
            && pending.get().0 == head.commit
        {
            METRICS.push_to_ready.observe(pending.remove().1.elapsed().as_secs_f64());
        }
    }
}

fn collect_soon(tasks: &Queue<Task>, namespace: &str) {
    tasks.add_after(Task::Collect { namespace: namespace.into() }, COLLECT_AFTER);
}

fn logged_fields(status: &SourceStatus) -> (&str, Option<&Condition>) {
    (&status.commit, ConditionType::Stalled.find(&status.conditions))
}

fn log(repo: &Key, report: &SyncReport) {
    match report {
        SyncReport::Invalid(cause) => warn!(%repo, "{}", printable(cause)),
        SyncReport::FetchFailed { cause, .. } => warn!(%repo, "{}", printable(cause)),
        SyncReport::Done { commit, errors, .. } if errors.is_empty() => info!(%repo, commit, "synced"),
        SyncReport::Done { commit, errors, .. } => warn!(%repo, commit, "{}", printable(&errors.iter().join("; "))),
        SyncReport::Writing { .. } => {}
    }
}
