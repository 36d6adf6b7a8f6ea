//! What the planner is told about the cluster.

use super::{Faults, RouteReading, Side};
use crate::api::{AnalysisPhase, AnalysisRun, AnalysisRunStatus, Time, TrafficObject};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Observed {
    pub sets: Vec<Set>,
    /// The revision in each Service's selector. With none, it selects every pod.
    pub stable_selects: Option<String>,
    pub canary_selects: Option<String>,
    /// A Service that selects a revision, but lacks the mark that keeps the deployer from undoing that.
    pub unmarked: Option<Side>,
    pub route: RouteReading,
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
    pub faults: Faults,
}

/// A ReplicaSet of the Rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Set {
    pub hash: String,
    /// The digest of the template that it was made from.
    pub digest: String,
    pub revision: i64,
    pub min_ready_seconds: i64,
    pub size: i64,
    pub pods: i64,
    pub ready: i64,
    pub available: i64,
    /// Why its controller cannot create pods.
    pub failure: Option<String>,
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
