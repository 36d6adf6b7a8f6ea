//! Summaries of BundleDeployments.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{MAX_LISTED, MAX_ROLLUP_BYTES, state_of};
use crate::{
    api::{BundleDeployment, BundleState, ConditionType, NonReadyResource, NonReadyStatus, ResourceCounts, Summary},
    deploy::is_dependency_wait,
    text::{count, within_budget},
};

/// One place where a bundle should run. Without a BundleDeployment it is Pending.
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

    fn failure(&self, state: BundleState) -> Option<String> {
        let status = self.deployment?.status.as_ref()?;
        match state {
            BundleState::ErrApplied => ConditionType::Deployed
                .false_message(&status.conditions)
                .filter(|cause| !is_dependency_wait(cause))
                .map(Into::into),
            BundleState::NotReady => {
                status.non_ready_status.iter().find(|object| object.summary.error).map(NonReadyStatus::plainly)
            }
            _ => None,
        }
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
        if self.is_silent {
            entry.message = self
                .deployment
                .map(|deployment| format!("cluster {} is not heard from", deployment.cluster_id()))
                .unwrap_or_default();
        } else if let Some(status) = self.deployment.and_then(current) {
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
    /// The first member that has failed, of all and not only of those listed.
    pub failure: Option<String>,
}

impl Rollup {
    /// `noun` is what a member's name names.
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
        let firsts = states.into_iter().filter_map(|state| Some((state, in_state(state).next()?.entry())));
        let parts = firsts.flat_map(|(state, first)| {
            let cause = if first.message.is_empty() { String::new() } else { format!(": {}", first.message) };
            let heading = format!("{state}({}) [{noun} {}{cause}]", number(state), first.name);
            let modified = first.modified_status.iter().take(4).map(ToString::to_string);
            let non_ready = first.non_ready_status.iter().take(4).map(ToString::to_string);
            modified.chain(non_ready).chain([heading]).collect_vec()
        });
        let complaint = Some(parts.sorted().join("; ")).filter(|message| !message.is_empty());
        let failure = judged.iter().find_map(|(state, member)| {
            Some(format!("{} {}: {}", noun.to_lowercase(), member.name, member.failure(*state)?))
        });
        Self { summary, failure, worst: judged.iter().map(|(state, _)| *state).max(), complaint }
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
    deployments
        .into_iter()
        .filter_map(|deployment| deployment.status.as_ref())
        .for_each(|s| total += s.resource_counts);
    total
}
