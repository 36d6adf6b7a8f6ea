use kube_core::ResourceExt;
use kube_derive::CustomResource;
use serde::{Deserialize, Serialize};

use super::{
    BundleRef, BundleState, Condition, ConditionStatus, ConditionType, CorrectDrift, DeployedResource, Gate,
    GateReason, ModifiedStatus, NonReadyStatus, Options, ResourceCounts, RetainedResource, RolloutCommand, Source,
    SourceKind, keys,
};
use crate::cause::Cause;

api_structs!(
    /// What should run in one cluster.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, category = "fleet")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "BundleDeployment", status = "BundleDeploymentStatus", doc = "A Bundle in one cluster.")]
    #[kube(
        printcolumn = r#"{"name":"Deployed","type":"string","jsonPath":".status.display.deployed"}"#,
        printcolumn = r#"{"name":"Monitored","type":"string","jsonPath":".status.display.monitored"}"#,
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
    )]
    pub struct BundleDeploymentSpec {
        /// The version that should run: the content's name and a hash of the options.
        #[serde(rename = "deploymentID")]
        pub deployment_id: String,
        /// Its options.
        pub options: Options,
        /// The generation of this spec at which deploymentID last changed. An older status is of another version.
        pub deployment_generation: i64,
        /// If set, that version's Helm values are in the Secret of this name, and this is their SHA-256.
        pub values_hash: String,
        /// The newest version.
        #[serde(rename = "stagedDeploymentID")]
        pub staged_deployment_id: String,
        /// Its options.
        pub staged_options: Options,
        /// Write nothing to the bundle's objects.
        pub paused: bool,
        /// Why it is paused, and until when.
        pub gate: Option<Gate>,
        /// The Intervention that rolled it back to this version, which therefore skips dependsOn and canary steps.
        pub rollback: String,
        /// What its namespace must be like.
        pub namespace_rules: super::NamespaceRules,
        /// Bundles to wait for.
        pub depends_on: Vec<BundleRef>,
        /// Whether to undo changes made in the cluster.
        pub correct_drift: Option<CorrectDrift>,
    }

    /// How the cluster differs from Git.
    #[expect(clippy::struct_excessive_bools, reason = "Fleet's API")]
    pub struct BundleDeploymentStatus {
        /// The generation of the spec that this status describes.
        pub observed_generation: i64,
        /// Installed, Deployed, Ready and Monitored; Supported, Exclusive and Retained when they have something to say.
        pub conditions: Vec<Condition>,
        /// The version that was last applied in full.
        #[serde(rename = "appliedDeploymentID")]
        pub applied_deployment_id: String,
        /// Namespace, release name and revision, as namespace/name:revision.
        pub release: String,
        /// No object is in a state other than ready.
        pub ready: bool,
        /// No object is modified, missing or extra.
        pub non_modified: bool,
        /// The first ten objects that are not ready.
        pub non_ready_status: Vec<NonReadyStatus>,
        /// The first ten objects that are modified, missing or extra.
        pub modified_status: Vec<ModifiedStatus>,
        /// The first canary that was aborted, and why. It halts a staged release.
        pub aborted_canary: String,
        /// One of the two lists was cut.
        pub incomplete_state: bool,
        /// The deployed objects, as far as a byte budget allows.
        pub resources: Vec<DeployedResource>,
        /// How many objects the budget left out of resources.
        pub omitted_resources: i64,
        /// The first ten objects that have left Git and are retained.
        pub retained: Vec<RetainedResource>,
        /// How many there are in all.
        pub retained_count: i64,
        /// The render read a Secret, so its values and what others say of them are withheld.
        pub sensitive: bool,
        /// The last request of `ballast repair` that has been carried out.
        pub last_repair: String,
        /// The last ten commands that people gave its Rollouts.
        pub rollout_commands: Vec<RolloutCommand>,
        /// Every object, counted by state.
        #[serde_with(skip_apply)]
        pub resource_counts: ResourceCounts,
        /// Texts for tables.
        pub display: BundleDeploymentDisplay,
        /// The forceSyncGeneration that was last applied.
        pub sync_generation: Option<i64>,
    }

    /// Texts for tables.
    pub struct BundleDeploymentDisplay {
        /// The status of the Deployed condition, or its error.
        pub deployed: String,
        /// The status of the Monitored condition, or its error.
        pub monitored: String,
        /// The state in one word.
        pub state: Option<BundleState>,
    }
);

/// The stated reason for deleting a Bundle or BundleDeployment. Without one, no object is touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeletionReason {
    /// The bundle has left Git, or no longer targets the cluster.
    Removed,
    /// The GitRepo is being deleted, and every sibling with it.
    WholeRepo,
    /// The same, and it has `deleteData`, which may never have reached its bundles.
    WholeRepoAndData,
    /// The objects are to stay.
    Keep,
    /// The bundle is back in Git. The BundleDeployment that replaces this one takes over its inventory.
    Returning,
}

impl DeletionReason {
    pub fn of(object: &impl ResourceExt) -> Option<Self> {
        serde_json::from_value(object.annotations().get(keys::DELETION_REASON)?.as_str().into()).ok()
    }

