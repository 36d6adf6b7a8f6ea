//! A release on its way through a Bundle's partitions.

use super::Health;
use crate::{
    api::{Bundle, Gate, Partition, PartitionStatus},
    explain::Node,
};

pub struct Stage<'a> {
    pub status: &'a PartitionStatus,
    /// `None` for an automatic partition.
    pub spec: Option<&'a Partition>,
    /// How many of its clusters are Ready at the newest version, drift apart.
    pub reached: i64,
    pub health: Health,
    pub label: &'static str,
}

impl Node {
    /// Of a Bundle: the gates that keep its newest version from a cluster or else, though none waits, the first that would.
    pub fn gates<'a>(&'a self, bundle: Option<&'a Bundle>) -> &'a [Gate] {
        let of_cluster = || self.gate.iter().chain(self.children.iter().filter_map(|it| it.gate.as_ref())).next();
        let closed = bundle.map(Bundle::closed_gates).filter(|gates| !gates.is_empty());
        closed.or_else(|| of_cluster().map(std::slice::from_ref)).unwrap_or_default()
    }
}

impl Bundle {
    /// The gates that keep its newest version from a cluster now.
    pub fn closed_gates(&self) -> &[Gate] {
        self.status.as_ref().filter(|_| self.is_propagated()).map_or(&[], |status| &status.gates)
    }
}

impl<'a> Stage<'a> {
    /// Empty for a Bundle with one partition, which has no way to go.
    pub fn all_of(bundle: &'a Bundle) -> Vec<Self> {
        let partitions = bundle.status.iter().map(|it| &it.partitions).filter(|all| all.len() > 1).flatten();
        let mut has_turn = true;
        let stages = partitions.map(|status| {
            let (summary, gate) =
                (&status.summary, bundle.closed_gates().iter().find(|it| it.partition == status.name));
            // Until a new spec has been handed to the clusters, the counts are of the version before.
            let reached = if bundle.is_propagated() { summary.ready.saturating_add(summary.modified) } else { 0 };
            let is_done = reached >= status.count;
            let (health, label) = match gate {
                _ if !bundle.is_propagated() => (Health::NotReady, "Pending"),
                _ if summary.err_applied > 0 => (Health::Failed, "Failed"),
                _ if summary.silent > 0 => (Health::Failed, "Silent"),
                _ if summary.not_ready > 0 => (Health::NotReady, "Not ready"),
                _ if summary.wait_applied > 0 && has_turn => (Health::NotReady, "Applying"),
                Some(gate) => (Health::Waiting, gate.reason.label()),
                None if !is_done => (Health::Waiting, "Waits its turn"),
                None if summary.modified > 0 => (Health::Drifted, "Drifted"),
                None => (Health::Ready, "Done"),
            };
            has_turn &= is_done && gate.is_none();
            Self { status, spec: bundle.partitions().iter().find(|it| it.name == status.name), reached, health, label }
        });
        stages.collect()
    }

    pub fn is_done(&self) -> bool {
        matches!(self.health, Health::Ready | Health::Drifted)
    }
}
