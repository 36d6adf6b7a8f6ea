//! The statuses of Clusters and ClusterGroups.

use std::{collections::BTreeSet, time::Duration};

use kube_core::ResourceExt;

use super::{
    MAX_LISTED,
    rollup::{Member, Rollup, total_counts},
    state_of,
};
use crate::{
    api::{
        AgentStatus, BundleDeployment, BundleState, Cluster, ClusterDisplay, ClusterGroup, ClusterGroupDisplay,
        ClusterGroupStatus, ClusterStatus, ConditionType, RetainingBundle, SourceKind, Time,
    },
    cause::{Cause, Reason},
    conditions::Conditions,
    hub::Heartbeat,
    support, targeting,
    text::{count, some_of},
};

/// How far `lastSeen` may lag while a cluster is heard from. Each heartbeat would otherwise cost a second write.
const LAST_SEEN_LAG: Duration = Duration::from_mins(5);
const DRAINING: &str = "it is being removed with its workloads; `ballast cluster add` takes it back";

/// Rolls up a Cluster's BundleDeployments. Only a cluster that has joined a hub has a `heartbeat`. For any other,
/// the agent writes `agent` and `removedBundles` itself, so they are carried over.
pub fn cluster_status(
    cluster: &Cluster,
    deployments: &[&BundleDeployment],
    heartbeat: Option<&Heartbeat>,
    now: Time,
) -> ClusterStatus {
    let is_silent = heartbeat.is_some_and(|heartbeat| heartbeat.is_silent(now));
    let members = deployments.iter().map(|it| Member { name: it.name_any(), deployment: Some(it), is_silent });
    let rollup = Rollup::of(members.collect(), "Bundle");
    let (previous, stamp) = (cluster.status.clone().unwrap_or_default(), now.to_seconds());

    let mut agent = previous.agent;
    if let Some((heartbeat, heard)) = heartbeat.and_then(|heartbeat| Some((heartbeat, heartbeat.last_heard()?))) {
        let is_recent = Time::parse(&agent.last_seen).is_some_and(|shown| heard < shown + LAST_SEEN_LAG);
        if is_silent != cluster.is_silent() || !is_recent {
            agent = AgentStatus { last_seen: heard.to_seconds(), namespace: heartbeat.agent_namespace.clone() };
        }
    }
    let silence = is_silent.then(|| match agent.last_seen.as_str() {
        "" => "its agent has not checked in yet".into(),
        last_seen => format!("its agent has been silent since {last_seen}"),
    });
    let silence = silence.map(|message: String| Cause::new(Reason::ClusterSilent, message));
    let mut conditions = Conditions::new(&previous.conditions, &stamp);
    let draining = cluster.is_draining().then(|| Cause::new(Reason::Removing, DRAINING));
    conditions.check(ConditionType::Ready, draining.as_ref().or(silence.as_ref()).or(rollup.cause.as_ref()));
    if heartbeat.is_some() {
        conditions.check(ConditionType::Connected, silence.as_ref());
    }
    conditions
        .warn(ConditionType::Supported, support::ignored_in_cluster(&cluster.spec).into_iter().map(support::no_effect));

    let removed_bundles = heartbeat.map_or(previous.removed_bundles, |heartbeat| heartbeat.removed_bundles.clone());
    conditions
        .retained(deployments.iter().filter_map(|it| RetainingBundle::of(it)).chain(removed_bundles.iter().cloned()));

    let ready_and_all = |kind: SourceKind| {
        let sources = |chosen: &dyn Fn(BundleState) -> bool| {
            let named = deployments.iter().filter(|it| chosen(state_of(it))).filter_map(|it| it.source());
            count(named.filter(|source| source.0 == kind).collect::<BTreeSet<_>>().len())
        };
        let all = sources(&|_| true);
        (all - sources(&|state| is_silent || state != BundleState::Ready), all)
    };
    let [(ready_git_repos, desired_ready_git_repos), (ready_helm_ops, desired_ready_helm_ops)] =
        SourceKind::ALL.map(ready_and_all);
    let state = rollup.worst.max(is_silent.then_some(BundleState::Silent));
    ClusterStatus {
        namespace: targeting::namespace_of(cluster),
        conditions: conditions.finish_at(cluster.metadata.generation),
        agent,
        removed_bundles,
        resource_counts: total_counts(deployments.iter().copied()),
        ready_git_repos,
        desired_ready_git_repos,
        ready_helm_ops,
        desired_ready_helm_ops,
        display: ClusterDisplay { ready_bundles: rollup.ratio(), state },
        summary: rollup.summary,
    }
}

/// Rolls up a group's Clusters. `clusters` are all those of its namespace, in the order of their names. The reason of
/// the Ready condition is that of the first member in the worst state.
pub fn group_status(group: &ClusterGroup, clusters: &[&Cluster], now: &str) -> ClusterGroupStatus {
    let (mut status, mut unready) = (ClusterGroupStatus::default(), Vec::new());
    for cluster in clusters.iter().filter(|cluster| group.contains(cluster)) {
        status.cluster_count += 1;
        let Some(own) = &cluster.status else { continue };
        status.summary.add_counts(&own.summary);
        status.resource_counts += own.resource_counts;
        status.display.state = status.display.state.max(own.display.state);
        if let Some(state) = own.display.state.filter(|state| *state != BundleState::Ready) {
            unready.push((cluster.name_any(), state, ConditionType::Ready.find(&own.conditions)));
        }
    }
    let previous = group.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::new(previous, now);
    let message = some_of(unready.iter().map(|(name, state, _)| format!("{name} is {state}")), ", ");
    let worst = unready.iter().find(|(_, state, _)| Some(*state) == status.display.state);
    let reason = worst.map(|(.., ready)| ready.map_or(Reason::Waiting, |ready| ready.cause().reason));
    conditions.check(ConditionType::Ready, reason.map(|reason| Cause::new(reason, message)).as_ref());
    ClusterGroupStatus {
        conditions: conditions.finish_at(group.metadata.generation),
        non_ready_cluster_count: count(unready.len()),
        display: ClusterGroupDisplay {
            ready_clusters: format!("{}/{}", status.cluster_count - count(unready.len()), status.cluster_count),
            ready_bundles: format!("{}/{}", status.summary.ready, status.summary.desired_ready),
            state: status.display.state,
        },
        non_ready_clusters: unready.into_iter().take(MAX_LISTED).map(|(name, ..)| name).collect(),
        ..status
    }
}
