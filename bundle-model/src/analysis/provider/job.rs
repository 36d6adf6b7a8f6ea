//! A Job as a measurement.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    api::{AnalysisPhase, AnalysisRun, JobTemplate, Time},
    digest::sha256_hex,
    metadata::child_metadata,
    object::{Lookup, container_statuses, set},
};

const LONGEST_START: Duration = Duration::from_mins(10);
const CANNOT_START: [&str; 4] =
    ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"];

impl JobTemplate {
    /// The Job for one measurement. Its name is fixed, so that a restart finds it and does not run another.
    pub fn instance(&self, run: &AnalysisRun, metric: &str, number: i64) -> Value {
        let (run_name, uid) =
            (run.metadata.name.as_deref().unwrap_or_default(), run.metadata.uid.as_deref().unwrap_or_default());
        let prefix = run_name[..run_name.floor_char_boundary(40)].trim_end_matches(['-', '.']);
        let mut metadata =
            child_metadata(run, &format!("{prefix}-{:.8}-{number}", sha256_hex(format!("{uid}/{metric}"))));
        for (key, map) in self.metadata.iter().filter(|(key, _)| matches!(key.as_str(), "labels" | "annotations")) {
            set(&mut metadata, &[key], map.clone());
        }
        // It is deleted with its run. Gone any sooner, it would be run again.
        let mut spec = self.spec.clone();
        spec.remove("ttlSecondsAfterFinished");
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    }
}

/// A Job's outcome and its cause, or `None` while it runs.
pub fn job_outcome(job: &Value, pods: &[Value], now: Time) -> Option<(AnalysisPhase, String)> {
    let name = job.text("/metadata/name");
    let has =
        |kind| job.items("/status/conditions").iter().any(|c| c.text("/type") == kind && c.text("/status") == "True");
    let containers = pods.iter().flat_map(container_statuses);
    let stuck =
        containers.map(|container| container.text("/state/waiting/reason")).find(|why| CANNOT_START.contains(why));
    let has_started = pods.iter().any(|pod| pod.text("/status/phase") != "Pending");
    let is_overdue =
        Time::parse(job.text("/metadata/creationTimestamp")).is_some_and(|created| created + LONGEST_START <= now);
    match stuck.or((is_overdue && !has_started).then_some("it has not in 10 minutes")) {
        _ if has("Complete") => Some((AnalysisPhase::Successful, String::new())),
        _ if has("Failed") => Some((AnalysisPhase::Failed, format!("the Job {name} failed"))),
        why => why.map(|why| (AnalysisPhase::Inconclusive, format!("the pod of the Job {name} cannot start: {why}"))),
    }
}
