use std::collections::BTreeMap;

use kube_derive::CustomResource;

use super::{
    BundleRef, BundleTarget, ClusterTarget, CustomizationMode, Options, RolloutStrategy, SourceStatus, Verify,
};

api_structs!(
    /// A chart to follow, and where and how to deploy it.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, category = "fleet")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "HelmOp", status = "SourceStatus", doc = "A Helm chart to deploy, with no Git repository.")]
    #[kube(
        printcolumn = r#"{"name":"Repo","type":"string","jsonPath":".spec.helm.repo"}"#,
        printcolumn = r#"{"name":"Chart","type":"string","jsonPath":".spec.helm.chart"}"#,
        printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version"}"#,
        printcolumn = r#"{"name":"BundleDeployments-Ready","type":"string","jsonPath":".status.display.readyBundleDeployments"}"#,
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
    )]
    pub struct HelmOpSpec {
        #[serde(flatten)]
        #[serde_with(skip_apply)]
        pub options: Options,
        /// Labels for the Bundle.
        pub labels: BTreeMap<String, String>,
        /// How often to look for a newer version in the range, such as 5m. If unset, only when this spec changes.
        pub polling_interval: String,
        /// The Secret with credentials for the chart's server.
        pub helm_secret_name: String,
        /// Do not verify that server's certificate.
        #[serde(rename = "insecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        /// Deploy only a chart that one of some cosign keys has signed.
        pub verify: Option<Verify>,
        /// Stage new versions without deploying them.
        pub paused: bool,
        /// How a new version spreads across clusters.
        pub rollout_strategy: Option<RolloutStrategy>,
        /// Bundles to wait for.
        pub depends_on: Vec<BundleRef>,
        /// Clusters, each with options of its own. The ClusterGroup named default if unset.
        pub targets: Vec<BundleTarget>,
        /// If set, only clusters that also match one of these are deployed to.
        pub target_restrictions: Vec<ClusterTarget>,
        /// Whether a cluster takes the first matching target or all of them.
        pub target_customization_mode: CustomizationMode,
    }
);
