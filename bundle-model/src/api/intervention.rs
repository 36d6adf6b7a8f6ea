use kube_core::ResourceExt;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bundle, Source, SourceKind, Time};
use crate::text::clip;

/// The longest name of a person, and the longest reason, that is passed on.
const MAX_TEXT: usize = 200;

api_structs!(
    /// What someone has asked for. With no source and no bundle, it is for all those of its namespace.
    #[derive(CustomResource)]
    #[kube(group = "ballast.dev", version = "v1alpha1", namespaced, category = "ballast")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "Intervention", status = "InterventionStatus")]
    #[kube(
        doc = "A pause, an approval, a rollback, or the record of another request. The agent deletes it once it is over."
    )]
    #[kube(
        printcolumn = r#"{"name":"Action","type":"string","jsonPath":".spec.action"}"#,
        printcolumn = r#"{"name":"Source","type":"string","jsonPath":".spec.source"}"#,
        printcolumn = r#"{"name":"Bundle","type":"string","jsonPath":".spec.bundle"}"#,
        printcolumn = r#"{"name":"By","type":"string","jsonPath":".spec.by"}"#,
        printcolumn = r#"{"name":"Until","type":"string","jsonPath":".spec.until"}"#,
        printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".spec.reason"}"#
    )]
    pub struct InterventionSpec {
        /// What to do.
        #[serde_with(skip_apply)]
        pub action: InterventionAction,
        /// The name of a GitRepo, or helmop/NAME.
        pub source: String,
        /// The name of a Bundle.
        pub bundle: String,
        /// The user who asks.
        pub by: String,
        /// Why.
        pub reason: String,
        /// When a pause ends by itself.
        pub until: Option<Time>,
        /// The pause is the source's spec.paused. This says only who set that, and why.
        pub in_spec: bool,
        /// The partition that is approved.
        pub partition: String,
        /// The Bundle's status.version, for which alone the approval holds.
        pub version: String,
        /// The source's newest commit. A rollback holds until there is another.
        pub from: String,
        /// The commit to roll back to.
        pub to: String,
        /// The Interventions that this one ends.
        pub ends: Vec<String>,
    }

    /// How far a rollback has got.
    pub struct InterventionStatus {
        /// The name of the stored scan of its commit.
        pub snapshot: String,
        /// Why that commit cannot be had. Nothing is rolled back then.
        pub error: String,
    }
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InterventionAction {
    #[default]
    Pause,
    /// It only ends others: pauses or rollbacks.
    Resume,
    Approve,
    Rollback,
    // These three only record who asked. The request itself is elsewhere.
    Sync,
    Repair,
    Prune,
}

impl Intervention {
    /// Whether it is about the source, or one of its bundles.
    pub fn concerns(&self, source: &dyn Source) -> bool {
        self.metadata.namespace.as_deref() == Some(source.namespace())
            && (self.spec.source == source.kind().qualify(source.name()) || self.is_for_all())
    }

    /// Whether it is for everything in its namespace.
    pub fn is_for_all(&self) -> bool {
        self.spec.source.is_empty() && self.spec.bundle.is_empty()
    }

    pub fn covers(&self, bundle: &Bundle) -> bool {
        let source = || SourceKind::of(bundle.labels()).map(|(kind, name)| kind.qualify(name));
        self.metadata.namespace == bundle.metadata.namespace
            && (self.spec.source.is_empty() || source().as_ref() == Some(&self.spec.source))
            && (self.spec.bundle.is_empty() || self.spec.bundle == bundle.name_any())
    }

    pub fn by(&self) -> String {
        clip(&self.spec.by, MAX_TEXT)
    }

    pub fn reason(&self) -> String {
        clip(&self.spec.reason, MAX_TEXT)
    }

    /// The stored scan that a rollback deploys, once the agent has it.
    pub fn snapshot(&self) -> Option<&str> {
        self.status.as_ref().map(|status| status.snapshot.as_str()).filter(|name| !name.is_empty())
    }

    pub fn error(&self) -> Option<&str> {
        self.status.as_ref().map(|status| status.error.as_str()).filter(|error| !error.is_empty())
    }
}

/// `what`, followed by who did it and why, as far as those are known.
pub fn attributed(what: &str, by: &str, reason: &str) -> String {
    let by = if by.is_empty() { String::new() } else { format!(" by {by}") };
    let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
    format!("{what}{by}{reason}")
}
