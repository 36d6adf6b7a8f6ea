//! Reads, shows and follows one Rollout.

use std::{io, sync::Arc, time::Duration};

use bundle_model::{
    api::{ConditionStatus, ConditionType, Rollout, RolloutPhase},
    cause::Reason,
    object::{Lookup, ObjectId},
    rollout::{CommandError, Position, UndoError},
};
use clap::Args;
use itertools::Itertools;
use serde_json::Value;
use tokio::sync::Notify;

use crate::{
    cli::{
        CliError,
        connection::{MANAGER, Session},
        liveness::{WithAgent, draw_warning},
        terminal::{Output, PLAIN, say},
    },
    query::{Revision, trouble_of},
    runtime::{
        client::{ApiError, Endpoint, Key},
        printable,
        store::decode,
    },
};

const ATTEMPTS: usize = 10;
const HEADINGS: [&str; 7] = ["NUMBER", "REVISION", "ROLE", "PODS", "AVAILABLE", "TRAFFIC", "IMAGES"];

#[derive(Args)]
pub struct Target {
    /// The Rollout. It is in the context's namespace, unless -n says otherwise
    name: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RolloutError {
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
    Undo(#[from] UndoError),
    #[error("the template was written, but the agent has not returned to that revision: {0}")]
    NotTaken(String),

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

pub struct Handle<'a> {
    pub session: &'a Session,
    pub rollouts: Endpoint,
    pub key: Key,
}

impl<'a> Handle<'a> {
    pub fn new(session: &'a Session, target: &Target) -> Self {
        let namespace = session.flags.namespace.as_ref().unwrap_or(&session.config.default_namespace);
        Self { session, rollouts: session.kube.endpoint::<Rollout>(), key: Key::new(namespace, &target.name) }
    }

    pub async fn read(&self) -> Result<(Value, Rollout), RolloutError> {
        let json = self.rollouts.get(&self.key).await?.ok_or_else(|| RolloutError::NotFound(self.key.clone()))?;
        Ok((json.clone(), decode(json)?))
    }

    /// Clears `spec.paused`, unless the spec has changed since it was read. Returns the new generation.
    pub async fn resume(&self, seen: &Rollout) -> Result<i64, RolloutError> {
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

    /// Waits until the agent has seen a generation of the spec, which has `what` in it.
    pub async fn await_observed(&self, generation: i64, what: &str, timeout: Duration) -> Result<Rollout, CliError> {
        let is_observed = async |_| {
            let (_, live) = self.read().await?;
            let observed = live.status.as_ref().and_then(|status| status.observed_generation.parse().ok());
            Ok((observed >= Some(generation)).then_some(live))
        };
        self.session.confirm(&format!("{what}; the request stays in its spec"), timeout, is_observed).await
    }

    pub async fn show(&self, output: Output) -> Result<(), RolloutError> {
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
    pub async fn await_healthy(&self, timeout: Duration) -> Result<(), CliError> {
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

/// The phase, and one line that describes the Rollout. A status of an older spec counts as Progressing.
pub fn headline(rollout: &Rollout) -> (RolloutPhase, String) {
    let generation = rollout.metadata.generation.unwrap_or_default().to_string();
    let status = rollout.status.as_ref().filter(|status| status.observed_generation == generation);
    let phase = status.and_then(|status| status.phase).unwrap_or(RolloutPhase::Progressing);
    match status.map_or("waiting for the agent", |status| &status.message) {
        "" => (phase, format!("{phase:?}")),
        message => (phase, format!("{phase:?}: {}", printable(&message))),
    }
}
