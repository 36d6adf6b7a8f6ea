//! Whether the agents of joined clusters are alive. A hub notices a dead one only after three missed heartbeats, and
//! until then repeats what it last said.

use std::{collections::BTreeMap, time::Duration};

use bundle_model::{
    api::{BundleDeployment, Cluster, Time, keys},
    hub::{AGENT, Heartbeat},
    targeting::namespace_of,
    text::some_of,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{CliError, connection::Session, terminal};
use crate::{
    runtime::{attempt_all, client::Key, time},
    storage::collection,
};

const POLL: Duration = Duration::from_millis(500);
/// A living cluster answers within this time, so a shorter `--timeout` cannot tell.
const LEAST_WAIT: Duration = Duration::from_secs(8);
const CONCURRENT_REQUESTS: usize = 16;

/// Returns the joined clusters of a GitRepo that did not renew their Lease within the timeout.
pub async fn silent_clusters(session: &Session, repo: &Key, timeout: Duration) -> Result<Vec<String>, CliError> {
    match await_heartbeats(session, repo, Instant::now() + timeout.max(LEAST_WAIT)).await {
        Err(CliError::Api(error)) if error.code() == Some(403) => {
            terminal::warn(
                "you may not list Clusters, BundleDeployments and Leases, so a joined cluster counts as alive until the hub finds it silent",
            );
            Ok(Vec::new())
        }
        silent => silent,
    }
}

async fn await_heartbeats(session: &Session, repo: &Key, deadline: Instant) -> Result<Vec<String>, CliError> {
    let clusters: Vec<Cluster> = session.list(&repo.namespace, "").await?;
    if !clusters.iter().any(Cluster::is_joined) {
        return Ok(Vec::new());
    }
    let selector = format!("{}={},{}={}", keys::BUNDLE_NAMESPACE, repo.namespace, keys::REPO_NAME, repo.name);
    let deployments: Vec<BundleDeployment> = session.list("", &selector).await?;
    let mut awaited: BTreeMap<String, &BundleDeployment> =
        deployments.iter().map(|it| (it.namespace().unwrap_or_default(), it)).collect();
    awaited.retain(|namespace, _| clusters.iter().any(|it| it.is_joined() && namespace_of(it) == *namespace));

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
        sleep(POLL).await;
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
