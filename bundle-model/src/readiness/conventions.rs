//! The verdict on a kind that has no rule, from the names that have one meaning across operators.
//!
//! Only what an object says counts against it. Many kinds never get a status, so its absence means nothing here.

use serde_json::Value;

use super::{health::Health, subject::Subject};
use crate::{cause::Reason, object::Lookup};

const FAILURE_CONDITIONS: [&str; 6] = ["Failed", "Failure", "Error", "ErrorOccurred", "Invalid", "InvalidSpec"];
const SUCCESS_CONDITIONS: [&str; 5] = ["Synced", "Reconciled", "Healthy", "Succeeded", "Valid"];
/// The fields of a status that sum an object up in a word.
const SUMMARIES: [&str; 4] = ["phase", "state", "status", "health"];
/// A summary that ends in one of these, in any case, such as `CreateFailed`.
const FAILURES: [&str; 8] = ["failed", "failure", "error", "errored", "degraded", "invalid", "unhealthy", "rejected"];
/// A summary that is one of these, in any case.
const TRANSITIONS: [&str; 14] = [
    "creating",
    "deploying",
    "initializing",
    "inprogress",
    "installing",
    "notready",
    "pending",
    "progressing",
    "provisioning",
    "reconciling",
    "starting",
    "unavailable",
    "updating",
    "upgrading",
];

pub(super) fn judge(subject: &Subject<'_>) -> Health {
    let spec = &subject.object["spec"];
    let is_true = |kind| {
        subject.condition(subject.status(), kind).is_some_and(|it| it["status"] == "True" && subject.lag(it).is_none())
    };
    let is_resting = ["suspend", "suspended", "paused"].iter().any(|key| spec[key] == true)
        || spec["replicas"] == 0
        || ["Suspended", "Paused", "Stopped"].into_iter().any(is_true);
    match subject.lag(subject.status()).map_or_else(|| by_status(subject), Health::InProgress) {
        Health::InProgress(_) if is_resting => Health::Ready,
        verdict => verdict,
    }
}

fn by_status(subject: &Subject<'_>) -> Health {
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
    if with("Ready", "True").is_some() {
        return Health::Ready;
    }
    // Whoever disregards the main condition does not want its summary either.
    let has_summary = !["Ready", "Available"].iter().any(|kind| subject.waives(subject.status(), kind));
    let (summed_up_failure, transition) = match by_summary(subject).filter(|_| has_summary) {
        Some(failure @ Health::Failed(_)) => (Some(failure), None),
        other => (None, other),
    };
    // An object can be available and degraded at once. Other conditions may be left over from before it was available.
    let degraded = with("Degraded", "True").filter(|it| subject.lag(it).is_none());
    if main.is_some_and(|main| main["status"] == "True") {
        return degraded.map(failed).or(summed_up_failure).unwrap_or(Health::Ready);
    }
    let failure = FAILURE_CONDITIONS.into_iter().find_map(|kind| with(kind, "True")).or(degraded);
    let failure = failure.or_else(|| main.filter(|main| is_failure(subject, main)));
    let unmet = main.or_else(|| SUCCESS_CONDITIONS.into_iter().find_map(|kind| with(kind, "False")));
    failure.map(failed).or(summed_up_failure).or(unmet.map(waiting)).or(transition).unwrap_or(Health::Unjudged)
}

fn by_summary(subject: &Subject<'_>) -> Option<Health> {
    let status = subject.status();
    let says = |is_listed: fn(&str) -> bool, otherwise: &str| {
        let is_said = |key: &&str| is_listed(&status[key].text("").to_lowercase().replace([' ', '_', '-'], ""));
        let key = SUMMARIES.into_iter().find(is_said)?;
        let word = subject.quote(status[key].text(""));
        Some(subject.with_detail(format!("{key} is {}", word.as_deref().unwrap_or(otherwise))))
    };
    let is_failure = |word: &str| FAILURES.iter().any(|it| word.strip_suffix(it).is_some_and(|rest| rest != "no"));
    let unready = || (status["ready"] == false).then(|| subject.with_detail("ready is false".into()));
    // The contract of Cluster API's providers.
    let has_failure =
        || (!status.text("/failureMessage").is_empty()).then(|| subject.with_detail("It has failed".into()));
    says(is_failure, "a failure")
        .or_else(has_failure)
        .map(Health::Failed)
        .or_else(|| says(|word| TRANSITIONS.contains(&word), "not final").or_else(unready).map(Health::InProgress))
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
