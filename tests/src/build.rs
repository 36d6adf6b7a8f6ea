//! Builds the agent for the demo and the benchmark.

use std::{
    env,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// Cargo cannot make one package's binary depend on another's, so this asks it for the agent.
pub fn build_agent(profile: &str) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Message {
        executable: PathBuf,
    }

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--bin", "ballast", "--profile", profile, "--message-format=json-render-diagnostics"]);
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).stdout(Stdio::piped());
    // Build scripts watch these, and would take `cargo run`'s values for a reason to build everything again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let mut build = cargo.spawn()?;
    let lines = BufReader::new(build.stdout.take().context("cargo gave no output")?).lines().map_while(Result::ok);
    let built = lines.filter_map(|line| serde_json::from_str::<Message>(&line).ok()).last();
    ensure!(build.wait()?.success(), "the agent did not build");
    Ok(built.context("cargo named no executable")?.executable)
}

/// The variables that the image sets. They tune the allocator, so a benchmark needs them too.
pub fn image_environment() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("../../deploy/Dockerfile").lines().filter_map(|line| line.strip_prefix("ENV "));
    lines.flat_map(str::split_whitespace).filter_map(|pair| pair.split_once('='))
}
