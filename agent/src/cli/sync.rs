//! `ballast sync`.

use clap::Args;
use serde_json::json;

use super::{
    OperationError,
    connection::Session,
    follow::{Follower, Timeout},
    terminal::{self, Output},
};
use crate::{
    flags::{self, SourceName},
    query::SourceKey,
};

#[derive(Args)]
pub struct Arguments {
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

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let source = session.source(&self.name).await?;
        let (key, settings) = (SourceKey::of(&*source), source.settings());
        if self.force {
            let raised = json!({"spec": {"forceSyncGeneration": settings.force_sync_generation.saturating_add(1)}});
            key.endpoint(&session.kube).merge_patch(&key, &raised).await?;
        } else {
            session.call_for_fetch(&key).await?;
        }
        if settings.paused {
            terminal::warn(&format!("it is paused, so nothing is deployed until `ballast resume {}`", self.name));
        }
        let follower = Follower { session, source: &key, limit: self.limit, output: Output::default() };
        if self.wait { follower.until_ready(None).await } else { follower.until_fetched().await }
    }
}
