use itertools::Itertools;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    BundleState, ClusterMatch, ClusterTarget, Condition, Gate, LabelSelector, Options, Summary, Time, int_or_string,
    keys,
};
use crate::digest::sha256_hex;

api_structs!(
    /// Files, options and targets.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, category = "fleet")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "Bundle", status = "BundleStatus", doc = "Files that are deployed together.")]
    #[kube(
        printcolumn = r#"{"name":"BundleDeployments-Ready","type":"string","jsonPath":".status.display.readyClusters"}"#,
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
    )]
    pub struct BundleSpec {
        #[serde(flatten)]
        pub options: Options,
        /// The name of the stored files. They live in Secrets beside the Bundle.
        pub contents_id: String,
        /// The name of the stored Helm values, which are then absent here. They too live in Secrets.
        pub values_hash: String,
        /// The files themselves, for a Bundle written by hand.
        pub resources: Vec<BundleResource>,
        /// Stage new versions without deploying them.
        pub paused: bool,
        /// How a new version spreads across clusters.
        pub rollout_strategy: Option<RolloutStrategy>,
        /// Bundles to wait for.
        pub depends_on: Vec<BundleRef>,
        /// Clusters, each with options of its own.
        pub targets: Vec<BundleTarget>,
        /// If set, only clusters that also match one of these are deployed to.
        pub target_restrictions: Vec<ClusterTarget>,
        /// Whether a cluster takes the first matching target or all of them.
        pub target_customization_mode: CustomizationMode,
    }

    /// A file.
    pub struct BundleResource {
        /// Its path in the bundle.
        pub name: String,
        /// Its content.
        pub content: String,
        /// Empty, base64 or base64+gz.
        pub encoding: String,
    }

    /// Options for some clusters.
    pub struct BundleTarget {
        /// A name for people.
        pub name: String,
        #[serde(flatten)]
        pub clusters: ClusterMatch,
        #[serde(flatten)]
        pub options: Options,
        /// Skip these clusters.
        pub do_not_deploy: bool,
    }

    /// Other bundles.
    pub struct BundleRef {
        /// A bundle's name.
        pub name: String,
        /// Labels of bundles.
        pub selector: Option<LabelSelector>,
        /// The states that count as done. If unset, Ready, or Modified with no object missing.
        pub accepted_states: Vec<BundleState>,
    }

    /// How a new version spreads across clusters.
    pub struct RolloutStrategy {
        /// How many clusters may be unavailable at once, as a number or percentage.
        #[schemars(schema_with = "int_or_string")]
        pub max_unavailable: Option<Value>,
        /// How many partitions may be unfinished when a later one starts.
        #[schemars(schema_with = "int_or_string")]
        pub max_unavailable_partitions: Option<Value>,
        /// The size of automatic partitions.
        #[schemars(schema_with = "int_or_string")]
        pub auto_partition_size: Option<Value>,
        /// How many clusters it takes to partition automatically.
        pub auto_partition_threshold: Option<i64>,
        /// How many BundleDeployments to create in one pass.
        pub max_new: Option<i64>,
        /// Partitions, in order.
        pub partitions: Vec<Partition>,
    }

    /// Clusters that are updated together.
    pub struct Partition {
        /// A name for people.
        pub name: String,
        #[serde(flatten)]
        pub clusters: ClusterMatch,
        /// How many of them may be unavailable at once.
        #[schemars(schema_with = "int_or_string")]
        pub max_unavailable: Option<Value>,
        /// How long they must stay Ready before the next partition starts, such as 30m.
        pub soak: String,
        /// With manual, the next partition waits for `ballast approve`.
        pub approval: Approval,
    }

    /// How the bundle's deployments fare.
    pub struct BundleStatus {
        /// The generation of the spec that has been handed to the clusters.
        #[serde_with(skip_apply)]
        pub observed_generation: i64,
        /// Ready; Held, Retained and Supported when they have something to say.
        pub conditions: Vec<Condition>,
        /// Its BundleDeployments, counted by state.
        #[serde_with(skip_apply)]
        pub summary: Summary,
        /// Clusters that are being updated or are not ready.
        #[serde_with(skip_apply)]
        pub unavailable: i64,
        /// How many may be.
        #[serde_with(skip_apply)]
        pub max_unavailable: i64,
        /// Partitions that are not yet Ready at the newest version.
        #[serde_with(skip_apply)]
        pub unavailable_partitions: i64,
        /// How many may be.
        #[serde_with(skip_apply)]
        pub max_unavailable_partitions: i64,
        /// The partitions of the rolloutStrategy, in order.
        pub partitions: Vec<PartitionStatus>,
        /// What an approval must name. It is set if a partition has a soak or an approval.
        pub version: String,
        /// The first ten gates that keep the newest version from a cluster whose turn it is.
        pub gates: Vec<Gate>,
        /// Texts for tables.
        pub display: BundleDisplay,
    }

    /// How one partition fares.
    pub struct PartitionStatus {
        /// Its name.
        pub name: String,
        /// How many clusters it has.
        pub count: i64,
        /// How many of them may be unavailable.
        pub max_unavailable: i64,
        /// How many are.
        pub unavailable: i64,
        /// Since when all have been Ready at this version, if it has a soak.
        pub finished_at: Option<Time>,
        /// Its clusters, counted by state.
        #[serde_with(skip_apply)]
        pub summary: Summary,
    }

    /// Texts for tables.
    pub struct BundleDisplay {
        /// Ready clusters out of all, as n/m.
        pub ready_clusters: String,
        /// The worst state in any cluster.
        pub state: Option<BundleState>,
    }
);

impl Bundle {
    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The namespace and name of each stored content that it refers to. What nothing refers to is garbage collected.
    pub fn contents(&self) -> [(&str, &str); 2] {
        let workspace = self.metadata.namespace.as_deref().unwrap_or_default();
        [(workspace, &self.spec.contents_id), (workspace, &self.spec.values_hash)]
    }

    /// The Intervention that has rolled it back.
    pub fn rollback(&self) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(keys::ROLLBACK).map(String::as_str)
    }

    /// The partitions that its `rolloutStrategy` lists, in order.
    pub fn partitions(&self) -> &[Partition] {
        self.spec.rollout_strategy.as_ref().map_or(&[], |strategy| &strategy.partitions)
    }

    /// A digest of the names and specs of those Bundles that are not deleted. A pause does not change it.
    pub fn digest_of<'a>(bundles: impl IntoIterator<Item = &'a Self>) -> String {
        let live = bundles.into_iter().filter(|bundle| !bundle.is_deleted());
        let specs = live.map(|bundle| (&bundle.metadata.name, BundleSpec { paused: false, ..bundle.spec.clone() }));
        sha256_hex(json!(specs.sorted_by_key(|(name, _)| *name).collect_vec()).to_string())
    }

    /// Stands for what it deploys, and where. A pause or another `rolloutStrategy` does not change it.
    pub fn version(&self) -> String {
        let spec = BundleSpec { paused: false, rollout_strategy: None, ..self.spec.clone() };
        format!("{:.10}", sha256_hex(json!(spec).to_string()))
    }

    /// Whether the BundleDeployments reflect this generation of the spec, or no longer need to.
    pub fn is_propagated(&self) -> bool {
        self.is_deleted() || self.status.as_ref().map(|status| status.observed_generation) == self.metadata.generation
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CustomizationMode {
    #[default]
    FirstMatch,
    AllMatches,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    #[default]
    Automatic,
    Manual,
}

impl Partition {
    pub fn has_gate(&self) -> bool {
        !self.soak.is_empty() || self.approval == Approval::Manual
    }
}
