//! `promote`, `abort` and `retry`.

use std::time::Duration;

use bundle_model::rollout::Command;
use clap::Args;

use super::status::Target;
use crate::{
    cli::{
        OperationError,
        connection::Session,
        request::Reason,
        terminal::{PLAIN, say},
    },
    operations::rollout::{Expected, headline},
};

#[derive(Args)]
pub struct Request {
    #[command(flatten)]
    pub target: Target,
    /// Act only on this revision [default: the one that the command finds]
    #[arg(long, value_name = "HASH")]
    revision: Option<String>,
    /// Act only at this step, as `status` numbers it [default: the one that the command finds]
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    #[command(flatten)]
    reason: Reason,
    /// Give up after this long, if the agent has not confirmed it
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = crate::flags::duration)]
    timeout: Duration,
}

impl Request {
    pub async fn send(&self, session: &Session, command: Command) -> Result<(), OperationError> {
        let expected = Expected { revision: self.revision.clone(), step: self.step };
        let live = session
            .request(&self.reason.reason, self.timeout)
            .steer(&self.target.handle(session), command, &expected)
            .await?;
        Ok(live.iter().try_for_each(|it| say(PLAIN, &headline(it).1))?)
    }
}
