//! Why a workload's pods are not ready. The agent watches no pod, so the command line asks.

use serde_json::Value;

use crate::{api::LabelSelector, object::Lookup};

/// The label selector of a workload's pods.
pub fn pod_selector(workload: &Value) -> Option<String> {
    let selector: LabelSelector = serde_json::from_value(workload["spec"]["selector"].clone()).ok()?;
    Some(selector.to_string()).filter(|selector| !selector.is_empty())
}

/// What is wrong with the newest pod that has something wrong. Messages quote a pod's values, so if it
/// `is_sensitive`, only reasons are given.
pub fn pod_trouble(pods: &[Value], is_sensitive: bool) -> Option<String> {
    let living = pods.iter().filter(|pod| pod.text("/metadata/deletionTimestamp").is_empty());
    let troubled = living.filter_map(|pod| {
        Some((pod.text("/metadata/creationTimestamp"), pod.text("/metadata/name"), trouble(pod, is_sensitive)?))
    });
    troubled.max().map(|(_, name, trouble)| format!("pod {name}: {trouble}"))
}

fn trouble(pod: &Value, is_sensitive: bool) -> Option<String> {
    let told = |report: &Value| match (report.text("/reason"), report.text("/message")) {
        (reason, message) if message.is_empty() || is_sensitive => reason.to_owned(),
        (reason, message) => format!("{reason}: {message}"),
    };
    let mut containers =
        pod.items("/status/initContainerStatuses").iter().chain(pod.items("/status/containerStatuses"));
    let of_container = |container: &Value| {
        let (name, state) = (container.text("/name"), &container["state"]);
        match (state.get("waiting"), state.integer("/terminated/exitCode")) {
            (Some(waiting), _) if waiting["reason"] != "PodInitializing" => Some(told(waiting)),
            (_, Some(code)) if code != 0 => {
                Some(format!("{name} exited with {code} ({})", state.text("/terminated/reason")))
            }
            _ => None,
        }
    };
    let unmet =
        |kind: &str| pod.items("/status/conditions").iter().find(|it| it["type"] == kind && it["status"] == "False");
    match pod.text("/status/phase") {
        "Succeeded" => None,
        phase => (containers.find_map(of_container))
            .or_else(|| unmet("PodScheduled").or(unmet("Ready")).map(told))
            .or_else(|| (phase != "Running").then(|| phase.into())),
    }
}
