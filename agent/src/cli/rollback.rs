//! `ballast rollback`.

use bundle_model::api::SourceStatus;
use clap::Args;

use super::{OperationError, checkout::Checkout, connection::Session, follow::Timeout, request::Reason};
use crate::{
    flags::{self, TargetName},
    operations::Wait,
};

#[derive(Args)]
pub struct Arguments {
    /// A GitRepo, a HelmOp or a bundle. If the name is shared, write helmop/NAME or bundle/NAME
    #[arg(value_parser = flags::target)]
    name: TargetName,
    /// 7 or more digits of a hash, a name that Git knows here, or a HelmOp's version [default: the last that was Ready]
    #[arg(long, value_name = "COMMIT")]
    to: Option<String>,
    /// End the rollback, so that the newest commit is deployed again through its gates and canaries
    #[arg(long, conflicts_with_all = ["to", "no_wait"])]
    release: bool,
    /// Return once the rollback has begun, and not once it is Ready
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    limit: Timeout,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let (target, request) =
            (session.target(&self.name).await?, session.request(&self.reason.reason, self.limit.timeout));
        if self.release {
            return request.release_rollback(&target).await;
        }
        let status = target.source_of_commits()?.status().cloned().unwrap_or_default();
        let to = self.to.as_deref().map(|named| full_hash(named, &status)).transpose()?;
        request.roll_back(&target, to, if self.no_wait { Wait::UntilBegun } else { Wait::UntilReady }).await
    }
}

/// A Git server finds a commit only by its whole hash.
fn full_hash(named: &str, status: &SourceStatus) -> Result<String, OperationError> {
    if let Some(past) = status.history.iter().find(|it| it.version == named && !named.is_empty()) {
        return Ok(past.commit.clone());
    }
    let named = &*flags::commit(named)
        .map_err(|hint| OperationError::failed(format!("--to {named:?} names no commit"), format!("Please {hint}.")))?;
    let known = status.history.iter().map(|past| past.commit.clone()).find(|commit| commit.starts_with(named));
    let in_checkout =
        || Some(Checkout::around(".".as_ref())?.repository.find_commit_by_prefix(named).ok()?.id().to_string());
    known.or_else(|| (named.len() >= 40).then(|| named.into())).or_else(in_checkout).ok_or_else(|| {
        OperationError::failed(
            format!("commit {named} is neither in the history nor in a checkout here"),
            "Give its whole hash.",
        )
    })
}
