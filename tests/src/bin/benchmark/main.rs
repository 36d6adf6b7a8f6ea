//! `cargo benchmark`: the release binary and three baselines, in turn on one real control plane.

mod baselines;
mod bench;
mod fetching;
mod running;
mod view;
mod workload;

use std::{fmt::Display, num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use ballast_harness::{Samples, build_agent};
use clap::{Parser, ValueEnum};
use serde_json::json;

use crate::bench::Bench;

const FEW: usize = 50;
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
    /// Install 50 bundles, beside the floor, kubectl and helm
    Few,
    /// Install 500 bundles, beside the floor
    Many,
    /// Push again and again
    Soak,
    /// Among 500 bundles: a change, live edits, rest, a restart and other people's Secrets
    Running,
    /// A large repository, and 200 GitRepos on one remote
    Fetching,
    /// The web view of 1,000 bundles, in Chromium
    View,
}

fn main() -> Result<()> {
    let Arguments { parts, rounds, pushes, binary } = Arguments::parse();
    let wants = |part| parts.is_empty() || parts.contains(&part);
    let bench = &mut Bench::new(&binary.map_or_else(|| build_agent("release"), |path| Ok(path.canonicalize()?))?)?;
    println!("| Measure | Figure |\n|---|---|");

    let few = wants(Part::Few).then(|| install(bench, FEW, rounds.get())).transpose()?;
    if wants(Part::Many) {
        let many = install(bench, MANY, rounds.get())?;
        if let Some(few) = few {
            row("500 bundles against 50", format!("{:.1}×", many.ratio_to(&few)));
        }
    }
    if wants(Part::Soak) {
        running::soak(bench, pushes.get())?;
    }
    if wants(Part::Fetching) {
        fetching::one_line_in_a_large_repository(bench)?;
        fetching::many_git_repos_on_one_remote(bench)?;
    }
    if wants(Part::View) {
        view::among_many_bundles(bench)?;
    }
    if wants(Part::Running) {
        // No poll may give a webhook a head start.
        let installed = bench.install(MANY, "1h")?;
        running::change_one_file(bench, &installed)?;
        bench.world.patch("gitrepo -n fleet-local app", &json!({"spec": {"pollingInterval": null}}))?;
        running::rest(bench)?;
        row("Peak memory through all of that", mebibytes(bench.world.running_agent()?.peak_memory()?));
        running::restart(bench, "Restart", 0)?;
        running::edit_live(bench, &installed)?;
        running::add_unrelated_secrets(bench, &installed)?;
    }
    Ok(())
}

/// Returns the agent's times.
fn install(bench: &mut Bench, bundles: usize, rounds: usize) -> Result<Samples> {
    let [mut floor, mut kubectl, mut helm, mut ballast, mut cpu] = std::array::from_fn(|_| Samples::default());
    let (mut peak, mut requests) = (0, 0);
    for _ in 0..rounds {
        floor.add(baselines::floor(bench, bundles)?);
        if bundles == FEW {
            kubectl.add(baselines::kubectl(bench, bundles)?);
            helm.add(baselines::helm(bench, bundles)?);
        }
        let audit = bench.world.audit()?;
        ballast.add(bench.install(bundles, "15s")?.took);
        cpu.add(bench.world.running_agent()?.cpu_times()?.iter().sum());
        requests = requests.max(audit.until_at_rest()?.len());
        peak = peak.max(bench.world.running_agent()?.peak_memory()?);
        bench.uninstall()?;
    }
    row(&format!("{bundles} bundles: floor"), &floor);
    let peers = [("kubectl", &kubectl), ("helm", &helm)].into_iter().filter(|_| bundles == FEW);
    for (name, times) in peers.chain([("Ballast", &ballast)]) {
        row(&format!("{bundles} bundles: {name}"), format!("{times}; {:.2}× the floor", times.ratio_to(&floor)));
    }
    row(&format!("{bundles} bundles: the agent's CPU time"), cpu);
    row(
        &format!("{bundles} bundles: its requests and peak memory, at most"),
        format!("{requests}; {}", mebibytes(peak)),
    );
    Ok(ballast)
}

fn row(measure: &str, figure: impl Display) {
    println!("| {measure} | {figure} |");
}

fn mebibytes(kibibytes: u64) -> String {
    format!("{}.{} MiB", kibibytes / 1024, kibibytes % 1024 * 10 / 1024)
}
