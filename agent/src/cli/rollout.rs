//! `ballast rollout`.

use std::{io, sync::Arc, time::Duration};

use bundle_model::{
    api::{ConditionStatus, ConditionType, Rollout, RolloutPhase},
    cause::Reason,
    explain::LeaseState,
    object::{Lookup, ObjectId, set},
    rollout::{self, CommandError, Position},
};
use clap::{Args, Subcommand};
use itertools::Itertools;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    CliError,
    connection::{Connection, MANAGER, Session},
    liveness::{WithAgent, draw_warning},
    simulate,
    terminal::{List, Output, PLAIN, STRONG, print, say},
};
use crate::{
    query::{Revision, trouble_of},
    runtime::{
        client::{ApiError, Endpoint, Key},
        printable,
        store::decode,
    },
};

const ATTEMPTS: usize = 10;
const HEADINGS: [&str; 7] = ["NUMBER", "REVISION", "ROLE", "PODS", "AVAILABLE", "TRAFFIC", "IMAGES"];

#[derive(Subcommand)]
pub enum Command {
    /// List the Rollouts of every namespace, or of -n
    List(Output),
    /// Show the step, the weight, the pods and any hold
    Status {
        #[command(flatten)]
        target: Target,
        /// Follow it until it is Healthy (exit 0) or Degraded (exit 1)
        #[arg(long, short, conflicts_with = "format")]
        watch: bool,
        /// Give up watching after this long
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = crate::flags::duration)]
        timeout: Duration,
        #[command(flatten)]
        output: Output,
    },
    /// End a pause, or skip the current step
    Promote {
        #[command(flatten)]
        request: Request,
        /// Skip every remaining step and analysis
        #[arg(long)]
        full: bool,
    },
    /// Return to the stable revision
    Abort {
        #[command(flatten)]
        request: Request,
        /// Move all traffic at once, even if the stable side has too few pods for it
        #[arg(long)]
        now: bool,
    },
    /// Start an aborted update again from its first step
    Retry(Request),
    /// Run the planner on a file, with no cluster
    Simulate(simulate::Arguments),
}

#[derive(Args)]
pub struct Target {
    /// The Rollout. It is in the context's namespace, unless -n says otherwise
    name: String,
}

