//! The command line.

mod cluster;
mod connection;
mod crds;
mod render;
mod roles;
mod rollout;
mod run;
mod simulate;

use std::{
    error::Error,
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

/// Deploys what is in Git to Kubernetes, and says how the cluster differs from it.
#[derive(Parser)]
#[command(name = "ballast", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent
    Run(Box<run::Arguments>),
    /// Join a cluster to a hub, or take it out
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Print the objects that a folder would deploy, with no cluster
    Render(Box<render::Arguments>),
    /// Follow, steer or simulate a canary
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Fetch and scan one repository. The agent runs this in a child process.
    #[command(hide = true)]
    Fetch,
}

pub fn main() -> ExitCode {
    let result: Result<(), Box<dyn Error>> = match Cli::parse().command {
        Command::Run(arguments) => run::run(*arguments).map_err(Into::into),
        Command::Cluster(command) => cluster::run(command).map_err(Into::into),
        Command::Render(arguments) => render::run(&arguments).map_err(Into::into),
        Command::Rollout(command) => rollout::run(command).map_err(Into::into),
        Command::Crds => crds::yaml().map_err(Into::into).and_then(|yaml| Ok(print(&yaml)?)),
        Command::Fetch => crate::source::serve_fetch().map_err(Into::into),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // There is nowhere left to report a failure to write.
            let _ = writeln!(io::stderr(), "error: {}", crate::shared::printable(&error));
            ExitCode::FAILURE
        }
    }
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).or_else(|error| match error.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}
