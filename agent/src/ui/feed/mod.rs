//! All that one viewer's pages show, read with their rights.
//!
//! Sources and bundles are watched for as long as the feed lasts. Pods, Events and the like are watched while a page
//! shows them. What cannot be watched is read again only when something that it depends on has changed.

mod drift;
mod logs;
mod objects;
mod reads;
mod rollouts;
mod watches;

use std::{rc::Rc, time::Duration};

use bundle_model::{
    api::{AnalysisRun, Rollout},
    explain::{AgentStatus, Node, ResourceTree},
    object::Lookup,
    view::{PodSummary, RecentEvent, ReplicaSetSummary},
};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;
use tokio::sync::Mutex;

pub use self::{
    drift::Drift,
    logs::LogBuffer,
    objects::{Found, Objects},
    rollouts::RolloutDetails,
};
use self::{logs::LogKey, reads::Reads, watches::Watches};
use super::kept::Kept;
use crate::{
    daemon::AGENT_NAME,
    operations::{Caller, OperationError},
    query::{Coverage, OnChange, Reader, Scope, Snapshot, SnapshotWatch},
    runtime::{cache::Stamp, client::Key, store::decode, time},
};

/// How long what a page needed is kept up after the page has gone.
const IDLE: Duration = Duration::from_secs(30);
const MAX_LOGS: usize = 8;

/// The status trees at one moment, with the resources that they were made from.
pub struct Trees {
    snapshot: Snapshot,
    pub roots: Vec<Node>,
    stamp: Option<Vec<Stamp>>,
}

impl Trees {
    pub fn resources(&self) -> ResourceTree<'_> {
        self.snapshot.resource_tree()
    }
}

pub struct Feed {
    pub caller: Caller,
    pub coverage: Coverage,
    scope: Scope,
    on_change: OnChange,
    watch: SnapshotWatch,
    trees: Mutex<Option<Rc<Trees>>>,
    reader: Reader,
    lease: Watches<Value>,
    pods: Watches<PodSummary>,
    events: Watches<RecentEvent>,
    rollouts: Watches<Rollout>,
    replica_sets: Watches<ReplicaSetSummary>,
    analysis_runs: Watches<AnalysisRun>,
    /// The resourceVersions of objects that have drifted.
    versions: Watches<String>,
    evidence: Reads<Node>,
    drift: Reads<Result<Drift, String>>,
    logs: Kept<LogKey, LogBuffer>,
}

impl Feed {
    pub async fn start(
        caller: Caller,
        scope: Scope,
        coverage: Coverage,
        on_change: OnChange,
    ) -> Result<Self, OperationError> {
        let watch = SnapshotWatch::start(&caller.kube, &coverage, &on_change).await.map_err(OperationError::Failed)?;
        let unwatched: OnChange = std::sync::Arc::new(|| {});
        Ok(Self {
            reader: Reader::new(&caller.kube),
            // It is renewed every few seconds, and a stream's own tick is soon enough to show that it was not.
            lease: Watches::new(&unwatched, Ok),
            pods: Watches::new(&on_change, |pod| Ok(PodSummary::of(&pod))),
            events: Watches::new(&on_change, |event| Ok(RecentEvent::of(&event))),
            rollouts: Watches::new(&on_change, decode),
            replica_sets: Watches::new(&on_change, |set| Ok(ReplicaSetSummary::of(&set))),
            analysis_runs: Watches::new(&on_change, decode),
            versions: Watches::new(&on_change, |object| Ok(object.text("/metadata/resourceVersion").into())),
            evidence: Reads::new(&on_change),
            drift: Reads::new(&on_change),
            logs: Kept::new(MAX_LOGS, IDLE),
            trees: Mutex::default(),
            caller,
            coverage,
            scope,
            on_change,
            watch,
        })
    }

    /// Why what it has may be out of date.
    pub fn failure(&self) -> Option<String> {
        self.watch.failure()
    }

    pub fn is_everywhere(&self) -> bool {
        self.coverage.namespaces().iter().any(String::is_empty)
    }

    /// They are built once for each change, however many pages are open.
    pub async fn trees(&self) -> Result<Rc<Trees>, OperationError> {
        let mut last = self.trees.lock().await;
        let stamp = self.watch.stamp();
        if let Some(trees) = last.as_ref().filter(|it| self.failure().is_some() || stamp.is_some() && it.stamp == stamp)
        {
            return Ok(trees.clone());
        }
        let snapshot = self.watch.snapshot(&self.caller).await?;
        let mut roots = snapshot.resource_tree().tree();
        roots.retain(|root| self.caller.covers(self.scope, &root.object.namespace));
        Ok(last.insert(Trees { snapshot, roots, stamp }.into()).clone())
    }

    pub async fn agent(&self) -> AgentStatus {
        let key = Key::new(&self.caller.agent_namespace, AGENT_NAME);
        let leases = self.lease.all(&self.caller.kube.endpoint::<Lease>(), key).await;
        leases.map(|found| AgentStatus::of(found.first().map(AsRef::as_ref), time())).unwrap_or_default()
    }

    /// Has whatever was refused or read once asked for again.
    pub fn renew(&self) {
        self.upkeep().iter().for_each(|it| it.renew());
        self.logs.retain(|_, buffer| buffer.content.borrow().notices.is_empty());
    }

    pub fn sweep(&self) {
        self.upkeep().iter().for_each(|it| it.sweep());
        self.logs.sweep();
    }

    fn upkeep(&self) -> [&dyn Upkeep; 9] {
        let Self { lease, pods, events, rollouts, replica_sets, analysis_runs, versions, evidence, drift, .. } = self;
        [lease, pods, events, rollouts, replica_sets, analysis_runs, versions, evidence, drift]
    }
}

/// What the parts of a feed that start on demand have in common.
trait Upkeep {
    /// Ends what no page has asked for of late.
    fn sweep(&self);

    /// Has whatever no watch keeps current asked for again.
    fn renew(&self);
}