    /// The value of the annotation.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn of_source(source: &dyn Source) -> Self {
        match (source.settings().keep_resources, source.settings().delete_data) {
            (true, _) => Self::Keep,
            (false, true) => Self::WholeRepoAndData,
            (false, false) => Self::WholeRepo,
        }
    }

    pub fn is_of_whole_repo(self) -> bool {
        matches!(self, Self::WholeRepo | Self::WholeRepoAndData)
    }
}

impl BundleDeploymentSpec {
    /// What keeps the bundle's objects as they are, if anything does.
    pub fn closed_gate(&self) -> Option<Gate> {
        let unexplained = || Gate::new(GateReason::Paused, "the bundle is paused", None);
        self.paused.then(|| self.gate.clone().unwrap_or_else(unexplained))
    }

    pub fn set_gate(&mut self, gate: Option<Gate>) {
        (self.paused, self.gate) = (gate.is_some(), gate);
    }
}

impl BundleDeployment {
    pub fn blank(namespace: &str, name: &str) -> Self {
        let mut blank = Self::new(name, BundleDeploymentSpec::default());
        blank.metadata.namespace = Some(namespace.into());
        blank.metadata.finalizers = Some(vec![keys::BUNDLE_DEPLOYMENT_FINALIZER.into()]);
        blank
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether it was deleted in order to take the bundle out of the cluster.
    pub fn is_being_removed(&self) -> bool {
        self.is_deleted() && DeletionReason::of(self).is_some_and(|reason| reason != DeletionReason::Returning)
    }

    /// Whether it was deleted for no such reason, as by hand. The deploy controller must then leave its objects,
    /// inventory and finalizer alone; the controller that wrote it puts a new one in its place.
    pub fn is_being_replaced(&self) -> bool {
        self.is_deleted() && !self.is_being_removed()
    }

    /// Its status, unless that describes an older spec.
    pub fn current_status(&self) -> Option<&BundleDeploymentStatus> {
        self.status.as_ref().filter(|status| Some(status.observed_generation) == self.metadata.generation)
    }

    /// Whether the status is of the version that should run, whatever has been staged since.
    pub fn reports_its_version(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.observed_generation >= self.spec.deployment_generation)
    }

    /// The value of a label, or the empty string.
    pub fn label(&self, key: &str) -> &str {
        self.labels().get(key).map_or("", String::as_str)
    }

    /// Whether its objects stay when it is deleted. Its own options may be older than the Bundle's.
    pub fn keeps_resources(&self) -> bool {
        DeletionReason::of(self) == Some(DeletionReason::Keep)
            || self.spec.options.keep_resources
            || self.spec.staged_options.keep_resources
    }

    pub fn skips_delete_hooks(&self) -> bool {
        self.keeps_resources() || self.annotations().contains_key(keys::SKIP_HOOKS)
    }

    /// Whether the release namespace is to be deleted with it now.
    pub fn deletes_namespace(&self) -> bool {
        self.spec.options.delete_namespace
            && DeletionReason::of(self).is_some_and(DeletionReason::is_of_whole_repo)
            && !self.keeps_resources()
    }

    /// Its Bundle no longer targets the cluster, and a gate keeps it there.
    pub fn has_removal_staged(&self) -> bool {
        self.spec.paused && self.spec.staged_deployment_id.is_empty()
    }

    /// The namespace and name of the stored content of its running and staged version, which its Bundle may no longer name.
    pub fn contents(&self) -> [(&str, &str); 2] {
        [&self.spec.deployment_id, &self.spec.staged_deployment_id]
            .map(|id| (self.label(keys::BUNDLE_NAMESPACE), content_name(id)))
    }

    /// Whether its render read a Secret. Until it has a status, that is not known.
    pub fn may_be_sensitive(&self) -> bool {
        self.status.as_ref().is_none_or(|status| status.sensitive)
    }

    pub fn corrects_drift(&self) -> bool {
        !self.spec.paused && self.spec.correct_drift.as_ref().is_some_and(|correct| correct.enabled)
    }

    /// The kind and name of its source.
    pub fn source(&self) -> Option<(SourceKind, &str)> {
        SourceKind::of(self.labels())
    }

    /// `<namespace>/<name>` of the Cluster.
    pub fn cluster_id(&self) -> String {
        format!("{}/{}", self.label(keys::CLUSTER_NAMESPACE), self.label(keys::CLUSTER))
    }
}

impl BundleDeploymentStatus {
    /// Why it could not be deployed.
    pub fn deploy_failure(&self) -> Option<Cause> {
        ConditionType::Deployed.cause_if(ConditionStatus::False, &self.conditions)
    }

    /// The first listed object that has failed.
    pub fn failed_object(&self) -> Option<&NonReadyStatus> {
        self.non_ready_status.iter().find(|object| object.summary.error)
    }
}

/// The name of the stored files that a deployment ID refers to.
pub fn content_name(deployment_id: &str) -> &str {
    deployment_id.split(':').next().unwrap_or_default()
}
