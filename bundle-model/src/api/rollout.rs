use std::collections::BTreeMap;

use kube_derive::CustomResource;
use serde_json::{Map, Value};

use super::{Argument, LabelSelector, RolloutStatus, Time, free_form_map, int_or_string};

/// The fields of Argo's API that Ballast lacks. The schema keeps them, so that they can be refused by name.
pub type Unsupported = BTreeMap<String, Value>;

api_structs!(
    /// Pods, and how a new version of them takes over.
    #[derive(CustomResource)]
    #[kube(group = "ballast.dev", version = "v1alpha1", category = "ballast")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "Rollout", namespaced, status = "RolloutStatus", doc = "A workload that is updated by canary.")]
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
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Names a template.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct TemplateRef {
        /// Its name.
        pub template_name: String,
        /// It is a ClusterAnalysisTemplate.
        pub cluster_scope: bool,
    }

    /// The route that splits traffic. It has exactly one router.
    pub struct TrafficRouting {
        /// A Gateway API route.
        #[serde(rename = "gatewayAPI")]
        pub gateway_api: Option<GatewayRouting>,
        /// An Istio route.
        pub istio: Option<IstioRouting>,
        /// Argo's spelling of gatewayAPI, under the key argoproj-labs/gatewayAPI.
        pub plugins: BTreeMap<String, GatewayRouting>,
        /// The weight of all traffic. 100 if unset.
        pub max_traffic_weight: Option<i64>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A Gateway API route.
    pub struct GatewayRouting {
        /// The HTTPRoute's name.
        pub http_route: String,
        /// Its namespace, which must be the Rollout's.
        pub namespace: String,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// An Istio route.
    pub struct IstioRouting {
        /// The VirtualService.
        pub virtual_service: VirtualServiceRef,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Names a VirtualService.
    pub struct VirtualServiceRef {
        /// Its name.
        pub name: String,
        /// Its HTTP routes to steer. If unset, all that have the stable Service.
        pub routes: Vec<String>,
        #[serde(flatten)]
        pub other: Unsupported,
    }
);

impl TemplateRef {
    pub fn kind(&self) -> &'static str {
        if self.cluster_scope { "ClusterAnalysisTemplate" } else { "AnalysisTemplate" }
    }
}
