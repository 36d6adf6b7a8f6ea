use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::{Cause, Reason};

api_structs!(
    /// One aspect of a resource's state.
    pub struct Condition {
        /// The aspect, such as Ready.
        #[serde(rename = "type")]
        pub kind: String,
        /// True, False or Unknown.
        #[serde_with(skip_apply)]
        pub status: ConditionStatus,
        /// The cause, as a stable word for programs. Empty on success.
        pub reason: String,
        /// The cause, for people.
        pub message: String,
        /// The generation of the spec that it describes, on a kind whose status gives no such number itself.
        pub observed_generation: i64,
        /// When the status or the message last changed.
        pub last_update_time: String,
        /// When the status last changed.
        pub last_transition_time: String,
    }
);

impl Condition {
    /// Its reason and message. A reason that this release does not know becomes [`Reason::Error`].
    pub fn cause(&self) -> Cause {
        Cause::new(Reason::named(&self.reason).unwrap_or(Reason::Error), &self.message)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    Unknown,
}

/// The conditions that Ballast writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Accepted,
    /// False while a joined cluster is silent.
    Connected,
    Deployed,
    /// False while another bundle claims one of this bundle's objects.
    Exclusive,
    GitPolling,
    Installed,
    Monitored,
    /// What GitPolling is to a GitRepo, for a HelmOp.
    Polled,
    Ready,
    Reconciling,
    /// True while objects that have left Git stay, as data or because they are in use.
    Retained,
    Stalled,
    /// False when something was accepted but has no effect.
    Supported,
    Available,
    Completed,
    Healthy,
    /// True while a guardrail or a staged release waits.
    Held,
    InvalidSpec,
    /// True while one side of a canary has all traffic because the other has no pod.
    Overloaded,
    Paused,
    Progressing,
    ReplicaFailure,
}

impl ConditionType {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn find(self, conditions: &[Condition]) -> Option<&Condition> {
        let name = self.name();
        conditions.iter().find(|condition| condition.kind == name)
    }

    /// The condition's cause, if it is present and has this status.
    pub fn cause_if(self, status: ConditionStatus, conditions: &[Condition]) -> Option<Cause> {
        self.find(conditions).filter(|found| found.status == status).map(Condition::cause)
    }

    /// The condition's message, if it is present and False.
    pub fn false_message(self, conditions: &[Condition]) -> Option<&str> {
        self.find(conditions).filter(|found| found.status == ConditionStatus::False).map(|found| found.message.as_str())
    }
}
