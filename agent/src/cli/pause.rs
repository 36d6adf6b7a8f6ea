//! `ballast pause` and `resume`.

use std::time::Duration;

use bundle_model::api::Bundle;
use clap::Args;
use itertools::Itertools;

use super::{
    OperationError,
    connection::Session,
    follow::{Follower, Timeout},
    request::Reason,
    terminal::Output,
};
use crate::{
    flags::{self, TargetName},
    operations::Target,
    query::{Scope, SourceKey},
    runtime::client::Key,
};

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Targets {
    /// A GitRepo, a HelmOp or a bundle. If the name is shared, write helmop/NAME or bundle/NAME
    #[arg(value_parser = flags::target)]
    name: Option<TargetName>,
    /// Everything in the namespace, with what is added later
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    targets: Targets,
    /// End the pause by itself after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = flags::long_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    limit: Timeout,
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    targets: Targets,
    /// Wait until it is Ready
    #[arg(long, conflicts_with = "all")]
    wait: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    limit: Timeout,
}

impl Targets {
    /// `--all` is one target for each namespace that has Bundles or a pause.
    async fn find(&self, session: &Session) -> Result<Vec<Target>, OperationError> {
        if let Some(name) = &self.name {
            return Ok(vec![session.target(name).await?]);
        }
        let bundles: Vec<Bundle> = session.list_in_workspaces(Scope::Workspaces).await?;
        let pauses: Vec<bundle_model::api::Intervention> = session.list_in_workspaces(Scope::Workspaces).await?;
        let in_use = bundles.iter().map(Key::of).chain(pauses.iter().map(Key::of)).map(|key| key.namespace);
        let namespaces = in_use.chain(session.flags.namespace.clone()).sorted().dedup().collect_vec();
        if namespaces.is_empty() {
            let cause = format!("there is no bundle in {}", session.describe_scope(Scope::Workspaces));
            return Err(OperationError::failed(cause, "Name a namespace with -n."));
        }
        Ok(namespaces.into_iter().map(|namespace| Target { namespace, source: None, bundle: None }).collect())
    }
}

impl Pause {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        for target in self.targets.find(session).await? {
            session.request(&self.reason.reason, self.limit.timeout).pause(&target, self.duration).await?;
        }
        Ok(())
    }
}

impl Resume {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        for target in self.targets.find(session).await? {
            session.request(&self.reason.reason, self.limit.timeout).resume(&target).await?;
            if let Some(source) = target.source.as_deref().filter(|_| self.wait).map(SourceKey::of) {
                Follower { session, source: &source, limit: self.limit, output: Output::default() }
                    .until_ready(None)
                    .await?;
            }
        }
        Ok(())
    }
}
