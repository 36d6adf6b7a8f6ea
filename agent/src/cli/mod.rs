//! The command line. A command reads through a [`connection::Session`], has `bundle_model::explain` make
//! sense of it, and prints through a [`terminal::Page`].

mod add;
mod age_keys;
mod agent_status;
mod approve;
mod chart_access;
mod checkout;
mod cluster;
mod connection;
mod console;
mod credentials;
mod diff;
mod drift;
mod fields;
mod follow;
mod history;
mod install;
mod logs;
mod migrate;
mod offline;
mod pause;
mod prune;
mod remove;
mod render;
mod repair;
mod request;
mod rollback;
mod rollout;
mod simulate;
mod status;
mod sync;
mod terminal;
mod ui;
mod validate;

use std::process::ExitCode;

use bundle_model::{api::crds, source::FleetYaml};
use clap::{CommandFactory, Parser, Subcommand};

use self::{
    connection::Connection,
    terminal::{print, to_documents},
};
use crate::{
    daemon::{self, run},
    operations::OperationError,
};

/// Deploys what is in Git to Kubernetes, and says how the cluster differs from it.
#[derive(Parser)]
#[command(name = "ballast", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Operator(Box<Operation>),
    /// Run the agent
    Run(Box<daemon::Arguments>),
    /// Fetch and scan one repository. The agent runs this in a child process.
    #[command(hide = true)]
    Fetch,
}

#[derive(Subcommand)]
enum Operation {
    /// Install or upgrade the agent, and wait until it is ready
    Install(install::Arguments),
    /// Remove the agent. Workloads keep running
    Uninstall(install::removal::Removal),
    /// Take over from a running Fleet, with no pod restarted
    Migrate(migrate::Arguments),
    /// Deploy a Git repository, and follow it until it is Ready
    Add(add::Arguments),
    /// Delete a GitRepo, with or without its workloads
    #[command(alias = "delete")]
    Remove(remove::Arguments),
    /// Delete retained data, or confirm a removal that looks like a mistake or waits for a broken bundle
    Prune(prune::Arguments),
    /// Show what is deployed, and why anything is not Ready
    Status(status::Arguments),
    /// Serve the web view
    Ui(Box<ui::Arguments>),
    /// Print or follow the logs of a bundle's pods and hooks
    Logs(logs::Arguments),
    /// Show every field that differs from Git, and who changed it
    Drift(drift::Arguments),
    /// Write a bundle's drifted objects again, as they were rendered
    Repair(repair::Arguments),
    /// Show what a push would create, change and prune
    Diff(Box<diff::Arguments>),
    /// Check every bundle and target in a folder, with no cluster
    Validate(validate::Arguments),
    /// Print the objects that a folder would deploy, with no cluster
    Render(offline::Arguments),
    /// Wait until a commit is Ready, or has failed
    Wait(follow::Arguments),
    /// Fetch a repository now
    #[command(alias = "reconcile")]
    Sync(sync::Arguments),
    /// Hold back the new commits of a repository, of one bundle, or of all
    #[command(alias = "suspend")]
    Pause(pause::Pause),
    /// End a pause
    Resume(pause::Resume),
    /// Let a version go on to the next partition
    Approve(approve::Arguments),
    /// Return to the last commit that was Ready, past every gate and canary step
    Rollback(rollback::Arguments),
    /// List recent commits, what became of each, and who intervened
    History(history::Arguments),
    /// Follow, steer or simulate a canary or a blue-green update
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Join a cluster to a hub, or take it out
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Print the JSON Schema of fleet.yaml
    Schema,
    /// Print a shell's completion script
    #[command(alias = "completions", after_help = "For example: source <(ballast completion bash)")]
    Completion { shell: clap_complete::Shell },
}

/// Whether a command that ran to its end found differences or faults.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Clean,
    Found,
}

pub fn main() -> ExitCode {
    let Cli { command, connection } = Cli::parse();
    // As with diff(1), these tell trouble from differences.
    let compares =
        matches!(&command, Command::Operator(it) if matches!(**it, Operation::Diff(_) | Operation::Drift(_)));
    let result = match command {
        Command::Run(arguments) => {
            let namespaces = (connection.namespace.as_deref(), connection.agent_namespace.as_str());
            run::run(*arguments, namespaces, connection.config()).map(|()| Verdict::Clean).map_err(Into::into)
        }
        Command::Fetch => crate::fetch::serve_fetch().map(|()| Verdict::Clean).map_err(Into::into),
        Command::Operator(operation) => match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(operation.run(&connection)),
            Err(error) => Err(error.into()),
        },
    };
    match result {
        Ok(Verdict::Clean) => ExitCode::SUCCESS,
        Ok(Verdict::Found) => ExitCode::FAILURE,
        Err(error) => {
            terminal::error(&error.to_string());
            ExitCode::from(if compares { 2 } else { 1 })
        }
    }
}

impl Operation {
    async fn run(self, connection: &Connection) -> Result<Verdict, OperationError> {
        let done = match self {
            Self::Drift(arguments) => return arguments.run(&connection.open().await?).await,
            Self::Diff(arguments) => return Box::pin(arguments.run(connection)).await,
            Self::Validate(arguments) => return Box::pin(arguments.run()).await,
            Self::Install(arguments) => arguments.run(connection).await,
            Self::Uninstall(arguments) => arguments.run(connection).await,
            Self::Migrate(arguments) => Box::pin(arguments.run(connection)).await,
            Self::Add(arguments) => arguments.run(&connection.open().await?).await,
            Self::Remove(arguments) => arguments.run(&connection.open().await?).await,
            Self::Prune(arguments) => arguments.run(&connection.open().await?).await,
            Self::Status(arguments) => arguments.run(&connection.open().await?).await,
            Self::Ui(arguments) => Box::pin(arguments.run(connection)).await,
            Self::Logs(arguments) => arguments.run(&connection.open().await?).await,
            Self::Repair(arguments) => arguments.run(&connection.open().await?).await,
            Self::Render(arguments) => render::run(&arguments).await,
            Self::Wait(arguments) => arguments.run(&connection.open().await?).await,
            Self::Sync(arguments) => arguments.run(&connection.open().await?).await,
            Self::Pause(arguments) => arguments.run(&connection.open().await?).await,
            Self::Resume(arguments) => arguments.run(&connection.open().await?).await,
            Self::Approve(arguments) => arguments.run(&connection.open().await?).await,
            Self::Rollback(arguments) => arguments.run(&connection.open().await?).await,
            Self::History(arguments) => arguments.run(&connection.open().await?).await,
            Self::Rollout(command) => Box::pin(command.run(connection)).await,
            Self::Cluster(command) => command.run(&connection.open().await?).await,
            Self::Crds => {
                Ok(print(&format!("# Generated by `ballast crds`. Do not edit.\n{}", to_documents(&crds())?))?)
            }
            Self::Schema => Ok(print(&format!("{:#}\n", FleetYaml::schema()))?),
            Self::Completion { shell } => {
                // The generator panics if it cannot write, as to a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "ballast", &mut script);
                Ok(print(&String::from_utf8_lossy(&script))?)
            }
        };
        done.map(|()| Verdict::Clean)
    }
}
