use std::collections::BTreeMap;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterTarget, Condition, ConditionStatus, ConditionType, CorrectDrift, ResourceCounts, Summary};

api_structs!(
    /// What to fetch, and where to deploy it.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, category = "fleet")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "GitRepo", status = "GitRepoStatus", doc = "A Git repository to deploy.")]
    #[kube(
        printcolumn = r#"{"name":"Repo","type":"string","jsonPath":".spec.repo"}"#,
        printcolumn = r#"{"name":"Commit","type":"string","jsonPath":".status.commit"}"#,
        printcolumn = r#"{"name":"BundleDeployments-Ready","type":"string","jsonPath":".status.display.readyBundleDeployments"}"#,
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
    )]
    #[expect(clippy::struct_excessive_bools, reason = "Fleet's API")]
    pub struct GitRepoSpec {
        /// The URL of a Git repository, or of a repository of OCI artifacts.
        pub repo: String,
        /// The branch to follow. The remote's default branch if unset.
        pub branch: String,
        /// A tag, a commit or an artifact's digest to deploy instead of a branch.
        pub revision: String,
        /// A range of versions, such as 1.x. The highest tag in it is deployed instead of a branch.
        pub semver: String,
        /// Folders, or globs of folders, to search for bundles. The root if unset.
        pub paths: Vec<String>,
        /// Bundles named one by one, instead of a search.
        pub bundles: Vec<BundlePath>,
        /// How often to look for a new commit, such as 30s. 15s if unset.
        pub polling_interval: String,
        /// Fetch only when this spec changes, or a webhook calls.
        pub disable_polling: bool,
        /// Raise it to fetch, render and apply again.
        pub force_sync_generation: i64,
        /// Deploy only what one of some keys has signed.
        pub verify: Option<Verify>,
        /// The Secret with Git credentials.
        pub client_secret_name: String,
        /// Certificate authorities to trust, as base64 of PEM.
        pub ca_bundle: String,
        /// Do not verify the remote's certificate.
        #[serde(rename = "insecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        /// The Secret with Helm credentials.
        pub helm_secret_name: String,
        /// The Secret with Helm credentials for each path.
        pub helm_secret_name_for_paths: String,
        /// The chart URLs that may receive the Helm credentials.
        #[serde(rename = "helmRepoURLRegex")]
        pub helm_repo_url_regex: String,
        /// The Secret that proves a webhook call.
        pub webhook_secret: String,
        /// The Secret of an OCI registry that stores the bundles.
        pub oci_registry_secret: String,
        /// The clusters to deploy to. The ClusterGroup named default if unset.
        pub targets: Vec<ClusterTarget>,
        /// The namespace of every object. A cluster-scoped object then fails the deployment.
        pub target_namespace: String,
        /// The ServiceAccount, in the agent's namespace, to act as.
        pub service_account: String,
        /// Whether to undo changes made in the cluster.
        pub correct_drift: Option<CorrectDrift>,
        /// Stage new commits without deploying them.
        pub paused: bool,
        /// Leave the objects in place when a bundle is removed.
        pub keep_resources: bool,
        /// Delete the target namespace with this GitRepo.
        pub delete_namespace: bool,
        /// Delete volume claims, volumes and Namespaces that hold data, instead of retaining them.
        pub delete_data: bool,
        /// How often to scan for new images.
        pub image_scan_interval: String,
        /// How to commit image updates.
        pub image_scan_commit: Option<ImageScanCommit>,
    }

    /// The signatures that a commit, an artifact or a chart needs.
    pub struct Verify {
        /// The Secret whose entries hold the trusted SSH, OpenPGP or cosign public keys.
        pub secret_name: String,
        /// What must be signed: HEAD for the commit, Tag, TagAndHEAD, or Any for either, but for the tag under semver. Any if unset.
        pub mode: VerifyMode,
        /// The URLs at or below which a chart that the source refers to needs no cosign signature.
        pub unsigned_charts: Vec<String>,
    }

    /// One bundle of a repository.
    pub struct BundlePath {
        /// The bundle's folder.
        pub base: String,
        /// Its options file, relative to the folder. fleet.yaml if unset.
        pub options: String,
    }

    /// How to commit image updates.
    pub struct ImageScanCommit {
        /// The author's name.
        pub author_name: String,
        /// The author's address.
        pub author_email: String,
        /// The commit message.
        pub message_template: String,
    }

    /// What was fetched, and how its deployments fare.
    pub struct GitRepoStatus {
        /// The generation of the spec that was last acted on.
        #[serde_with(skip_apply)]
        pub observed_generation: i64,
        /// The forceSyncGeneration that was last acted on.
        pub update_generation: i64,
        /// The commit that was last split into bundles. Of an OCI artifact, the hex digits of its digest.
        pub commit: String,
        /// The tag by which that commit was found.
        pub tag: String,
        /// The trusted key that signed it, under spec.verify.
        pub signer: String,
        /// The commit that polling last found.
        pub polling_commit: String,
        /// The generation of the spec for which it did.
        pub polled_generation: i64,
        /// When polling found it.
        pub last_polling_triggered: String,
        /// The commit that the last webhook claimed. It is never deployed on that word.
        pub webhook_commit: String,
        /// When that webhook came, or `ballast sync` last asked for a fetch.
        pub last_webhook_time: String,
        /// The lastWebhookTime for which the remote has been fetched.
        pub polled_webhook_time: String,
        /// The lastWebhookTime for which a fetch was last tried, whether or not it succeeded.
        pub tried_webhook_time: String,
        /// The first thing that has gone wrong, as opposed to being unfinished.
        pub failure: String,
        /// The last ten commits, newest first.
        pub history: Vec<PastCommit>,
        /// The outcome of the last fetch and scan.
        pub git_job_status: Option<GitJobStatus>,
        /// The Bundles do not yet reflect one whole commit, so nothing of theirs is pruned.
        pub partial_sync: bool,
        /// A digest of the Bundles as the last sync left them. It is empty while they are being written.
        pub bundles_digest: String,
        /// The fewest ready clusters of any bundle.
        #[serde_with(skip_apply)]
        pub ready_clusters: i64,
        /// The most targeted clusters of any bundle.
        #[serde_with(skip_apply)]
        pub desired_ready_clusters: i64,
        /// Its BundleDeployments, counted by state.
        #[serde_with(skip_apply)]
        pub summary: Summary,
        /// Its objects, counted by state.
        #[serde_with(skip_apply)]
        pub resource_counts: ResourceCounts,
        /// The same counts for each cluster.
        pub per_cluster_resource_counts: BTreeMap<String, ResourceCounts>,
        /// Ready, Accepted, GitPolling, Reconciling and Stalled; Held, Retained and Supported when they have something to say.
        pub conditions: Vec<Condition>,
        /// Texts for tables.
        pub display: GitRepoDisplay,
        /// Its objects, as far as a byte budget allows.
        pub resources: Vec<RepoResource>,
        /// How many objects the budget left out of resources.
        pub omitted_resources: i64,
        /// The kustomize bases that are not deployed by themselves. One stays here when its last user leaves.
        pub skipped_bases: Vec<SkippedBase>,
    }

    /// A kustomize base that is not deployed by itself.
    #[derive(Eq)]
    pub struct SkippedBase {
        /// From the repository's root.
        pub path: String,
        /// Why it counts as a base.
        #[serde_with(skip_apply)]
        pub reason: SkipReason,
        /// The folder of a kustomization that uses it, used it, or uses one beside it.
        pub used_by: String,
    }

    /// What became of one commit.
    pub struct PastCommit {
        /// The commit.
        pub commit: String,
        /// When it was fetched.
        pub started_at: String,
        /// When it reached its outcome.
        pub finished_at: String,
        /// Ready is final. Superseded means that the next commit came first.
        #[serde_with(skip_apply)]
        pub outcome: Outcome,
        /// Why it failed.
        pub message: String,
    }

    /// Texts for tables.
    pub struct GitRepoDisplay {
        /// Ready BundleDeployments out of all, as n/m.
        pub ready_bundle_deployments: String,
        /// The worst state, or GitUpdating.
        pub state: String,
        /// Why it is not Ready.
        pub message: String,
        /// Whether the message is an error.
        pub error: bool,
    }

    /// One object, across clusters.
    pub struct RepoResource {
        /// Its API version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
        /// Its namespace.
        pub namespace: String,
        /// Its name.
        pub name: String,
        /// Group and kind, such as apps.deployment.
        #[serde(rename = "type")]
        pub type_name: String,
        /// Namespace and name.
        pub id: String,
        /// Its worst state in any cluster.
        pub state: Option<ResourceState>,
        /// Why it is not ready.
        pub message: String,
        /// Whether it has failed.
        pub error: bool,
        /// Whether it is on its way to being ready.
        pub transitioning: bool,
        /// A list was cut, here or in a cluster, so its state somewhere may be unknown.
        pub incomplete_state: bool,
        /// The first ten clusters in which it has each state.
        #[serde_with(skip_apply)]
        pub per_cluster_state: BTreeMap<String, Vec<String>>,
    }
);

