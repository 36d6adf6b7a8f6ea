//! How a Rollout is updated.

use serde_json::Value;

use super::{Argument, DryRunRule, RetentionRule, TemplateRef, TrafficRouting, Unsupported, int_or_string};

api_structs!(
    /// How to update.
    pub struct Strategy {
        /// By canary.
        pub canary: Option<CanaryStrategy>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A canary.
    pub struct CanaryStrategy {
        /// What to do, in order. After the last, the new version takes everything.
        pub steps: Vec<CanaryStep>,
        /// The Service that selects the stable pods.
        pub stable_service: String,
        /// The Service that selects the new pods.
        pub canary_service: String,
        /// The route that splits traffic between the two. Without one, the pod counts split it.
        pub traffic_routing: Option<TrafficRouting>,
        /// Without a route: how many pods there may be above replicas. 25% if unset.
        #[schemars(schema_with = "int_or_string")]
        pub max_surge: Option<Value>,
        /// Without a route: how many pods may be unavailable. 25% if unset.
        #[schemars(schema_with = "int_or_string")]
        pub max_unavailable: Option<Value>,
        /// Shrink the stable side as it loses traffic.
        pub dynamic_stable_scale: bool,
        /// The fewest pods of a side that has any.
        pub min_pods_per_replica_set: Option<i64>,
        /// How long proxies may take to follow a change. Pods outlive their traffic by this much. 30 if unset.
        pub drain_seconds: Option<i64>,
        /// How long the former stable pods outlive a promotion. 30 if unset.
        pub scale_down_delay_seconds: Option<i64>,
        /// How long aborted pods stay; 0 keeps them. 30 if unset, or none with dynamicStableScale.
        pub abort_scale_down_delay_seconds: Option<i64>,
        /// An analysis that runs beside the steps.
        pub analysis: Option<AnalysisUse>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Makes a Deployment of the bundle a canary.
    pub struct CanaryPolicy {
        /// The Deployment's name.
        pub deployment: String,
        #[serde(flatten)]
        pub strategy: CanaryStrategy,
    }

    /// One step. It has exactly one key.
    pub struct CanaryStep {
        /// Give the new version this share.
        pub set_weight: Option<i64>,
        /// Wait.
        pub pause: Option<Pause>,
        /// Size the new version apart from its share.
        pub set_canary_scale: Option<CanaryScale>,
        /// Go on only if this analysis succeeds.
        pub analysis: Option<AnalysisUse>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A wait.
    pub struct Pause {
        /// Seconds, or a duration such as 10m. Until promoted, if unset.
        #[schemars(schema_with = "int_or_string")]
        pub duration: Option<Value>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// The size of the new version. It has exactly one key.
    pub struct CanaryScale {
        /// This many pods.
        pub replicas: Option<i64>,
        /// The pods that this share needs.
        pub weight: Option<i64>,
        /// Follow the share again.
        pub match_traffic_weight: bool,
    }

    /// Templates to run together.
    pub struct AnalysisUse {
        /// The templates.
        pub templates: Vec<TemplateRef>,
        /// Values for their arguments.
        pub args: Vec<Argument>,
        /// In the background: the step at which to start.
        pub starting_step: i64,
        /// Metrics that are measured, and decide nothing.
        pub dry_run: Vec<DryRunRule>,
        /// Metrics of which another number of measurements than ten is kept.
        pub measurement_retention: Vec<RetentionRule>,
        #[serde(flatten)]
        pub other: Unsupported,
    }
);
