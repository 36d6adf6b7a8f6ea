//! Whether an agent is alive. A command reports success only if a living agent confirms it.
//!
//! - [`Caller::agent`] reads the Lease once, for a warning.
//! - [`Caller::why_no_agent`] tells a dead agent from a slow one, after a timeout.
//! - [`Caller::require_agent`] returns once an agent has been seen alive.
//! - [`Caller::confirm`] waits for the agent to act on something, and fails early if there is none.
//! - [`silent_clusters`] asks the agents of joined clusters for a heartbeat.

use std::{collections::BTreeMap, time::Duration};

use bundle_model::{
    api::{BundleDeployment, Time, keys},
    explain::{AgentStatus, LeaseState, Liveness},
    hub::{AGENT, Heartbeat},
    text::{roughly, some_of},
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Caller, OperationError};
use crate::{
    query::{Scope, Snapshot, SourceKey},
    runtime::{attempt_all, client::Key, time},
    storage::collection,
};

const POLL: Duration = Duration::from_millis(100);
/// The least time between two readings of the Lease.
const LEASE_POLL: Duration = Duration::from_millis(250);
/// A command waits this much longer than one renewal, since a shorter `--timeout` cannot tell whether an agent lives.
const SLACK: Duration = Duration::from_secs(3);

/// After this long, a wait reads the Lease and warns if no agent runs.
pub const AGENT_CHECK_AFTER: Duration = Duration::from_secs(5);

const HEARTBEAT_POLL: Duration = Duration::from_millis(500);
/// A living cluster answers within this time, so a shorter `--timeout` cannot tell.
const LEAST_WAIT: Duration = Duration::from_secs(8);
const CONCURRENT_REQUESTS: usize = 16;

/// Follows the Lease while a command waits.
pub struct AgentWatch<'a> {
    caller: &'a Caller,
    start: Instant,
    next_reading: Instant,
    pub liveness: Liveness,
}

impl<'a> AgentWatch<'a> {
    pub fn new(caller: &'a Caller) -> Self {
        let start = Instant::now();
        Self { caller, start, next_reading: start, liveness: Liveness::default() }
    }

    /// Reads the Lease again, unless that was done a moment ago.
    pub async fn refresh(&mut self) {
        if Instant::now() >= self.next_reading {
            self.liveness.observe(self.caller.agent().await, self.start.elapsed());
            self.next_reading = Instant::now() + LEASE_POLL;
        }
    }

    /// Whether to stop waiting for a sign of life, given that the command's own time is up or not.
    pub fn gives_up(&self, is_late: bool) -> bool {
        self.liveness.is_gone() || is_late && self.start.elapsed() >= self.liveness.latest.term.renewal() + SLACK
    }

    /// Why no agent was seen, as a sentence.
    pub fn explain(&self) -> String {
        let (namespace, status) = (&self.caller.agent_namespace, &self.liveness.latest);
        match status.lease {
            _ if !status.warning.is_empty() => format!("Also, {}.", status.warning),
            LeaseState::Unknown => format!("To tell, this needs the right to get the Lease {namespace}/ballast."),
            _ => format!("The agent has not renewed its lease; see `kubectl get pods -n {namespace}`."),
        }
    }
}

impl Caller {
    /// What the Lease says now.
    pub async fn agent(&self) -> AgentStatus {
        let (namespace, lease) = (&self.agent_namespace, self.lease().await);
        let mut status = lease.as_ref().map(|lease| AgentStatus::of(lease.as_ref(), time())).unwrap_or_default();
        let silence = roughly(status.renew_time.map(|renewed| renewed.until(time())).unwrap_or_default());
        let stopped = |how: &str| {
            format!(
                "no agent has run for {silence} (its lease {how}), so this may be out of date; see `kubectl get pods -n {namespace}`"
            )
        };
        status.warning = match (status.lease, lease) {
            (LeaseState::Missing, _) => format!(
                "no agent has run in {namespace}; see `kubectl get pods -n {namespace}`, give --agent-namespace, or run `ballast install`"
            ),
            (LeaseState::Lapsed, _) => stopped("has lapsed"),
            (LeaseState::Released, _) => stopped("was released"),
            (_, Err(error)) if error.code().is_none() => format!("{error}, so this may be out of date"),
            _ => String::new(),
        };
        status
    }

    /// Warns if the Lease is not held.
    pub async fn warn_of_no_agent(&self) {
        let warning = self.agent().await.warning;
        if !warning.is_empty() {
            self.console.warn(&warning);
        }
    }

