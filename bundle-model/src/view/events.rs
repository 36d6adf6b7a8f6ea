//! Events, as a bundle's page lists them.

use serde_json::Value;

use crate::{
    api::Time,
    explain::{ObjectEvent, last_seen, redact},
    object::Lookup,
};

#[derive(Clone, Debug, PartialEq)]
pub struct RecentEvent {
    pub uid: String,
    /// Of the object that it is about.
    pub namespace: String,
    pub event: ObjectEvent,
    pub is_warning: bool,
    pub count: i64,
    pub time: Option<Time>,
}

impl RecentEvent {
    pub fn of(event: &Value) -> Self {
        let mut recent = Self {
            uid: event.text("/metadata/uid").into(),
            namespace: event.text("/involvedObject/namespace").into(),
            event: ObjectEvent::of(event),
            is_warning: event["type"] == "Warning",
            count: event.integer("/series/count").or(event.integer("/count")).unwrap_or(1),
            time: last_seen(event),
        };
        // What is said of a Secret may quote it.
        if recent.event.kind == "Secret" {
            recent.withhold();
        }
        recent
    }

    /// Drops all that may quote a value of a sensitive render.
    pub fn withhold(&mut self) {
        redact(&mut self.event.reason, &mut self.event.message);
    }

    /// The kind, namespace and name of the object that it is about.
    pub fn subject(&self) -> (&str, &str, &str) {
        (&self.event.kind, &self.namespace, &self.event.name)
    }
}
