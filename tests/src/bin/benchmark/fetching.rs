//! What following a remote costs.

use std::{thread, time::Duration};

use anyhow::Result;
use ballast_harness::{Meter, Repo};
use serde_json::json;

use crate::{bench::Bench, row};

const LARGE_MEGABYTES: usize = 200;
const REPOS: usize = 200;
/// Four of the default intervals.
const REST: Duration = Duration::from_mins(1);

/// Files that do not compress, and are in no bundle.
fn write_noise(repo: &Repo, megabytes: usize) -> Result<()> {
    let mut bytes = vec![0; 1_000_000];
    for index in 0..megabytes {
        getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
        repo.write(&format!("media/{index}"), &bytes)?;
    }
    Ok(())
}

fn write_bundle(repo: &Repo, name: &str, value: &str) -> Result<()> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}});
    repo.write(&format!("{name}/cm.yaml"), object.to_string()).map(drop)
}

fn kilobytes(meter: &Meter) -> String {
    format!("{} kB", meter.take_downloaded().div_ceil(1000))
}

pub fn one_line_in_a_large_repository(bench: &mut Bench) -> Result<()> {
    bench.start_agent()?;
    let (world, repo) = (&bench.world, bench.world.git.create("large")?);
    let meter = Meter::before(&repo.url)?;
    write_noise(&repo, LARGE_MEGABYTES)?;
    write_bundle(&repo, "large", "1")?;
    let commit = repo.push()?;
    world.add_repo("large", &meter.url, json!({"paths": ["large"]}))?;
    world.await_ready("large", &commit)?;
    row("A repository of 200 MB: the first fetch", kilobytes(&meter));
    write_bundle(&repo, "large", "2")?;
    world.await_ready("large", &repo.push()?)?;
    row("A push of one line to it", kilobytes(&meter));
    world.ballast("remove large --delete-workloads").map(drop)
}

pub fn many_git_repos_on_one_remote(bench: &Bench) -> Result<()> {
    let (world, repo) = (&bench.world, bench.world.git.create("shared")?);
    let (meter, names) = (Meter::before(&repo.url)?, (0..REPOS).map(|it| format!("shared-{it}")).collect::<Vec<_>>());
    let await_all = |commit: &str| names.iter().try_for_each(|name| world.await_ready(name, commit).map(drop));
    write_noise(&repo, 2)?;
    names.iter().try_for_each(|name| write_bundle(&repo, name, "1"))?;
    let commit = repo.push()?;
    for name in &names {
        world.add_repo(name, &meter.url, json!({"paths": [name], "pollingInterval": "15s"}))?;
    }
    await_all(&commit)?;
    meter.take_downloaded();
    write_bundle(&repo, &names[0], "2")?;
    await_all(&repo.push()?)?;
    row("200 GitRepos on one remote of 2 MB: a push", kilobytes(&meter));

    world.audit()?.until_at_rest()?;
    let cpu = || Ok::<Duration, anyhow::Error>(world.running_agent()?.cpu_times()?.iter().sum());
    let (before, connections) = (cpu()?, meter.connections());
    thread::sleep(REST);
    let (share, connections) =
        (100.0 * cpu()?.saturating_sub(before).div_duration_f64(REST), meter.connections() - connections);
    row("The same at rest", format!("{connections} connections in four intervals; {share:.2}% of a core"));
    world.kubectl("delete gitrepos --all -n fleet-local").map(drop)
}
