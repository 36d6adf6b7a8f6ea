//! A simulated cluster for the real planner to act on.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Acceptance, Observed, Plan, Policy, RouteReading, Run, Set, Side, Write, plan, router::Route, template_digest,
};
use crate::{
    api::{AnalysisPhase, Rollout, RolloutStatus, Time},
    object::set,
};

/// The most reconciles in a row without a pod or a timer to wait for. Only a planner that loops reaches it.
const MAX_RECONCILES: usize = 1000;

#[derive(Clone, Debug)]
pub struct Simulation {
    pub rollout: Rollout,
    pub observed: Observed,
    pub now: Time,
    /// The template digests whose pods never become ready.
    pub broken: BTreeSet<String>,
}

impl Simulation {
    /// A Rollout that has just been created.
    pub fn new(mut rollout: Rollout) -> Self {
        (rollout.status, rollout.metadata.generation) = (None, Some(1));
        let confirms = Policy::of(&rollout).ok().is_none_or(|policy| policy.routes().iter().all(Route::can_confirm));
        let acceptance = if confirms { Acceptance::Accepted } else { Acceptance::Unreported };
        let route = RouteReading { weight: 0, exact: true, acceptance, missing: false };
        let observed = Observed { route, ..Observed::default() };
        Self { rollout, observed, now: Time::default(), broken: BTreeSet::new() }
    }

    /// Changes the pod template. The same name gives the same revision again.
    pub fn push(&mut self, version: &str) {
        let metadata = self.rollout.spec.template.entry("metadata").or_insert(serde_json::Value::Null);
        set(metadata, &["annotations", "version"], version);
    }

    /// The pods of the template as it is now never become ready.
    pub fn break_current(&mut self) {
        self.broken.insert(template_digest(&self.rollout));
    }

    pub fn plan(&self) -> Plan {
        plan(&self.rollout, &self.observed, self.now)
    }

    /// Carries out a plan, and returns whether that changed anything.
    pub fn execute(&mut self, plan: &Plan) -> bool {
        let changed = !plan.writes.is_empty() || self.rollout.status.as_ref() != Some(&plan.status);
        self.set_status(plan.status.clone());
        plan.writes.iter().for_each(|write| self.write(write));
        changed
    }

    /// Under pingPong, the status says which Service is on which side, and so how they are observed.
    pub fn set_status(&mut self, status: RolloutStatus) {
        let before = self.rollout.status.as_ref().and_then(|status| status.canary.stable_ping_pong);
        if let Some(weights) = status.canary.weights.as_ref().filter(|_| status.canary.stable_ping_pong != before) {
            let observed = &mut self.observed;
            std::mem::swap(&mut observed.stable_selects, &mut observed.canary_selects);
            observed.route.weight = weights.canary.load.weight;
        }
        self.rollout.status = Some(status);
    }

    /// Plans and executes until nothing changes, and returns the last plan; or `None` if that never happens.
    pub fn converge(&mut self) -> Option<Plan> {
        (0..MAX_RECONCILES).find_map(|_| Some(self.plan()).filter(|plan| !self.execute(plan)))
    }

    /// One write. ReplicaSets' statuses follow only in [`Self::run_pods`], as they lag in a real cluster.
    pub fn write(&mut self, write: &Write) {
        let in_force = self.rollout.status.as_ref().and_then(|status| status.last_valid_spec.as_deref());
        let (observed, min_ready_seconds) =
            (&mut self.observed, in_force.unwrap_or(&self.rollout.spec).min_ready_seconds);
        match write.clone() {
            Write::Create { hash, revision } => {
                let digest = template_digest(&self.rollout);
                observed.sets.push(Set { hash, digest, revision, min_ready_seconds, ..Set::default() });
            }
            Write::Revise { hash, revision } => {
                for set in observed.sets.iter_mut().filter(|set| set.hash == hash) {
                    (set.revision, set.min_ready_seconds) = (revision, min_ready_seconds);
                }
            }
            Write::Scale { hash, size } => {
                observed.sets.iter_mut().filter(|set| set.hash == hash).for_each(|set| set.size = size);
            }
            Write::Label { hash, metadata } => {
                for set in observed.sets.iter_mut().filter(|set| set.hash == hash) {
                    (set.pod_metadata, set.has_stale_pods) = (Some(metadata.clone()), false);
                }
            }
            Write::Delete { hash } => observed.sets.retain(|set| set.hash != hash),
            Write::Select { side: Side::Stable, hash } => observed.stable_selects = Some(hash),
            Write::Select { side: Side::Canary, hash } => observed.canary_selects = Some(hash),
            Write::Route { weight } => (observed.route.weight, observed.route.exact) = (weight, true),
            Write::Headers(headers) => observed.headers = headers,
            Write::Cleanup(object) => observed.leftovers.retain(|leftover| *leftover != object),
            Write::ScaleWorkload { size } => observed.workload.iter_mut().for_each(|workload| workload.size = size),
            Write::Evict { pod } => observed.pods.iter_mut().for_each(|pods| pods.retain(|other| other.name != pod)),
            Write::StartAnalysis { name, .. } => observed.runs.push(Run { name, ..Run::default() }),
            Write::SuspendAnalysis { name, suspend } => {
                observed.runs.iter_mut().filter(|run| run.name == name).for_each(|run| run.suspended = suspend);
            }
            Write::StopAnalysis { name } => {
                observed.runs.iter_mut().filter(|run| run.name == name).for_each(|run| run.terminated = true);
            }
            Write::DeleteAnalysis { name } => observed.runs.retain(|run| run.name != name),
        }
    }

    /// Surplus pods go, and every other becomes available unless its revision is broken. Returns whether any did.
    pub fn run_pods(&mut self) -> bool {
        let before = self.observed.sets.clone();
        for set in &mut self.observed.sets {
            let available = if self.broken.contains(&set.digest) { set.available.min(set.size) } else { set.size };
            (set.pods, set.ready, set.available) = (set.size, available, available);
        }
        before != self.observed.sets
    }

    /// Every running analysis succeeds. Returns whether there was one.
    pub fn pass_analyses(&mut self) -> bool {
        let can_end = |run: &&mut Run| run.phase == AnalysisPhase::Running && (run.terminated || !run.suspended);
        let running = self.observed.runs.iter_mut().filter(can_end);
        running.map(|run| (run.phase, run.has_evidence) = (AnalysisPhase::Successful, true)).count() > 0
    }

    pub fn wait(&mut self, duration: Duration) {
        self.now = self.now + duration;
    }

    /// Lets pods start and timers run out until nothing more happens without a person. Returns the last plan.
    pub fn settle(&mut self) -> Option<Plan> {
        for _ in 0..MAX_RECONCILES {
            let plan = self.converge()?;
            match plan.requeue_after {
                _ if self.run_pods() => {}
                Some(delay) => self.wait(delay),
                None => return Some(plan),
            }
        }
        None
    }
}
