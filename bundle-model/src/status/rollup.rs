//! Summaries of BundleDeployments.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{MAX_LISTED, MAX_ROLLUP_BYTES, state_of};
use crate::{
    api::{
        BundleDeployment, BundleState, Condition, ConditionType, NonReadyResource, NonReadyStatus, ResourceCounts,
        Summary,
    },
    cause::{Cause, Reason},
    text::{count, within_budget},
};

/// One bundle in one cluster. Without a BundleDeployment it is Pending.
#[derive(Clone)]
pub struct Member<'a> {
    pub name: String,
    pub deployment: Option<&'a BundleDeployment>,
    /// Its cluster is not heard from, so whatever the status says is stale.
    pub is_silent: bool,
}

impl Member<'_> {
    pub(super) fn state(&self) -> BundleState {
        if self.is_silent { BundleState::Silent } else { self.deployment.map_or(BundleState::Pending, state_of) }
    }

    fn namespace(&self) -> Option<&str> {
        self.deployment?.metadata.namespace.as_deref()
    }

    /// What has gone wrong, as opposed to being unfinished.
    fn failure(&self, state: BundleState) -> Option<String> {
        let status = self.deployment?.status.as_ref()?;
        match state {
            BundleState::ErrApplied => status.deploy_failure().map(|cause| cause.message),
            BundleState::NotReady => status.failed_object().map(NonReadyStatus::plainly),
            _ => None,
        }
    }

    /// Why it is not Ready. An error or a wait in its conditions comes first, and then the state of its objects.
    fn cause(&self) -> Cause {
        if self.is_silent {
            let message = self.deployment.map(|it| format!("cluster {} is not heard from", it.cluster_id()));
            return Cause::new(Reason::ClusterSilent, message.unwrap_or_default());
        }
        let Some(status) = self.deployment.and_then(BundleDeployment::current_status) else {
            return Cause::new(Reason::Waiting, "");
        };
        let reason = match self.state() {
            BundleState::NotReady if status.failed_object().is_some() => Reason::ObjectFailed,
            BundleState::NotReady => Reason::NotReady,
            BundleState::OutOfSync => Reason::OutOfSync,
            BundleState::Modified => Reason::Modified,
            _ => Reason::Waiting,
        };
        let conditions = [ConditionType::Deployed, ConditionType::Monitored].map(|kind| kind.find(&status.conditions));
        let reported = conditions.into_iter().flatten().find(|condition| !condition.message.is_empty());
        reported.map_or_else(|| Cause::new(reason, ""), Condition::cause)
    }

    fn entry(&self) -> NonReadyResource {
        let Cause { reason, message, .. } = self.cause();
        let status = self.deployment.filter(|_| !self.is_silent).and_then(BundleDeployment::current_status);
        NonReadyResource {
            name: self.name.clone(),
            bundle_state: Some(self.state()),
            reason: reason.name(),
            message,
            modified_status: status.map(|it| it.modified_status.clone()).unwrap_or_default(),
            non_ready_status: status.map(|it| it.non_ready_status.clone()).unwrap_or_default(),
        }
    }
}

pub(super) struct Rollup {
    pub summary: Summary,
    pub worst: Option<BundleState>,
    /// Why not all is Ready. The message quotes one member in each state, and the reason is that of the worst
    /// that does not merely wait for a dependency.
    pub cause: Option<Cause>,
    /// The first member that has failed, also if the summary does not list it.
    pub failure: Option<String>,
}

impl Rollup {
    /// `noun` is the kind that the members are named after: Cluster or Bundle.
    pub fn of(mut members: Vec<Member<'_>>, noun: &str) -> Self {
        members.sort_by(|a, b| a.name.cmp(&b.name).then_with(|| a.namespace().cmp(&b.namespace())));
        let judged: Vec<(BundleState, &Member<'_>)> = members.iter().map(|member| (member.state(), member)).collect();
        let in_state = |wanted| judged.iter().filter(move |(state, _)| *state == wanted).map(|(_, member)| *member);
        let number = |state| count(in_state(state).count());
        let unready = || judged.iter().filter(|(state, _)| *state != BundleState::Ready);
        let listed = unready().take(MAX_LISTED).map(|(_, member)| member.entry());
        let summary =
            Summary { non_ready_resources: within_budget(listed, MAX_ROLLUP_BYTES), ..Self::counts(&members) };

        let states: BTreeSet<BundleState> = unready().map(|(state, _)| *state).collect();
        // A member that only waits for a dependency would hide the one that it waits for.
        let is_dependent = |reason: &Reason| *reason == Reason::DependencyNotReady;
        let quoted = |state| in_state(state).min_by_key(|member| is_dependent(&member.cause().reason));
        let reason =
            states.iter().rev().filter_map(|state| Some(quoted(*state)?.cause().reason)).min_by_key(is_dependent);
        let firsts = states.into_iter().filter_map(|state| Some((state, quoted(state)?.entry())));
        let parts = firsts.flat_map(|(state, first)| {
            let cause = if first.message.is_empty() { String::new() } else { format!(": {}", first.message) };
            let heading = format!("{state}({}) [{noun} {}{cause}]", number(state), first.name);
            let modified = first.modified_status.iter().take(4).map(ToString::to_string);
            let non_ready = first.non_ready_status.iter().take(4).map(ToString::to_string);
            modified.chain(non_ready).chain([heading]).collect_vec()
        });
        let cause = reason.map(|reason| Cause::new(reason, parts.sorted().join("; ")));
        let failure = judged.iter().find_map(|(state, member)| {
            Some(format!("{} {}: {}", noun.to_lowercase(), member.name, member.failure(*state)?))
        });
        Self { summary, failure, worst: judged.iter().map(|(state, _)| *state).max(), cause }
    }

    pub fn counts<'a>(members: impl IntoIterator<Item = &'a Member<'a>>) -> Summary {
        let mut summary = Summary::default();
        members.into_iter().for_each(|member| summary.count(member.state()));
        summary
    }

    pub fn ratio(&self) -> String {
        format!("{}/{}", self.summary.ready, self.summary.desired_ready)
    }
}

pub(super) fn total_counts<'a>(deployments: impl IntoIterator<Item = &'a BundleDeployment>) -> ResourceCounts {
    let mut total = ResourceCounts::default();
    for status in deployments.into_iter().filter_map(|deployment| deployment.status.as_ref()) {
        total += status.resource_counts;
    }
    total
}