#[derive(Args)]
pub struct Request {
    #[command(flatten)]
    target: Target,
    /// Act only on this revision [default: the one that the command finds]
    #[arg(long, value_name = "HASH")]
    revision: Option<String>,
    /// Act only at this step, as `status` numbers it [default: the one that the command finds]
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    /// Give up after this long, if the agent has not confirmed it
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = crate::flags::duration)]
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
enum RolloutError {
    #[error("there is no Rollout {0}; `ballast rollout list` gives the namespace of each, for -n")]
    NotFound(Key),
    #[error(
        "the rollout is Degraded\nRevert the change in Git, or push a fix. `ballast rollout status` without --watch says what its pods are doing."
    )]
    Degraded,
    #[error(
        "the rollout is not Healthy yet\nWait longer with --timeout. Without --watch, this also says what its pods are doing."
    )]
    Timeout,
    #[error("cannot follow the rollout: {0}")]
    Watch(String),
    #[error(transparent)]
    Refused(#[from] CommandError),

    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<RolloutError> for CliError {
    fn from(error: RolloutError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result<(), CliError> {
        let (request, command, done) = match self {
            Self::List(output) => return list(&connection.open().await?, output).await,
            Self::Simulate(arguments) => return Ok(print(&simulate::run(&arguments)?)?),
            Self::Status { target, watch, timeout, output } => {
                let session = connection.open().await?;
                let handle = Handle::new(&session, &target);
                return if watch { handle.await_healthy(timeout).await } else { Ok(handle.show(output).await?) };
            }
            Self::Promote { request, full: false } => (request, rollout::Command::Promote, "promoted"),
            Self::Promote { request, .. } => (request, rollout::Command::PromoteFull, "promoted in full"),
            Self::Abort { request, now } => (request, rollout::Command::Abort { now }, "aborted"),
            Self::Retry(request) => (request, rollout::Command::Retry, "restarted"),
        };
        request.send(&Handle::new(&connection.open().await?, &request.target), command, done).await
    }
}

async fn list(session: &Session, output: Output) -> Result<(), CliError> {
    let rollouts: Vec<Rollout> = session.list(session.flags.namespace.as_deref().unwrap_or_default(), "").await?;
    let agent = session.agent().await;
    Ok(output.print(&WithAgent { data: List { items: &rollouts }, agent: &agent }, |page| {
        for rollout in &rollouts {
            page.line(&[(STRONG, &format!("{}  ", Key::of(rollout))), (PLAIN, &headline(rollout).1)]);
        }
        if rollouts.is_empty() {
            page.line(&[(PLAIN, "There is no Rollout.")]);
        }
        draw_warning(page, &agent);
    })?)
}

fn cells(Revision { set, role, load, images }: Revision) -> [String; 7] {
    let traffic = match load {
        None => "-".into(),
        Some(load) if load.draining_from > 0 => format!("{}, draining from {}", load.weight, load.draining_from),
        Some(load) if load.by_header => format!("{}, and by header", load.weight),
        Some(load) => load.weight.to_string(),
    };
    let images = images.iter().map(|image| format!("{:.24}", image.rsplit('/').next().unwrap_or(image))).join(",");
    let [number, pods, available] = [set.revision, set.size, set.available].map(|count| count.to_string());
    [number, set.hash, role.into(), pods, available, traffic, images]
}

struct Handle<'a> {
    session: &'a Session,
    rollouts: Endpoint,
    key: Key,
}

impl<'a> Handle<'a> {
    fn new(session: &'a Session, target: &Target) -> Self {
        let namespace = session.flags.namespace.as_ref().unwrap_or(&session.config.default_namespace);
        Self { session, rollouts: session.kube.endpoint::<Rollout>(), key: Key::new(namespace, &target.name) }
    }

    async fn read(&self) -> Result<(Value, Rollout), RolloutError> {
        let json = self.rollouts.get(&self.key).await?.ok_or_else(|| RolloutError::NotFound(self.key.clone()))?;
        Ok((json.clone(), decode(json)?))
    }

    /// Clears `spec.paused`, unless the spec has changed since it was read. Returns the new generation.
    async fn resume(&self, seen: &Rollout) -> Result<i64, RolloutError> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let (mut json, rollout) = self.read().await?;
            if rollout.metadata.generation != seen.metadata.generation {
                return Err(CommandError::MovedOn(Position::of(&rollout)).into());
            }
            json.remove("/spec", "paused");
            match self.rollouts.replace(&json, MANAGER).await {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {}
                result => return Ok(result?.integer("/metadata/generation").unwrap_or_default()),
            }
        }
    }

    async fn show(&self, output: Output) -> Result<(), RolloutError> {
        let (_, rollout) = self.read().await?;
        let status = rollout.status.clone().unwrap_or_default();
        let revisions = self.session.revisions(&rollout).await?;
        let object = ObjectId::new("ballast.dev", "Rollout", &self.key.namespace, &self.key.name)
            .reference("ballast.dev/v1alpha1");
        let trouble = trouble_of(&self.rollouts.kube, &object).await;
        // The API server's words about a pod template are only in the condition.
        let invalid = ConditionType::InvalidSpec.cause_if(ConditionStatus::True, &status.conditions);
        let refusal = invalid.filter(|it| it.reason == Reason::Refused).map(|it| format!("The API server says: {it}"));
        let agent = self.session.agent().await;
        Ok(output.print(&WithAgent { data: &status, agent: &agent }, |page| {
            let lines = [Some(headline(&rollout).1), refusal, trouble];
            lines.iter().flatten().for_each(|line| page.line(&[(PLAIN, line)]));
            page.blank();
            page.table(HEADINGS, revisions.into_iter().map(|revision| cells(revision).map(|cell| (PLAIN, cell))));
            draw_warning(page, &agent);
        })?)
    }

    /// Waits until it is Healthy. If it is so from the start, an agent must be seen alive, or the status may be stale.
    async fn await_healthy(&self, timeout: Duration) -> Result<(), CliError> {
        if headline(&self.read().await?.1).0 == RolloutPhase::Healthy {
            self.session.require_agent("that it is Healthy", timeout).await?;
        }
        Ok(tokio::time::timeout(timeout, self.follow()).await.map_err(|_| RolloutError::Timeout)??)
    }

    async fn follow(&self) -> Result<(), RolloutError> {
        let (cache, changed) = (self.session.watch::<Rollout>(&self.key), Arc::new(Notify::new()));
        cache.notify(&changed);
        cache.listed().await.map_err(RolloutError::Watch)?;
        let mut last = String::new();
        while let Some(rollout) = cache.get(&self.key) {
            let (phase, line) = headline(&rollout);
            if line != last {
                say(PLAIN, &line)?;
            }
            match phase {
                RolloutPhase::Healthy => return Ok(()),
                RolloutPhase::Degraded => return Err(RolloutError::Degraded),
                _ => last = line,
            }
            changed.notified().await;
        }
        Err(RolloutError::NotFound(self.key.clone()))
    }
}

