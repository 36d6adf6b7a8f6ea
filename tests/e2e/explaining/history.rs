//! What `ballast diff` and `ballast wait` learn from the history in the caller's checkout.

use std::path::Path;

use ballast_harness::{Repo, Run};

use crate::fixtures::*;

/// Runs a command in a checkout, with `git` on PATH.
fn run_in(world: &World, checkout: &Path, line: &str) -> Result<Run> {
    Run::of(world.cli_command(line).current_dir(checkout).env("PATH", std::env::var_os("PATH").unwrap_or_default()))
}

/// Someone else's checkout, which knows the remote as it is now.
fn clone(world: &World, repo: &Repo, name: &str, flags: &str) -> Result<std::path::PathBuf> {
    let folder = world.sandbox.folder().join(name);
    repo.git(&format!("clone {flags} {} {}", repo.url, folder.display()))?;
    Ok(folder)
}

#[test]
fn diff_on_a_branch_that_is_behind_shows_what_a_merge_would_do() -> Result<()> {
    let pair = |first: &str, second: &str| documents(&[&config_map("first", first), &config_map("second", second)]);
    let (world, repo) = deployed(&[("pair.yaml", &pair("1", "1")), ("old.yaml", &config_map("old", "1"))])?;
    let branch = clone(&world, &repo, "branch", "")?;
    let git = |line: &str| repo.git(&format!("-C {} {line}", branch.display()));
    git("checkout -b feature")?;
    repo.remove("old.yaml")?.write("added.yaml", SERVICE)?.write("pair.yaml", pair("1", "2"))?;
    world.await_ready("app", &repo.push()?)?;

    // One file is changed on both sides, and nothing is committed or fetched.
    std::fs::write(branch.join("pair.yaml"), pair("2", "1"))?;
    std::fs::write(branch.join("mine.yaml"), config_map("mine", "1"))?;
    let state = || anyhow::Ok([git("status --porcelain")?, git("count-objects -v")?, git("show-ref")?]);
    let before = state()?;
    let merged = ["what a merge would do", "1 to create, 1 to change."];
    let run = run_in(&world, &branch, "diff")?.expect(1, &merged)?;
    assert!(run.mentions("default/first") && run.mentions("default/mine"), "{run:?}");
    assert_eq!(state()?, before);
    run_in(&world, &branch, "diff --no-merge")?.expect(1, &["2 to create, 2 to change, 1 to prune."])?;

    // Without Git the deployed commit cannot be had, until it has been fetched.
    world.cli("diff branch")?.expect(1, &["shows as pruned", "git fetch", "1 to prune."])?;
    git("fetch")?;
    world.cli("diff branch")?.expect(1, &merged)?;
    std::fs::write(branch.join("pair.yaml"), pair("1", "3"))?;
    std::fs::write(branch.join("old.yaml"), config_map("old", "2"))?;
    world
        .cli("diff branch")?
        .expect(1, &["would conflict in old.yaml, pair.yaml", "2 to create, 1 to change."])
        .map(drop)
}

#[test]
fn wait_accepts_a_later_commit_that_contains_its_own_and_names_a_pin() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    let push = |value: &str| repo.write("cm.yaml", config_map("cm", value))?.push();
    let (first, skipped) = (push("1")?, push("2")?);
    let pipeline = clone(&world, &repo, "pipeline", "--depth 1")?;
    let later = push("3")?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &later)?;
    let contained = format!("commit {later:.7} is ready, and contains {skipped:.7}");
    run_in(&world, &pipeline, "wait app --commit HEAD --timeout 1m")?.expect(0, &[&contained])?;

    // With no history at hand, or one in which it is no ancestor, nothing is assumed.
    world.cli(&format!("wait app --commit {skipped} --timeout 1s"))?.expect(1, &["timed out", "only a checkout"])?;
    repo.git(&format!("checkout -b aside {first}"))?;
    let aside = push("4")?;
    let run = run_in(&world, &repo.work, "wait app --commit HEAD --timeout 1s")?.expect(1, &["timed out"])?;
    assert!(!run.mentions("only a checkout"), "{run:?}");

    world.add_repo("app", &repo.url, json!({"revision": first}))?;
    world.await_ready("app", &first)?;
    world.cli("status")?.expect(0, &["GitRepo app  Ready, pinned", &format!("pinned to {first}")])?;
    let pinned = [&format!("pinned to commit {first:.7}, so it does not deploy {later:.7}"), "spec.revision"];
    assert!(!world.cli(&format!("wait app --commit {later}"))?.expect(1, &pinned)?.mentions("timed out"));

    // A tag may have been moved since the last poll.
    repo.git(&format!("push origin {first}:refs/tags/v1"))?;
    world.add_repo("app", &repo.url, json!({"revision": "v1", "pollingInterval": "1h"}))?;
    world.cli(&format!("wait app --commit {aside}"))?.expect(1, &["pinned to v1, which is commit"])?;
    repo.git(&format!("push --force origin {aside}:refs/tags/v1"))?;
    world.cli(&format!("wait app --commit {aside}"))?.expect(0, &["is ready"]).map(drop)
}
