//! `cargo benchmark`: the release binary and three baselines, in turn on one real control plane.

mod baselines;
mod bench;
mod fairness;
mod fetching;
mod installs;
mod memory;
mod running;
mod view;
mod workload;

use std::{fmt::Display, num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use ballast_harness::build_agent;
use clap::{Parser, ValueEnum};
use serde_json::json;

use crate::bench::Bench;

const MANY: usize = 500;

/// Prints medians, each with its range, and their ratios. Linux only.
#[derive(Parser)]
#[command(name = "cargo benchmark")]
struct Arguments {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// How often each install is repeated
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// How many pushes the soak makes
    #[arg(long, default_value = "2000")]
    pushes: NonZeroUsize,
    /// The binary to measure [default: a release build of this checkout]
    #[arg(long)]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Install 50 bundles, beside the floor and kubectl
    Few,
    /// Install 50 charts, beside helm
    Charts,
    /// Install 100 bundles and then 1,000, once each
    Many,
    /// One bundle of 5,000 objects, and YAML alias bombs
    Memory,
    /// A push while other bundles hang on a webhook, or render without end
    Fairness,
    /// Push again and again
    Soak,
    /// A large repository, and 200 GitRepos on one remote
    Fetching,
    /// The web view of 1,000 bundles, in Chromium
    View,
    /// Among 500 bundles: a change, live edits, rest, a restart and other people's Secrets
    Running,
}

fn main() -> Result<()> {
    let Arguments { parts, rounds, pushes, binary } = Arguments::parse();
    let binary = binary.map_or_else(|| build_agent("release"), |path| Ok(path.canonicalize()?))?;
    println!("| Measure | Figure |\n|---|---|");
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        // Each part has a new control plane, so that none meets what another has left.
        let bench = &mut Bench::new(&binary)?;
        match part {
            Part::Few => installs::few(bench, rounds.get())?,
            Part::Charts => installs::charts(bench, rounds.get())?,
            Part::Many => installs::many(bench)?,
            Part::Memory => {
                memory::alias_bombs(bench)?;
                memory::one_large_bundle(bench)?;
            }
            Part::Fairness => {
                fairness::behind_a_webhook(bench)?;
                fairness::behind_endless_charts(bench)?;
            }
            Part::Soak => running::soak(bench, pushes.get())?,
            Part::Fetching => {
                fetching::one_line_in_a_large_repository(bench)?;
                fetching::many_git_repos_on_one_remote(bench)?;
            }
            Part::View => view::among_many_bundles(bench)?,
            Part::Running => once_deployed(bench)?,
        }
    }
    Ok(())
}

fn once_deployed(bench: &mut Bench) -> Result<()> {
    // No poll may give a webhook a head start.
    let installed = bench.install(MANY, "1h")?;
    running::change_one_file(bench, &installed)?;
    bench.world.patch("gitrepo -n fleet-local app", &json!({"spec": {"pollingInterval": null}}))?;
    running::rest(bench)?;
    row("Peak memory through all of that", mebibytes(bench.world.running_agent()?.peak_memory()?));
    running::restart(bench, "Restart", 0)?;
    running::edit_live(bench, &installed)?;
    running::add_rollouts(bench, &installed)?;
    running::add_unrelated_secrets(bench, &installed)
}

fn row(measure: &str, figure: impl Display) {
    println!("| {measure} | {figure} |");
}

fn mebibytes(kibibytes: u64) -> String {
    format!("{}.{} MiB", kibibytes / 1024, kibibytes % 1024 * 10 / 1024)
}
