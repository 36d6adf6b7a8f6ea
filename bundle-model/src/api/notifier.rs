use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, LabelSelector, Time, TransitionKind};

api_structs!(
    /// Whom to tell of what.
    #[derive(CustomResource)]
    #[kube(group = "ballast.dev", version = "v1alpha1", namespaced, category = "ballast")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "Notifier", status = "NotifierStatus")]
    #[kube(doc = "Sends the transitions of the GitRepos and HelmOps beside it to one receiver.")]
    #[kube(
        printcolumn = r#"{"name":"Type","type":"string","jsonPath":".spec.type"}"#,
        printcolumn = r#"{"name":"Pending","type":"integer","jsonPath":".status.pending"}"#,
        printcolumn = r#"{"name":"Dropped","type":"integer","jsonPath":".status.dropped"}"#,
        printcolumn = r#"{"name":"Last-Delivery","type":"date","jsonPath":".status.lastDeliveryTime"}"#,
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
    )]
    pub struct NotifierSpec {
        /// The sort of receiver.
        #[serde(rename = "type")]
        #[serde_with(skip_apply)]
        pub kind: NotifierType,
        /// The Secret with its address and, where needed, token.
        pub secret_name: String,
        /// Labels of GitRepos and HelmOps. All if unset.
        pub selector: Option<LabelSelector>,
        /// The types of transition to send. All if unset.
        pub events: Vec<TransitionKind>,
    }

    /// How deliveries fare.
    pub struct NotifierStatus {
        /// The generation of the spec that this status describes.
        pub observed_generation: i64,
        /// Ready.
        pub conditions: Vec<Condition>,
        /// How many notifications wait.
        #[serde_with(skip_apply)]
        pub pending: i64,
        /// How many have been given up.
        pub dropped: i64,
        /// Why the last one was. The next delivery clears it.
        pub drop_cause: String,
        /// When one last arrived.
        pub last_delivery_time: Option<Time>,
        /// The receiver has asked for no request before this time.
        pub not_before: Option<Time>,
        /// How far it has got with each source.
        pub sources: Vec<NotifierCursor>,
    }

    /// How far a Notifier has got with one GitRepo or HelmOp.
    pub struct NotifierCursor {
        /// Its name.
        pub name: String,
        /// Its UID.
        pub uid: String,
        /// The last transition that needs no more sending.
        pub sequence: i64,
        /// How often the next one has failed.
        pub failures: u32,
        /// Why.
        pub error: String,
        /// When it is tried again.
        pub retry_at: Option<Time>,
    }
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotifierType {
    #[default]
    Webhook,
    Slack,
    Teams,
    GitHub,
    GitLab,
    Gitea,
    Bitbucket,
    AzureDevOps,
}
