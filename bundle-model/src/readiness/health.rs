//! The verdict on one object, and the reading of conditions that all rules share.

use serde_json::Value;

use crate::{api::HealthSummary, cause::Reason, object::Lookup, text::clip};

pub(super) const MAX_REASON: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    /// No rule applies, as for a ConfigMap. It holds nothing up.
    Unjudged,
    InProgress(String),
    /// A Rollout is in progress, and goes no further until it is promoted.
    AwaitingPromotion(String),
    Failed(String),
    /// A Rollout has failed because its update was aborted.
    Aborted(String),
    Removing,
}

impl Health {
    /// Why the object is not ready, if it is not.
    pub fn summary(&self) -> Option<HealthSummary> {
        let (state, reason, message) = match self {
            Self::Ready | Self::Unjudged => return None,
            Self::InProgress(message) => ("in-progress", None, message.as_str()),
            Self::AwaitingPromotion(message) => ("in-progress", Some(Reason::AwaitingPromotion), message.as_str()),
            Self::Failed(message) => ("error", None, message.as_str()),
            Self::Aborted(message) => ("error", Some(Reason::Aborted), message.as_str()),
            Self::Removing => ("removing", None, "Resource scheduled for deletion"),
        };
        let error = matches!(self, Self::Failed(_) | Self::Aborted(_));
        Some(HealthSummary {
            state: state.into(),
            reason: reason.map(Reason::name).unwrap_or_default(),
            error,
            transitioning: !error,
            message: vec![clip(message, MAX_REASON)],
        })
    }
}

pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object.items("/status/conditions").iter().find(|condition| condition.text("/type") == kind)
}

pub(crate) fn condition_with<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    condition(object, kind).filter(|condition| condition.text("/status") == status)
}

pub(super) fn explain(condition: &Value) -> String {
    match (condition.text("/message"), condition.text("/reason")) {
        ("", "") => format!("{} is {}", condition.text("/type"), condition.text("/status")),
        ("", text) | (text, _) => clip(text, MAX_REASON),
    }
}
