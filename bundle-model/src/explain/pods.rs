//! Why a pod is not ready, from its own status.

use std::{fmt, time::Duration};

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use crate::{
    api::{LabelSelector, Time, is_zero},
    object::{Lookup, ObjectId, container_statuses},
    readiness::condition_with,
    text::clip,
};

/// The longest message of a pod or an Event.
pub(super) const MAX_QUOTE: usize = 1024;
/// The kubelet may report that a pod is not ready only after it has restarted the container.
const STATUS_LAG: Duration = Duration::from_secs(5);

/// Whether objects of a kind may own pods. Any custom kind may.
pub fn may_have_pods(id: &ObjectId) -> bool {
    let is_workload = matches!(
        id.group_kind(),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("batch", "Job" | "CronJob")
            | ("", "Pod" | "ReplicationController")
    );
    !id.namespace.is_empty() && (is_workload || !id.is_built_in())
}

/// The label selector of a workload's pods. Without a pod template, a `selector` may choose anything else.
pub fn pod_selector(workload: &Value) -> Option<String> {
    workload["spec"].get("template")?;
    let selector: LabelSelector = serde_json::from_value(workload["spec"]["selector"].clone()).ok()?;
    Some(selector.to_string()).filter(|selector| !selector.is_empty())
}

/// The claims that a pod mounts, by name.
pub fn claims_of(pod: &Value) -> impl Iterator<Item = String> {
    pod.items("/spec/volumes").iter().filter_map(|volume| match volume.get("ephemeral") {
        Some(_) => Some(format!("{}-{}", pod.text("/metadata/name"), volume.text("/name"))),
        None => volume["persistentVolumeClaim"]["claimName"].as_str().map(Into::into),
    })
}

/// The pods that have something wrong, newest first. Those that their node has ended come last, since they linger
/// after they have been replaced.
pub fn troubled_pods(pods: &[Value]) -> Vec<&Value> {
    let living = pods.iter().filter(|pod| pod.text("/metadata/deletionTimestamp").is_empty());
    let ranked = living.filter_map(|pod| {
        let PodTrouble { stage, exit, name, .. } = PodTrouble::of(pod)?;
        Some(((stage != Stage::Ended, pod.text("/metadata/creationTimestamp"), exit.is_some(), name), pod))
    });
    ranked.sorted_by(|a, b| b.0.cmp(&a.0)).map(|(_, pod)| pod).collect()
}

/// Clears a message. Its reason stays if it is one word, as Kubernetes' own are.
pub(crate) fn redact(reason: &mut String, message: &mut String) {
    message.clear();
    if !reason.chars().all(|c| c.is_ascii_alphabetic()) {
        *reason = "***".into();
    }
}

/// How far a pod has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    Scheduling,
    /// Its volumes and network are being set up, or an image is being pulled for the first time.
    #[default]
    Preparing,
    /// A container could not be pulled or created.
    Creating,
    Started,
    /// It was evicted, or refused by its node.
    Ended,
}

/// What is wrong with one pod.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PodTrouble {
    pub name: String,
    /// The container at fault, if there is one.
    pub container: String,
    /// That is an init container.
    pub init: bool,
    pub reason: String,
    pub message: String,
    pub exit: Option<Exit>,
    #[serde(skip)]
    #[serde_with(skip_apply)]
    pub(super) stage: Stage,
}

/// How a container ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exit {
    pub code: i64,
    pub restarts: i64,
    /// The container has moved on, so the log of that run is its previous one.
    pub previous: bool,
    /// Given only if it ran out of memory.
    #[serde(skip_serializing_if = "is_zero")]
    pub memory_limit: String,
}

