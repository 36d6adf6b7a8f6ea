//! Resources counted by state, for metrics. Every state is listed, also at zero, so that no series comes or goes.

use super::{rollup::total_counts, state_of};
use crate::{
    api::{Bundle, BundleDeployment, Cluster, ConditionType, GitRepo, HelmOp, Rollout, RolloutPhase, SourceStatus},
    text::count,
};

#[derive(Debug, PartialEq, Eq)]
pub struct StateCounts {
    pub name: &'static str,
    pub help: &'static str,
    pub counts: Vec<(&'static str, i64)>,
}

impl StateCounts {
    fn tally<T: ToString>(
        name: &'static str,
        help: &'static str,
        states: &[&'static str],
        members: impl Iterator<Item = T>,
    ) -> Self {
        let members: Vec<String> = members.map(|member| member.to_string()).collect();
        let number = |state: &str| count(members.iter().filter(|member| **member == state).count());
        Self { name, help, counts: states.iter().map(|state| (*state, number(state))).collect() }
    }

    pub fn of_sources(repos: &[&GitRepo], helm_ops: &[&HelmOp]) -> [Self; 2] {
        const STATES: [&str; 3] = ["Ready", "NotReady", "Failed"];
        let state = |status: Option<&SourceStatus>| match status {
            Some(status) if status.is_ready() => "Ready",
            Some(status) if !status.failure.is_empty() => "Failed",
            _ => "NotReady",
        };
        [
            Self::tally("gitrepos", "GitRepos by state.", &STATES, repos.iter().map(|it| state(it.status.as_ref()))),
            Self::tally("helmops", "HelmOps by state.", &STATES, helm_ops.iter().map(|it| state(it.status.as_ref()))),
        ]
    }

    pub fn of_held_releases(bundles: &[&Bundle]) -> Self {
        let holds = bundles.iter().filter_map(|bundle| ConditionType::Held.find(&bundle.status.as_ref()?.conditions));
        let help = "Bundles whose newest version is held back, by reason.";
        let states = ["Waiting", "Halted", "Paused", "Frozen", "OutsideWindow", "Soaking", "AwaitingApproval"];
        Self::tally("held_releases", help, &states, holds.map(|held| held.reason.as_str()))
    }

    pub fn of_clusters(clusters: &[&Cluster]) -> Self {
        let states = clusters.iter().map(|cluster| if cluster.is_silent() { "Silent" } else { "Connected" });
        Self::tally("clusters", "Clusters by whether they are heard from.", &["Connected", "Silent"], states)
    }

    pub fn of_rollouts(rollouts: &[&Rollout]) -> Self {
        let state = |rollout: &&Rollout| {
            let Some(status) = &rollout.status else { return "Progressing" };
            let has = |kind: ConditionType| kind.find(&status.conditions).is_some();
            match status.phase {
                _ if has(ConditionType::Overloaded) => "Overloaded",
                Some(RolloutPhase::Degraded) => "Degraded",
                _ if has(ConditionType::Held) => "Held",
                Some(RolloutPhase::Healthy) => "Healthy",
                Some(RolloutPhase::Paused) => "Paused",
                Some(RolloutPhase::Progressing) | None => "Progressing",
            }
        };
        let states = ["Healthy", "Progressing", "Paused", "Held", "Degraded", "Overloaded"];
        Self::tally("rollouts", "Rollouts by state.", &states, rollouts.iter().map(state))
    }

    /// The BundleDeployments, and their objects.
    pub fn of_deployments(deployments: &[&BundleDeployment]) -> [Self; 2] {
        let states = ["Ready", "NotReady", "OutOfSync", "Modified", "WaitApplied", "ErrApplied"];
        let (members, objects) = (deployments.iter().copied().map(state_of), total_counts(deployments.iter().copied()));
        let objects = vec![
            ("Ready", objects.ready),
            ("NotReady", objects.not_ready),
            ("Modified", objects.modified),
            ("Missing", objects.missing),
            ("Orphaned", objects.orphaned),
        ];
        [
            Self::tally("bundle_deployments", "BundleDeployments by state.", &states, members),
            Self { name: "objects", help: "Deployed objects by state.", counts: objects },
        ]
    }
}
