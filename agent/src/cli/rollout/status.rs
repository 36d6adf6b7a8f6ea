//! Names, shows and follows one Rollout.

use std::{sync::Arc, time::Duration};

use bundle_model::{
    api::{ConditionStatus, ConditionType, Rollout, RolloutPhase},
    cause::Reason,
    object::ObjectId,
    view::Revision,
};
use clap::Args;
use itertools::Itertools;
use tokio::sync::Notify;

use crate::{
    cli::{
        OperationError,
        agent_status::{WithAgent, draw_warning},
        connection::Session,
        terminal::{Output, PLAIN, say},
    },
    operations::rollout::{Handle, RolloutError, headline},
    query::trouble_of,
    runtime::client::Key,
};

const HEADINGS: [&str; 7] = ["NUMBER", "REVISION", "ROLE", "PODS", "AVAILABLE", "TRAFFIC", "IMAGES"];

#[derive(Args)]
pub struct Target {
    /// The Rollout. It is in the context's namespace, unless -n says otherwise
    name: String,
}

impl Target {
    pub fn handle<'a>(&self, session: &'a Session) -> Handle<'a> {
        let namespace = session.flags.namespace.as_ref().unwrap_or(&session.config.default_namespace);
        Handle::new(session, Key::new(namespace, &self.name))
    }
}

pub async fn show(handle: &Handle<'_>, output: Output) -> Result<(), RolloutError> {
    let (_, rollout) = handle.read().await?;
    let status = rollout.status.clone().unwrap_or_default();
    let revisions = handle.caller.revisions(&rollout).await?;
    let object = ObjectId::new("ballast.dev", "Rollout", &handle.key.namespace, &handle.key.name)
        .reference("ballast.dev/v1alpha1");
    let trouble = trouble_of(&handle.rollouts.kube, &object).await;
    // The API server's words about a pod template are only in the condition.
    let invalid = ConditionType::InvalidSpec.cause_if(ConditionStatus::True, &status.conditions);
    let refusal = invalid.filter(|it| it.reason == Reason::Refused).map(|it| format!("The API server says: {it}"));
    let agent = handle.caller.agent().await;
    Ok(output.print(&WithAgent { data: &status, agent: &agent }, |page| {
        let lines = [Some(headline(&rollout).1), refusal, trouble];
        lines.iter().flatten().for_each(|line| page.line(&[(PLAIN, line)]));
        page.blank();
        page.table(HEADINGS, revisions.into_iter().map(|revision| cells(revision).map(|cell| (PLAIN, cell))));
        draw_warning(page, &agent);
    })?)
}

/// Waits until it is Healthy. If it is so from the start, an agent must be seen alive, or the status may be stale.
pub async fn await_healthy(handle: &Handle<'_>, timeout: Duration) -> Result<(), OperationError> {
    if headline(&handle.read().await?.1).0 == RolloutPhase::Healthy {
        handle.caller.require_agent("that it is Healthy", timeout).await?;
    }
    Ok(tokio::time::timeout(timeout, follow(handle)).await.map_err(|_| RolloutError::Timeout)??)
}

async fn follow(handle: &Handle<'_>) -> Result<(), RolloutError> {
    let (cache, changed) = (handle.caller.watch::<Rollout>(&handle.key), Arc::new(Notify::new()));
    cache.notify(&changed);
    cache.listed().await.map_err(RolloutError::Watch)?;
    let mut last = String::new();
    while let Some(rollout) = cache.get(&handle.key) {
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
    Err(RolloutError::NotFound(handle.key.clone()))
}

fn cells(Revision { set, role, load, images, .. }: Revision) -> [String; 7] {
    let traffic = match load {
        None => "-".into(),
        Some(load) if load.draining_from > 0 => format!("{}, draining from {}", load.weight, load.draining_from),
        Some(load) if load.by_header => format!("{}, and by header", load.weight),
        Some(load) => load.weight.to_string(),
    };
    let images = images.iter().map(|image| format!("{:.24}", image.rsplit('/').next().unwrap_or(image))).join(",");
    let [number, pods, available] = [set.revision, set.size, set.available].map(|count| count.to_string());
    [number, set.hash, role.to_string(), pods, available, traffic, images]
}
