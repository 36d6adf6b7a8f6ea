//! `ballast sync`, `pause` and `resume`.

use bundle_model::{
    api::{Bundle, GitJobStatus},
    object::Lookup,
    text::some_of,
};
use clap::Args;
use serde_json::json;

use super::{
    CliError,
    connection::Session,
    follow::{Follower, Timeout, call_for_fetch},
    terminal::{self, Output, PLAIN},
};
use crate::{
    flags::{self, SourceName},
    query::SourceKey,
    runtime::client::Key,
};

#[derive(Args)]
pub struct Sync {
    /// The GitRepo or HelmOp. If both have this name, helmop/NAME is the latter
    #[arg(value_parser = flags::source)]
    name: SourceName,
    /// Also render every bundle again and undo its drift. Charts make their random values anew
    #[arg(long)]
    force: bool,
    /// Wait until it is Ready, and not only until it is fetched
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    limit: Timeout,
}

#[derive(Args)]
pub struct Pause {
    /// The GitRepo or HelmOp. If both have this name, helmop/NAME is the latter
    #[arg(value_parser = flags::source)]
    name: SourceName,
    #[command(flatten)]
    limit: Timeout,
}

#[derive(Args)]
pub struct Resume {
    /// The GitRepo or HelmOp. If both have this name, helmop/NAME is the latter
    #[arg(value_parser = flags::source)]
    name: SourceName,
    /// Wait until it is Ready
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    limit: Timeout,
}

impl Sync {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        let source = session.source(&self.name).await?;
        let (key, settings) = (SourceKey::of(&*source), source.settings());
        if self.force {
            let raised = json!({"spec": {"forceSyncGeneration": settings.force_sync_generation.saturating_add(1)}});
            key.endpoint(&session.kube).merge_patch(&key, &raised).await?;
        } else {
            call_for_fetch(session, &key).await?;
        }
        if settings.paused {
            terminal::warn(&format!("it is paused, so nothing is deployed until `ballast resume {}`", self.name));
        }
        let follower = Follower { session, source: &key, limit: self.limit, output: Output::default() };
        if self.wait { follower.until_ready(None).await } else { follower.until_fetched().await }
    }
}

impl Pause {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        let (name, (_, was_paused)) = (&self.name, set_paused(session, &self.name, true, self.limit).await?);
        let state = if was_paused { "was already paused" } else { "is paused" };
        let meaning = format!(
            "New commits and drift correction wait for `ballast resume {name}`. A canary that has begun goes on."
        );
        Ok(terminal::say(PLAIN, &format!("{name} {state}. {meaning}"))?)
    }
}

impl Resume {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        let (key, was_paused) = set_paused(session, &self.name, false, self.limit).await?;
        require_resumed(session, &self.name).await?;
        terminal::say(PLAIN, &format!("{} {}.", self.name, if was_paused { "is resumed" } else { "was not paused" }))?;
        if self.wait {
            let follower = Follower { session, source: &key, limit: self.limit, output: Output::default() };
            follower.until_ready(None).await?;
        }
        Ok(())
    }
}

/// Fails if some Bundles stay paused. One is resumed only when its fleet.yaml has been read.
async fn require_resumed(session: &Session, name: &SourceName) -> Result<(), CliError> {
    let source = session.source(name).await?;
    if source.status().and_then(|status| status.git_job_status) != Some(GitJobStatus::Failed) {
        return Ok(());
    }
    let bundles: Vec<Bundle> = session.list(source.namespace(), &SourceKey::of(&*source).selector()).await?;
    match some_of(bundles.iter().filter(|bundle| bundle.spec.paused).map(|bundle| Key::of(bundle).name), ", ") {
        paused if paused.is_empty() => Ok(()),
        paused => Err(CliError::failed(
            format!("these bundles stay paused until the repository can be read: {paused}"),
            format!("They resume by themselves then. `ballast status {}` shows the fault.", source.name()),
        )),
    }
}

/// Returns once the agent has acted on it, with whether it was paused before.
async fn set_paused(
    session: &Session,
    name: &SourceName,
    paused: bool,
    limit: Timeout,
) -> Result<(SourceKey, bool), CliError> {
    let source = session.source(name).await?;
    let (key, was_paused) = (SourceKey::of(&*source), source.settings().paused);
    let (endpoint, is_change) = (key.endpoint(&session.kube), was_paused != paused);
    let generation = if is_change {
        let patch = json!({"spec": {"paused": paused.then_some(true)}});
        endpoint.merge_patch(&key, &patch).await?.integer("/metadata/generation")
    } else {
        source.generation()
    };
    let what = format!("that {name} is {}; the request stays in its spec", if paused { "paused" } else { "resumed" });
    let is_observed = async |is_alive| {
        let observed = endpoint.get(&key).await?.and_then(|live| live.integer("/status/observedGeneration"));
        Ok((observed >= generation && (is_change || is_alive)).then_some(()))
    };
    session.confirm(&what, limit.timeout, is_observed).await?;
    Ok((key, was_paused))
}
