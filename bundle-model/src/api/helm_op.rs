use std::collections::BTreeMap;

use itertools::Itertools;
use kube_derive::CustomResource;

use super::{
    BundleRef, BundleTarget, ClusterTarget, CustomizationMode, HelmOptions, Options, RolloutStrategy, SourceStatus,
    Verify,
};
use crate::text::some_of;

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

impl HelmOpSpec {
    /// Says so if some clusters do not run the version that the status names.
    pub fn note_on_targets(&self) -> Option<String> {
        // The rest of a URL may have a credential.
        let name = |helm: &HelmOptions| {
            format!("{} {}", crate::path::split(helm.chart.split('?').next().unwrap_or_default()).1, helm.version)
                .trim()
                .to_owned()
        };
        let named = self.targets.iter().map(|target| name(&target.options.helm)).filter(|text| !text.is_empty());
        Some(some_of(named.unique(), ", "))
            .filter(|it| !it.is_empty())
            .map(|it| format!("some targets have {it} instead"))
    }
}
