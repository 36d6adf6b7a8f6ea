//! `ballast rollout simulate`: the agent's own planner, on a cluster that exists only in memory.

use std::{fmt::Write, fs, path::PathBuf, time::Duration};

use bundle_model::{
    api::{Rollout, Time},
    object::Lookup,
    rollout::{Command, Policy, Position, Simulation},
    yaml,
};
use clap::Args;
use itertools::Itertools;
use serde_json::Value;

use super::OperationError;
use crate::runtime::printable;

const MAX_ROUNDS: usize = 10_000;

#[derive(Args)]
pub struct Arguments {
    /// A file with a Rollout, ours or Argo's. It starts at rest on v1, and v2 is pushed. The steps of blue-green are
    /// the preview, its analysis, the pause, the switch and its analysis, as far as it has them
    file: PathBuf,
    /// Push v3 on reaching this step, from 1
    #[arg(long, value_name = "STEP")]
    new_revision_at: Option<usize>,
    /// Go back to v1 on reaching this step
    #[arg(long, value_name = "STEP")]
    revert_at: Option<usize>,
    /// Abort on reaching this step
    #[arg(long, value_name = "STEP")]
    abort_at: Option<usize>,
    /// Change the replica count on reaching a step, such as 2=20
    #[arg(long, value_name = "STEP=REPLICAS", value_parser = scaling)]
    scale_at: Option<(usize, i64)>,
    /// The pods of this version never become ready
    #[arg(long, value_name = "VERSION", value_parser = ["v2", "v3"])]
    never_ready: Option<String>,
    /// How long a pod takes to become available
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = crate::flags::duration)]
    pod_start: Duration,
}

#[derive(Clone, Copy)]
enum Event {
    Push(&'static str),
    Abort,
    Scale(i64),
}

pub fn run(arguments: &Arguments) -> Result<String, OperationError> {
    let bad = |cause| OperationError::File(arguments.file.clone(), cause);
    let endless = || OperationError::Failed("the simulation does not come to an end; this is a bug".into());
    let rollout = read(arguments).map_err(bad)?;
    let policy = Policy::of(&rollout).map_err(|error| bad(format!("InvalidSpec: {error}")))?;
    let steps = policy.steps.len();
    let events = [
        arguments.new_revision_at.map(|step| (step, Event::Push("v3"))),
        arguments.revert_at.map(|step| (step, Event::Push("v1"))),
        arguments.abort_at.map(|step| (step, Event::Abort)),
        arguments.scale_at.map(|(step, replicas)| (step, Event::Scale(replicas))),
    ];
    let mut events: Vec<_> = events.into_iter().flatten().collect();
    if let Some((step, _)) = events.iter().find(|(step, _)| !(1..=steps).contains(step)) {
        return Err(bad(format!("it has {steps} steps, so there is no step {step}")));
    }

    let mut world = Simulation::new(rollout);
    world.push("v1");
    world.settle().ok_or_else(endless)?;
    let mut transcript = Transcript {
        start: world.now,
        world,
        arguments,
        text: "TIME    PODS (available/wanted)       STATE\n".into(),
        last: String::new(),
    };
    transcript.note_state();
    transcript.apply(Event::Push("v2"));
    for _ in 0..MAX_ROUNDS {
        let plan = transcript.world.plan();
        if transcript.world.execute(&plan) {
            continue;
        }
        transcript.note_state();
        let step = Position::of(&transcript.world.rollout).step;
        let mut ahead = transcript.world.clone();
        if let Some(index) = events.iter().position(|(at, _)| *at <= step) {
            transcript.apply(events.remove(index).1);
        } else if ahead.run_pods() {
            let count = |world: &Simulation| world.observed.sets.iter().map(|set| set.available).collect_vec();
            let has_started = count(&ahead).iter().zip(count(&transcript.world)).any(|(after, before)| *after > before);
            ahead.wait(if has_started { arguments.pod_start } else { Duration::ZERO });
            transcript.world = ahead;
        } else if transcript.world.pass_analyses() {
            transcript.note("", if plan.status.abort { "> the analysis stops" } else { "> the analysis succeeds" });
        } else if plan.status.controller_pause && policy.awaits_promotion_at(plan.status.current_step_index) {
            transcript.command(Command::Promote, "> promote");
        } else if let Some(delay) = plan.requeue_after {
            transcript.world.wait(delay);
        } else {
            return Ok(transcript.text);
        }
    }
    Err(endless())
}

fn read(arguments: &Arguments) -> Result<Rollout, String> {
    let documents = yaml::documents(&fs::read(&arguments.file).map_err(|error| error.to_string())?)
        .map_err(|error| error.to_string())?;
    let document =
        documents.iter().find(|document| document.value.text("/kind") == "Rollout").ok_or("it has no Rollout")?;
    let mut object = document.value.clone();
    object.remove("", "status");
    let rollout: Rollout =
        serde_json::from_value(object).map_err(|error| format!("line {}: {error}", document.line))?;
    let is_workload = |object: &&Value| {
        let reference = rollout.spec.workload_ref.as_ref();
        reference.is_some_and(|it| it.kind == object.text("/kind") && it.name == object.text("/metadata/name"))
    };
    let rollout =
        rollout.with_workload(documents.iter().map(|document| &document.value).find(is_workload)).into_owned();
    if rollout.awaits_workload() { Err("it lacks the workload that workloadRef names".into()) } else { Ok(rollout) }
}

struct Transcript<'a> {
    world: Simulation,
    arguments: &'a Arguments,
    start: Time,
    text: String,
    last: String,
}

