//! Releases a deleted Rollout's Services and route, before its pods go with it.

use std::time::Duration;

use crate::api::{Rollout, RolloutStatus, Time, TrafficObject};

#[derive(Debug, PartialEq)]
pub enum Cleanup {
    Objects(Vec<TrafficObject>),
    Record(Box<RolloutStatus>),
    Wait(Duration),
    Done,
}

/// The Services go first: both then select every pod, a successor's included, and the weight no longer
/// matters. Proxies get a drain delay to follow that.
pub fn plan_cleanup(rollout: &Rollout, still_steered: Vec<TrafficObject>, now: Time) -> Cleanup {
    let (services, routes): (Vec<_>, Vec<_>) = still_steered.into_iter().partition(|object| object.kind.selects_pods());
    let mut status = rollout.status.clone().unwrap_or_default();
    let spec = status.last_valid_spec.as_deref().unwrap_or(&rollout.spec);
    let seconds = spec.strategy.drain_seconds().unwrap_or(30);
    let drain = Duration::from_secs(seconds.try_into().unwrap_or(0));
    match status.canary.released_at.map(|since| now.until(since + drain)) {
        _ if !services.is_empty() => Cleanup::Objects(services),
        None if status.canary.taken_over => {
            status.canary.released_at = Some(now);
            status.message = "letting go of its Services and route".into();
            Cleanup::Record(status.into())
        }
        Some(left) if !left.is_zero() => Cleanup::Wait(left),
        _ if !routes.is_empty() => Cleanup::Objects(routes),
        _ => Cleanup::Done,
    }
}
