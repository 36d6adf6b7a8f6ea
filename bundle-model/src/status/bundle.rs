//! The status of a Bundle.

use std::collections::BTreeSet;

use kube_core::ResourceExt;

use super::{
    MAX_ROLLUP_BYTES,
    conditions::Conditions,
    rollup::{Member, Rollup},
};
use crate::{
    api::{
        Bundle, BundleDisplay, BundleStatus, ConditionStatus, ConditionType, PartitionStatus, RetainingBundle, keys,
    },
    cause::{Cause, Reason},
    targeting::{HeldRemoval, Hold, StagedRollout},
    text::{count, within_budget},
};

/// The reason of a Bundle's `Held` condition while a removal waits for `ballast prune`.
pub(super) const UNCONFIRMED: &str = "RemovalUnconfirmed";

/// Why a Bundle is not Ready, whatever its clusters say.
pub enum BundleFault<'a> {
    RemovalHeld(&'a HeldRemoval),
    Error(String),
}

/// `members` are first those that the release was planned for, in its order, and then any that are being left.
pub fn bundle_status(
    bundle: &Bundle,
    members: &[Member<'_>],
    release: &StagedRollout,
    fault: Option<&BundleFault<'_>>,
    now: &str,
) -> BundleStatus {
    let rollup = Rollup::of(members.to_vec(), "Cluster");
    let previous = bundle.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&previous.conditions, now);
    let halt = if let Some(Hold::Halted(cause)) = &release.hold { Some(cause.as_str()) } else { None };
    let error = fault.map(|fault| match fault {
        BundleFault::RemovalHeld(removal) => removal.to_string(),
        BundleFault::Error(cause) => cause.clone(),
    });
    conditions.check(
        ConditionType::Ready,
        error.as_deref().or(halt).or(rollup.complaint.as_deref()).map(|text| Cause::new(Reason::Error, text)).as_ref(),
    );
    match &release.hold {
        None | Some(Hold::Waiting(_)) if matches!(fault, Some(BundleFault::RemovalHeld(_))) => {
            let cause = error.as_deref().unwrap_or_default();
            conditions.set(ConditionType::Held, ConditionStatus::True, UNCONFIRMED, cause);
        }
        Some(Hold::Halted(cause)) => conditions.set(ConditionType::Held, ConditionStatus::True, "Halted", cause),
        Some(Hold::Waiting(cause)) => conditions.set(ConditionType::Held, ConditionStatus::True, "Waiting", cause),
        None => {}
    }

    let from_file = bundle.annotations().get(keys::IGNORED).into_iter().flat_map(|notes| notes.lines());
    let statuses = members.iter().filter_map(|member| member.deployment?.status.as_ref());
    let from_clusters: BTreeSet<&str> =
        statuses.filter_map(|s| ConditionType::Supported.false_message(&s.conditions)).collect();
    let own = (members.is_empty() && error.is_none()).then_some("its targets match no cluster");
    let empty = release.partitions.iter().filter(|stage| stage.members.is_empty() && own.is_none());
    let empty = empty.map(|stage| format!("the partition {} has no cluster, so it gates nothing", stage.name));
    conditions.warn(
        ConditionType::Supported,
        own.into_iter().chain(from_file).chain(from_clusters).map(Into::into).chain(empty),
    );

    conditions.retained(members.iter().filter_map(|member| RetainingBundle::of(member.deployment?)));

    let stages = release.partitions.iter().filter(|_| bundle.spec.rollout_strategy.is_some());
    let partitions = stages.clone().map(|stage| PartitionStatus {
        name: stage.name.clone(),
        count: count(stage.members.len()),
        max_unavailable: stage.max_unavailable,
        unavailable: stage.unavailable,
        summary: Rollup::counts(stage.members.iter().filter_map(|index| members.get(*index))),
    });
    BundleStatus {
        observed_generation: bundle.metadata.generation.unwrap_or_default(),
        conditions: conditions.finish(),
        unavailable: release.unavailable,
        max_unavailable: release.max_unavailable,
        unavailable_partitions: count(stages.filter(|stage| !stage.is_finished).count()),
        max_unavailable_partitions: release.max_unfinished,
        partitions: within_budget(partitions, MAX_ROLLUP_BYTES),
        display: BundleDisplay { ready_clusters: rollup.ratio(), state: rollup.worst },
        summary: rollup.summary,
    }
}

/// Why a Bundle is not Ready, unless that only repeats what its clusters said, which may be out of date.
pub(crate) fn own_fault(status: &BundleStatus) -> Option<&str> {
    ConditionType::Ready.false_message(&status.conditions).filter(|cause| !cause.contains(") [Cluster "))
}
