//! What has happened to a source. `ballast history` and notifications both read this record.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{InterventionAction, Time, attributed};

api_structs!(
    /// One thing that happened.
    pub struct Transition {
        /// Its number, from 1 for each GitRepo or HelmOp.
        pub sequence: i64,
        /// When.
        pub time: Time,
        /// What.
        #[serde(rename = "type")]
        #[serde_with(skip_apply)]
        pub kind: TransitionKind,
        /// The newest commit at that time.
        pub commit: String,
        /// The version of a HelmOp's chart.
        pub version: String,
        /// The first line of that commit's message.
        pub subject: String,
        /// The name of its author.
        pub author: String,
        /// What happened, in words, with the cause of a failure.
        pub message: String,
        /// The user who did it.
        pub by: String,
        /// The reason that they gave.
        pub reason: String,
        /// The first ten clusters that it is about.
        pub clusters: Vec<String>,
        /// How many there are in all.
        pub cluster_count: i64,
        /// The Intervention that asked for it.
        pub intervention: String,
    }

    /// A pause or a rollback that is in force.
    pub struct Hold {
        /// The name of its Intervention, or spec.paused.
        pub name: String,
        /// Pause or Rollback.
        #[serde_with(skip_apply)]
        pub action: InterventionAction,
        /// The one bundle that it is for.
        pub bundle: String,
        /// It is for everything in the namespace.
        pub all: bool,
        /// The user who asked for it.
        pub by: String,
        /// The reason that they gave.
        pub reason: String,
        /// When a pause ends by itself.
        pub until: Option<Time>,
        /// The commit that a rollback returns to.
        pub commit: String,
        /// That commit has become Ready in every cluster.
        pub ready: bool,
    }

    /// A command that someone gave a Rollout.
    #[derive(Eq)]
    pub struct RolloutCommand {
        /// The Rollout, as namespace/name. Its own status leaves this out.
        pub rollout: String,
        /// What was done.
        #[serde_with(skip_apply)]
        pub action: RolloutAction,
        /// To which revision.
        pub revision: String,
        /// The user who did it.
        pub by: String,
        /// The reason that they gave.
        pub reason: String,
        /// When.
        pub at: Time,
    }
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, derive_more::Display)]
pub enum TransitionKind {
    #[default]
    Started,
    Soaking,
    AwaitingApproval,
    Approved,
    Frozen,
    OutsideWindow,
    Ready,
    Failed,
    Superseded,
    Degraded,
    Recovered,
    Paused,
    Resumed,
    Promoted,
    Aborted,
    Retried,
    RollbackStarted,
    RolledBack,
    RollbackFailed,
    RollbackEnded,
    FetchFailed,
    FetchRestored,
    SyncRequested,
    RepairRequested,
    PruneRequested,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutAction {
    #[default]
    Promote,
    PromoteFull,
    Abort,
    Retry,
}

impl Transition {
    /// Its message, with who did it and why.
    pub fn sentence(&self) -> String {
        let is_request = self.kind == TransitionKind::RollbackFailed;
        attributed(&format!("{}{}", self.message, if is_request { "; asked for" } else { "" }), &self.by, &self.reason)
    }
}

impl Hold {
    /// The name of the hold that a source's `spec.paused` is.
    pub const IN_SPEC: &str = "spec.paused";

    /// What it is for, as the subject of a sentence.
    pub fn subject(&self) -> String {
        match self.bundle.as_str() {
            "" if self.all => "everything in the namespace".into(),
            "" => "it".into(),
            bundle => format!("bundle {bundle}"),
        }
    }

    /// What it does, without who asked for it.
    pub fn effect(&self) -> String {
        let (subject, commit) = (self.subject(), &self.commit);
        match (self.action, self.until) {
            (InterventionAction::Rollback, _) if self.ready => format!("{subject} is rolled back to {commit:.7}"),
            (InterventionAction::Rollback, _) => format!("{subject} is being rolled back to {commit:.7}"),
            (_, Some(end)) => format!("{subject} is paused until {}", end.to_seconds()),
            (_, None) => format!("{subject} is paused"),
        }
    }

    pub fn sentence(&self) -> String {
        attributed(&self.effect(), &self.by, &self.reason)
    }
}
