//! `ballast approve`.

use clap::Args;

use super::{OperationError, connection::Session, follow::Timeout, request::Reason};
use crate::flags::{self, TargetName};

#[derive(Args)]
pub struct Arguments {
    /// A bundle, or a GitRepo or HelmOp for each of its bundles that waits
    #[arg(value_parser = flags::target)]
    name: TargetName,
    /// Approve only this version, as `status` shows it, or only what this commit deploys
    #[arg(long, visible_alias = "commit", value_name = "VERSION", value_parser = flags::commit)]
    version: Option<String>,
    /// Approve what is waiting now, without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    limit: Timeout,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let (target, request) =
            (session.target(&self.name).await?, session.request(&self.reason.reason, self.limit.timeout));
        request.approve(&target, self.version.as_deref(), self.version.is_none() && !self.yes).await
    }
}
