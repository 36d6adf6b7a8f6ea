//! The gates between the partitions of a staged release: a soak, and then an approval.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    api::{Approval, Bundle, Gate, GateReason, Partition, Time},
    interventions::Interventions,
};

/// What a Bundle's newest version has passed so far.
#[derive(Clone, Debug, Default)]
pub struct Clearance {
    /// Empty unless a partition has a gate.
    pub version: String,
    /// By partition, since when it has been Ready.
    pub finished_at: BTreeMap<String, Time>,
    /// The names of partitions.
    pub approved: BTreeSet<String>,
    /// It is an earlier version, which passes every gate and waits for no partition.
    pub is_rollback: bool,
    pub now: Time,
}

impl Clearance {
    pub fn of(bundle: &Bundle, interventions: &Interventions<'_>) -> Self {
        let has_gates = bundle.partitions().iter().any(Partition::has_gate);
        let version = if has_gates { bundle.version() } else { String::new() };
        let known = bundle.status.iter().filter(|status| status.version == version).flat_map(|it| &it.partitions);
        Self {
            finished_at: known.filter_map(|it| Some((it.name.clone(), it.finished_at?))).collect(),
            approved: interventions.approvals_of(bundle).map(|it| it.spec.partition.clone()).collect(),
            version,
            is_rollback: bundle.rollback().is_some(),
            now: interventions.now,
        }
    }

    /// When the soak of a finished partition began.
    pub(super) fn soak_start(&self, partition: &str) -> Time {
        self.finished_at.get(partition).copied().unwrap_or(self.now)
    }

    /// The gate after a finished partition, if it is closed.
    pub(super) fn gate_after(&self, name: &str, soak: Duration, approval: Approval) -> Option<Gate> {
        let end = self.soak_start(name) + soak;
        let gate = if self.now < end {
            Gate::new(GateReason::Soaking, &format!("partition {name} soaks"), Some(end))
        } else if approval == Approval::Manual && !self.approved.contains(name) {
            let what = format!("version {} waits for approval after partition {name}", self.version);
            Gate::new(GateReason::AwaitingApproval, &what, None)
        } else {
            return None;
        };
        Some(Gate { partition: name.into(), ..gate })
    }
}
