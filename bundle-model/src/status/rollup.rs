//! Summaries of BundleDeployments, and the statuses of Bundles and Clusters that are made of them.

use std::collections::BTreeSet;

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{MAX_LISTED, MAX_ROLLUP_BYTES, conditions::Conditions, state_of};
use crate::{
    api::{
        Bundle, BundleDeployment, BundleDisplay, BundleState, BundleStatus, Cluster, ClusterDisplay, ClusterStatus,
        ConditionType, NonReadyResource, ResourceCounts, Summary, keys,
    },
    support, target,
    text::{count, within_budget},
};

/// One place where a bundle should run. Without a BundleDeployment it is Pending.
pub(super) struct Member<'a> {
    pub name: String,
    pub deployment: Option<&'a BundleDeployment>,
}

impl Member<'_> {
    fn state(&self) -> BundleState {
        self.deployment.map_or(BundleState::Pending, state_of)
    }

    fn entry(&self) -> NonReadyResource {
        let mut entry =
            NonReadyResource { name: self.name.clone(), bundle_state: Some(self.state()), ..Default::default() };
        let current = |deployment: &'_ BundleDeployment| {
            deployment
                .status
                .clone()
                .filter(|status| Some(status.observed_generation) == deployment.metadata.generation)
        };
        if let Some(status) = self.deployment.and_then(current) {
            let causes = [ConditionType::Deployed, ConditionType::Monitored].map(|kind| kind.find(&status.conditions));
            entry.message =
                causes.into_iter().flatten().map(|c| c.message.clone()).find(|m| !m.is_empty()).unwrap_or_default();
            (entry.modified_status, entry.non_ready_status) = (status.modified_status, status.non_ready_status);
        }
        entry
    }
}

pub(super) struct Rollup {
    pub summary: Summary,
    pub worst: Option<BundleState>,
    /// The message of the Ready condition, unless all is Ready.
    pub complaint: Option<String>,
}

impl Rollup {
    /// `noun` is what a member's name names.
    pub fn of(mut members: Vec<Member<'_>>, noun: &str) -> Self {
        members.sort_by_cached_key(|member| (member.name.clone(), member.deployment.map(BundleDeployment::cluster_id)));
        let in_state = |state| members.iter().filter(move |member| member.state() == state);
        let number = |state| count(in_state(state).count());
        let unready = || members.iter().filter(|member| member.state() != BundleState::Ready);
        let summary = Summary {
            ready: number(BundleState::Ready),
            desired_ready: count(members.len()),
            not_ready: number(BundleState::NotReady),
            wait_applied: number(BundleState::WaitApplied),
            err_applied: number(BundleState::ErrApplied),
            out_of_sync: number(BundleState::OutOfSync),
            modified: number(BundleState::Modified),
            pending: number(BundleState::Pending),
            non_ready_resources: within_budget(unready().take(MAX_LISTED).map(Member::entry), MAX_ROLLUP_BYTES),
        };

        let states: BTreeSet<BundleState> = unready().map(Member::state).collect();
        let firsts = states.into_iter().filter_map(|state| Some((state, in_state(state).next()?.entry())));
        let parts = firsts.flat_map(|(state, first)| {
            let cause = if first.message.is_empty() { String::new() } else { format!(": {}", first.message) };
            let heading = format!("{state}({}) [{noun} {}{cause}]", number(state), first.name);
            let modified = first.modified_status.iter().take(4).map(ToString::to_string);
            let non_ready = first.non_ready_status.iter().take(4).map(ToString::to_string);
            modified.chain(non_ready).chain([heading]).collect_vec()
        });
        let complaint = Some(parts.sorted().join("; ")).filter(|message| !message.is_empty());
        Self { summary, worst: members.iter().map(Member::state).max(), complaint }
    }

    pub fn ratio(&self) -> String {
        format!("{}/{}", self.summary.ready, self.summary.desired_ready)
    }
}

pub(super) fn total_counts<'a>(deployments: impl IntoIterator<Item = &'a BundleDeployment>) -> ResourceCounts {
    let mut total = ResourceCounts::default();
    deployments
        .into_iter()
        .filter_map(|deployment| deployment.status.as_ref())
        .for_each(|s| total += s.resource_counts);
    total
}

/// `targets` has the name of each targeted cluster, with its BundleDeployment if there is one.
pub fn bundle_status(
    bundle: &Bundle,
    targets: &[(String, Option<&BundleDeployment>)],
    error: Option<&str>,
    now: &str,
) -> BundleStatus {
    let members = targets.iter().map(|(name, deployment)| Member { name: name.clone(), deployment: *deployment });
    let rollup = Rollup::of(members.collect(), "Cluster");
    let previous = bundle.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&previous.conditions, now);
    conditions.check(ConditionType::Ready, error.or(rollup.complaint.as_deref()));

    let from_file = bundle.annotations().get(keys::IGNORED).into_iter().flat_map(|notes| notes.lines());
    let statuses = targets.iter().filter_map(|(_, deployment)| deployment.as_ref()?.status.as_ref());
    let from_clusters: BTreeSet<&str> =
        statuses.filter_map(|s| ConditionType::Supported.complaint(&s.conditions)).collect();
    let own = support::ignored_in_bundle(&bundle.spec).into_iter().map(support::no_effect);
    let own = own.chain((targets.is_empty() && error.is_none()).then(|| "its targets match no cluster".into()));
    conditions.warn(ConditionType::Supported, own.chain(from_file.chain(from_clusters).map(Into::into)));

    let Summary { not_ready, wait_applied, err_applied, desired_ready, .. } = rollup.summary;
    BundleStatus {
        observed_generation: bundle.metadata.generation.unwrap_or_default(),
        conditions: conditions.finish(),
        unavailable: not_ready + wait_applied + err_applied,
        max_unavailable: desired_ready,
        unavailable_partitions: 0,
        max_unavailable_partitions: 0,
        display: BundleDisplay { ready_clusters: rollup.ratio(), state: rollup.worst },
        summary: rollup.summary,
    }
}

/// The heartbeat is the agent's to write, and is left as it is.
pub fn cluster_status(cluster: &Cluster, deployments: &[&BundleDeployment], now: &str) -> ClusterStatus {
    let members =
        deployments.iter().map(|deployment| Member { name: deployment.name_any(), deployment: Some(deployment) });
    let rollup = Rollup::of(members.collect(), "Bundle");
    let previous = cluster.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&previous.conditions, now);
    conditions.check(ConditionType::Ready, rollup.complaint.as_deref());
    conditions
        .warn(ConditionType::Supported, support::ignored_in_cluster(&cluster.spec).into_iter().map(support::no_effect));

    let repos = |chosen: fn(BundleState) -> bool| {
        let names =
            deployments.iter().filter(|d| chosen(state_of(d))).map(|deployment| deployment.label(keys::REPO_NAME));
        count(names.filter(|name| !name.is_empty()).collect::<BTreeSet<_>>().len())
    };
    ClusterStatus {
        namespace: target::namespace_of(cluster),
        conditions: conditions.finish(),
        agent: previous.agent,
        resource_counts: total_counts(deployments.iter().copied()),
        ready_git_repos: repos(|_| true) - repos(|state| state != BundleState::Ready),
        desired_ready_git_repos: repos(|_| true),
        display: ClusterDisplay { ready_bundles: rollup.ratio(), state: rollup.worst },
        summary: rollup.summary,
    }
}
