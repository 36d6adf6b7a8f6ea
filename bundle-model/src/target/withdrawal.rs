//! How a BundleDeployment leaves a cluster that its Bundle no longer targets.

use crate::{
    api::{Bundle, BundleDeployment, Cluster},
    push,
};

/// All that is known of one such departure.
pub struct Leaving<'a> {
    pub bundle: &'a Bundle,
    pub deployment: &'a BundleDeployment,
    /// `None` if the Cluster has been deleted.
    pub cluster: Option<&'a Cluster>,
    /// The cluster's namespace has the lease of a downstream agent.
    pub has_pulse: bool,
    /// The hub is being taken apart, and its GitRepos go with it. That is no order to any cluster.
    pub is_dismantling: bool,
    /// Other Bundles of the same push have yet to be handed on.
    pub is_push_underway: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Withdrawal {
    /// It has been deleted already, and may be let go.
    Finish,
    /// The agent's own Cluster is registered again as soon as it is deleted.
    AwaitCluster,
    /// Those that may inherit its objects must exist first.
    AwaitPush,
    /// A pause holds back a change of targets like any other. Until it ends, write [`Leaving::staged`].
    AwaitResume,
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
        push::stage(&mut deployment, self.bundle, "");
        deployment.spec.paused = true;
        deployment
    }

    /// Deleting the Bundle or the Cluster is an order, which no pause holds back.
    fn is_held_by_pause(&self) -> bool {
        let is_paused = |cluster: &Cluster| !cluster.is_draining() && (cluster.spec.paused || self.bundle.spec.paused);
        self.bundle.metadata.deletion_timestamp.is_none() && self.cluster.is_some_and(is_paused)
    }

    pub fn next(&self) -> Withdrawal {
        let may_have_heirs = !self.is_dismantling && !self.cluster.is_some_and(Cluster::is_draining);
        if self.deployment.metadata.deletion_timestamp.is_some() {
            Withdrawal::Finish
        } else if self.cluster.is_none() && self.bundle.metadata.deletion_timestamp.is_none() && !self.has_pulse {
            Withdrawal::AwaitCluster
        } else if self.is_held_by_pause() {
            Withdrawal::AwaitResume
        } else if may_have_heirs && self.is_push_underway {
            Withdrawal::AwaitPush
        } else {
            Withdrawal::Delete { leaves_tombstone: self.is_joined() && !self.is_dismantling }
        }
    }
}

/// Whether an agent is at work on a deleted BundleDeployment. A silent cluster is not waited for: its tombstone does that.
pub fn is_being_removed_by_agent(cluster: &Cluster, has_tombstone: bool, is_silent: bool) -> bool {
    if cluster.is_joined() { has_tombstone && !is_silent } else { cluster.has_agent() }
}