    /// Why no agent seems to run, as a sentence. `None` if one does, or if the Lease may not be read.
    ///
    /// The Lease of an agent that has just died still looks current, so this waits for up to one renewal.
    pub async fn why_no_agent(&self) -> Option<String> {
        let mut watch = AgentWatch::new(self);
        loop {
            watch.refresh().await;
            let status = &watch.liveness.latest;
            if !status.warning.is_empty() {
                return Some(watch.explain());
            } else if watch.liveness.is_alive() || status.lease == LeaseState::Unknown {
                return None;
            } else if watch.gives_up(true) {
                return Some(watch.explain());
            }
            sleep(POLL).await;
        }
    }

    /// Returns once an agent has been seen to renew its Lease, by default within 5 s. `what` is as for [`Self::confirm`].
    pub async fn require_agent(&self, what: &str, timeout: Duration) -> Result<(), OperationError> {
        self.confirm(what, timeout, async |is_alive| Ok(is_alive.then_some(()))).await
    }

    /// Repeats `check` until it gives a value. `what` completes "no agent has confirmed ...".
    ///
    /// `check` is told whether an agent has been seen alive. It needs that only if what it looks for
    /// could have been there before this command ran.
    pub async fn confirm<T>(
        &self,
        what: &str,
        timeout: Duration,
        mut check: impl AsyncFnMut(bool) -> Result<Option<T>, OperationError>,
    ) -> Result<T, OperationError> {
        let mut watch = AgentWatch::new(self);
        loop {
            watch.refresh().await;
            let is_alive = watch.liveness.is_alive();
            if let Some(found) = check(is_alive).await? {
                return Ok(found);
            }
            let is_late = watch.start.elapsed() >= timeout;
            if is_late && is_alive {
                return Err(OperationError::TimedOut(what.into()));
            } else if watch.gives_up(is_late) {
                return Err(OperationError::failed(format!("no agent has confirmed {what}"), watch.explain()));
            }
            sleep(POLL).await;
        }
    }
}

/// Returns the joined clusters of a source that did not renew their Lease within the timeout.
///
/// A hub notices a dead agent only after three missed heartbeats, and until then repeats what it last said.
pub async fn silent_clusters(
    caller: &Caller,
    source: &SourceKey,
    timeout: Duration,
) -> Result<Vec<String>, OperationError> {
    match await_heartbeats(caller, source, Instant::now() + timeout.max(LEAST_WAIT)).await {
        Err(OperationError::Api(error)) if error.code() == Some(403) => {
            caller.console.warn(
                "you may not list Clusters, BundleDeployments and Leases, so a joined cluster counts as alive until the hub finds it silent",
            );
            Ok(Vec::new())
        }
        silent => silent,
    }
}

async fn await_heartbeats(
    caller: &Caller,
    source: &SourceKey,
    deadline: Instant,
) -> Result<Vec<String>, OperationError> {
    let snapshot = Snapshot::read(caller, Scope::Workspaces).await?;
    let is_its = |it: &&BundleDeployment| {
        it.source() == Some((source.kind, &source.name)) && it.label(keys::BUNDLE_NAMESPACE) == source.namespace
    };
    let joined = snapshot.local_and_remote(None).1.into_iter().filter(is_its);
    let mut awaited: BTreeMap<String, &BundleDeployment> =
        joined.map(|it| (it.namespace().unwrap_or_default(), it)).collect();
    if awaited.is_empty() {
        return Ok(Vec::new());
    }

    let before = renewals(caller).await?;
    let (endpoint, request) =
        (caller.kube.endpoint::<BundleDeployment>(), json!({"metadata": {"annotations": {keys::CHECK_IN: time()}}}));
    let requests = awaited.values().map(async |it| endpoint.merge_patch(&Key::of(*it), &request).await);
    let names = |awaited: &BTreeMap<_, &BundleDeployment>| -> Vec<String> {
        awaited.values().map(|it| it.label(keys::CLUSTER).into()).collect()
    };
    // Without the right to ask, the next regular heartbeat will do.
    if attempt_all(requests, CONCURRENT_REQUESTS).await.is_err() {
        caller.console.progress(&format!("waiting for the next heartbeat of {}", some_of(names(&awaited), ", ")));
    }
    while !awaited.is_empty() && Instant::now() < deadline {
        sleep(HEARTBEAT_POLL).await;
        let now = renewals(caller).await?;
        awaited.retain(|namespace, _| now.get(namespace).is_none_or(|renewed| before.get(namespace) == Some(renewed)));
    }
    Ok(names(&awaited))
}

/// By the namespace of each cluster.
async fn renewals(caller: &Caller) -> Result<BTreeMap<String, Option<Time>>, OperationError> {
    let leases = caller.kube.endpoint::<Lease>().list("", &collection::selector(Heartbeat::STORE)).await?;
    let of_agents = leases.iter().filter(|lease| Key::of_json(lease).name == AGENT);
    Ok(of_agents.map(|lease| (Key::of_json(lease).namespace, Heartbeat::of(lease, None, time()).renewed)).collect())
}
