//! Which of a namespace's Events say why an object is not ready. An Event stays for an hour after its cause has gone,
//! so each is checked against the object as it is now.

use std::{cmp::Reverse, fmt};

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::pods::{MAX_QUOTE, PodTrouble, Stage};
use crate::{
    api::{Time, is_zero},
    object::Lookup,
    text::clip,
};

/// How many Events of one object are shown.
const MAX_EVENTS: usize = 3;
/// How much of two messages must agree for one to repeat the other.
const COMPARED: usize = 256;
/// The reason of a workload's Event when the API server refuses its pod or claim.
const FAILED_CREATE: &str = "FailedCreate";

/// A Kubernetes Event.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ObjectEvent {
    /// The kind and name of the object that it is about.
    pub kind: String,
    pub name: String,
    pub reason: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub message: String,
}

impl ObjectEvent {
    /// The warnings about any object, but for those of [`refusals`] and those that only say that a Job or a
    /// Rollout has failed.
    pub fn of_object(warnings: &[Value], object: &Value) -> Vec<Self> {
        let is_news =
            |event: &Self| ![FAILED_CREATE, "BackoffLimitExceeded", "RolloutDegraded"].contains(&event.reason.as_str());
        newest(warnings, object.text("/metadata/uid")).filter(is_news).take(MAX_EVENTS).collect()
    }

    /// The warnings about the stage that a pod is at, unless its status says the same.
    pub fn of_pod(warnings: &[Value], pod: &Value, trouble: &PodTrouble) -> Vec<Self> {
        let is_current = |event: &Self| match event.reason.as_str() {
            "BackOff" => false,
            // The pod's condition has the scheduler's last word.
            "FailedScheduling" => trouble.stage == Stage::Scheduling && trouble.message.is_empty(),
            "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" | "FailedCreatePodSandBox" | "NetworkNotReady" => {
                trouble.stage == Stage::Preparing
            }
            "Failed" if ["Error: ErrImagePull", "Error: ImagePullBackOff"].contains(&event.message.as_str()) => false,
            "Failed" | "InspectFailed" | "FailedToRetrieveImagePullSecret" => trouble.stage == Stage::Creating,
            _ => true,
        };
        let is_news = |event: &Self| !trouble.message.contains(event.message.trim_start_matches("Error: "));
        newest(warnings, pod.text("/metadata/uid")).filter(is_current).filter(is_news).take(MAX_EVENTS).collect()
    }

    /// Why a claim is not bound. Events of any type count, since that nothing can serve it is reported as Normal.
    pub fn of_claim(events: &[Value], claim: &Value) -> Option<Self> {
        let of_type = |wanted: &str| {
            let events = events.iter().filter(|event| event["type"] == wanted);
            newest(events, claim.text("/metadata/uid")).next()
        };
        of_type("Warning").or_else(|| of_type("Normal")).filter(|_| claim.text("/status/phase") != "Bound")
    }

    /// Whether a text says the same. Each refusal names a new pod, and a status may have cut its end.
    pub(super) fn repeats(&self, text: &str) -> bool {
        let gist = self.message.split_once(" is forbidden: ").map_or(self.message.as_str(), |(_, why)| why);
        !gist.is_empty() && text.contains(&gist[..gist.floor_char_boundary(COMPARED)])
    }

    pub(crate) fn of(event: &Value) -> Self {
        let message = event.text("/message").trim_start_matches("(combined from similar events): ");
        Self {
            kind: event.text("/involvedObject/kind").into(),
            name: event.text("/involvedObject/name").into(),
            reason: event.text("/reason").into(),
            message: clip(message, MAX_QUOTE),
        }
    }
}

/// The last refusal of each workload that could not create a pod, with the reference to that workload. The newest is first.
pub fn refusals(warnings: &[Value]) -> impl Iterator<Item = (&Value, ObjectEvent)> {
    let refusals = warnings.iter().filter(|event| event["reason"] == FAILED_CREATE);
    let last = refusals.sorted_by_key(|event| order(event)).unique_by(|event| event.text("/involvedObject/uid"));
    last.map(|event| (&event["involvedObject"], ObjectEvent::of(event)))
}

/// The last Event of each sort about one object, newest first. The first word tells apart those that share a reason,
/// as the readiness and liveness probes do.
fn newest<'a>(events: impl IntoIterator<Item = &'a Value>, uid: &str) -> impl Iterator<Item = ObjectEvent> {
    let own = events.into_iter().filter(|event| event["involvedObject"]["uid"] == uid);
    let sort = |event: &ObjectEvent| (event.reason.clone(), event.message.split(' ').next().map(String::from));
    own.sorted_by_key(|event| order(event)).map(ObjectEvent::of).unique_by(sort)
}

fn order(event: &Value) -> Reverse<(Option<Time>, String)> {
    Reverse((last_seen(event), event.text("/metadata/name").into()))
}

/// Which of these times an Event has depends on the API that wrote it.
pub(crate) fn last_seen(event: &Value) -> Option<Time> {
    let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    times.iter().find_map(|field| Time::parse(event.text(field)))
}

impl fmt::Display for ObjectEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.kind.to_lowercase(), self.name, self.reason)?;
        if self.message.is_empty() { Ok(()) } else { write!(f, ": {}", self.message) }
    }
}
