//! The arguments that operations share.

use std::time::Duration;

use clap::Args;

use super::connection::{Session, only_one};
use crate::{
    flags::TargetName,
    operations::{OperationError, Request, Target},
    query::{Quotes, Scope},
};

#[derive(Args)]
pub struct Reason {
    /// Why, for `status`, `history` and notifications
    #[arg(long, short = 'm', value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Reveal {
    /// Show the values and errors of charts that read a Secret. The data of Secrets stays masked
    #[arg(long)]
    pub reveal: bool,
}

impl From<Reveal> for Quotes {
    fn from(flag: Reveal) -> Self {
        if flag.reveal { Self::Revealed } else { Self::Withheld }
    }
}

impl Session {
    pub fn request<'a>(&'a self, reason: &'a str, timeout: Duration) -> Request<'a> {
        Request { caller: self, reason, timeout }
    }

    /// A source comes before a bundle of the same name.
    pub async fn target(&self, wanted: &TargetName) -> Result<Target, OperationError> {
        let name = match wanted {
            TargetName::Bundle(name) => name,
            TargetName::Any(source) => match self.source(source).await {
                Err(OperationError::NotFound { .. }) if source.kind.is_none() => &source.name,
                found => return found.map(Target::of_source),
            },
        };
        let bundle = only_one(self.list_in_workspaces(Scope::Workspaces).await?, name)?;
        self.target_of(bundle.ok_or_else(|| self.not_found(Scope::Workspaces, name))?).await
    }
}
