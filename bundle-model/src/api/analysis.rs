use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{KeyRef, Provider, Time, Unsupported, int_or_string};

api_structs!(
    /// What to measure.
    #[derive(CustomResource)]
    #[kube(group = "ballast.dev", version = "v1alpha1", category = "ballast")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "AnalysisTemplate", namespaced, doc = "Measurements that judge a canary.")]
    pub struct AnalysisTemplateSpec {
        /// Arguments, which metrics use as {{args.name}}.
        pub args: Vec<Argument>,
        /// The metrics. The worst decides.
        pub metrics: Vec<Metric>,
        /// Other templates, whose metrics and arguments are included.
        pub templates: Vec<TemplateRef>,
        /// Metrics that are measured, and decide nothing.
        pub dry_run: Vec<DryRunRule>,
        /// Metrics of which another number of measurements than ten is kept.
        pub measurement_retention: Vec<RetentionRule>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// What to measure.
    #[derive(CustomResource)]
    #[kube(group = "ballast.dev", version = "v1alpha1", category = "ballast")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "ClusterAnalysisTemplate", doc = "An AnalysisTemplate for every namespace.")]
    pub struct ClusterAnalysisTemplateSpec {
        #[serde(flatten)]
        pub template: AnalysisTemplateSpec,
    }

    /// What to measure, this once.
    #[derive(CustomResource)]
    #[kube(group = "ballast.dev", version = "v1alpha1", category = "ballast")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "AnalysisRun", namespaced, status = "AnalysisRunStatus", doc = "One use of AnalysisTemplates.")]
    #[kube(
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.phase"}"#,
        printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#
    )]
    pub struct AnalysisRunSpec {
        /// Arguments, each with a value or a Secret.
        pub args: Vec<Argument>,
        /// The metrics.
        pub metrics: Vec<Metric>,
        /// Metrics that are measured, and decide nothing.
        pub dry_run: Vec<DryRunRule>,
        /// Metrics of which another number of measurements than ten is kept.
        pub measurement_retention: Vec<RetentionRule>,
        /// Stop, and judge by what has been measured.
        pub terminate: bool,
        /// Start no measurement for now.
        pub suspend: bool,
    }

    /// Names a template.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct TemplateRef {
        /// Its name.
        pub template_name: String,
        /// It is a ClusterAnalysisTemplate.
        pub cluster_scope: bool,
    }

    /// Names metrics.
    pub struct DryRunRule {
        /// A regular expression for their whole names.
        pub metric_name: String,
    }

    /// How many measurements of some metrics are kept.
    pub struct RetentionRule {
        /// A regular expression for their whole names.
        pub metric_name: String,
        /// How many.
        pub limit: i64,
    }

    /// An argument.
    pub struct Argument {
        /// Its name.
        pub name: String,
        /// Its value.
        pub value: Option<String>,
        /// Or where to find that.
        pub value_from: Option<ArgumentSource>,
    }

    /// Where an argument's value is.
    pub struct ArgumentSource {
        /// In a Secret of the run's namespace.
        pub secret_key_ref: Option<KeyRef>,
        /// In a field of the Rollout.
        pub field_ref: Option<FieldRef>,
        /// It is the hash of a revision: Stable or Latest.
        pub pod_template_hash_value: String,
    }

    /// A field of the Rollout.
    pub struct FieldRef {
        /// Such as `metadata.name` or `metadata.labels['app']`.
        pub field_path: String,
    }

    /// One thing to measure.
    pub struct Metric {
        /// Its name.
        pub name: String,
        /// How long after the run's start to measure first.
        pub initial_delay: String,
        /// How long to wait between measurements.
        pub interval: String,
        /// How many to take. If unset, one; or without end, given an interval.
        #[schemars(schema_with = "int_or_string")]
        pub count: Option<Value>,
        /// How many may fail. 0 if unset; -1 for any number.
        #[schemars(schema_with = "int_or_string")]
        pub failure_limit: Option<Value>,
        /// How many may be inconclusive. 0 if unset.
        #[schemars(schema_with = "int_or_string")]
        pub inconclusive_limit: Option<Value>,
        /// How many errors in a row are borne. 4 if unset.
        #[schemars(schema_with = "int_or_string")]
        pub consecutive_error_limit: Option<Value>,
        /// Succeed after this many successes in a row.
        #[schemars(schema_with = "int_or_string")]
        pub consecutive_success_limit: Option<Value>,
        /// An expression over result.
        pub success_condition: String,
        /// An expression over result. It wins over the other.
        pub failure_condition: String,
        /// How to measure.
        pub provider: Provider,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// What has been measured.
    pub struct AnalysisRunStatus {
        /// The verdict.
        #[serde_with(skip_apply)]
        pub phase: AnalysisPhase,
        /// Why it is not Successful.
        pub message: String,
        /// When the run began.
        pub started_at: Option<Time>,
        /// The results of each metric.
        pub metric_results: Vec<MetricResult>,
        /// The verdicts of the metrics that decide nothing.
        pub dry_run_summary: RunSummary,
    }

    /// Metrics by their verdicts.
    pub struct RunSummary {
        /// All of them.
        pub count: i64,
        /// Those that succeeded.
        pub successful: i64,
        /// Those that failed.
        pub failed: i64,
        /// Those that were inconclusive.
        pub inconclusive: i64,
        /// Those that ended in errors.
        pub error: i64,
    }

    /// The results of one metric.
    pub struct MetricResult {
        /// The metric's name.
        pub name: String,
        /// Its verdict.
        #[serde_with(skip_apply)]
        pub phase: AnalysisPhase,
        /// Its verdict decides nothing.
        pub dry_run: bool,
        /// Measurements taken, errors apart.
        pub count: i64,
        /// Those that succeeded.
        pub successful: i64,
        /// Those that failed.
        pub failed: i64,
        /// Those that were inconclusive.
        pub inconclusive: i64,
        /// Attempts that gave an error.
        pub error: i64,
        /// The errors since the last measurement.
        pub consecutive_error: i64,
        /// The successes since the last other outcome.
        pub consecutive_success: i64,
        /// The last ten, or as many as measurementRetention says.
        pub measurements: Vec<Measurement>,
    }

    /// One measurement.
    pub struct Measurement {
        /// Its outcome.
        #[serde_with(skip_apply)]
        pub phase: AnalysisPhase,
        /// What was measured.
        pub value: String,
        /// What went wrong.
        pub message: String,
        /// When it ended.
        pub finished_at: Option<Time>,
        /// What else the server said.
        pub metadata: MeasurementMetadata,
    }

    /// What else the server said.
    pub struct MeasurementMetadata {
        /// Its warnings, such as that some data was out of reach.
        pub warnings: String,
    }
);

impl TemplateRef {
    pub fn kind(&self) -> &'static str {
        if self.cluster_scope { "ClusterAnalysisTemplate" } else { "AnalysisTemplate" }
    }
}

// Declared so that a run's verdict is the maximum of its metrics'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum AnalysisPhase {
    Successful,
    #[default]
    Running,
    Inconclusive,
    Error,
    Failed,
}
