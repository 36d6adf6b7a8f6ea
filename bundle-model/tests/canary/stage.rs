//! A simulation that the test moves along pod by pod and second by second.

use std::time::Duration;

use bundle_model::{
    api::{AnalysisPhase, Rollout, RolloutPhase, RolloutStatus, Time},
    rollout::{Command, InForce, Observed, Plan, Position, Simulation, Write},
    yaml,
};
use serde_json::{Value, json};

use crate::safety;

pub const ROUTED: &str = "stableService: stable, canaryService: canary, trafficRouting: {gatewayAPI: {httpRoute: web}}";
pub const DYNAMIC: &str = "dynamicStableScale: true, stableService: stable, canaryService: canary, trafficRouting: {gatewayAPI: {httpRoute: web}}";

pub const PING_PONG: &str =
    "pingPong: {pingService: ping, pongService: pong}, trafficRouting: {gatewayAPI: {httpRoute: web}}";
pub const BOTH_PAIRS: &str =
    "pingPong: {pingService: ping, pongService: pong}, stableService: stable, canaryService: canary,
    trafficRouting: {alb: {ingress: web, rootService: root, servicePort: 80}, istio: {virtualService: {name: web}}}";
pub const BY_HEADER: &str = "stableService: stable, canaryService: canary, trafficRouting: {gatewayAPI: {httpRoute: web}, managedRoutes: [{name: beta}]}";
pub const HEADER_STEP: &str =
    "{setHeaderRoute: {name: beta, match: [{headerName: X-Beta, headerValue: {exact: 'yes'}}]}}";

pub fn parse(text: &str) -> Value {
    yaml::documents(format!("--- {text}").as_bytes()).unwrap().remove(0).value
}

pub const BLUE_GREEN: &str = "activeService: active, previewService: preview";

/// The options are those of blue-green if they have an `activeService`.
pub fn rollout(replicas: i64, canary: &str) -> Rollout {
    let kind = if canary.contains("activeService") { "blueGreen" } else { "canary" };
    let (labels, strategy) = (json!({"app": "web"}), json!({kind: parse(&format!("{{{canary}}}"))}));
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}, "strategy": strategy});
    serde_json::from_value(json!({"metadata": {"name": "web"}, "spec": spec})).unwrap()
}

/// Steps that stop for a person at each weight.
pub fn pausing_at(weights: &[i64]) -> String {
    let steps: Vec<Value> =
        weights.iter().flat_map(|weight| [json!({"setWeight": weight}), json!({"pause": {}})]).collect();
    format!("steps: {}", json!(steps))
}

/// Revisions are numbered from 1, in the order in which they were first pushed.
pub struct Stage {
    pub world: Simulation,
    /// Each state of traffic, with when it ended.
    history: Vec<(Time, Observed)>,
    pub writes: Vec<Write>,
}

impl Stage {
    pub fn new(rollout: Rollout) -> Self {
        let mut world = Simulation::new(rollout);
        world.push("v1");
        Self { world, history: Vec::new(), writes: Vec::new() }
    }

    /// At rest on v1.
    pub fn resting(replicas: i64, parts: &[&str]) -> Self {
        let mut stage = Self::new(rollout(replicas, &parts.join(", ")));
        assert_eq!(stage.settle().phase(), RolloutPhase::Healthy);
        stage.writes.clear();
        stage
    }

    /// With v2 as far as it gets by itself.
    pub fn under_way(replicas: i64, parts: &[&str]) -> Self {
        let mut stage = Self::resting(replicas, parts);
        stage.push("v2").settle();
        stage
    }

    /// Plans and writes until nothing changes. No pod starts and no time passes.
    pub fn converge(&mut self) -> Plan {
        for _ in 0..100 {
            let plan = self.world.plan();
            if plan.writes.is_empty() && self.world.rollout.status.as_ref() == Some(&plan.status) {
                assert_ne!(plan.requeue_after, Some(Duration::ZERO));
                return plan;
            }
            self.world.set_status(plan.status.clone());
            plan.writes.iter().for_each(|write| self.write(write, plan.status.abort_now));
        }
        panic!("the planner does not come to rest: {:#?}", self.world.plan());
    }

