use kube_core::ResourceExt;
use kube_derive::CustomResource;
use serde_json::{Map, Value};

use super::{
    BundleState, Condition, ConditionType, LabelSelector, ResourceCounts, RetainedResource, SourceKind, Summary,
    free_form_map, keys,
};

api_structs!(
    /// Settings for one cluster.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, category = "fleet")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "Cluster", status = "ClusterStatus", doc = "A cluster that bundles are deployed to.")]
    #[kube(
        printcolumn = r#"{"name":"Bundles-Ready","type":"string","jsonPath":".status.display.readyBundles"}"#,
        printcolumn = r#"{"name":"Last-Seen","type":"string","jsonPath":".status.agent.lastSeen"}"#,
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
    )]
    pub struct ClusterSpec {
        /// Stage new versions without deploying them.
        pub paused: bool,
        /// The identity under which Fleet's agent registers.
        #[serde(rename = "clientID")]
        pub client_id: String,
        /// The Secret with which Fleet installs its agent.
        pub kube_config_secret: String,
        /// The namespace in which Fleet installs its agent.
        pub agent_namespace: String,
        /// Values for templates in fleet.yaml.
        #[schemars(schema_with = "free_form_map")]
        pub template_values: Map<String, Value>,
    }

    /// How the cluster's deployments fare.
    pub struct ClusterStatus {
        /// The namespace of its BundleDeployments.
        pub namespace: String,
        /// The agent's heartbeat.
        pub agent: AgentStatus,
        /// Ready, Supported and Retained, and Connected for a cluster that has joined a hub.
        pub conditions: Vec<Condition>,
        /// Its BundleDeployments, counted by state.
        #[serde_with(skip_apply)]
        pub summary: Summary,
        /// Its objects, counted by state.
        #[serde_with(skip_apply)]
        pub resource_counts: ResourceCounts,
        /// The bundles that have been removed, and whose objects are still retained.
        pub removed_bundles: Vec<RetainingBundle>,
        /// GitRepos whose bundles are all Ready here.
        #[serde_with(skip_apply)]
        pub ready_git_repos: i64,
        /// GitRepos that deploy here.
        #[serde_with(skip_apply)]
        pub desired_ready_git_repos: i64,
        /// HelmOps that are Ready here.
        pub ready_helm_ops: i64,
        /// HelmOps that deploy here.
        pub desired_ready_helm_ops: i64,
        /// Texts for tables.
        pub display: ClusterDisplay,
    }

    /// What one bundle retains in one cluster.
    #[derive(Eq)]
    pub struct RetainingBundle {
        /// The bundle.
        pub name: String,
        /// Its GitRepo.
        pub repo: String,
        /// The namespace of its Bundle, once that has been removed.
        pub workspace: String,
        /// The first ten objects.
        pub retained: Vec<RetainedResource>,
        /// How many there are in all.
        pub retained_count: i64,
    }

    /// The agent's heartbeat.
    pub struct AgentStatus {
        /// When the agent last checked in.
        pub last_seen: String,
        /// The namespace in which it runs.
        pub namespace: String,
    }

    /// Texts for tables.
    pub struct ClusterDisplay {
        /// Ready bundles out of all, as n/m.
        pub ready_bundles: String,
        /// The worst state of any bundle.
        pub state: Option<BundleState>,
    }

    /// The members of the group.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, category = "fleet")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "ClusterGroup", status = "ClusterGroupStatus", doc = "Clusters that are targeted together.")]
    #[kube(
        printcolumn = r#"{"name":"Clusters-Ready","type":"string","jsonPath":".status.display.readyClusters"}"#,
        printcolumn = r#"{"name":"Bundles-Ready","type":"string","jsonPath":".status.display.readyBundles"}"#,
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
    )]
    pub struct ClusterGroupSpec {
        /// Labels of Clusters in the same namespace.
        pub selector: Option<LabelSelector>,
    }

    /// How the members fare.
    pub struct ClusterGroupStatus {
        /// Ready.
        pub conditions: Vec<Condition>,
        /// How many Clusters it has.
        #[serde_with(skip_apply)]
        pub cluster_count: i64,
        /// How many of them are not Ready.
        #[serde_with(skip_apply)]
        pub non_ready_cluster_count: i64,
        /// The first ten of those, by name.
        pub non_ready_clusters: Vec<String>,
        /// Their BundleDeployments, counted by state.
        #[serde_with(skip_apply)]
        pub summary: Summary,
        /// Their objects, counted by state.
        #[serde_with(skip_apply)]
        pub resource_counts: ResourceCounts,
        /// Texts for tables.
        pub display: ClusterGroupDisplay,
    }

    /// Texts for tables.
    pub struct ClusterGroupDisplay {
        /// Ready clusters out of all, as n/m.
        pub ready_clusters: String,
        /// Ready BundleDeployments out of all, as n/m.
        pub ready_bundles: String,
        /// The worst state in any cluster.
        pub state: Option<BundleState>,
    }
);

impl Cluster {
    pub fn is_joined(&self) -> bool {
        self.annotations().contains_key(keys::JOINED)
    }

    /// Whether every bundle is to be removed from it.
    pub fn is_draining(&self) -> bool {
        self.annotations().contains_key(keys::DRAINING)
    }

    /// Whether an agent has been set up for it, here or elsewhere.
    pub fn has_agent(&self) -> bool {
        self.is_joined() || self.status.as_ref().is_some_and(|status| !status.agent.last_seen.is_empty())
    }

    /// Whether its status says that its agent has stopped sending heartbeats.
    pub fn is_silent(&self) -> bool {
        self.status.as_ref().is_some_and(|status| ConditionType::Connected.false_message(&status.conditions).is_some())
    }
}

impl Cluster {
    /// What the removed bundles of one namespace retain here. One that names no namespace is from the Cluster's own.
    pub fn removed_from(&self, workspace: &str) -> impl Iterator<Item = &RetainingBundle> {
        let own = self.metadata.namespace.as_deref().unwrap_or_default();
        let all = self.removed_bundles().iter();
        all.filter(move |it| workspace == if it.workspace.is_empty() { own } else { &it.workspace })
    }

    /// Whether a Bundle that is mapped here would inherit what another namespace's of that name retains.
    pub fn retains_for_another(&self, workspace: &str, bundle: &str) -> bool {
        self.metadata.namespace.as_deref() != Some(workspace)
            && self.removed_bundles().iter().any(|it| it.name == bundle)
            && self.removed_from(workspace).all(|it| it.name != bundle)
    }
}

impl ClusterGroup {
    pub fn contains(&self, cluster: &Cluster) -> bool {
        let is_beside = self.metadata.namespace.is_none() || self.metadata.namespace == cluster.metadata.namespace;
        is_beside && self.spec.selector.as_ref().is_some_and(|selector| selector.matches(cluster.labels()))
    }

    /// The group `default`. It takes every Cluster, so that no relabelling can uninstall the GitRepos that name no target.
    pub fn everyone(workspace: &str) -> Self {
        let mut group = Self::new("default", ClusterGroupSpec { selector: Some(LabelSelector::default()) });
        group.metadata.namespace = Some(workspace.into());
        group
    }
}

impl RetainingBundle {
    /// A HelmOp's one bundle has its name, and no GitRepo.
    pub fn is_from(&self, kind: SourceKind, name: &str) -> bool {
        match kind {
            SourceKind::GitRepo => self.repo == name,
            SourceKind::HelmOp => self.repo.is_empty() && self.name == name,
        }
    }
}
