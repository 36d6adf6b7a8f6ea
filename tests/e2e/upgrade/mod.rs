//! Today's agent takes over a cluster as the released one left it. docs/testing.md says how the fixture is made.

mod record;

use std::{collections::BTreeMap, path::Path};

use ballast_harness::Repo;

use crate::{canaries::*, fixtures::*};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/upgrade/repository");
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/upgrade/d8a45e1.jsonl");
/// Stands in the fixture for the repository's URL, whose port differs in each run.
const URL: &str = "git://fixture.invalid/app";

/// Pushes `repository`, and then a new image for its canary. Their dates are fixed, so the commits are the fixture's.
fn push_history(world: &World, between: impl FnOnce(&Repo, &str) -> Result<()>) -> Result<Repo> {
    let repo = world.git.create("app")?;
    let push = || {
        repo.git("add --all")?;
        let mut commit = world.sandbox.command("git");
        commit.current_dir(&repo.work).args(["commit", "--quiet", "--message=Change"]);
        commit.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2026-01-01T00:00:00Z")));
        anyhow::ensure!(commit.status()?.success());
        repo.git("push --set-upstream origin HEAD")?;
        repo.git("rev-parse HEAD")
    };
    repo.copy(Path::new(REPOSITORY), "")?;
    between(&repo, &push()?)?;
    let manifests = std::fs::read_to_string(repo.work.join("canary/all.yaml"))?;
    repo.write("canary/all.yaml", manifests.replace("web:1", "web:2"))?;
    push()?;
    Ok(repo)
}

/// What an upgrade must not change in some namespaces: every pod, every ReplicaSet's spec and every Secret's data.
fn workloads(world: &World, namespaces: &[&str]) -> Result<BTreeMap<String, Value>> {
    let mut found = BTreeMap::new();
    for namespace in namespaces {
        for (kind, part) in [("pod", "spec"), ("replicaset", "spec"), ("secret", "data")] {
            for object in world.get::<Value>(&path(&format!("{kind}/{namespace}/")))?.items("/items") {
                let (name, uid) = (object.text("/metadata/name"), object.text("/metadata/uid"));
                found.insert(format!("{kind} {namespace}/{name} {uid}"), object[part].clone());
            }
        }
    }
    Ok(found)
}

/// The cluster of the fixture, with its pods running and no agent.
fn restored() -> Result<(World, Repo)> {
    let world = world_without_agent()?;
    add_routers(&world)?;
    let repo = push_history(&world, |_, _| Ok(()))?;
    let fixture = std::fs::read_to_string(FIXTURE)?.replace(URL, &repo.url);
    assert!(fixture.contains(&repo.git("rev-parse HEAD")?), "the repository has changed; make the fixture again");
    fixture.lines().try_for_each(|line| world.restore(&serde_json::from_str(line)?))?;
    wait_for("the pods", || {
        let ready = world.kubectl("get pods -A --field-selector=status.phase=Running -o name")?.lines().count();
        let available = world.kubectl("get replicasets -A -o jsonpath={..status.availableReplicas}")?;
        anyhow::ensure!(
            (ready, available.as_str()) == (10, "2 2 2 2 1 1"),
            "{ready} run, and {available} are available"
        );
        Ok(())
    })?;
    Ok((world, repo))
}

#[test]
fn what_the_last_release_stored_opens_whole_and_restarts_no_pod() -> Result<()> {
    if let Some(released) = std::env::var_os("BALLAST_RECORD_UPGRADE") {
        record::record(Path::new(&released))?;
    }
    let (mut world, repo) = restored()?;
    let (charts, everywhere) = (["generated", "supplied"], ["default", "frozen", "generated", "supplied"]);
    let (before, charts_before) = (workloads(&world, &everywhere)?, workloads(&world, &charts)?);
    let kept = world.uid("configmap/kept");

    let audit = world.audit()?;
    world.start_agent(|_| {})?;
    audit.until_at_rest()?;
    assert_eq!(workloads(&world, &everywhere)?, before);
    for bundle in ["app-generated", "app-supplied", "app-plain", "app-gone"] {
        assert!(release(&world, bundle).ends_with(":1"), "{bundle} has a new revision");
    }
    // This reads every inventory and stored render.
    world.cli("drift")?.expect(0, &["No drift in 11 objects"])?;
    // That release did not record the selectors that it set.
    let service = world.object("service/web");
    let recorded = service.annotation("ballast.dev/pinned-selector").map(serde_json::from_str::<Value>).transpose()?;
    assert_eq!(recorded.as_ref(), Some(&service["spec"]["selector"]));

    // Its spec was invalid before the upgrade, and that release recorded no valid one.
    world.ballast("rollout abort web -n frozen")?;
    world.await_field("virtualservice/frozen/web", "/spec/http/0/route/1/weight", 0)?;

    await_rollout(&world, "Paused: step 4/6, weight 50")?;
    world.ballast("rollout promote web")?;
    await_sets(&world, &["web:1=1", "web:2=3"])?;
    await_rollout(&world, "Paused: step 6/6, weight 75")?;
    world.ballast("rollout promote web")?;

    world.await_ready("app", &repo.remove("plain/dropped.yaml")?.remove("gone")?.push()?)?;
    world.await_absent(&path("configmap/dropped"))?;
    world.await_absent(&path("configmap/gone"))?;
    await_sets(&world, &["web:2=4"])?;
    assert_eq!((world.uid("configmap/kept"), workloads(&world, &charts)?), (kept, charts_before));
    Ok(())
}
