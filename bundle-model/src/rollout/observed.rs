//! What the planner is told about the cluster.

use super::{Faults, Side, router::Acceptance, workload::Workload};
use crate::api::{AnalysisPhase, AnalysisRun, AnalysisRunStatus, HeaderRoute, PodMetadata, Time, TrafficObject};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Observed {
    pub sets: Vec<Set>,
    /// The revision in each Service's selector. With none, it selects every pod.
    pub stable_selects: Option<String>,
    pub canary_selects: Option<String>,
    /// A side that selects a revision, but not in each of its objects, or without the mark that keeps the deployer from
    /// undoing that.
    pub unmarked: Option<Side>,
    /// A side whose Service has no record of the selector that the Rollout wrote. An earlier release kept none.
    pub unrecorded: Option<Side>,
    pub route: RouteReading,
    /// The header routes that are in place.
    pub headers: Vec<HeaderRoute>,
    /// Oldest first.
    pub runs: Vec<Run>,
    /// The pods that are not being deleted. Read only while a restart is due.
    pub pods: Option<Vec<Pod>>,
    /// Objects that the spec no longer names, and that still carry our marks.
    pub leftovers: Vec<TrafficObject>,
    /// Something else has the name that the current template's ReplicaSet would get.
    pub name_taken: bool,
    /// The sides whose Service is gone, or is not ours to steer. They serve nothing.
    pub missing_services: Vec<Side>,
    /// What `workloadRef` names.
    pub workload: Option<Workload>,
    pub faults: Faults,
}

/// What the live routes say about the canary's weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RouteReading {
    /// The canary side's share of the full weight.
    pub weight: i64,
    /// Every rule gives exactly that weight, and each route has the header routes and our marks.
    pub exact: bool,
    pub acceptance: Acceptance,
    /// A route is gone or lacks a backend, so none can be written.
    pub missing: bool,
}

impl RouteReading {
    /// Stable must be able to carry everything. Nothing is accepted, so no other revision counts as drained.
    pub const MISSING: Self = Self { weight: 0, exact: true, acceptance: Acceptance::Pending, missing: true };
}

/// A ReplicaSet of the Rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Set {
    pub hash: String,
    /// The digest of the template that it was made from.
    pub digest: String,
    /// That of its template as the API server stores it, with defaults. `rollout undo` puts that in the spec.
    pub stored_digest: String,
    pub revision: i64,
    pub min_ready_seconds: i64,
    pub size: i64,
    pub pods: i64,
    pub ready: i64,
    pub available: i64,
    /// Why its controller cannot create pods.
    pub failure: Option<String>,
    /// What its template has been given. `None` if it never had any, so that no pod has.
    pub pod_metadata: Option<PodMetadata>,
    /// Some of its pods have other metadata.
    pub has_stale_pods: bool,
}

impl Set {
    /// Whether it is the revision of a template with this digest.
    pub fn is_of(&self, digest: &str) -> bool {
        self.digest == digest || self.stored_digest == digest
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Run {
    pub name: String,
    pub phase: AnalysisPhase,
    pub message: String,
    pub terminated: bool,
    pub suspended: bool,
    /// Every metric that decides has a successful measurement.
    pub has_evidence: bool,
}

impl From<&AnalysisRun> for Run {
    fn from(run: &AnalysisRun) -> Self {
        let AnalysisRunStatus { phase, message, metric_results, .. } = run.status.clone().unwrap_or_default();
        Self {
            name: run.metadata.name.clone().unwrap_or_default(),
            has_evidence: !metric_results.is_empty()
                && metric_results.iter().all(|result| result.dry_run || result.successful > 0),
            terminated: run.spec.terminate,
            suspended: run.spec.suspend,
            phase,
            message,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pod {
    pub name: String,
    pub hash: String,
    pub ready: bool,
    pub created_at: Time,
}

impl Observed {
    pub fn set(&self, hash: &str) -> Option<&Set> {
        self.sets.iter().find(|set| set.hash == hash)
    }

    pub fn size(&self, hash: &str) -> i64 {
        self.set(hash).map_or(0, |set| set.size)
    }

    /// The pods that can be counted on. A ReplicaSet's status lags both a scale-down and an eviction.
    pub fn serving(&self, hash: &str) -> i64 {
        let reported = self.set(hash).map_or(0, |set| set.size.min(set.available));
        let ready =
            |pods: &Vec<Pod>| crate::text::count(pods.iter().filter(|pod| pod.ready && pod.hash == hash).count());
        self.pods.as_ref().map_or(reported, |pods| reported.min(ready(pods)))
    }
}
