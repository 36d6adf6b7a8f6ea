//! States that every healthy deployment passes through. Most are over before anyone could read them,
//! and each would cost a write at every level, so one is reported only once it has lasted.

use std::time::Duration;

use super::{bundle::bundle_error, state_of};
use crate::{
    api::{Bundle, BundleDeployment, BundleDeploymentStatus, BundleState, ConditionType, Summary},
    state::is_pruning,
    text::count,
};

const LEAST: Duration = Duration::from_millis(750);
const PER_BUNDLE_UNDERWAY: Duration = Duration::from_millis(50);
const COUNTED_BUNDLES: usize = 45;
/// A roll-up costs more the more it covers.
const PER_MEMBER: Duration = Duration::from_millis(5);
const MOST: Duration = Duration::from_secs(3);
/// Several times what an agent needs for a small bundle.
const PER_WAITING_BUNDLE: Duration = Duration::from_millis(200);
const MOST_IN_LINE: Duration = Duration::from_secs(30);

/// How long a BundleDeployment's new status may be delayed. Only the first status of a new version may:
/// until then the old one says nothing, so nobody is misled meanwhile. The more of the cluster's BundleDeployments are
/// on their way at once, the longer its controllers take over each.
pub fn status_debounce<'a>(
    deployment: &BundleDeployment,
    new: &BundleDeploymentStatus,
    all: impl IntoIterator<Item = &'a BundleDeployment>,
) -> Option<Duration> {
    let is_first = deployment.status.as_ref().is_none_or(|old| old.observed_generation != new.observed_generation);
    let has_failed = new.failed_object().is_some();
    let is_passing = new.display.state == Some(BundleState::NotReady) || is_pruning(new);
    (is_first && state_of(deployment) == BundleState::WaitApplied && is_passing && !has_failed).then(|| {
        let is_underway =
            |it: &&BundleDeployment| it.current_status().is_none() && it.metadata.name != deployment.metadata.name;
        let delays = all.into_iter().filter(is_underway).take(COUNTED_BUNDLES).map(|_| PER_BUNDLE_UNDERWAY);
        LEAST + delays.sum::<Duration>()
    })
}

/// How long a Bundle's status may be delayed. Its source counts it as Pending until it has one for its generation.
/// If it is for one cluster, `backlog` is how many BundleDeployments that cluster's agent has yet to report on: there is
/// nothing to say of a new Bundle while it waits in that line. An old status must not stand for so long.
pub fn bundle_debounce(bundle: &Bundle, deployments: &[&BundleDeployment], backlog: usize) -> Option<Duration> {
    // A soak must not go on counting through a failure.
    let is_soaking = bundle.status.iter().flat_map(|status| &status.partitions).any(|it| it.finished_at.is_some());
    // An error, gate or hold of an earlier generation would be read as that of the new one.
    let has_stale_cause = bundle.status.as_ref().filter(|_| !bundle.is_propagated()).is_some_and(|it| {
        bundle_error(it).is_some() || !it.gates.is_empty() || ConditionType::Held.find(&it.conditions).is_some()
    });
    let shown = bundle.status.as_ref().filter(|_| bundle.is_propagated()).map(|status| &status.summary);
    let delay = rollup_debounce(shown, &[], deployments).filter(|_| !is_soaking && !has_stale_cause)?;
    let is_in_line = bundle.status.is_none() && deployments.iter().all(|it| it.current_status().is_none());
    let in_line = PER_WAITING_BUNDLE * u32::try_from(backlog).unwrap_or(u32::MAX);
    Some(if is_in_line { delay.max(in_line.min(MOST_IN_LINE)) } else { delay })
}

/// How long a roll-up may be delayed while some members are progressing. Those that are
/// already `shown` as progressing are not counted, or one that never gets ready would delay news of all the others.
pub fn rollup_debounce(
    shown: Option<&Summary>,
    bundles: &[&Bundle],
    deployments: &[&BundleDeployment],
) -> Option<Duration> {
    let states = deployments.iter().map(|deployment| state_of(deployment));
    let moving =
        count(states.filter(|state| matches!(state, BundleState::WaitApplied | BundleState::NotReady)).count());
    let is_in_flux =
        moving > 0 && shown.is_none_or(|shown| shown.wait_applied.saturating_add(shown.not_ready) != moving);
    let members = u32::try_from(bundles.len().max(deployments.len())).unwrap_or(u32::MAX);
    (is_in_flux || bundles.iter().any(|bundle| !bundle.is_propagated()))
        .then(|| (LEAST + PER_MEMBER * members).min(MOST))
}
