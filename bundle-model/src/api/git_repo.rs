use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterTarget, CorrectDrift, SourceStatus};

api_structs!(
    /// What to fetch, and where to deploy it.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, category = "fleet")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "GitRepo", status = "SourceStatus", doc = "A Git repository to deploy.")]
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
