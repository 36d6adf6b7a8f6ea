//! How a BundleDeployment leaves a cluster that its Bundle no longer targets.

use crate::api::{Bundle, BundleDeployment, Cluster, DeletionReason, Gate};

/// What the deletion of a Bundle means for its BundleDeployments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BundleDeletion {
    /// They are removed, with their objects.
    Removal,
    /// Git still has the bundle. They stay, for the Bundle that replaces this one.
    Replacement,
    /// It was deleted by hand, and the source controller has yet to say whether Git still has it.
    Undecided,
}

impl BundleDeletion {
    /// `None` if it is not deleted. Without a source, the Bundle itself is the desired state.
    pub fn of(bundle: &Bundle, has_source: bool) -> Option<Self> {
        bundle.metadata.deletion_timestamp.as_ref().map(|_| match DeletionReason::of(bundle) {
            Some(DeletionReason::Returning) => Self::Replacement,
            None if has_source => Self::Undecided,
            _ => Self::Removal,
        })
    }
}

/// All that is known of one BundleDeployment that may have to go.
#[expect(clippy::struct_excessive_bools, reason = "independent observations")]
pub struct Leaving<'a> {
    pub bundle: &'a Bundle,
    pub deployment: &'a BundleDeployment,
    /// `None` if the Cluster has been deleted.
    pub cluster: Option<&'a Cluster>,
    /// See [`super::Gates::closed`].
    pub gate: Option<Gate>,
    /// The cluster's namespace has the lease of a downstream agent.
    pub has_heartbeat: bool,
    pub has_tombstone: bool,
    /// The workspace or one of our CRDs is being deleted. What is deleted with them must remove no workload.
    pub is_dismantling: bool,
    /// The removal may be a mistake: the targets are invalid, or it has not been confirmed.
    pub is_held: bool,
    /// The cluster's index is not yet that of the Bundles as they are.
    pub is_index_old: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Undeploy {
    /// Its removal has begun, and its finalizer may be removed once the agent has finished.
    Finish,
    /// Delete it and leave its objects running.
    Forget,
    /// It stays. Write [`Leaving::kept`].
    Keep,
    /// The agent's own Cluster is registered again as soon as it is deleted.
    AwaitCluster,
    /// An old index may leave the bundle out too, and would let it prune what has moved. So the new one comes first.
    AwaitIndex,
    /// A gate holds back a change of targets like any other. Until it opens, write [`Leaving::staged`].
    AwaitGate,
    Delete {
        leaves_tombstone: bool,
    },
}

impl Leaving<'_> {
    pub fn is_joined(&self) -> bool {
        self.cluster.is_some_and(Cluster::is_joined)
    }

    /// The BundleDeployment paused, with nothing staged: it is out of sync until it may go.
    pub fn staged(&self) -> BundleDeployment {
        let mut deployment = self.deployment.clone();
        deployment.stage("", self.bundle);
        deployment.spec.set_gate(self.gate.clone());
        deployment
    }

    /// The BundleDeployment at the version that it has. Only a gate still reaches it.
    pub fn kept(&self) -> BundleDeployment {
        let mut deployment = self.deployment.clone();
        if deployment.has_removal_staged() {
            deployment.stage(&self.deployment.spec.deployment_id, self.bundle);
        }
        if self.cluster.is_some() {
            deployment.spec.set_gate(self.gate.clone());
        }
        deployment
    }

    /// A gate holds back whatever comes from Git, including a bundle's removal. It does not hold back what
    /// someone asked for directly: a rollback, deleting a GitRepo or a Bundle written by hand, or removing the cluster's workloads.
    fn is_held_by_gate(&self) -> bool {
        let is_from_git = !self.bundle.is_deleted() || DeletionReason::of(self.bundle) == Some(DeletionReason::Removed);
        self.gate.is_some()
            && self.bundle.rollback().is_none()
            && is_from_git
            && self.cluster.is_some_and(|cluster| !cluster.is_draining())
    }

    pub fn next(&self) -> Undeploy {
        if self.deployment.is_being_removed() || self.deployment.is_deleted() && self.has_tombstone {
            Undeploy::Finish
        } else if self.is_dismantling && self.bundle.is_deleted() || self.cluster.is_none() && self.has_heartbeat {
            Undeploy::Forget
        } else if self.is_dismantling || self.is_held {
            Undeploy::Keep
        } else if self.cluster.is_none() && !self.bundle.is_deleted() {
            Undeploy::AwaitCluster
        } else if self.is_held_by_gate() {
            Undeploy::AwaitGate
        } else if self.is_index_old {
            Undeploy::AwaitIndex
        } else {
            Undeploy::Delete { leaves_tombstone: self.is_joined() }
        }
    }
}

/// Whether an agent is at work on a deleted BundleDeployment. A silent cluster is not waited for: it acts on
/// the tombstone when it returns.
pub fn is_being_removed_by_agent(cluster: &Cluster, has_tombstone: bool, is_silent: bool) -> bool {
    if cluster.is_joined() { has_tombstone && !is_silent } else { cluster.has_agent() }
}
