//! `ballast rollout`.

mod edit;
mod request;
mod status;

use std::time::Duration;

use bundle_model::{api::Rollout, rollout};
use clap::Subcommand;

use self::{edit::Edit, request::Request, status::Target};
use super::{
    OperationError,
    agent_status::{WithAgent, draw_warning},
    connection::{Connection, Session},
    simulate,
    terminal::{List, Output, PLAIN, STRONG, print},
};
use crate::{operations::rollout::headline, runtime::client::Key};

#[derive(Subcommand)]
pub enum Command {
    /// List the Rollouts of -n, or of every namespace. Without that right, those of the context's
    List(Output),
    /// Show the step, the weight, the pods and any hold
    Status {
        #[command(flatten)]
        target: Target,
        /// Follow it until it is Healthy (exit 0) or Degraded (exit 1)
        #[arg(long, short, conflicts_with = "format")]
        watch: bool,
        /// Give up watching after this long
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = crate::flags::duration)]
        timeout: Duration,
        #[command(flatten)]
        output: Output,
    },
    /// End a pause, or skip the current step
    Promote {
        #[command(flatten)]
        request: Request,
        /// Skip every remaining step and analysis
        #[arg(long)]
        full: bool,
    },
    /// Return to the stable revision
    Abort {
        #[command(flatten)]
        request: Request,
        /// Move all traffic at once, even if the stable side has too few pods for it
        #[arg(long)]
        now: bool,
    },
    /// Start an aborted update again from its first step
    Retry(Request),
    /// Put an earlier revision's template back in the spec
    Undo {
        #[command(flatten)]
        edit: Edit,
        /// Its number, as `status` shows it [default: the last revision that was stable]
        #[arg(long, value_name = "N")]
        to_revision: Option<i64>,
    },
    /// Replace the pods one at a time, without a new revision
    Restart(Edit),
    /// Run the planner on a file, with no cluster
    Simulate(simulate::Arguments),
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result<(), OperationError> {
        let (request, command) = match self {
            Self::List(output) => return list(&connection.open().await?, output).await,
            Self::Simulate(arguments) => return Ok(print(&simulate::run(&arguments)?)?),
            Self::Status { target, watch, timeout, output } => {
                let session = connection.open().await?;
                let handle = target.handle(&session);
                return if watch {
                    status::await_healthy(&handle, timeout).await
                } else {
                    Ok(status::show(&handle, output).await?)
                };
            }
            Self::Undo { edit, to_revision } => return edit.undo(&connection.open().await?, to_revision).await,
            Self::Restart(edit) => return edit.restart(&connection.open().await?).await,
            Self::Promote { request, full: false } => (request, rollout::Command::Promote),
            Self::Promote { request, .. } => (request, rollout::Command::PromoteFull),
            Self::Abort { request, now } => (request, rollout::Command::Abort { now }),
            Self::Retry(request) => (request, rollout::Command::Retry),
        };
        request.send(&connection.open().await?, command).await
    }
}

async fn list(session: &Session, output: Output) -> Result<(), OperationError> {
    let rollouts: Vec<Rollout> = match session.list(session.flags.namespace.as_deref().unwrap_or_default(), "").await {
        Err(error) if error.is_forbidden() => session.list_in_workspaces(crate::query::Scope::Workspaces).await?,
        listed => listed?,
    };
    let agent = session.agent().await;
    Ok(output.print(&WithAgent { data: List { items: &rollouts }, agent: &agent }, |page| {
        for rollout in &rollouts {
            page.line(&[(STRONG, &format!("{}  ", Key::of(rollout))), (PLAIN, &headline(rollout).1)]);
        }
        if rollouts.is_empty() {
            page.line(&[(PLAIN, "There is no Rollout.")]);
        }
        draw_warning(page, &agent);
    })?)
}
