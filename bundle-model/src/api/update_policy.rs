//! The keys of fleet.yaml that make a Rollout of a Deployment.

use super::{BlueGreenStrategy, CanaryStrategy, RollbackWindow, RunHistory, Time};

api_structs!(
    /// Makes a Deployment of the bundle a canary.
    pub struct CanaryPolicy {
        /// The Deployment's name.
        pub deployment: String,
        /// ConfigMaps and Secrets whose change is no new revision, by name.
        pub exclude_from_revision: Vec<String>,
        #[serde(flatten)]
        pub settings: RolloutSettings,
        #[serde(flatten)]
        pub strategy: CanaryStrategy,
    }

    /// Has a Deployment of the bundle updated blue-green.
    pub struct BlueGreenPolicy {
        /// The Deployment's name.
        pub deployment: String,
        /// ConfigMaps and Secrets whose change is no new revision, by name.
        pub exclude_from_revision: Vec<String>,
        #[serde(flatten)]
        pub settings: RolloutSettings,
        #[serde(flatten)]
        pub strategy: BlueGreenStrategy,
    }

    /// Fields of the Rollout's spec. One that a Deployment has too is the Deployment's if unset.
    pub struct RolloutSettings {
        /// How long a pod must be ready to count as available.
        pub min_ready_seconds: Option<i64>,
        /// Hold an update where it is.
        pub paused: Option<bool>,
        /// How many old ReplicaSets to keep.
        pub revision_history_limit: Option<i64>,
        /// The longest time without progress.
        pub progress_deadline_seconds: Option<i64>,
        /// Abort an update that passes its deadline. True if unset.
        pub progress_deadline_abort: Option<bool>,
        /// When a return to an earlier revision skips the steps.
        pub rollback_window: Option<RollbackWindow>,
        /// Replace the pods that were created before this time.
        pub restart_at: Option<Time>,
        /// How many finished AnalysisRuns to keep: the Rollout's spec.analysis.
        pub analysis_history: Option<RunHistory>,
    }
);