    fn write(&mut self, write: &Write, overridden: bool) {
        let (before, now) = (self.world.observed.clone(), self.world.now);
        let policy = InForce::of(&self.world.rollout, &before.faults).unwrap().policy;
        self.world.write(write);
        let recent = |hash: &str| {
            let lingering = self.history.iter().filter(|(ended, _)| now < *ended + policy.drain);
            lingering.map(|(_, observed)| safety::share(observed, policy.full, hash)).max().unwrap_or(0)
        };
        let verdict = safety::check(&policy, &before, write, &self.world.observed, recent);
        assert!(verdict.is_ok() || overridden, "{verdict:?} in {before:#?}");
        self.history.push((now, before));
        self.writes.push(write.clone());
    }

    fn then(&mut self) -> &mut Self {
        self.converge();
        self
    }

    pub fn push(&mut self, version: &str) -> &mut Self {
        self.world.push(version);
        self.then()
    }

    pub fn push_broken(&mut self, version: &str) -> &mut Self {
        self.world.push(version);
        self.world.break_current();
        self.then()
    }

    pub fn scale(&mut self, replicas: i64) -> &mut Self {
        self.world.rollout.spec.replicas = Some(replicas);
        self.then()
    }

    pub fn command(&mut self, command: Command) -> &mut Self {
        self.world.rollout.status =
            Some(command.apply(&self.world.rollout, &Position::of(&self.world.rollout)).unwrap());
        self.then()
    }

    pub fn abort(&mut self) -> &mut Self {
        self.command(Command::Abort { now: false })
    }

    /// Promotes past each pause, `times` over.
    pub fn promote(&mut self, times: usize) -> &mut Self {
        (0..times).fold(self, |stage, _| stage.command(Command::Promote).settle())
    }

    /// Sets how many of a revision's pods are available.
    pub fn available(&mut self, revision: usize, pods: i64) -> &mut Self {
        let set = &mut self.world.observed.sets[revision - 1];
        assert!(pods <= set.size, "v{revision} has only {} pods", set.size);
        (set.pods, set.ready, set.available) = (set.size, pods, pods);
        self.then()
    }

    /// Ends the newest analysis.
    pub fn judge(&mut self, phase: AnalysisPhase) -> &mut Self {
        let run = self.world.observed.runs.last_mut().unwrap();
        assert_eq!(run.phase, AnalysisPhase::Running);
        (run.phase, run.has_evidence) = (phase, phase == AnalysisPhase::Successful);
        self.then()
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.world.wait(Duration::from_secs(seconds));
        self.then()
    }

    /// Starts pods as they are asked for, with no time passing.
    pub fn run_pods(&mut self) -> &mut Self {
        while self.then().world.run_pods() {}
        self
    }

    /// Also lets every timer run out.
    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..100 {
            let Some(delay) = self.run_pods().converge().requeue_after else { return self };
            self.world.wait(delay);
        }
        panic!("timers keep coming: {:#?}", self.world.plan());
    }

    /// The size of each revision, from v1.
    pub fn sizes(&self) -> Vec<i64> {
        self.world.observed.sets.iter().map(|set| set.size).collect()
    }

    pub fn weight(&self) -> i64 {
        self.world.observed.route.weight
    }

    pub fn state(&self) -> (Vec<i64>, i64) {
        (self.sizes(), self.weight())
    }

    /// The revisions that the stable and the canary Service select; 0 for all pods.
    pub fn selected(&self) -> [usize; 2] {
        let observed = &self.world.observed;
        let number = |hash: &Option<String>| {
            observed.sets.iter().position(|set| Some(&set.hash) == hash.as_ref()).map_or(0, |index| index + 1)
        };
        [number(&observed.stable_selects), number(&observed.canary_selects)]
    }

    pub fn status(&self) -> &RolloutStatus {
        self.world.rollout.status.as_ref().unwrap()
    }

    pub fn phase(&self) -> RolloutPhase {
        self.status().phase.unwrap()
    }

    pub fn step(&self) -> usize {
        self.status().current_step_index
    }
}
