//! Whether one live object is ready, judged from that object alone.
//!
//! The first rule that applies decides: deletion, a status older than the spec, the kind's own rule,
//! and last the conditions that Kubernetes' conventions give one meaning everywhere. Other condition
//! names mean what their kind wants them to, and are not read.

mod built_in;
mod health;

use std::{borrow::Cow, collections::BTreeMap};

pub use health::Health;
pub(crate) use health::condition_with;
use health::{condition, explain};
use serde_json::Value;

use crate::{
    api::keys,
    cause::Reason,
    object::{Lookup, ObjectId, set},
};

impl Health {
    pub fn of(id: &ObjectId, object: &Value) -> Self {
        let object = &*without_ignored_conditions(object);
        // For a Job with a TTL, being deleted is the last step of succeeding.
        let has_run = object.integer("/spec/ttlSecondsAfterFinished").is_some()
            && condition_with(object, "Complete", "True").is_some();
        if !object.text("/metadata/deletionTimestamp").is_empty() && !has_run {
            return Self::Removing;
        }
        let verdict = stale(id, object, &object["status"]).or_else(|| built_in::judge(id, object));
        verdict.unwrap_or_else(|| by_conditions(id, object))
    }

    /// The same verdict without the messages of controllers, which may quote any value of the object.
    pub fn without_quotes(id: &ObjectId, mut object: Value) -> Self {
        let has = |kind| condition_with(&object, kind, "True").is_some();
        // Otherwise a Rollout's message has only its step and its weight.
        if object.text("/status/phase") == "Degraded" || has("InvalidSpec") || has("ReplicaFailure") {
            let news = if object["status"]["abort"] == true { "aborted" } else { "its own status says what is wrong" };
            set(&mut object, &["status", "message"], news);
        }
        for condition in object.pointer_mut("/status/conditions").and_then(Value::as_array_mut).into_iter().flatten() {
            condition.remove("", "message");
            if !condition.text("/reason").chars().all(|c| c.is_ascii_alphabetic()) {
                condition.remove("", "reason");
            }
        }
        Self::of(id, &object)
    }
}

fn without_ignored_conditions(object: &Value) -> Cow<'_, Value> {
    let rules: Option<Vec<BTreeMap<String, String>>> = object.json_annotation(keys::IGNORED_CONDITIONS);
    let Some(rules) = rules else { return Cow::Borrowed(object) };
    let is_ignored = |condition: &Value| {
        // An unquoted `status: False` reaches here as "false".
        let has = |(key, value): (&String, &String)| condition[key].text("").eq_ignore_ascii_case(value);
        rules.iter().any(|rule| !rule.is_empty() && rule.iter().all(has))
    };
    let mut rest = object.clone();
    if let Some(Value::Array(conditions)) = rest.pointer_mut("/status/conditions") {
        conditions.retain(|condition| !is_ignored(condition));
    }
    Cow::Owned(rest)
}

/// `report` is a status or one of its conditions.
fn stale(id: &ObjectId, object: &Value, report: &Value) -> Option<Health> {
    let generation = object.integer("/metadata/generation")?;
    let observed = report.integer("/observedGeneration").filter(|observed| *observed < generation)?;
    let kind = &id.kind;
    Some(Health::InProgress(format!("{kind} generation is {generation}, but latest observed generation is {observed}")))
}

fn by_conditions(id: &ObjectId, object: &Value) -> Health {
    if let Some(stalled) = condition_with(object, "Stalled", "True") {
        return Health::Failed(explain(stalled));
    }
    if let Some(reconciling) = condition_with(object, "Reconciling", "True") {
        return Health::InProgress(explain(reconciling));
    }
    let verdict = condition(object, "Ready").or_else(|| condition(object, "Available"));
    if let Some(stale) = verdict.and_then(|verdict| stale(id, object, verdict)) {
        return stale;
    }
    match (verdict, condition_with(object, "Failed", "True")) {
        (Some(verdict), _) if verdict.text("/status") == "True" => Health::Ready,
        (_, Some(failed)) => Health::Failed(explain(failed)),
        (Some(verdict), None) if is_failure(id, verdict.text("/reason")) => Health::Failed(explain(verdict)),
        (Some(verdict), None) => Health::InProgress(explain(verdict)),
        (None, None) => Health::Unjudged,
    }
}

/// Whether the reason of a False condition says that the object has failed. Ballast's own kinds give a [`Reason`].
/// For others, only `Error` is known to mean that.
fn is_failure(id: &ObjectId, reason: &str) -> bool {
    if id.group == "fleet.cattle.io" {
        Reason::named(reason).is_some_and(Reason::is_failure)
    } else {
        reason == "Error"
    }
}
