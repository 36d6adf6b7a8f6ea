//! The rules of the built-in kinds. Messages follow kstatus, which is what Fleet's users are used to reading.

use itertools::Itertools;
use serde_json::Value;

use super::health::{Health, condition_with, explain};
use crate::object::{Lookup, ObjectId};

/// `Err` is the first reason that the object is not ready.
type Check = Result<(), Health>;

pub(super) fn judge(id: &ObjectId, object: &Value) -> Option<Health> {
    let check = match id.group_kind() {
        ("apps", "Deployment") => deployment(object),
        ("apps", "StatefulSet") => stateful_set(object),
        ("apps", "DaemonSet") => daemon_set(object),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => replica_set(object),
        ("batch", "Job") => job(object),
        ("", "Pod") => pod(object),
        ("", "PersistentVolumeClaim") => volume_claim(object),
        ("", "Service") => service(object),
        ("ballast.dev" | "argoproj.io", "Rollout") => rollout(object),
        _ if id.is_crd() => definition(object),
        _ => return None,
    };
    Some(check.err().unwrap_or(Health::Ready))
}

fn deployment(object: &Value) -> Check {
    if condition_with(object, "Progressing", "False").is_some() {
        return Err(Health::Failed("Progress deadline exceeded".into()));
    }
    not_failed(object, "ReplicaFailure", "True")?;
    let wanted = wanted(object);
    at_least(object, "Replicas", "replicas", wanted)?;
    at_least(object, "Updated", "updatedReplicas", wanted)?;
    no_surplus(object, wanted)?;
    at_least(object, "Available", "availableReplicas", wanted)?;
    at_least(object, "Ready", "readyReplicas", wanted)?;
    observed(object)?;
    require(condition_with(object, "Available", "False").is_none(), "Deployment not Available")
}

fn stateful_set(object: &Value) -> Check {
    let wanted = wanted(object);
    at_least(object, "Replicas", "replicas", wanted)?;
    at_least(object, "Ready", "readyReplicas", wanted)?;
    no_surplus(object, wanted)?;
    observed(object)?;
    if updates_on_delete(object) {
        return Ok(());
    }
    let held_back = object.integer("/spec/updateStrategy/rollingUpdate/partition").unwrap_or(0);
    at_least(object, "Updated", "updatedReplicas", wanted.saturating_sub(held_back))
}

fn daemon_set(object: &Value) -> Check {
    observed(object)?;
    let wanted = counted(object, "desiredNumberScheduled");
    at_least(object, "Current", "currentNumberScheduled", wanted)?;
    if !updates_on_delete(object) {
        at_least(object, "Updated", "updatedNumberScheduled", wanted)?;
    }
    at_least(object, "Available", "numberAvailable", wanted)?;
    at_least(object, "Ready", "numberReady", wanted)
}

fn replica_set(object: &Value) -> Check {
    not_failed(object, "ReplicaFailure", "True")?;
    let wanted = wanted(object);
    at_least(object, "Labelled", "fullyLabeledReplicas", wanted)?;
    at_least(object, "Available", "availableReplicas", wanted)?;
    at_least(object, "Ready", "readyReplicas", wanted)?;
    no_surplus(object, wanted)
}

fn job(object: &Value) -> Check {
    if let Some(failed) = condition_with(object, "Failed", "True") {
        return Err(Health::Failed(format!("Job Failed. {}", explain(failed))));
    }
    if condition_with(object, "Complete", "True").is_some() {
        return Ok(());
    }
    require(object["spec"]["suspend"] != true, "Job is suspended")?;
    require(!object.text("/status/startTime").is_empty(), "Job not started")?;
    let completions = object.integer("/spec/completions").unwrap_or(1);
    Err(Health::InProgress(format!("Job in progress. succeeded: {}/{completions}", counted(object, "succeeded"))))
}