impl Transcript<'_> {
    fn apply(&mut self, event: Event) {
        match event {
            Event::Push(version) => {
                self.world.push(version);
                if self.arguments.never_ready.as_deref() == Some(version) {
                    self.world.break_current();
                }
                self.note("", &format!("> push {version}"));
            }
            Event::Abort => self.command(Command::Abort { now: false }, "> abort"),
            Event::Scale(replicas) => {
                self.world.rollout.spec.replicas = Some(replicas);
                self.note("", &format!("> scale to {replicas}"));
            }
        }
    }

    fn command(&mut self, command: Command, text: &str) {
        match command.apply(&self.world.rollout, &Position::of(&self.world.rollout)) {
            Ok(status) => {
                self.world.rollout.status = Some(status);
                self.note("", text);
            }
            Err(refusal) => self.note("", &format!("{text}: {refusal}")),
        }
    }

    /// ReplicaSets are created in the order of their versions.
    fn note_state(&mut self) {
        let sets = self.world.observed.sets.iter().enumerate().filter(|(_, set)| set.size > 0);
        let pods =
            sets.map(|(index, set)| format!("v{} {}/{}", index + 1, set.available.min(set.size), set.size)).join("  ");
        let status = self.world.rollout.status.clone().unwrap_or_default();
        let phase = status.phase.map(|phase| format!("{phase:?}")).unwrap_or_default();
        let state = if status.message.is_empty() { phase } else { printable(&status.message) };
        if std::mem::replace(&mut self.last, format!("{pods}{state}")) != self.last {
            self.note(&pods, &state);
        }
    }

    fn note(&mut self, pods: &str, what: &str) {
        let seconds = self.start.until(self.world.now).as_secs();
        // Writing to a String cannot fail.
        let _ = writeln!(self.text, "{:<7} {pods:<29} {what}", format!("{}:{:02}", seconds / 60, seconds % 60));
    }
}

fn scaling(text: &str) -> Result<(usize, i64), &'static str> {
    let parsed = text
        .split_once('=')
        .and_then(|(step, replicas)| step.parse().ok().zip(replicas.parse::<u16>().ok().map(i64::from)));
    parsed.ok_or("write it as STEP=REPLICAS, such as 2=20")
}
