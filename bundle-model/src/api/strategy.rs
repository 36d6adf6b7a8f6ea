//! How a Rollout is updated.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::Value;

use super::{
    Argument, DryRunRule, HeaderRoute, RetentionRule, TemplateRef, TrafficRouting, Unsupported, int_or_string, is_zero,
};

api_structs!(
    /// How to update. It has exactly one key.
    pub struct Strategy {
        /// By canary.
        pub canary: Option<CanaryStrategy>,
        /// By a switch of all traffic at once.
        pub blue_green: Option<BlueGreenStrategy>,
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
        /// In their place: two Services that swap sides at each promotion.
        pub ping_pong: Option<PingPong>,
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
        /// How many former revisions may keep their pods for that delay. Any number if unset.
        pub scale_down_delay_revision_limit: Option<i64>,
        /// For the stable pods, while they are that.
        pub stable_metadata: PodMetadata,
        /// For the canary pods, while they are that.
        pub canary_metadata: PodMetadata,
        /// Keep new pods off the nodes of the stable ones.
        pub anti_affinity: Option<AntiAffinity>,
        /// How long aborted pods stay; 0 keeps them. 30 if unset, or none with dynamicStableScale.
        pub abort_scale_down_delay_seconds: Option<i64>,
        /// An analysis that runs beside the steps.
        pub analysis: Option<AnalysisUse>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Two Services, of which none changes its selector while it has traffic.
    pub struct PingPong {
        /// The one that the first canary gets.
        pub ping_service: String,
        /// The one that is stable at first.
        pub pong_service: String,
    }

    /// A blue-green update.
    pub struct BlueGreenStrategy {
        /// The Service that has the traffic.
        pub active_service: String,
        /// A Service that selects the new pods from the start.
        pub preview_service: String,
        /// How many new pods there are until the promotion. replicas if unset.
        pub preview_replica_count: Option<i64>,
        /// Promote without a person. True if unset.
        pub auto_promotion_enabled: Option<bool>,
        /// How long to wait before doing so.
        pub auto_promotion_seconds: i64,
        /// An analysis that must succeed before the switch.
        pub pre_promotion_analysis: Option<AnalysisUse>,
        /// One that must succeed after it, or the traffic goes back.
        pub post_promotion_analysis: Option<AnalysisUse>,
        /// How many active pods a restart may take away at once. 0 if unset.
        #[schemars(schema_with = "int_or_string")]
        pub max_unavailable: Option<Value>,
        /// How long proxies may take to follow a change. Pods outlive their traffic by this much. 30 if unset.
        pub drain_seconds: Option<i64>,
        /// How long the former stable pods outlive a promotion. 30 if unset.
        pub scale_down_delay_seconds: Option<i64>,
        /// How many former revisions may keep their pods for that delay. Any number if unset.
        pub scale_down_delay_revision_limit: Option<i64>,
        /// For the active pods, while they are that.
        pub active_metadata: PodMetadata,
        /// For the preview pods, while they are that.
        pub preview_metadata: PodMetadata,
        /// Keep new pods off the nodes of the stable ones.
        pub anti_affinity: Option<AntiAffinity>,
        /// How long aborted pods stay; 0 keeps them. 30 if unset.
        pub abort_scale_down_delay_seconds: Option<i64>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Labels and annotations that change without a restart.
    #[derive(Eq, Hash)]
    pub struct PodMetadata {
        /// Labels.
        pub labels: BTreeMap<String, String>,
        /// Annotations.
        pub annotations: BTreeMap<String, String>,
    }

    /// How firmly pods are kept apart. It has exactly one key.
    pub struct AntiAffinity {
        /// Always. Its value is {}.
        pub required_during_scheduling_ignored_during_execution: Option<RequiredAntiAffinity>,
        /// Where there is room.
        pub preferred_during_scheduling_ignored_during_execution: Option<PreferredAntiAffinity>,
    }

    /// Always.
    pub struct RequiredAntiAffinity {}

    /// Where there is room.
    pub struct PreferredAntiAffinity {
        /// From 1 to 100.
        pub weight: i64,
    }

    /// One step. It has exactly one key.
    pub struct CanaryStep {
        /// Give the new version this share.
        pub set_weight: Option<i64>,
        /// Wait.
        pub pause: Option<Pause>,
        /// Size the new version apart from its share.
        pub set_canary_scale: Option<CanaryScale>,
        /// Send some requests to the new version by their headers.
        pub set_header_route: Option<HeaderRoute>,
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

impl Strategy {
    pub fn steps(&self) -> Cow<'_, [CanaryStep]> {
        match (&self.canary, &self.blue_green) {
            (Some(canary), _) => canary.steps.as_slice().into(),
            (None, blue_green) => blue_green.iter().flat_map(BlueGreenStrategy::steps).collect(),
        }
    }

    /// That of the stable side, and that of the canary side.
    pub fn pod_metadata(&self) -> Option<[&PodMetadata; 2]> {
        let of_canary = self.canary.as_ref().map(|it| [&it.stable_metadata, &it.canary_metadata]);
        let both = of_canary.or(self.blue_green.as_ref().map(|it| [&it.active_metadata, &it.preview_metadata]));
        both.filter(|both| !both.iter().copied().all(is_zero))
    }

    pub fn anti_affinity(&self) -> Option<&AntiAffinity> {
        self.canary
            .as_ref()
            .map_or_else(|| self.blue_green.as_ref()?.anti_affinity.as_ref(), |it| it.anti_affinity.as_ref())
    }

    pub fn drain_seconds(&self) -> Option<i64> {
        self.canary.as_ref().map_or_else(|| self.blue_green.as_ref()?.drain_seconds, |canary| canary.drain_seconds)
    }
}

impl BlueGreenStrategy {
    /// A blue-green update is a canary whose weight is 0 for the preview, and then 100.
    fn steps(&self) -> Vec<CanaryStep> {
        let weight = |weight| Some(CanaryStep { set_weight: Some(weight), ..CanaryStep::default() });
        let analysis = |using: &Option<AnalysisUse>| {
            using.is_some().then(|| CanaryStep { analysis: using.clone(), ..CanaryStep::default() })
        };
        let pause = match (self.auto_promotion_enabled, self.auto_promotion_seconds) {
            (Some(false), _) => Some(Pause::default()),
            (_, 0) => None,
            (_, seconds) => Some(Pause { duration: Some(seconds.into()), ..Pause::default() }),
        };
        let pause = pause.is_some().then(|| CanaryStep { pause, ..CanaryStep::default() });
        let (before, after) = (analysis(&self.pre_promotion_analysis), analysis(&self.post_promotion_analysis));
        [weight(0), before, pause, weight(100), after].into_iter().flatten().collect()
    }
}
