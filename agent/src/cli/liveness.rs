//! Whether an agent is alive. A command reports success only if a living agent confirms it.
//!
//! - [`Session::agent`] reads the Lease once, for a warning.
//! - [`Session::why_no_agent`] tells a dead agent from a slow one, after a timeout.
//! - [`Session::require_agent`] returns once an agent has been seen alive.
//! - [`Session::confirm`] waits for the agent to act on something, and fails early if there is none.
//! - [`silent_clusters`] asks the agents of joined clusters for a heartbeat.

use std::{collections::BTreeMap, time::Duration};

use bundle_model::{
    api::{BundleDeployment, Time, keys},
    explain::{AgentStatus, LeaseState, Liveness},
    hub::{AGENT, Heartbeat},
    text::some_of,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    CliError,
    connection::Session,
    terminal::{self, PLAIN, Page, WARNING, roughly},
};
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
    session: &'a Session,
    start: Instant,
    next_reading: Instant,
    pub liveness: Liveness,
}

impl<'a> AgentWatch<'a> {
    pub fn new(session: &'a Session) -> Self {
        let start = Instant::now();
        Self { session, start, next_reading: start, liveness: Liveness::default() }
    }

    /// Reads the Lease again, unless that was done a moment ago.
    pub async fn refresh(&mut self) {
        if Instant::now() >= self.next_reading {
            self.liveness.observe(self.session.agent().await, self.start.elapsed());
            self.next_reading = Instant::now() + LEASE_POLL;
        }
    }

    /// Whether to stop waiting for a sign of life, given that the command's own time is up or not.
    pub fn gives_up(&self, is_late: bool) -> bool {
        self.liveness.is_gone() || is_late && self.start.elapsed() >= self.liveness.latest.term.renewal() + SLACK
    }

    /// Why no agent was seen, as a sentence.
    pub fn explain(&self) -> String {
        let (namespace, status) = (&self.session.flags.agent_namespace, &self.liveness.latest);
        match status.lease {
            _ if !status.warning.is_empty() => format!("Also, {}.", status.warning),
            LeaseState::Unknown => format!("To tell, this needs the right to get the Lease {namespace}/ballast."),
            _ => format!("The agent has not renewed its lease; see `kubectl get pods -n {namespace}`."),
        }
    }
}

impl Session {
    /// What the Lease says now.
    pub async fn agent(&self) -> AgentStatus {
        let (namespace, lease) = (&self.flags.agent_namespace, self.lease().await);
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

    /// Warns on standard error if the Lease is not held.
    pub async fn warn_of_no_agent(&self) {
        let warning = self.agent().await.warning;
        if !warning.is_empty() {
            terminal::warn(&warning);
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
    pub async fn require_agent(&self, what: &str, timeout: Duration) -> Result<(), CliError> {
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
        mut check: impl AsyncFnMut(bool) -> Result<Option<T>, CliError>,
    ) -> Result<T, CliError> {
        let mut watch = AgentWatch::new(self);
        loop {
            watch.refresh().await;
            let is_alive = watch.liveness.is_alive();
            if let Some(found) = check(is_alive).await? {
                return Ok(found);
            }
            let is_late = watch.start.elapsed() >= timeout;
            if is_late && is_alive {
                let cause = format!("timed out: the agent has not confirmed {what}");
                return Err(CliError::failed(cause, "It carries on. Wait longer with --timeout."));
            } else if watch.gives_up(is_late) {
                return Err(CliError::failed(format!("no agent has confirmed {what}"), watch.explain()));
            }
            sleep(POLL).await;
        }
    }
}

/// A command's `-o json`, with the field `agent` added.
#[derive(Serialize)]
pub struct WithAgent<'a, T> {
    #[serde(flatten)]
    pub data: T,
    pub agent: &'a AgentStatus,
}

/// Draws the warning about the agent, if there is one. It is part of the result, so that it is not lost with standard error.
pub fn draw_warning(page: &mut Page, agent: &AgentStatus) {
    if !agent.warning.is_empty() {
        page.blank();
        page.line(&[(WARNING, "warning: "), (PLAIN, &agent.warning)]);
    }
}

/// Returns the joined clusters of a source that did not renew their Lease within the timeout.
///
/// A hub notices a dead agent only after three missed heartbeats, and until then repeats what it last said.
pub async fn silent_clusters(
    session: &Session,
    source: &SourceKey,
    timeout: Duration,
) -> Result<Vec<String>, CliError> {
    match await_heartbeats(session, source, Instant::now() + timeout.max(LEAST_WAIT)).await {
        Err(CliError::Api(error)) if error.code() == Some(403) => {
            terminal::warn(
                "you may not list Clusters, BundleDeployments and Leases, so a joined cluster counts as alive until the hub finds it silent",
            );
            Ok(Vec::new())
        }
        silent => silent,
    }
}

async fn await_heartbeats(session: &Session, source: &SourceKey, deadline: Instant) -> Result<Vec<String>, CliError> {
    let snapshot = Snapshot::read(session, Scope::Workspaces).await?;
    let is_its = |it: &&BundleDeployment| {
        it.source() == Some((source.kind, &source.name)) && it.label(keys::BUNDLE_NAMESPACE) == source.namespace
    };
    let joined = snapshot.local_and_remote(None).1.into_iter().filter(is_its);
    let mut awaited: BTreeMap<String, &BundleDeployment> =
        joined.map(|it| (it.namespace().unwrap_or_default(), it)).collect();
    if awaited.is_empty() {
        return Ok(Vec::new());
    }

    let before = renewals(session).await?;
    let (endpoint, request) =
        (session.kube.endpoint::<BundleDeployment>(), json!({"metadata": {"annotations": {keys::CHECK_IN: time()}}}));
    let requests = awaited.values().map(async |it| endpoint.merge_patch(&Key::of(*it), &request).await);
    let names = |awaited: &BTreeMap<_, &BundleDeployment>| -> Vec<String> {
        awaited.values().map(|it| it.label(keys::CLUSTER).into()).collect()
    };
    // Without the right to ask, the next regular heartbeat will do.
    if attempt_all(requests.collect(), CONCURRENT_REQUESTS).await.is_err() {
        terminal::progress(&format!("waiting for the next heartbeat of {}", some_of(names(&awaited), ", ")));
    }
    while !awaited.is_empty() && Instant::now() < deadline {
        sleep(HEARTBEAT_POLL).await;
        let now = renewals(session).await?;
        awaited.retain(|namespace, _| now.get(namespace).is_none_or(|renewed| before.get(namespace) == Some(renewed)));
    }
    Ok(names(&awaited))
}

/// By the namespace of each cluster.
async fn renewals(session: &Session) -> Result<BTreeMap<String, Option<Time>>, CliError> {
    let leases = session.kube.endpoint::<Lease>().list("", &collection::selector(Heartbeat::STORE)).await?;
    let of_agents = leases.iter().filter(|lease| Key::of_json(lease).name == AGENT);
    Ok(of_agents.map(|lease| (Key::of_json(lease).namespace, Heartbeat::of(lease, None, time()).renewed)).collect())
}
