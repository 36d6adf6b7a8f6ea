//! An exhaustive search of every state that the real planner can reach, within stated bounds.
//!
//! From each state, any of these may happen next:
//! - a pass, which crashes after any of its writes or none;
//! - a pass that read the Rollout as it was one change ago;
//! - a pod becomes available, or fails; a ReplicaSet's status catches up with a scale-down;
//! - the timers run out; an analysis succeeds or fails;
//! - a new revision, a revert, an abort, a retry, a full promotion, or a change of the replica count.
//!
//! Every write is checked by [`safety`]. From every state, once those inputs stop, the rollout must come
//! to rest with the right pods and then write nothing.

use std::{
    collections::{HashSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use bundle_model::{
    api::{AnalysisPhase, Rollout, RolloutStatus, Time},
    rollout::{Command, Observed, Plan, Policy, Position, Simulation, Write, plan},
};

use crate::{safety, stage::*};

type Planner = fn(&Rollout, &Observed, Time) -> Plan;

#[derive(Clone)]
struct State {
    world: Simulation,
    /// For each ReplicaSet, the highest share that a lagging proxy may still give it.
    recent: Vec<i64>,
    events_left: u8,
    failures_left: u8,
    /// Somebody has promoted in full.
    has_skipped_steps: bool,
}

impl State {
    fn status(&mut self) -> &mut RolloutStatus {
        self.world.rollout.status.as_mut().unwrap()
    }

    /// Leaves out what only describes the state: texts, counts, and the deadline, which here aborts nothing.
    fn fingerprint(&self) -> u64 {
        let (spec, status) = (&self.world.rollout.spec, self.world.rollout.status.as_ref().unwrap());
        let mut hasher = DefaultHasher::new();
        (&self.world.observed, &self.recent, self.events_left, self.failures_left, spec.replicas).hash(&mut hasher);
        (spec.template["metadata"]["annotations"]["version"].as_str(), &status.current_pod_hash, &status.stable_rs)
            .hash(&mut hasher);
        (status.current_step_index, status.abort, status.aborted_at.is_some(), status.promote_full).hash(&mut hasher);
        (&status.pause_conditions, &status.canary, status.attempt * i64::from(!self.world.observed.runs.is_empty()))
            .hash(&mut hasher);
        hasher.finish()
    }

    /// The clock stands still; a timer runs out by its start moving to long ago.
    fn run_out_timers(&mut self) {
        self.recent.fill(0);
        let status = self.status();
        let canary = &mut status.canary;
        let sides = canary
            .weights
            .iter_mut()
            .flat_map(|weights| [&mut weights.stable.load.dropped_at, &mut weights.canary.load.dropped_at]);
        let revisions =
            canary.revisions.iter_mut().flat_map(|revision| [&mut revision.load.dropped_at, &mut revision.idle_since]);
        let starts = sides.chain(revisions).chain([&mut canary.repointed_at]).flatten();
        starts
            .chain(status.pause_conditions.iter_mut().map(|pause| &mut pause.start_time))
            .for_each(|start| *start = Time::default());
    }

    fn write(&mut self, policy: &Policy, write: &Write) -> Result<(), String> {
        let before = self.world.observed.clone();
        self.world.write(write);
        self.recent.resize(self.world.observed.sets.len(), 0);
        let recent =
            |hash: &str| before.sets.iter().position(|set| set.hash == hash).map_or(0, |index| self.recent[index]);
        safety::check(policy, &before, write, &self.world.observed, recent)
            .map_err(|fault| format!("unsafe: {fault} in {before:#?}"))?;
        for (set, recent) in self.world.observed.sets.iter_mut().zip(&mut self.recent) {
            // The pods go at once, and the status says so later.
            set.ready = set.ready.min(set.size);
            *recent = safety::share(&before, policy.full, &set.hash).max(*recent);
        }
        let after = &self.world.observed;
        after
            .sets
            .iter()
            .zip(&mut self.recent)
            .filter(|(set, recent)| **recent <= safety::share(after, policy.full, &set.hash))
            .for_each(|(_, r)| *r = 0);
        Ok(())
    }

    /// The state after the status write, and after each write that follows it.
    fn passes(&self, planner: Planner) -> Result<Vec<Self>, String> {
        let plan = planner(&self.world.rollout, &self.world.observed, self.world.now);
        let mut state = self.clone();
        state.world.set_status(plan.status);
        state.each_prefix(&self.world.rollout, &plan.writes)
    }

    /// A status write from an old version is refused, which ends the pass. But one that is unchanged is not attempted.
    fn stale_passes(&self, planner: Planner, old: &Rollout) -> Result<Vec<Self>, String> {
        let plan = planner(old, &self.world.observed, self.world.now);
        let creates = plan.writes.iter().any(|write| matches!(write, Write::Create { .. }));
        if old.status.as_ref() != Some(&plan.status) || creates {
            Ok(Vec::new())
        } else {
            self.clone().each_prefix(old, &plan.writes)
        }
    }

    fn each_prefix(mut self, planned_for: &Rollout, writes: &[Write]) -> Result<Vec<Self>, String> {
        let policy = Policy::of(planned_for).unwrap();
        let mut states = vec![self.clone()];
        for write in writes {
            // The API server refuses to create a run twice.
            if matches!(write, Write::StartAnalysis { name, .. } if self.world.observed.runs.iter().any(|run| run.name == *name))
            {
                break;
            }
            if !self.has_skipped_steps {
                safety::check_gates(planned_for, &self.world, write).map_err(|fault| format!("unsafe: {fault}"))?;
            }
            self.write(&policy, write)?;
            states.push(self.clone());
        }
        Ok(states)
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        change(&mut next);
        next
    }

    fn accidents(&self) -> Vec<Self> {
        let mut next = vec![self.with(Self::run_out_timers)];
        for (index, set) in self.world.observed.sets.iter().enumerate() {
            let reporting = |ready: i64, failures| {
                self.with(|state| {
                    let set = &mut state.world.observed.sets[index];
                    (set.ready, set.available, set.pods) = (ready, ready, set.size);
                    state.failures_left -= failures;
                })
            };
            next.extend((set.available > set.ready).then(|| reporting(set.ready, 0)));
            next.extend((set.ready < set.size).then(|| reporting(set.ready + 1, 0)));
            next.extend((set.ready > 0 && self.failures_left > 0).then(|| reporting(set.ready - 1, 1)));
        }
        for (index, run) in self.world.observed.runs.iter().enumerate() {
            let ending = |phase| self.with(|state| state.world.observed.runs[index].phase = phase);
            if run.phase == AnalysisPhase::Running && !run.suspended && !run.terminated {
                next.extend([AnalysisPhase::Successful, AnalysisPhase::Failed].map(ending));
            }
        }
        next
    }

    fn events(&self) -> Vec<Self> {
        let Some(events_left) = self.events_left.checked_sub(1) else { return Vec::new() };
        let (base, rollout) = (Self { events_left, ..self.clone() }, &self.world.rollout);
        let pushes = ["v1", "v3"].map(|version| base.with(|state| state.world.push(version)));
        let counts = [-1, 1].map(|change| {
            base.with(|state| state.world.rollout.spec.replicas = rollout.spec.replicas.map(|n| (n + change).max(0)))
        });
        let commands = [Command::Abort { now: false }, Command::Retry, Command::PromoteFull].into_iter();
        let statuses = commands.filter_map(|command| command.apply(rollout, &Position::of(rollout)).ok());
        pushes
            .into_iter()
            .chain(counts)
            .chain(statuses.map(|status| {
                base.with(|state| {
                    state.has_skipped_steps |= status.promote_full;
                    *state.status() = status;
                })
            }))
            .collect()
    }

    /// Lets everything succeed from here on. `known` has the states from which that is known to end well.
    fn settles(&self, planner: Planner, known: &mut HashSet<u64>) -> Result<(), String> {
        let mut state = Self { events_left: 0, failures_left: 0, ..self.clone() };
        let mut path = Vec::new();
        while !known.contains(&state.fingerprint()) {
            let here = state.fingerprint();
            if path.contains(&here) {
                return Err(format!("loops: {:#?}", state.world));
            }
            path.push(here);
            state = state.passes(planner)?.pop().unwrap();
            if state.fingerprint() == here && !state.world.run_pods() && !state.world.pass_analyses() {
                state.run_out_timers();
                if state.fingerprint() == here {
                    state.check_at_rest(planner)?;
                    break;
                }
            }
        }
        known.extend(path);
        Ok(())
    }

    fn check_at_rest(&self, planner: Planner) -> Result<(), String> {
        let Simulation { rollout, observed, now, .. } = &self.world;
        let (status, plan) = (rollout.status.as_ref().unwrap(), planner(rollout, observed, *now));
        let wanted = |hash: &String| if *hash == status.stable_rs { rollout.spec.replicas.unwrap() } else { 0 };
        let is_whole = observed.sets.iter().all(|set| set.size == wanted(&set.hash))
            && (status.abort || status.stable_rs == status.current_pod_hash)
            && observed.route.weight == 0
            && observed.headers.is_empty()
            && observed.stable_selects.as_ref().is_none_or(|hash| *hash == status.stable_rs);
        if is_whole && plan.writes.is_empty() && plan.status == *status {
            Ok(())
        } else {
            Err(format!("stuck: {:#?}", self.world))
        }
    }
}

/// Returns how many states there are.
fn search(planner: Planner, replicas: i64, mode: &str, events_left: u8, failures_left: u8) -> Result<usize, String> {
    let steps = "steps: [{setWeight: 50}, {pause: {duration: 60}}]";
    let has_steps = mode.contains("steps") || mode.contains("activeService");
    let mut world = Stage::resting(replicas, &[mode, steps][..if has_steps { 1 } else { 2 }]).world;
    world.wait(Duration::from_hours(1));
    world.push("v2");
    let start = State { world, recent: vec![0], events_left, failures_left, has_skipped_steps: false };
    let (mut seen, mut settling) = (HashSet::from([start.fingerprint()]), HashSet::new());
    let mut open = VecDeque::from([start]);
    while let Some(state) = open.pop_front() {
        state.settles(planner, &mut settling)?;
        let mut next: Vec<State> = state.passes(planner)?.into_iter().chain(state.events()).collect();
        for changed in next.clone().iter().filter(|changed| changed.world.rollout != state.world.rollout) {
            next.extend(changed.stale_passes(planner, &state.world.rollout)?);
        }
        open.extend(next.into_iter().chain(state.accidents()).filter(|state| seen.insert(state.fingerprint())));
    }
    Ok(seen.len())
}

fn explore(mode: &str) {
    explore_within(mode, &[[1, 2, 0], [2, 1, 1]]);
}

/// Replicas, events and pod failures. `BALLAST_SEARCH=3,2,1` searches that instead.
fn explore_within(mode: &str, bounds: &[[u8; 3]]) {
    let asked = std::env::var("BALLAST_SEARCH")
        .ok()
        .map(|text| text.split(',').map(|n| n.parse().unwrap()).collect::<Vec<u8>>());
    for [replicas, events, failures] in asked.map_or(bounds.to_vec(), |asked| vec![asked.try_into().unwrap()]) {
        match search(plan, replicas.into(), mode, events, failures) {
            Ok(states) => println!("{replicas} replicas, {events} events, {failures} failures: {states} states"),
            Err(fault) => panic!("with {replicas} replicas: {fault}"),
        }
    }
}

#[test]
fn a_dynamic_canary_is_safe_in_every_state_and_settles_from_each() {
    explore(DYNAMIC);
}

#[test]
fn a_static_canary_is_safe_in_every_state_and_settles_from_each() {
    explore(ROUTED);
}

#[test]
fn a_basic_canary_is_safe_in_every_state_and_settles_from_each() {
    explore("maxSurge: 1, maxUnavailable: 0");
    explore("maxSurge: 0, maxUnavailable: 1");
}

#[test]
fn ping_pong_is_safe_in_every_state_and_settles_from_each() {
    explore_within(&format!("{PING_PONG}, dynamicStableScale: true"), &[[2, 1, 0]]);
    explore_within(BOTH_PAIRS, &[[2, 1, 0]]);
}

#[test]
fn a_header_route_is_safe_in_every_state_and_settles_from_each() {
    explore_within(&format!("{BY_HEADER}, steps: [{HEADER_STEP}, {{pause: {{duration: 60}}}}]"), &[[1, 1, 1]]);
}

const GATE: &str = "{templates: [{templateName: a}]}";

#[test]
fn a_blue_green_update_is_safe_in_every_state_and_settles_from_each() {
    let mode =
        format!("{BLUE_GREEN}, previewReplicaCount: 1, prePromotionAnalysis: {GATE}, postPromotionAnalysis: {GATE}");
    explore_within(&mode, &[[2, 1, 1]]);
}

#[test]
fn a_canary_passes_no_analysis_in_any_state() {
    let mode = format!("{DYNAMIC}, steps: [{{setWeight: 50}}, {{analysis: {GATE}}}]");
    search(plan, 2, &mode, 1, 0).unwrap();
}

/// The planner is told that every analysis has succeeded as soon as it has begun.
#[test]
fn the_search_finds_a_switch_ahead_of_its_analysis_when_verdicts_are_ignored() {
    fn trusting(rollout: &Rollout, observed: &Observed, now: Time) -> Plan {
        let mut flattering = observed.clone();
        flattering.runs.iter_mut().for_each(|run| run.phase = AnalysisPhase::Successful);
        plan(rollout, &flattering, now)
    }
    for gate in ["prePromotionAnalysis", "postPromotionAnalysis"] {
        let fault = search(trusting, 1, &format!("{BLUE_GREEN}, {gate}: {GATE}"), 0, 0).unwrap_err();
        assert!(fault.starts_with("unsafe") && fault.contains("analyses"), "{fault}");
    }
}

/// The planner is told that the stable side is whole whenever it has a pod, so it hands back traffic unchecked.
#[test]
fn the_search_finds_traffic_ahead_of_capacity_when_that_check_is_taken_out() {
    fn unchecked(rollout: &Rollout, observed: &Observed, now: Time) -> Plan {
        let (mut flattering, stable) = (observed.clone(), &rollout.status.as_ref().unwrap().stable_rs);
        for set in flattering.sets.iter_mut().filter(|set| set.hash == *stable && set.available > 0) {
            set.available = set.size;
        }
        plan(rollout, &flattering, now)
    }
    let fault = search(unchecked, 2, DYNAMIC, 1, 0).unwrap_err();
    assert!(fault.starts_with("unsafe") && fault.contains("gives 100 to 1 pods"), "{fault}");
}

/// A scaling mode is put in, as Argo has it: any ReplicaSet last sized for another count diverts the
/// pass, and the diverted pass refreshes only stable and canary.
#[test]
fn the_search_finds_a_scaling_event_that_never_ends_when_a_scaling_mode_is_put_in() {
    fn with_scaling_mode(rollout: &Rollout, observed: &Observed, now: Time) -> Plan {
        let mut plan = plan(rollout, observed, now);
        let is_refreshed = |hash: &String| [&plan.status.stable_rs, &plan.status.current_pod_hash].contains(&hash);
        // An old ReplicaSet still says 2, the count under which it was last stable or canary.
        if rollout.spec.replicas != Some(2) && observed.sets.iter().any(|set| set.size > 0 && !is_refreshed(&set.hash))
        {
            plan.writes = plan
                .writes
                .iter()
                .filter(|write| matches!(write, Write::Scale { hash, .. } if is_refreshed(hash)))
                .cloned()
                .collect();
        }
        plan
    }
    assert!(search(with_scaling_mode, 2, DYNAMIC, 1, 0).unwrap_err().starts_with("stuck"));
}