impl Request {
    /// Writes the command, and reports success once the agent has carried it out.
    async fn send(&self, handle: &Handle<'_>, command: rollout::Command, done: &str) -> Result<(), CliError> {
        let (session, key, (_, seen)) = (handle.session, &handle.key, handle.read().await?);
        let is_abort = matches!(command, rollout::Command::Abort { .. });
        // With no agent running, only an abort is written. Any other command would take effect later, unexpectedly.
        if !is_abort && matches!(session.agent().await.lease, LeaseState::Lapsed | LeaseState::Released) {
            session.require_agent("that it is running, so nothing was done", self.timeout).await?;
        }
        let found = Position::of(&seen);
        let revision = self.revision.clone().unwrap_or(found.revision);
        let position = Position { revision, step: self.step.unwrap_or(found.step) };
        if command == rollout::Command::Promote && seen.spec.paused && position == Position::of(&seen) {
            self.resume(handle, &seen).await?;
            return Ok(print(&format!("{key} resumed\n"))?);
        }

        let written = self.write(handle, command, &position).await?;
        if command == rollout::Command::PromoteFull && written.spec.paused {
            self.resume(handle, &written).await?;
        }
        let written = written.status.unwrap_or_default();
        let what = match command {
            rollout::Command::Abort { now: true } => format!("that all traffic of {key} is back on stable"),
            _ => format!("that {key} is {done}"),
        };
        let is_confirmed = async |is_alive| {
            let (_, live) = handle.read().await?;
            let status = live.status.clone().unwrap_or_default();
            Ok(command.is_confirmed(&written, &status, is_alive).map_err(RolloutError::from)?.then_some(live))
        };
        let live =
            session.confirm(&format!("{what}; the request stays in its status"), self.timeout, is_confirmed).await?;
        let revision = printable(&position.revision);
        Ok(print(&format!("{key} {done} at revision {revision}\n{}\n", headline(&live).1))?)
    }

    /// Each attempt is conditional on the version read, which must still be at the same position.
    async fn write(
        &self,
        handle: &Handle<'_>,
        command: rollout::Command,
        position: &Position,
    ) -> Result<Rollout, CliError> {
        // A step that completes meanwhile is no reason to refuse an abort.
        let is_at_any_step = matches!(command, rollout::Command::Abort { .. }) && self.step.is_none();
        let attempt = async || -> Result<Rollout, RolloutError> {
            let (mut json, rollout) = handle.read().await?;
            let step = if is_at_any_step { Position::of(&rollout).step } else { position.step };
            set(&mut json, &["status"], json!(command.apply(&rollout, &Position { step, ..position.clone() })?));
            Ok(decode(handle.rollouts.replace_status(&json).await?)?)
        };
        let written = async |_| match attempt().await {
            Err(RolloutError::Refused(CommandError::Unobserved)) => Ok(None),
            Err(RolloutError::Api(error)) if error.is_conflict() => Ok(None),
            result => Ok(Some(result?)),
        };
        handle.session.confirm("the latest change to the rollout, so nothing was done", self.timeout, written).await
    }

    async fn resume(&self, handle: &Handle<'_>, seen: &Rollout) -> Result<(), CliError> {
        let generation = handle.resume(seen).await?;
        let is_observed = async |_| {
            let observed = handle.read().await?.1.status.and_then(|status| status.observed_generation.parse().ok());
            Ok((observed >= Some(generation)).then_some(()))
        };
        let what = format!("that {} is resumed; the request stays in its spec", handle.key);
        handle.session.confirm(&what, self.timeout, is_observed).await
    }
}

/// The phase, and one line that describes the Rollout. A status of an older spec counts as Progressing.
fn headline(rollout: &Rollout) -> (RolloutPhase, String) {
    let generation = rollout.metadata.generation.unwrap_or_default().to_string();
    let status = rollout.status.as_ref().filter(|status| status.observed_generation == generation);
    let phase = status.and_then(|status| status.phase).unwrap_or(RolloutPhase::Progressing);
    match status.map_or("waiting for the agent", |status| &status.message) {
        "" => (phase, format!("{phase:?}")),
        message => (phase, format!("{phase:?}: {}", printable(&message))),
    }
}