impl GitRepoSpec {
    /// Whether a push to a branch is deployed, as opposed to a tag or one commit.
    pub fn follows_branch(&self) -> bool {
        self.revision.is_empty() && self.semver.is_empty() && !self.is_oci()
    }

    pub fn follows_range(&self) -> bool {
        self.revision.is_empty() && !self.semver.is_empty()
    }

    pub fn is_oci(&self) -> bool {
        self.repo.trim().starts_with(crate::oci::SCHEME)
    }
}

impl GitRepoStatus {
    pub fn is_ready(&self) -> bool {
        ConditionType::Ready.cause_if(ConditionStatus::True, &self.conditions).is_some()
    }

    /// Why no commit can be fetched.
    pub fn source_fault(&self) -> Option<&str> {
        let fault = |kind: ConditionType| kind.false_message(&self.conditions);
        fault(ConditionType::Accepted).or_else(|| fault(ConditionType::GitPolling))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VerifyMode {
    #[default]
    Any,
    #[serde(rename = "HEAD")]
    Head,
    Tag,
    #[serde(rename = "TagAndHEAD")]
    TagAndHead,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    #[default]
    Progressing,
    Ready,
    Failed,
    Superseded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SkipReason {
    #[default]
    Base,
    FormerBase,
    Component,
    AmongBases,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GitJobStatus {
    Current,
    InProgress,
    Failed,
}

// Declared from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ResourceState {
    Ready,
    Unknown,
    WaitApplied,
    NotReady,
    Orphaned,
    Modified,
    Missing,
}
