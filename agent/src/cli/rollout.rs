//! `ballast rollout`.

use std::{io, time::Duration};

use bundle_model::{
    api::{ConditionType, Rollout, RolloutPhase, RolloutStatus},
    object::{Lookup, ObjectId, set},
    rollout::{self, CommandError, Position, objects},
};
use clap::{Args, Subcommand};
use futures::StreamExt;
use itertools::Itertools;
use kube::{api::DynamicObject, runtime::watcher};
use serde_json::{Value, json};

use super::{
    CliError, MANAGER,
    connection::{Connection, Session},
    simulate,
    status::trouble_of,
    terminal::{List, Output, PLAIN, STRONG, print, say},
};
use crate::shared::{
    api::{ApiError, Endpoint, Key, to_json},
    printable,
    store::decode,
};

const ATTEMPTS: usize = 10;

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
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = super::parsers::duration)]
        timeout: Duration,
        #[command(flatten)]
        output: Output,
    },
    /// End a pause, or skip the current step
    Promote {
        #[command(flatten)]
        order: Order,
        /// Skip every remaining step and analysis
        #[arg(long)]
        full: bool,
    },
    /// Return to the stable revision
    Abort {
        #[command(flatten)]
        order: Order,
        /// Move all traffic at once, even if the stable side has too few pods for it
        #[arg(long)]
        now: bool,
    },
    /// Start an aborted update again from its first step
    Retry(Order),
    /// Run the planner on a file, with no cluster
    Simulate(simulate::Arguments),
}

#[derive(Args)]
pub struct Target {
    /// The Rollout. It is in the context's namespace, unless -n says otherwise
    name: String,
}

#[derive(Args)]
pub struct Order {
    #[command(flatten)]
    target: Target,
    /// Act only on this revision [default: the one that the command finds]
    #[arg(long, value_name = "HASH")]
    revision: Option<String>,
    /// Act only at this step, as `status` numbers it [default: the one that the command finds]
    #[arg(long, value_name = "N")]
    step: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum RolloutError {
    #[error("there is no Rollout {0}; `ballast rollout list` gives the namespace of each, for -n")]
    NotFound(Key),
    #[error("the rollout is Degraded\nPush a fix, or try again with `ballast rollout retry`.")]
    Degraded,
    #[error(
        "the rollout is not Healthy yet\nWait longer with --timeout. Without --watch, this also says what its pods are doing."
    )]
    Timeout,
    #[error("cannot follow the rollout: {0}")]
    Watch(Box<watcher::Error>),
    #[error(transparent)]
    Refused(#[from] CommandError),
    #[error(transparent)]
    Simulate(#[from] simulate::SimulateError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result<(), CliError> {
        let (order, command, done) = match self {
            Self::List(output) => return list(&connection.open().await?, output).await,
            Self::Simulate(arguments) => return Ok(print(&simulate::run(&arguments).map_err(RolloutError::from)?)?),
            Self::Status { target, watch, timeout, output } => {
                let handle = Handle::new(&connection.open().await?, &target);
                let followed =
                    async { tokio::time::timeout(timeout, handle.follow()).await.map_err(|_| RolloutError::Timeout)? };
                return Ok(if watch { followed.await } else { handle.show(output).await }?);
            }
            Self::Promote { order, full: false } => (order, rollout::Command::Promote, "promoted"),
            Self::Promote { order, .. } => (order, rollout::Command::PromoteFull, "promoted in full"),
            Self::Abort { order, now } => (order, rollout::Command::Abort { now }, "aborted"),
            Self::Retry(order) => (order, rollout::Command::Retry, "restarted"),
        };
        Ok(order.give(&Handle::new(&connection.open().await?, &order.target), command, done).await?)
    }
}

async fn list(session: &Session, output: Output) -> Result<(), CliError> {
    let rollouts: Vec<Rollout> = session.list(session.flags.namespace.as_deref().unwrap_or_default(), "").await?;
    Ok(output.print(&List { items: &rollouts }, |page| {
        for rollout in &rollouts {
            page.line(&[(STRONG, &format!("{}  ", Key::of(rollout))), (PLAIN, &headline(rollout).1)]);
        }
        if rollouts.is_empty() {
            page.line(&[(PLAIN, "There is no Rollout.")]);
        }
        Ok(())
    })?)
}

fn short_image(image: &str) -> String {
    format!("{:.24}", image.rsplit('/').next().unwrap_or(image))
}

struct Handle {
    rollouts: Endpoint,
    key: Key,
}

impl Handle {
    fn new(session: &Session, target: &Target) -> Self {
        let namespace = session.flags.namespace.as_ref().unwrap_or(&session.config.default_namespace);
        Self { rollouts: session.kube.endpoint::<Rollout>(), key: Key::new(namespace, &target.name) }
    }

    async fn read(&self) -> Result<(Value, Rollout), RolloutError> {
        let json = self.rollouts.get(&self.key).await?.ok_or_else(|| RolloutError::NotFound(self.key.clone()))?;
        Ok((json.clone(), decode(json)?))
    }

