//! One node of the tree that `ballast status` shows.

use serde::Serialize;

use crate::api::{BundleState, ResourceRef, RetainingBundle, is_zero};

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
pub struct Node {
    #[serde(flatten)]
    #[serde_with(skip_apply)]
    pub object: ResourceRef,
    #[serde_with(skip_apply)]
    pub state: State,
    /// Of a GitRepo, the last that was read. Of a Bundle, the last that changed it.
    pub commit: String,
    pub url: String,
    pub paused: bool,
    pub causes: Vec<String>,
    pub warnings: Vec<String>,
    /// Of a Cluster, the objects that have left Git and stay.
    pub retained: Vec<RetainingBundle>,
    /// A command to run next, for details or to unblock it.
    pub next: String,
    pub children: Vec<Node>,
    /// Of a Cluster: its objects are in the cluster that was queried, and not in one that has joined it.
    #[serde(skip)]
    #[serde_with(skip_apply)]
    pub is_local: bool,
}

impl Node {
    /// A node in the state of its worst child.
    pub(super) fn over(children: Vec<Self>, object: ResourceRef) -> Self {
        let state = children.iter().map(|child| child.state).max().unwrap_or_default();
        Self { object, state, children, ..Self::default() }
    }

    /// The GitRepo or Bundle nodes with this name, at or below this node. For one that has been removed, the Cluster
    /// node with the objects that it retains.
    pub fn named(mut self, name: &str) -> Vec<Self> {
        match self.object.kind.as_str() {
            "GitRepo" | "Bundle" if self.object.name == name => vec![self],
            "GitRepo" => self.children.into_iter().flat_map(|bundle| bundle.named(name)).collect(),
            "Cluster" => {
                self.retained.retain(|bundle| bundle.name == name || bundle.repo == name);
                if self.retained.is_empty() { Vec::new() } else { vec![self] }
            }
            _ => Vec::new(),
        }
    }

    /// The local workloads that are not ready, whose pods may tell why.
    pub fn unready_workloads(&mut self) -> Vec<&mut Self> {
        const KINDS: [&str; 6] = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "Rollout"];
        let has_pods = |node: &&mut Self| {
            KINDS.contains(&node.object.kind.as_str()) && matches!(node.state, State::NotReady | State::Failed)
        };
        if self.is_local {
            self.children.iter_mut().filter(has_pods).collect()
        } else {
            self.children.iter_mut().flat_map(Self::unready_workloads).collect()
        }
    }
}
