//! One node of the tree that `ballast status` shows.

use serde::Serialize;
use serde_json::Value;

use super::{
    evidence::{Evidence, LogTail},
    hooks::HookInterest,
    next::{Commands, Next},
};
use crate::{
    api::{BundleState, Gate, Hold, ResourceRef, RetainingBundle, is_zero},
    object::Lookup,
};

/// Declared from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
pub enum State {
    #[default]
    Ready,
    /// Its bundle lists only the first ten objects that are not Ready, or has not rendered its version.
    Unknown,
    NotReady,
    Pending,
    OutOfSync,
    Removing,
    Modified,
    Missing,
    WaitApplied,
    Silent,
    Failed,
    ErrApplied,
    /// The repository cannot be fetched or read.
    Stalled,
}

impl State {
    pub fn is_failure(self) -> bool {
        self >= Self::Silent
    }
}

impl From<BundleState> for State {
    fn from(state: BundleState) -> Self {
        match state {
            BundleState::Ready => Self::Ready,
            BundleState::NotReady => Self::NotReady,
            BundleState::Pending => Self::Pending,
            BundleState::OutOfSync => Self::OutOfSync,
            BundleState::Modified => Self::Modified,
            BundleState::WaitApplied => Self::WaitApplied,
            BundleState::Silent => Self::Silent,
            BundleState::ErrApplied => Self::ErrApplied,
        }
    }
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent, and each applies to one kind of node")]
pub struct Node {
    #[serde(flatten)]
    #[serde_with(skip_apply)]
    pub object: ResourceRef,
    #[serde_with(skip_apply)]
    pub state: State,
    /// Of a GitRepo, the last that was read. Of a Bundle, the last that changed it.
    pub commit: String,
    pub url: String,
    /// Of a GitRepo, the tag or commit that it is pinned to.
    pub revision: String,
    /// The tag by which a GitRepo found its commit.
    pub tag: String,
    /// Of a HelmOp's chart.
    pub version: String,
    /// The trusted key that signed it.
    pub signer: String,
    pub paused: bool,
    /// It is held at an earlier commit, or one of its bundles is.
    pub rolled_back: bool,
    /// Of a source.
    pub holds: Vec<Hold>,
    /// Of a Bundle or a Cluster: what holds changes back, whether or not one is waiting.
    pub gate: Option<Gate>,
    /// The object is a hook, and so not one of those that the bundle counts.
    pub hook: bool,
    /// Those of the status, and then those of the evidence.
    pub causes: Vec<String>,
    pub evidence: Evidence,
    /// What could not be looked into, and why.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// Of a Cluster, the objects that have left Git and stay.
    pub retained: Vec<RetainingBundle>,
    /// What to do, or what to know before running `next`.
    pub advice: String,
    /// A command to run next, for details or to unblock it.
    pub next: String,
    pub children: Vec<Node>,
    /// Of a Cluster: its objects are in the cluster that was queried, and not in one that has joined it.
    #[serde(skip)]
    #[serde_with(skip_apply)]
    pub is_local: bool,
    /// Of a Cluster below a Bundle: the namespace and name of the BundleDeployment.
    #[serde(skip)]
    #[serde_with(skip_apply)]
    pub deployment: Option<(String, String)>,
    /// Of an object: it is not ready or is being deleted, whatever else its state says.
    #[serde(skip)]
    #[serde_with(skip_apply)]
    pub needs_evidence: bool,
    /// Of an object: it goes no further until someone promotes a Rollout.
    #[serde(skip)]
    #[serde_with(skip_apply)]
    pub awaits_promotion: bool,
    /// Of a Cluster: a staged release has yet to give it any version.
    #[serde(skip)]
    #[serde_with(skip_apply)]
    pub awaits_first_version: bool,
}

impl Node {
    /// A node in the state of its worst child.
    pub(super) fn over(children: Vec<Self>, object: ResourceRef) -> Self {
        let state = children.iter().map(|child| child.state).max().unwrap_or_default();
        Self { object, state, children, ..Self::default() }
    }

    /// The source or Bundle nodes with this name, at or below this node. For one that has been removed, the Cluster
    /// node with the objects that it retains.
    pub fn named(mut self, name: &str) -> Vec<Self> {
        match self.object.kind.as_str() {
            "GitRepo" | "HelmOp" | "Bundle" if self.object.name == name => vec![self],
            "GitRepo" => self.children.into_iter().flat_map(|bundle| bundle.named(name)).collect(),
            "Cluster" => {
                self.retained.retain(|bundle| bundle.name == name || bundle.repo == name);
                if self.retained.is_empty() { Vec::new() } else { vec![self] }
            }
            _ => Vec::new(),
        }
    }

    /// The nodes at or below this one that stand for a BundleDeployment in the cluster that was queried.
    pub fn local_deployments(&mut self) -> Vec<&mut Self> {
        match self.deployment {
            Some(_) if self.is_local => vec![self],
            Some(_) => Vec::new(),
            None => self.children.iter_mut().flat_map(Self::local_deployments).collect(),
        }
    }

    /// Adds the hook that a bundle has failed at or waits for. If it has failed and nothing says why, that is noted.
    pub fn add_hook(&mut self, interest: HookInterest, hook: Option<&Value>) {
        let has_failed = interest == HookInterest::MayHaveFailed;
        let Some(hook) = hook else {
            if has_failed && !self.children.iter().any(|child| child.needs_evidence) {
                self.notes.push("no failed hook or pod is left in the cluster, so there is no log to show".into());
            }
            return;
        };
        let [api_version, kind, namespace, name] =
            ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"].map(|field| hook.text(field).into());
        let object = ResourceRef { api_version, kind, namespace, name };
        let state = if has_failed { State::Failed } else { State::NotReady };
        self.children.insert(0, Self { object, state, hook: true, needs_evidence: true, ..Self::default() });
    }

    /// Adds what was found about this object. An Event that only repeats the status is dropped.
    pub fn add_evidence(&mut self, mut evidence: Evidence, commands: Commands<'_>) {
        evidence.events.retain(|event| !self.causes.iter().any(|cause| event.repeats(cause)));
        self.causes.extend(evidence.causes());
        self.notes.extend(evidence.notes(&format!("{} --reveal", commands.about_objects("status"))));
        let has_more = |lines: &[String]| lines.len() >= LogTail::LINES.into();
        if let Some(log) = evidence.log.as_ref().filter(|log| self.next.is_empty() && has_more(&log.lines)) {
            self.next = commands.for_log(log);
        }
        self.evidence = evidence;
    }

    pub(super) fn suggest(&mut self, Next { advice, command }: Next) {
        (self.advice, self.next) = (advice.into(), command);
    }
}
