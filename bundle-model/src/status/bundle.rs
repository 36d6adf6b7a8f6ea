//! The status of a Bundle.

use std::collections::BTreeSet;

use kube_core::ResourceExt;

use super::{
    MAX_ROLLUP_BYTES,
    rollup::{Member, Rollup},
};
use crate::{
    api::{
        Bundle, BundleDisplay, BundleStatus, ConditionStatus, ConditionType, PartitionStatus, RetainingBundle, keys,
    },
    cause::{Cause, Reason},
    conditions::Conditions,
    targeting::StagedRollout,
    text::{count, within_budget},
};

/// Rolls up a Bundle's BundleDeployments. `members` are first those that the release was planned for, in its order,
/// and then those of clusters that it no longer targets. `error` is a fault of the Bundle itself, with one of the
/// reasons that [`bundle_error`] lists.
pub fn bundle_status(
    bundle: &Bundle,
    members: &[Member<'_>],
    release: &StagedRollout,
    error: Option<&Cause>,
    now: &str,
) -> BundleStatus {
    let rollup = Rollup::of(members.to_vec(), "Cluster");
    let previous = bundle.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&previous.conditions, now);
    let halt = release.hold.as_ref().filter(|hold| hold.reason == Reason::Halted);
    let unconfirmed = error.filter(|error| error.reason == Reason::RemovalUnconfirmed);
    conditions.check(ConditionType::Ready, error.or(halt).or(rollup.cause.as_ref()));
    conditions.raise(ConditionType::Held, halt.or(unconfirmed).or(release.hold.as_ref()));

    let from_file = bundle.annotations().get(keys::IGNORED).into_iter().flat_map(|notes| notes.lines());
    let statuses = members.iter().filter_map(|member| member.deployment?.status.as_ref());
    let from_clusters: BTreeSet<&str> =
        statuses.filter_map(|s| ConditionType::Supported.false_message(&s.conditions)).collect();
    let own = (members.is_empty() && error.is_none()).then_some("its targets match no cluster");
    let empty = release.partitions.iter().filter(|plan| plan.members.is_empty() && !plan.has_gate && own.is_none());
    let empty = empty.map(|plan| format!("the partition {} has no cluster, so it gates nothing", plan.name));
    let last = release.partitions.last().filter(|plan| plan.has_gate);
    let last =
        last.map(|plan| format!("no partition follows {}, so its soak or approval holds nothing back", plan.name));
    let notes = own.into_iter().chain(from_file).chain(from_clusters).map(Into::into).chain(empty).chain(last);
    conditions.warn(ConditionType::Supported, notes);

    conditions.retained(members.iter().filter_map(|member| RetainingBundle::of(member.deployment?)));

    let plans = release.partitions.iter().filter(|_| bundle.spec.rollout_strategy.is_some());
    let partitions = plans.clone().map(|plan| PartitionStatus {
        name: plan.name.clone(),
        count: count(plan.members.len()),
        max_unavailable: plan.max_unavailable,
        unavailable: plan.unavailable,
        finished_at: plan.finished_at,
        summary: Rollup::counts(plan.members.iter().filter_map(|index| members.get(*index))),
    });
    BundleStatus {
        observed_generation: bundle.metadata.generation.unwrap_or_default(),
        conditions: conditions.finish(),
        unavailable: release.unavailable,
        max_unavailable: release.max_unavailable,
        unavailable_partitions: count(plans.filter(|plan| !plan.is_finished).count()),
        max_unavailable_partitions: release.max_unfinished,
        partitions: within_budget(partitions, MAX_ROLLUP_BYTES),
        version: release.version.clone(),
        gates: release.gates.clone(),
        display: BundleDisplay { ready_clusters: rollup.ratio(), state: rollup.worst },
        summary: rollup.summary,
    }
}

/// Why a Bundle is not Ready, if the fault is its own. Any other reason only repeats what a cluster reported, which
/// may be out of date.
pub(crate) fn bundle_error(status: &BundleStatus) -> Option<Cause> {
    use Reason::{Halted, InvalidResources, InvalidStrategy, InvalidTargets, PropagationFailed, RemovalUnconfirmed};
    let own = [InvalidTargets, InvalidStrategy, InvalidResources, PropagationFailed, RemovalUnconfirmed, Halted];
    ConditionType::Ready.cause_if(ConditionStatus::False, &status.conditions).filter(|it| own.contains(&it.reason))
}
