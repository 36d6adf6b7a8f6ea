//! The state of a BundleDeployment in one word.

use crate::{
    api::{
        BundleDeployment, BundleDeploymentSpec, BundleDeploymentStatus, BundleState, ConditionStatus, ConditionType,
    },
    cause::{Cause, Reason},
};

/// A BundleDeployment's state now. A status that describes an older spec says nothing about this one.
pub fn state_of(deployment: &BundleDeployment) -> BundleState {
    deployment.current_status().map_or(BundleState::WaitApplied, |status| state(&deployment.spec, status))
}

/// The state of the version that should run, as a gate sees it. What is staged is disregarded. So is
/// a wait to prune, since it may be a wait for the very bundle or cluster behind that gate.
pub fn running_state(deployment: &BundleDeployment) -> BundleState {
    let is_current = deployment.reports_its_version() && !deployment.is_deleted();
    let Some(status) = deployment.status.as_ref().filter(|_| is_current) else { return BundleState::WaitApplied };
    let is_pruning = is_pruning(status);
    match state(&deployment.spec, status) {
        BundleState::WaitApplied if is_pruning && !status.ready => BundleState::NotReady,
        state if state != BundleState::OutOfSync && !is_pruning => state,
        _ if status.resource_counts.modified > 0 || status.resource_counts.missing > 0 => BundleState::Modified,
        _ => BundleState::Ready,
    }
}

/// Whether the version that should run waits for the bundles that `dependsOn` names.
pub(crate) fn awaits_dependency(deployment: &BundleDeployment) -> bool {
    let status = deployment.status.as_ref().filter(|_| deployment.reports_its_version());
    status.is_some_and(|status| dependency_wait(status).is_some())
}

pub(crate) fn dependency_wait(status: &BundleDeploymentStatus) -> Option<Cause> {
    let wait = ConditionType::Deployed.cause_if(ConditionStatus::Unknown, &status.conditions);
    wait.filter(|cause| cause.reason == Reason::DependencyNotReady)
}

pub(crate) fn is_pruning(status: &BundleDeploymentStatus) -> bool {
    let reason = ConditionType::Deployed.find(&status.conditions).and_then(|deployed| Reason::named(&deployed.reason));
    matches!(reason, Some(Reason::Pruning | Reason::PruneWaiting | Reason::PruneBlocked))
}

pub(crate) fn state(spec: &BundleDeploymentSpec, status: &BundleDeploymentStatus) -> BundleState {
    match ConditionType::Deployed.find(&status.conditions).map(|deployed| deployed.status) {
        Some(ConditionStatus::False) => BundleState::ErrApplied,
        Some(ConditionStatus::Unknown) | None => BundleState::WaitApplied,
        _ if status.applied_deployment_id != spec.deployment_id => BundleState::WaitApplied,
        _ if !status.ready => BundleState::NotReady,
        _ if spec.deployment_id != spec.staged_deployment_id => BundleState::OutOfSync,
        _ if !status.non_modified => BundleState::Modified,
        _ => BundleState::Ready,
    }
}