impl PodTrouble {
    /// `None` for a pod that is ready or has succeeded.
    pub fn of(pod: &Value) -> Option<Self> {
        let phase = pod.text("/status/phase");
        if phase == "Succeeded" || phase == "Running" && condition_with(pod, "Ready", "True").is_some() {
            return None;
        }
        let told = |stage, report: &Value| Self {
            name: pod.text("/metadata/name").into(),
            reason: report.text("/reason").into(),
            message: clip(report.text("/message"), MAX_QUOTE),
            stage,
            ..Self::default()
        };
        let in_container = |status: &Value, trouble: Self| Self {
            container: status.text("/name").into(),
            init: is_init(pod, status),
            ..trouble
        };
        let ended = || (!pod.text("/status/reason").is_empty()).then(|| told(Stage::Ended, &pod["status"]));
        let crashed = |status: &Value| {
            let (end, previous) = crash(pod, status)?;
            let exit = Some(Exit { previous, ..Exit::of(pod, status, end) });
            Some(in_container(status, Self { exit, ..told(Stage::Started, end) }))
        };
        let waiting = |status: &Value| {
            let waiting = status["state"].get("waiting").filter(|it| it["reason"] != "PodInitializing")?;
            let stage = if waiting["reason"] == "ContainerCreating" { Stage::Preparing } else { Stage::Creating };
            Some(in_container(status, told(stage, waiting)))
        };
        let has_started = phase == "Running" || container_statuses(pod).any(|it| it["state"].get("running").is_some());
        let stage = if has_started { Stage::Started } else { Stage::Preparing };
        let unmet = |kind, stage| condition_with(pod, kind, "False").map(|condition| told(stage, condition));
        ended()
            .or_else(|| container_statuses(pod).find_map(crashed))
            .or_else(|| container_statuses(pod).filter_map(waiting).min_by_key(|it| it.stage == Stage::Preparing))
            .or_else(|| unmet("PodScheduled", Stage::Scheduling))
            .or_else(|| unmet("Initialized", stage))
            .or_else(|| unmet("Ready", stage))
            .or_else(|| (phase != "Running").then(|| Self { reason: phase.into(), ..told(stage, &Value::Null) }))
    }

    /// Drops all that may quote a value of a sensitive render.
    pub fn withhold(&mut self) {
        redact(&mut self.reason, &mut self.message);
        self.exit.iter_mut().for_each(|exit| exit.memory_limit.clear());
    }

    pub fn has_started(&self) -> bool {
        matches!(self.stage, Stage::Started | Stage::Ended)
    }
}

impl Exit {
    fn of(pod: &Value, status: &Value, end: &Value) -> Self {
        let mut specs = pod.items("/spec/initContainers").iter().chain(pod.items("/spec/containers"));
        let spec = specs.find(|spec| spec["name"] == status["name"]).filter(|_| end["reason"] == "OOMKilled");
        Self {
            code: end.integer("/exitCode").unwrap_or_default(),
            restarts: status.integer("/restartCount").unwrap_or_default(),
            previous: false,
            memory_limit: spec.map(|spec| spec.text("/resources/limits/memory").into()).unwrap_or_default(),
        }
    }
}

fn is_init(pod: &Value, status: &Value) -> bool {
    pod.items("/status/initContainerStatuses").iter().any(|init| init["name"] == status["name"])
}

/// The end of a container that should not have ended, and whether that is its previous state.
fn crash<'a>(pod: &Value, status: &'a Value) -> Option<(&'a Value, bool)> {
    let state = &status["state"];
    if let Some(end) = state.get("terminated") {
        let must_run = pod.text("/spec/restartPolicy") == "Always" && !is_init(pod, status);
        return (must_run || end["exitCode"] != 0).then_some((end, false));
    }
    // A container that has been ready since its last restart has some other trouble now.
    let unready_since =
        condition_with(pod, "Ready", "False").and_then(|it| Time::parse(it.text("/lastTransitionTime")));
    let is_recovering = status["ready"] != true
        && Time::parse(state.text("/running/startedAt")).is_some_and(|start| unready_since <= Some(start + STATUS_LAG));
    let end = status["lastState"].get("terminated")?;
    (is_recovering || state["waiting"]["reason"] == "CrashLoopBackOff").then_some((end, true))
}

impl fmt::Display for PodTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, container, reason, message, .. } = self;
        write!(f, "pod {name}: ")?;
        match &self.exit {
            None if self.init => write!(f, "init container {container}: {reason}")?,
            None => f.write_str(reason)?,
            Some(Exit { code, restarts, memory_limit, .. }) => {
                let role = if self.init { "init container" } else { "container" };
                let limit = (!memory_limit.is_empty()).then(|| format!("memory limit {memory_limit}"));
                let restarts =
                    (*restarts > 0).then(|| format!("{restarts} restart{}", if *restarts > 1 { "s" } else { "" }));
                let reason = Some(reason.clone()).filter(|reason| !reason.is_empty());
                write!(f, "{role} {container} exited with {code}")?;
                let facts = [reason, limit, restarts].into_iter().flatten().join(", ");
                if !facts.is_empty() {
                    write!(f, " ({facts})")?;
                }
            }
        }
        if message.is_empty() { Ok(()) } else { write!(f, ": {message}") }
    }
}
