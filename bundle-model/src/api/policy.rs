//! The kinds with which an administrator confines the teams of a namespace.
//!
//! Fleet keeps their fields at the top level, with no `spec`. Each `…Kind` exists only to give such a kind its definition.

use kube_core::ObjectMeta;
use kube_derive::{CustomResource, Resource};
use serde::{Deserialize, Serialize};

use super::LabelSelector;

api_structs!(
    /// What the GitRepos, HelmOps and Bundles of a namespace may use.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, crates(kube_core = "::kube_core"))]
    #[kube(kind = "Policy", root = "PolicyKind", plural = "policies", category = "fleet")]
    #[kube(doc = "What the GitRepos, HelmOps and Bundles of a namespace may use.")]
    pub struct PolicyRules {
        /// Nothing may deploy with the agent's own rights.
        pub require_service_account: bool,
        /// The accounts that may be named. Any if unset.
        pub allowed_service_accounts: Vec<String>,
        /// Under requireServiceAccount, still create a bundle's namespace if it is missing.
        pub allow_namespace_creation: bool,
        /// Rules for GitRepos.
        pub git_repo: GitRepoRules,
        /// Rules for HelmOps.
        pub helm_op: HelmOpRules,
    }

    /// Rules for GitRepos.
    pub struct GitRepoRules {
        /// The account of one that names none.
        pub default_service_account: String,
        /// The Git credentials of one that names none.
        pub default_client_secret_name: String,
        /// The Git credentials that may be named. Any if unset.
        pub allowed_client_secret_names: Vec<String>,
        /// Regular expressions for spec.repo. Any URL if unset.
        pub allowed_repo_patterns: Vec<String>,
    }

    /// Rules for HelmOps.
    pub struct HelmOpRules {
        /// The account of one that names none.
        pub default_service_account: String,
        /// The Helm credentials of one that names none.
        pub default_helm_secret_name: String,
        /// The Helm credentials that may be named. Any if unset.
        pub allowed_helm_secret_names: Vec<String>,
        /// Regular expressions for the whole of helm.repo.
        pub allowed_helm_repo_patterns: Vec<String>,
        /// Regular expressions for the whole of helm.chart.
        pub allowed_chart_patterns: Vec<String>,
    }

    /// What the GitRepos of a namespace may use.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, crates(kube_core = "::kube_core"))]
    #[kube(kind = "GitRepoRestriction", root = "RestrictionKind", category = "fleet")]
    #[kube(doc = "What the GitRepos of a namespace may use. It applies together with any Policy.")]
    pub struct RestrictionRules {
        #[serde(flatten)]
        #[serde_with(skip_apply)]
        pub git_repo: GitRepoRules,
        /// The accounts that may be named. Any if unset.
        pub allowed_service_accounts: Vec<String>,
        /// The values that targetNamespace may have. It must then be set.
        pub allowed_target_namespaces: Vec<String>,
        /// The labels that the target namespace must have, in each cluster.
        pub allowed_target_namespace_selector: Option<LabelSelector>,
    }

    /// Which Bundles of a namespace may target the Clusters of which others.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, crates(kube_core = "::kube_core"))]
    #[kube(kind = "BundleNamespaceMapping", root = "MappingKind", category = "fleet")]
    #[kube(doc = "Lets the Bundles of a namespace target the Clusters of others.")]
    pub struct MappingRules {
        /// Labels of Bundles. An empty selector matches all, and none matches none.
        pub bundle_selector: Option<LabelSelector>,
        /// Labels of the namespaces that have the Clusters.
        pub namespace_selector: Option<LabelSelector>,
    }

    /// What a Policy or a GitRepoRestriction demands of a bundle's namespace.
    pub struct NamespaceRules {
        /// It is not created.
        pub must_exist: bool,
        /// It must exist, and match each of these.
        pub selectors: Vec<LabelSelector>,
    }
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Resource)]
#[resource(inherit = PolicyKind, crates(kube_core = "::kube_core"))]
pub struct Policy {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub rules: PolicyRules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Resource)]
#[resource(inherit = RestrictionKind, crates(kube_core = "::kube_core"))]
pub struct GitRepoRestriction {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub rules: RestrictionRules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Resource)]
#[resource(inherit = MappingKind, crates(kube_core = "::kube_core"))]
pub struct BundleNamespaceMapping {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub rules: MappingRules,
}