    /// Clears `spec.paused`, unless the spec has changed since it was read.
    async fn resume(&self, seen: &Rollout) -> Result<(), RolloutError> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let (mut json, rollout) = self.read().await?;
            if rollout.metadata.generation != seen.metadata.generation {
                return Err(CommandError::MovedOn(Position::of(&rollout)).into());
            }
            json.remove("/spec", "paused");
            match self.rollouts.replace(&json, MANAGER).await {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {}
                result => return Ok(result.map(drop)?),
            }
        }
    }

    async fn show(&self, output: Output) -> Result<(), RolloutError> {
        let (_, rollout) = self.read().await?;
        let status = rollout.status.clone().unwrap_or_default();
        let mut sets = crate::rollout::sets_of(&self.rollouts.kube, &rollout)
            .await?
            .iter()
            .map(|set| {
                (
                    objects::read_set(set),
                    set.items("/spec/template/spec/containers")
                        .iter()
                        .map(|it| short_image(it.text("/image")))
                        .join(","),
                )
            })
            .collect::<Vec<_>>();
        sets.sort_by_key(|(set, _)| -set.revision);
        let mut rows = vec![["NUMBER", "REVISION", "ROLE", "PODS", "AVAILABLE", "TRAFFIC", "IMAGES"].map(String::from)];
        for (set, images) in sets.iter().filter(|(set, _)| set.size + set.pods > 0 || role(&status, &set.hash) != "old")
        {
            let load =
                status.canary.revisions.iter().find(|revision| revision.pod_template_hash == set.hash).map(|r| &r.load);
            let traffic = match load {
                _ if status.canary.weights.is_none() => "-".into(),
                Some(load) if load.draining_from > 0 => {
                    format!("{}, draining from {}", load.weight, load.draining_from)
                }
                _ => load.map_or(0, |load| load.weight).to_string(),
            };
            let role = role(&status, &set.hash).into();
            rows.push([
                set.revision.to_string(),
                set.hash.clone(),
                role,
                set.size.to_string(),
                set.available.to_string(),
                traffic,
                images.clone(),
            ]);
        }
        let object = ObjectId::new("ballast.dev", "Rollout", &self.key.namespace, &self.key.name)
            .reference("ballast.dev/v1alpha1");
        let trouble = trouble_of(&self.rollouts.kube, &object).await;
        Ok(output.print(&status, |page| {
            [Some(headline(&rollout).1), trouble].iter().flatten().for_each(|line| page.line(&[(PLAIN, line)]));
            page.blank();
            page.table(
                &rows.iter().map(|row| row.iter().map(|cell| (PLAIN, cell.as_str())).collect()).collect::<Vec<_>>(),
            );
            Ok(())
        })?)
    }

    async fn follow(&self) -> Result<(), RolloutError> {
        self.read().await?;
        let only_this = watcher::Config::default().fields(&format!("metadata.name={}", self.key.name));
        let mut events = watcher(self.rollouts.api::<DynamicObject>(Some(&self.key.namespace)), only_this).boxed();
        let (mut last, mut failures) = (String::new(), 0..ATTEMPTS);
        while let Some(event) = events.next().await {
            let object = match event {
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => object,
                Ok(watcher::Event::Delete(_)) => break,
                Ok(_) => continue,
                Err(error) => {
                    failures.next().ok_or(RolloutError::Watch(error.into()))?;
                    tokio::time::sleep(Duration::from_secs(2)).await;
                    continue;
                }
            };
            failures = 0..ATTEMPTS;
            let (phase, line) = headline(&decode(to_json(object)?)?);
            if line != last {
                say(PLAIN, &line)?;
            }
            match phase {
                RolloutPhase::Healthy => return Ok(()),
                RolloutPhase::Degraded => return Err(RolloutError::Degraded),
                _ => last = line,
            }
        }
        Err(RolloutError::NotFound(self.key.clone()))
    }
}

impl Order {
    /// Each write is conditional on the version read, and each new read must still be at the same position.
    async fn give(&self, handle: &Handle, command: rollout::Command, done: &str) -> Result<(), RolloutError> {
        let (mut json, mut rollout) = handle.read().await?;
        let seen = Position::of(&rollout);
        let position =
            Position { revision: self.revision.clone().unwrap_or(seen.revision), step: self.step.unwrap_or(seen.step) };
        if command == rollout::Command::Promote && rollout.spec.paused && position == Position::of(&rollout) {
            handle.resume(&rollout).await?;
            return Ok(print(&format!("{} resumed\n", handle.key))?);
        }

        let mut attempts = 1..ATTEMPTS;
        loop {
            let written = async {
                set(&mut json, &["status"], json!(command.apply(&rollout, &position)?));
                Ok(handle.rollouts.replace_status(&json).await?)
            };
            match written.await {
                Ok(_) => break,
                Err(error) if is_passing(&error) && attempts.next().is_some() => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Err(error) => return Err(error),
            }
            (json, rollout) = handle.read().await?;
        }
        if command == rollout::Command::PromoteFull && rollout.spec.paused {
            handle.resume(&rollout).await?;
        }
        let is_invalid =
            rollout.status.is_some_and(|status| ConditionType::InvalidSpec.find(&status.conditions).is_some());
        let caveat = if is_invalid { "; its spec is invalid, so nothing may move until that is mended" } else { "" };
        Ok(print(&format!("{} {done} at revision {}{caveat}\n", handle.key, printable(&position.revision)))?)
    }
}

fn is_passing(error: &RolloutError) -> bool {
    matches!(error, RolloutError::Refused(CommandError::Unobserved))
        || matches!(error, RolloutError::Api(cause) if cause.is_conflict())
}

/// A status that is behind its spec says nothing yet.
fn headline(rollout: &Rollout) -> (RolloutPhase, String) {
    let generation = rollout.metadata.generation.unwrap_or_default().to_string();
    let status = rollout.status.as_ref().filter(|status| status.observed_generation == generation);
    let phase = status.and_then(|status| status.phase).unwrap_or(RolloutPhase::Progressing);
    match status.map_or("waiting for the agent", |status| &status.message) {
        "" => (phase, format!("{phase:?}")),
        message => (phase, format!("{phase:?}: {}", printable(&message))),
    }
}

fn role(status: &RolloutStatus, hash: &str) -> &'static str {
    match hash {
        _ if hash == status.stable_rs => "stable",
        _ if hash == status.current_pod_hash => "canary",
        _ => "old",
    }
}
