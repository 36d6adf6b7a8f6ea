//! Past a limit the refusal names it, the agent's memory stays under a cap, and other bundles carry on.
#![cfg(target_os = "linux")]

use std::{fs::File, io::Write};

use anyhow::ensure;
use ballast_harness::Run;
use flate2::{Compression, write::GzEncoder};

use crate::fixtures::*;

/// Unchecked, most of these inputs would take several times this.
const CAP_MEBIBYTES: u64 = 768;

fn zeros_packed(mebibytes: usize) -> Result<Vec<u8>> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    (0..mebibytes).try_for_each(|_| packed.write_all(&vec![0; 1 << 20]))?;
    Ok(packed.finish()?)
}

#[test]
fn each_limit_is_named_and_harms_no_other_bundle() -> Result<()> {
    let mut world = world()?;
    world.start_agent(|agent| _ = agent.arg("--render-memory=512"))?;
    world.running_agent()?.cap_memory(CAP_MEBIBYTES)?;
    let kept = config_map("kept", "1");
    let (repo, commit) = publish(
        &world,
        "app",
        &[("a/fleet.yaml", ""), ("a/kept.yaml", &kept), ("b/fleet.yaml", ""), ("b/cm.yaml", &config_map("other", ""))],
    )?;
    world.await_ready("app", &commit)?;
    let uid = world.uid("configmap/kept");

    let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]", n - 1)).collect::<Vec<_>>().join("\n");
    let file = |name, content: String| vec![(name, content.into_bytes())];
    let chart = |name, content: Vec<u8>| vec![("Chart.yaml", CHART.into()), (name, content)];
    let template = |text: &str| chart("templates/it.yaml", text.into());
    let cases = [
        (file("it.yaml", " ".repeat(65 << 20)), "it.yaml\": with this, the bundle's files take more than 64 MiB"),
        (file("fleet.yaml", "#".repeat(5 << 20)), "may not be larger than 4 MiB"),
        (file("it.yaml", config_maps(10_001, "1")), "more than 10000 objects"),
        (file("it.yaml", format!("a: {}{}", "[".repeat(200), "]".repeat(200))), "nested more than 110 levels deep"),
        (file("it.yaml", format!("a0: &a0 x\n{doubling}")), "aliases expand to more than 2 MiB"),
        (file("it.json", format!("{{\"a\": [{}1]}}", "{\"a\":1},".repeat(3_000_000))), "more than 256 MiB of memory"),
        (file("fleet.yaml", "helm: {values: {a: '${ repeat 9999999999 `x` }'}}".into()), "more than 8 MiB"),
        (chart("charts/it.tgz", zeros_packed(100)?), "96 MiB"),
        (template("{{ repeat 4000000000 \"x\" }}"), "helm: it needs more than 512 MiB of memory"),
    ];
    for (round, (files, limit)) in cases.into_iter().enumerate() {
        repo.remove("a")?.write("a/fleet.yaml", "")?.write("a/kept.yaml", &kept)?;
        files.iter().try_for_each(|(name, content)| repo.write(&format!("a/{name}"), content).map(drop))?;
        repo.write("b/cm.yaml", config_map("other", &round.to_string()))?.push()?;
        await_repo_error(&world, "app", limit)?;
        world.await_field("configmap/other", "/data/value", round.to_string())?;
    }

    // The API server's own limit is the bundle's fault too, and no outage to sit out.
    repo.remove("a")?.write("a/fleet.yaml", "")?.write("a/kept.yaml", &kept)?;
    repo.write("a/it.yaml", config_map("huge", &"x".repeat(4 << 20)))?.push()?;
    await_repo_error(&world, "app", "Request entity too large")?;
    let log = world.running_agent()?.log();
    assert!(!log.lines().any(|line| line.contains("trying again") && line.contains("too large")), "{log}");
    world.await_ready("app", &repo.remove("a/it.yaml")?.push()?)?;

    // Each tree holds the one before twice, which makes a million folders of a few hundred bytes.
    let mut tree = repo.git("rev-parse HEAD:b")?;
    for _ in 0..20 {
        let entries = world.sandbox.write("entries", format!("040000 tree {tree}\tx\n040000 tree {tree}\ty\n"))?;
        let mut git = world.sandbox.command("git");
        tree = Run::of(git.arg("mktree").current_dir(&repo.work).stdin(File::open(entries)?))?.out.trim().into();
    }
    repo.git(&format!("push --force origin {}:trunk", repo.git(&format!("commit-tree {tree} -m Nest"))?))?;
    await_repo_error(&world, "app", "more than 200000 files and folders")?;
    assert_eq!(world.uid("configmap/kept"), uid);
    Ok(())
}

#[test]
fn endless_renders_leave_a_renderer_free_and_end_when_git_drops_them() -> Result<()> {
    let mut world = world_without_agent()?;
    world.start_agent(|agent| _ = agent.arg("--render-timeout=10m"))?;
    let repo = world.git.create("app")?;
    let chart = |name: &str, template: &str| {
        repo.write(&format!("{name}/fleet.yaml"), "")?.write(&format!("{name}/Chart.yaml"), CHART)?;
        repo.write(&format!("{name}/templates/it.yaml"), template)
    };
    let endless = "{{ $all := until 9999 }}{{ range $all }}{{ range $all }}{{ range $all }}{{ end }}{{ end }}{{ end }}";
    chart("fixed", endless)?;
    chart("removed", endless)?.push()?;
    world.add_repo("app", &repo.url, json!({}))?;
    for bundle in ["fixed", "removed"] {
        world.running_agent()?.await_log(&format!("waiting for a renderer bundle=\"app-{bundle}\""))?;
    }
    // Should the agent be killed, nothing else would end them.
    wait_for("helm to run with a cap on its processor time", || {
        let limits = world.running_agent()?.limits_of_child("helm")?;
        ensure!(limits.lines().any(|line| line.split_whitespace().take(5).eq(["Max", "cpu", "time", "1205", "1205"])));
        Ok(())
    })?;
    chart("healthy", &config_map("healthy", "1"))?.push()?;
    world.await_field("configmap/healthy", "/data/value", "1")?;
    world.await_ready("app", &chart("fixed", &config_map("fixed", "1"))?.remove("removed")?.push()?).map(drop)
}
