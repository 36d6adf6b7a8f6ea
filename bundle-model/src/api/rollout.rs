use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{AnalysisPhase, Condition, LabelSelector, Strategy, Time, TrafficObject, Unsupported, free_form_map};

api_structs!(
    /// Pods, and how a new version of them takes over.
    #[derive(CustomResource)]
    #[kube(group = "ballast.dev", version = "v1alpha1", category = "ballast")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(
        kind = "Rollout",
        namespaced,
        status = "RolloutStatus",
        doc = "A workload that is updated by canary, or blue-green."
    )]
    #[kube(scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.HPAReplicas",
        label_selector_path = ".status.selector"
    ))]
    #[kube(
        printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".spec.replicas"}"#,
        printcolumn = r#"{"name":"Up-to-date","type":"integer","jsonPath":".status.updatedReplicas"}"#,
        printcolumn = r#"{"name":"Available","type":"integer","jsonPath":".status.availableReplicas"}"#,
        printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.message"}"#
    )]
    pub struct RolloutSpec {
        /// How many pods carry the whole load.
        #[schemars(extend("default" = 1))]
        pub replicas: Option<i64>,
        /// Labels that the pods have.
        pub selector: Option<LabelSelector>,
        /// The pod template.
        #[schemars(schema_with = "free_form_map")]
        pub template: Map<String, Value>,
        /// A workload whose template and selector are used, where this has none.
        pub workload_ref: Option<WorkloadRef>,
        /// How long a pod must be ready to count as available.
        pub min_ready_seconds: i64,
        /// Hold an update where it is. An abort, a revert and a failover still go through.
        pub paused: bool,
        /// How many old ReplicaSets to keep. 10 if unset.
        pub revision_history_limit: Option<i64>,
        /// The longest time without progress. 600 if unset.
        pub progress_deadline_seconds: Option<i64>,
        /// Abort an update that passes its deadline.
        pub progress_deadline_abort: bool,
        /// When a return to an earlier revision skips the steps.
        pub rollback_window: Option<RollbackWindow>,
        /// Replace the pods that were created before this time.
        pub restart_at: Option<Time>,
        /// How many finished AnalysisRuns to keep.
        pub analysis: RunHistory,
        /// How to update.
        pub strategy: Strategy,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Names a workload in the Rollout's namespace.
    pub struct WorkloadRef {
        /// apps/v1, or v1 for a PodTemplate.
        pub api_version: String,
        /// Deployment, ReplicaSet or PodTemplate.
        pub kind: String,
        /// Its name.
        pub name: String,
        /// When a Deployment loses its own pods. never if unset.
        pub scale_down: ScaleDown,
    }

    /// When a return to an earlier revision skips the steps.
    pub struct RollbackWindow {
        /// How many revisions before the stable one count.
        pub revisions: i64,
    }

    /// How many finished AnalysisRuns to keep.
    pub struct RunHistory {
        /// Of the successful ones. 5 if unset.
        pub successful_run_history_limit: Option<i64>,
        /// Of the others. 5 if unset.
        pub unsuccessful_run_history_limit: Option<i64>,
    }

    /// Where the rollout is. It is all that the planner remembers.
    #[expect(clippy::struct_excessive_bools, reason = "Argo's API")]
    pub struct RolloutStatus {
        /// The generation of the spec that this status describes.
        pub observed_generation: String,
        /// The same for the workload that workloadRef names.
        pub workload_observed_generation: String,
        /// That workload has been scaled to zero, and is left alone from now on.
        pub workload_scaled_down: bool,
        /// The last five commands that people gave it.
        pub commands: Vec<super::RolloutCommand>,
        /// The last rollback of its bundle for which it skipped its steps.
        pub last_rollback: String,
        /// The state in one word.
        pub phase: Option<RolloutPhase>,
        /// The step, the weight and what is being waited for.
        pub message: String,
        /// InvalidSpec, Available, Progressing, Paused, Completed, Healthy, Ready, Held and Overloaded.
        pub conditions: Vec<Condition>,
        /// The revision that the template describes.
        pub current_pod_hash: String,
        /// The revision that was last promoted.
        #[serde(rename = "stableRS")]
        pub stable_rs: String,
        /// The last revisions that served as stable, oldest first.
        pub stable_history: Vec<String>,
        /// The step, from 0. It is the number of steps once all are done.
        #[serde_with(skip_apply)]
        pub current_step_index: usize,
        /// A hash of the steps.
        pub current_step_hash: String,
        /// How often a ReplicaSet's name was found taken.
        pub collision_count: i64,
        /// Counts the starts from the first step, so that each has AnalysisRuns of its own.
        pub attempt: i64,
        /// Pods of every revision.
        #[serde_with(skip_apply)]
        pub replicas: i64,
        /// Pods of the current revision.
        #[serde_with(skip_apply)]
        pub updated_replicas: i64,
        /// Ready pods of every revision.
        #[serde_with(skip_apply)]
        pub ready_replicas: i64,
        /// Available pods of every revision.
        #[serde_with(skip_apply)]
        pub available_replicas: i64,
        /// The count that an autoscaler sees.
        #[serde(rename = "HPAReplicas")]
        #[serde_with(skip_apply)]
        pub hpa_replicas: i64,
        /// The selector that an autoscaler sees.
        pub selector: String,
        /// The replica count that was last asked for.
        pub desired_replicas: i64,
        /// Since when progress has been due. Unset while none is.
        pub awaiting_progress_since: Option<Time>,
        /// Return to the stable revision.
        pub abort: bool,
        /// With abort: move all traffic at once, whether or not there are pods enough.
        pub abort_now: bool,
        /// When the abort began.
        pub aborted_at: Option<Time>,
        /// Why.
        pub abort_reason: String,
        /// Skip the remaining steps and all analysis.
        pub promote_full: bool,
        /// The controller has paused. It goes on when pauseConditions is emptied.
        pub controller_pause: bool,
        /// Why it has paused.
        pub pause_conditions: Vec<PauseCondition>,
        /// The restartAt that was last carried out.
        pub restarted_at: Option<Time>,
        /// Traffic and analysis.
        pub canary: CanaryStatus,
        /// What a blue-green update adds to that.
        pub blue_green: BlueGreenStatus,
        /// The last spec that was valid, without its template and replica count. It stays in force while the spec is not.
        #[schemars(schema_with = "free_form_map")]
        pub last_valid_spec: Option<Box<RolloutSpec>>,
        /// No step is taken until the fault in the message is fixed.
        pub steps_blocked: bool,
    }

    /// Traffic and analysis.
    #[derive(Eq, Hash)]
    pub struct CanaryStatus {
        /// The route, as it was last read.
        pub weights: Option<Weights>,
        /// The traffic of each revision that has some, had some of late, or is about to go.
        pub revisions: Vec<RevisionLoad>,
        /// When the stable Service last changed its revision, until proxies have had time to follow.
        pub repointed_at: Option<Time>,
        /// The revision that it had before.
        pub repointed_from: String,
        /// Under pingPong, the Service that is stable. pong if unset.
        pub stable_ping_pong: Option<PingOrPong>,
        /// The stable Service has been taken over.
        pub taken_over: bool,
        /// The Services and routes that carry this Rollout's marks.
        pub steered: Vec<TrafficObject>,
        /// When a deleted Rollout's Services had been let go.
        pub released_at: Option<Time>,
        /// The analysis of the current step.
        pub current_step_analysis_run_status: Option<RunRef>,
        /// The analysis that runs beside the steps.
        pub current_background_analysis_run_status: Option<RunRef>,
        /// Somebody promoted past an inconclusive background analysis.
        pub background_analysis_waived: bool,
    }

    /// The Services and analyses of a blue-green update.
    pub struct BlueGreenStatus {
        /// The revision that the active Service selects.
        pub active_selector: String,
        /// The revision that the preview Service selects.
        pub preview_selector: String,
        /// The analysis before the switch, while it is due.
        pub pre_promotion_analysis_run_status: Option<RunRef>,
        /// The analysis after it.
        pub post_promotion_analysis_run_status: Option<RunRef>,
    }

    /// The two sides of a route.
    #[derive(Eq, Hash)]
    pub struct Weights {
        /// The canary Service.
        pub canary: SideStatus,
        /// The stable Service.
        pub stable: SideStatus,
        /// The router has accepted these weights, or is one that reports nothing.
        #[serde_with(skip_apply)]
        pub verified: bool,
    }

    /// One side of a route.
    #[derive(Eq, Hash)]
    pub struct SideStatus {
        /// The Service.
        pub service_name: String,
        /// The revision that it selects.
        pub pod_template_hash: String,
        #[serde(flatten)]
        #[serde_with(skip_apply)]
        pub load: Load,
    }

    /// A share of the traffic.
    #[derive(Eq, Hash)]
    pub struct Load {
        /// The share that the route gives.
        #[serde_with(skip_apply)]
        pub weight: i64,
        /// A header route adds to that.
        pub by_header: bool,
        /// A higher share that lagging proxies may still give.
        pub draining_from: i64,
        /// When the router accepted the last drop.
        pub dropped_at: Option<Time>,
    }

    /// The traffic of one revision.
    #[derive(Eq, Hash)]
    pub struct RevisionLoad {
        /// The revision.
        pub pod_template_hash: String,
        #[serde(flatten)]
        #[serde_with(skip_apply)]
        pub load: Load,
        /// Since when it has been of no use. Its scale-down delay runs from then.
        pub idle_since: Option<Time>,
    }

    /// An AnalysisRun.
    #[derive(Eq, Hash)]
    pub struct RunRef {
        /// Its name.
        pub name: String,
        /// Its phase.
        #[serde_with(skip_apply)]
        pub status: AnalysisPhase,
        /// Its message.
        pub message: String,
    }
);

impl Rollout {
    /// Its spec or, while that is invalid, the last that was valid.
    pub fn spec_in_force(&self) -> &RolloutSpec {
        self.status.as_ref().and_then(|status| status.last_valid_spec.as_deref()).unwrap_or(&self.spec)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    Healthy,
    Progressing,
    Paused,
    Degraded,
}

/// A reason for a pause.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PauseCondition {
    /// The reason.
    pub reason: PauseReason,
    /// When it arose.
    pub start_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum PauseReason {
    CanaryPauseStep,
    BlueGreenPause,
    InconclusiveAnalysisRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PingOrPong {
    Ping,
    Pong,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ScaleDown {
    #[default]
    Never,
    OnSuccess,
    Progressively,
}
