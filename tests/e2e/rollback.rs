//! `ballast rollback`.

use std::fs;

use crate::{
    canaries::{await_rollout, await_sets},
    fixtures::*,
};

const IMAGE: &str = "/spec/template/spec/containers/0/image";

#[test]
fn a_rollback_needs_no_git_skips_steps_and_gates_and_holds_until_the_next_commit() -> Result<()> {
    let options = "canary: [{deployment: web, steps: [{setWeight: 50}, {pause: {}}]}]";
    let two = |image| deployment("web", image, &json!({"replicas": 2}));
    let (mut world, repo) =
        deployed(&[("fleet.yaml", options), ("web.yaml", &two("web:1")), ("old.yaml", &config_map("old", "1"))])?;
    let good = repo.git("rev-parse HEAD")?;
    world.cli("rollback app")?.expect(1, &["there is nothing to return app to"])?;
    let bad =
        repo.write("web.yaml", two("web:2"))?.remove("old.yaml")?.write("new.yaml", config_map("new", "1"))?.push()?;
    await_sets(&world, &["web:1=1", "web:2=1"])?;
    await_rollout(&world, "Paused")?;
    world.ballast("rollout promote web --reason looks-fine")?;
    world.await_ready("app", &bad)?;
    assert!(!world.exists("configmap/old"));

    // No poll disturbs the wait for rest below.
    world.add_repo("app", &repo.url, json!({"pollingInterval": "1h"}))?;
    let hidden = repo.remote.with_extension("away");
    fs::rename(&repo.remote, &hidden)?;
    world.start_agent(|_| {})?;
    world.ballast("pause app --for 1h")?;
    // It may not take the running pods away before the earlier ones are back.
    world.kubelet.hold("web:1");
    world.cli("rollback app --no-wait --reason errors")?.expect(0, &[&format!("being rolled back to {good:.7}")])?;
    world.await_field("rollout/web", IMAGE, "web:1")?;
    world.audit()?.until_at_rest()?;
    assert_eq!(world.object("rollout/web")["status"]["availableReplicas"], 2);
    world.kubelet.release("web:1");
    world.cli("rollback app")?.expect(0, &[&format!("is rolled back to {good:.7}"), "Already"])?;
    await_sets(&world, &["web:1=2"])?;
    assert!(world.exists("configmap/old") && !world.exists("configmap/new"));

    fs::rename(&hidden, &repo.remote)?;
    world.ballast("resume app")?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.start_agent(|_| {})?;
    world.await_repo("app", |status| status.source_fault().is_none())?;
    world.audit()?.until_at_rest()?;
    assert_eq!(world.object("rollout/web").text(IMAGE), "web:1");
    world.cli("status")?.expect(0, &[&format!("rolled back to {good:.7} by admin (errors)")])?;
    world.cli("history app")?.expect(0, &["Ready, rolled back", "admin", "(errors)", "is promoted (looks-fine)"])?;

    // The next commit takes its steps again.
    repo.write("web.yaml", two("web:3"))?.push()?;
    world.await_field("rollout/web", "/status/currentStepIndex", 1)?;
    world.await_repo("app", |status| status.holds.is_empty()).map(drop)
}

#[test]
fn one_bundle_goes_back_to_any_commit_and_is_released() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    repo.write("a/fleet.yaml", "{}")?.write("b/fleet.yaml", "{}")?;
    let push =
        |a: &str, b: &str| repo.write("a/cm.yaml", config_map("a", a))?.write("b/cm.yaml", config_map("b", b))?.push();
    let values = || ["a", "b"].map(|name| world.object(&format!("configmap/{name}")).text("/data/value").to_owned());
    let (never_deployed, first) = (push("0", "0")?, push("1", "1")?);
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &first)?;
    world.await_ready("app", &push("2", "2")?)?;
    let newest = push("2", "3")?;
    world.await_ready("app", &newest)?;

    world.cli("rollback app-a")?.expect(0, &[&format!("bundle app-a is rolled back to {first:.7}")])?;
    assert_eq!(values(), ["1", "3"]);
    repo.git("switch --create unreviewed")?;
    for commit in [push("9", "9")?, "f".repeat(40)] {
        world.cli(&format!("rollback app --to {commit}"))?.expect(1, &["nothing was rolled back"])?;
    }
    assert_eq!(values(), ["1", "3"]);
    world.cli(&format!("rollback app --to {never_deployed}"))?.expect(0, &["is rolled back"])?;
    assert_eq!(values(), ["0", "0"]);
    world.cli("rollback app --release")?.expect(0, &["is released"])?;
    world.await_ready("app", &newest)?;
    assert_eq!(values(), ["2", "3"]);
    wait_for("the rollbacks to be collected", || {
        let left = world.kubectl("get interventions -A -o name")?;
        anyhow::ensure!(!left.contains("rollback-"), "{left}");
        Ok(())
    })
}

#[test]
fn a_rollback_passes_over_a_commit_that_changed_nothing_and_keeps_a_path_added_since() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    let first =
        repo.write("web/cm.yaml", config_map("web", "1"))?.write("db/cm.yaml", config_map("db", "1"))?.push()?;
    world.add_repo("app", &repo.url, json!({"paths": ["web"]}))?;
    world.await_ready("app", &first)?;
    world.await_ready("app", &repo.write("web/cm.yaml", config_map("web", "2"))?.push()?)?;
    world.await_ready("app", &repo.write("README.md", "Nothing to deploy")?.push()?)?;
    world.cli("rollback app")?.expect(0, &[&format!("is rolled back to {first:.7}")])?;
    world.ballast("rollback app --release")?;
    world.await_field("configmap/web", "/data/value", "2")?;
    world.add_repo("app", &repo.url, json!({"paths": ["web", "db"]}))?;
    world.await_state("app-db", Ready)?;
    let uid = world.uid("configmap/db");
    world.cli(&format!("rollback app --to {first}"))?.expect(0, &["is rolled back"])?;
    assert!(world.object("configmap/web")["data"]["value"] == "1" && world.uid("configmap/db") == uid);
    Ok(())
}
