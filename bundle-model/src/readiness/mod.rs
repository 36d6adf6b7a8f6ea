//! Whether one live object is ready, judged from that object alone.
//!
//! An object that is being deleted is not. Otherwise the first of these that applies decides: the bundle's own health
//! check, the rule of a built-in kind, the table of operators, and last the conventions that most kinds follow.

mod built_in;
mod checks;
mod conventions;
mod health;
mod operators;
mod reports;
mod rule;
mod sign;
mod subject;
mod summary;

pub use checks::{InvalidCheck, check_for, validate_checks, variables_of};
pub use health::Health;
pub(crate) use health::condition_with;
pub(crate) use reports::ParentRef;
use serde_json::Value;
use subject::{Subject, is_code};

use crate::object::{Lookup, ObjectId, set};

impl Health {
    pub fn of(id: &ObjectId, object: &Value) -> Self {
        judge(&Subject::new(id, object, true))
    }

    /// The same verdict without the messages of controllers, which may quote any value of the object.
    pub fn without_quotes(id: &ObjectId, object: &Value) -> Self {
        judge(&Subject::new(id, object, false))
    }
}

fn judge(subject: &Subject<'_>) -> Health {
    let object = subject.object;
    // For a Job with a TTL, being deleted is the last step of succeeding.
    let has_run = object.integer("/spec/ttlSecondsAfterFinished").is_some()
        && condition_with(object, "Complete", "True").is_some();
    if !object.text("/metadata/deletionTimestamp").is_empty() && !has_run {
        return Health::Removing;
    }
    match checks::judge(subject).or_else(|| as_built_in(subject)) {
        Some(verdict) => subject.lag(subject.status()).map_or(verdict, Health::InProgress),
        None => rule::judge(operators::RULES, subject).unwrap_or_else(|| conventions::judge(subject)),
    }
}

fn as_built_in(subject: &Subject<'_>) -> Option<Health> {
    let mut object = subject.without_ignored_conditions();
    if !subject.may_quote {
        drop_messages(object.to_mut());
    }
    built_in::judge(subject.id, &object)
}

/// Drops the texts that the rules of built-in kinds repeat.
fn drop_messages(object: &mut Value) {
    let has = |kind| condition_with(object, kind, "True").is_some();
    // Otherwise a Rollout's message has only its step and its weight.
    if object.text("/status/phase") == "Degraded" || has("InvalidSpec") || has("ReplicaFailure") {
        let news = if object["status"]["abort"] == true { "aborted" } else { "its own status says what is wrong" };
        set(object, &["status", "message"], news);
    }
    for condition in object.pointer_mut("/status/conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        condition.remove("", "message");
        if !is_code(condition.text("/reason")) {
            condition.remove("", "reason");
        }
    }
}