fn pod(object: &Value) -> Check {
    let containers =
        object.items("/status/initContainerStatuses").iter().chain(object.items("/status/containerStatuses"));
    let crashing = containers
        .filter(|container| container.text("/state/waiting/reason") == "CrashLoopBackOff")
        .map(|container| container.text("/name"))
        .join(",");
    let unschedulable =
        condition_with(object, "PodScheduled", "False").filter(|c| c.text("/reason") == "Unschedulable");
    match (object.text("/status/phase"), unschedulable) {
        ("Succeeded", _) => Ok(()),
        ("Failed", _) => Err(Health::Failed("Pod has failed".into())),
        _ if !crashing.is_empty() => Err(Health::Failed(format!("Containers in CrashLoop state: {crashing}"))),
        (_, Some(why)) => Err(Health::InProgress(format!("Pod could not be scheduled: {}", explain(why)))),
        ("Running", _) => require(condition_with(object, "Ready", "True").is_some(), "Pod is running but is not Ready"),
        ("", _) => Err(Health::InProgress("Pod phase not available".into())),
        (phase, _) => Err(Health::InProgress(format!("Pod is in the {phase} phase"))),
    }
}

fn volume_claim(object: &Value) -> Check {
    let phase = object.text("/status/phase");
    require(phase == "Bound", format!("PVC is not Bound. phase: {phase}"))
}

fn service(object: &Value) -> Check {
    let reachable =
        object.text("/spec/type") != "LoadBalancer" || !object.items("/status/loadBalancer/ingress").is_empty();
    require(reachable, "Load balancer is being provisioned")
}

fn definition(object: &Value) -> Check {
    not_failed(object, "NamesAccepted", "False")?;
    require(condition_with(object, "Established", "True").is_some(), "Install in progress")
}

/// Its message has the step, the weight and any hold or abort.
fn rollout(object: &Value) -> Check {
    let generation = object.integer("/metadata/generation").unwrap_or_default().to_string();
    require(object.text("/status/observedGeneration") == generation, "Waiting for its controller to observe it")?;
    let message = object.text("/status/message").into();
    match object.text("/status/phase") {
        "Healthy" => Ok(()),
        "Degraded" if object["status"]["abort"] == true => Err(Health::Aborted(message)),
        "Degraded" => Err(Health::Failed(message)),
        _ if awaits_promotion(object) => Err(Health::AwaitingPromotion(message)),
        _ => Err(Health::InProgress(message)),
    }
}

/// Whether all that pauses a Rollout is a pause with no duration.
fn awaits_promotion(rollout: &Value) -> bool {
    let index = counted(rollout, "currentStepIndex");
    let pause = rollout.pointer(&format!("/spec/strategy/canary/steps/{index}/pause"));
    let [only] = rollout.items("/status/pauseConditions") else { return false };
    let is_endless = match only.text("/reason") {
        "CanaryPauseStep" => pause.is_some_and(|pause| pause["duration"].is_null()),
        "BlueGreenPause" => rollout["spec"]["strategy"]["blueGreen"]["autoPromotionEnabled"] == false,
        _ => false,
    };
    is_endless && rollout["spec"]["paused"] != true
}

fn wanted(object: &Value) -> i64 {
    object.integer("/spec/replicas").unwrap_or(1)
}

fn counted(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or(0)
}

fn updates_on_delete(object: &Value) -> bool {
    object.text("/spec/updateStrategy/type") == "OnDelete"
}

fn require(holds: bool, otherwise: impl Into<String>) -> Check {
    if holds { Ok(()) } else { Err(Health::InProgress(otherwise.into())) }
}

fn at_least(object: &Value, title: &str, field: &str, wanted: i64) -> Check {
    let actual = counted(object, field);
    require(actual >= wanted, format!("{title}: {actual}/{wanted}"))
}

fn no_surplus(object: &Value, wanted: i64) -> Check {
    let surplus = counted(object, "replicas").saturating_sub(wanted);
    require(surplus <= 0, format!("Pending termination: {surplus}"))
}

fn observed(object: &Value) -> Check {
    require(counted(object, "observedGeneration") > 0, "Waiting for its controller to observe it")
}

fn not_failed(object: &Value, kind: &str, status: &str) -> Check {
    condition_with(object, kind, status).map_or(Ok(()), |failure| Err(Health::Failed(explain(failure))))
}
