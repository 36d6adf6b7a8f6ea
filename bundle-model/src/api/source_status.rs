//! The status of a GitRepo or a HelmOp.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, ConditionStatus, ConditionType, Hold, InterventionAction, ResourceCounts, Summary, Transition};

api_structs!(
    /// What was fetched, and how its deployments fare.
    pub struct SourceStatus {
        /// The generation of the spec that was last acted on.
        #[serde_with(skip_apply)]
        pub observed_generation: i64,
        /// The forceSyncGeneration that was last acted on.
        pub update_generation: i64,
        /// The commit that was last split into bundles. Of an OCI artifact, the hex digits of its digest; of a HelmOp, a digest of its chart's version and its options.
        pub commit: String,
        /// The first line of its message.
        pub subject: String,
        /// The name of its author.
        pub author: String,
        /// The name of its stored scan, from which it can be deployed again with no fetch.
        pub snapshot: String,
        /// The tag by which that commit was found.
        pub tag: String,
        /// The version of a HelmOp's chart.
        pub version: String,
        /// A digest of the chart and the range for which that version was chosen.
        pub range_digest: String,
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
        /// The last ten commits, newest first. The last that was Ready is always among them.
        pub history: Vec<PastCommit>,
        /// The pauses and rollbacks that are in force.
        pub holds: Vec<Hold>,
        /// What has happened lately, oldest first.
        pub transitions: Vec<Transition>,
        /// The gates, approvals and commands that transitions have told of, so that none is told twice.
        pub announced: Vec<String>,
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
        /// Ready, Accepted, GitPolling or Polled, Reconciling and Stalled; Held, Retained and Supported when they have something to say.
        pub conditions: Vec<Condition>,
        /// Texts for tables.
        pub display: SourceDisplay,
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
        /// The version of a HelmOp's chart.
        pub version: String,
        /// The tag by which it was found.
        pub tag: String,
        /// The first line of its message.
        pub subject: String,
        /// The name of its author.
        pub author: String,
        /// The name of its stored scan. Only the latest commits keep theirs.
        pub snapshot: String,
        /// Equal for two commits that deploy the same.
        pub bundles_digest: String,
        /// The commit to which it was rolled back, in whole or in part.
        pub rolled_back_to: String,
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
    pub struct SourceDisplay {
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

impl SourceStatus {
    pub fn is_ready(&self) -> bool {
        ConditionType::Ready.cause_if(ConditionStatus::True, &self.conditions).is_some()
    }

    pub fn rollbacks(&self) -> impl Iterator<Item = &Hold> + Clone {
        self.holds.iter().filter(|hold| hold.action == InterventionAction::Rollback)
    }

    /// Why no commit can be fetched.
    pub fn source_fault(&self) -> Option<&str> {
        let fault = |kind: ConditionType| kind.false_message(&self.conditions);
        fault(ConditionType::Accepted)
            .or_else(|| fault(ConditionType::GitPolling))
            .or_else(|| fault(ConditionType::Polled))
    }

    /// What was fetched last, for a message.
    pub fn title(&self) -> String {
        title(&self.commit, &self.version)
    }
}

impl PastCommit {
    pub fn title(&self) -> String {
        title(&self.commit, &self.version)
    }
}

fn title(commit: &str, version: &str) -> String {
    if version.is_empty() { format!("commit {commit:.7}") } else { format!("version {version}") }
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
