//! The verdict on a kind that has no rule, from the names that have one meaning across operators.
//!
//! Only what an object says counts against it. Many kinds never get a status, so its absence means nothing here.

use serde_json::Value;

use super::{
    health::Health,
    subject::Subject,
    summary::{self, Meaning},
};
use crate::{cause::Reason, object::Lookup};

const FAILURE_CONDITIONS: [&str; 6] = ["Failed", "Failure", "Error", "ErrorOccurred", "Invalid", "InvalidSpec"];
const SUCCESS_CONDITIONS: [&str; 5] = ["Synced", "Reconciled", "Healthy", "Succeeded", "Valid"];

pub(super) fn judge(subject: &Subject<'_>) -> Health {
    let spec = &subject.object["spec"];
    let is_true = |kind| {
        subject.condition(subject.status(), kind).is_some_and(|it| it["status"] == "True" && subject.lag(it).is_none())
    };
    let is_resting = ["suspend", "suspended", "paused"].iter().any(|key| spec[key] == true)
        || spec["replicas"] == 0
        || ["Suspended", "Paused", "Stopped"].into_iter().any(is_true);
    match subject.lag(subject.status()).map_or_else(|| by_status(subject, is_resting), Health::InProgress) {
        Health::InProgress(_) if is_resting => Health::Ready,
        verdict => verdict,
    }
}

fn by_status(subject: &Subject<'_>, is_resting: bool) -> Health {
    let condition = |kind| subject.condition(subject.status(), kind);
    let with = |kind, status: &str| condition(kind).filter(|it| it["status"] == status);
    let failed = |it: &Value| Health::Failed(subject.explain(it));
    let waiting = |it: &Value| Health::InProgress(subject.explain(it));
    if let Some(verdict) = with("Stalled", "True").map(failed).or_else(|| with("Reconciling", "True").map(waiting)) {
        return verdict;
    }
    let main = condition("Ready").or_else(|| condition("Available"));
    if let Some(lag) = main.and_then(|main| subject.lag(main)) {
        return Health::InProgress(lag);
    }
    // Whoever disregards the main condition does not want its summary either.
    let has_summary = !["Ready", "Available"].iter().any(|kind| subject.waives(subject.status(), kind));
    let (summed_up_failure, transition) = match summary::read(subject).filter(|_| has_summary) {
        Some((Meaning::Failure, message)) => (Some(Health::Failed(message)), None),
        Some((Meaning::Outage, message)) if !is_resting => (Some(Health::Failed(message)), None),
        other => (None, other.map(|(_, message)| Health::InProgress(message))),
    };
    // An object can be ready and degraded at once. Other conditions may be left over from before it was ready.
    let degraded = with("Degraded", "True").filter(|it| subject.lag(it).is_none());
    if main.is_some_and(|main| main["status"] == "True") {
        return degraded.map(failed).or(summed_up_failure).unwrap_or(Health::Ready);
    }
    let failure = FAILURE_CONDITIONS.into_iter().find_map(|kind| with(kind, "True")).or(degraded);
    let failure = failure.or_else(|| main.filter(|main| is_failure(subject, main)));
    let unmet = main.or_else(|| SUCCESS_CONDITIONS.into_iter().find_map(|kind| with(kind, "False")));
    failure.map(failed).or(summed_up_failure).or(unmet.map(waiting)).or(transition).unwrap_or(Health::Unjudged)
}

/// Whether a condition that is not True says that the object has failed. Ballast's own kinds give a [`Reason`].
/// For others, only `Error` is known to mean that.
fn is_failure(subject: &Subject<'_>, condition: &Value) -> bool {
    let reason = condition.text("/reason");
    if subject.id.group == "fleet.cattle.io" {
        Reason::named(reason).is_some_and(Reason::is_failure)
    } else {
        reason == "Error" || condition["severity"] == "Error"
    }
}
