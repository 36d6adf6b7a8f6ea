//! `ballast add`, `wait`, `sync`, `pause`, `resume` and `history`, and `kubectl wait`.

use std::fs::File;

use ballast_harness::{Run, WebServer};

use crate::{canaries::*, fixtures::*};

#[test]
fn add_takes_a_private_repository_to_ready_and_changes_it_only_when_told() -> Result<()> {
    let world = world()?;
    let (repo, server) = (world.git.create("shop")?, WebServer::start(&world)?);
    let commit =
        repo.write("apps/cm.yaml", config_map("cm", "1"))?.write("other/cm.yaml", config_map("other", "1"))?.push()?;
    server.admit_only("deploy", "right-password");
    let url = format!("{}shop", server.url);
    let add = |flags: &str, password: &str| {
        let line = format!(
            "add {url} --ca-file {} --username deploy --password-stdin {flags}",
            server.authority_file.display()
        );
        Run::of(world.cli_command(&line).stdin(File::open(world.sandbox.write("password", format!("{password}\n"))?)?))
    };
    assert!(
        !add("--path apps", "wrong-password")?
            .expect(1, &["created", "error: ", "credentials"])?
            .mentions("wrong-password")
    );
    add("--path typo", "right-password")?.expect(1, &["no resource found at path \"typo\""])?;
    add("--path apps", "right-password")?.expect(0, &[&format!("shop: commit {commit:.7} is ready")])?;
    assert!(world.exists("configmap/cm") && !world.exists("configmap/other"));

    add("--path other", "right-password")?.expect(1, &["would change its paths", "--name", "--overwrite"])?;
    world
        .cli(&format!("add {} --name shop", world.git.create("another")?.url))?
        .expect(1, &["of another repository", "--name", "--overwrite"])?;
    assert!(world.exists("configmap/cm"));
    let with_login = url.replace("://", "://deploy:right-password@");
    world.cli(&format!("add {with_login} --path other --overwrite"))?.expect(0, &["is ready"])?;
    assert!(!world.kubectl("get gitrepos -A -o yaml")?.contains("right-password") && world.exists("configmap/other"));
    assert_eq!(world.object("secret/fleet-local/shop-git").text("/metadata/ownerReferences/0/name"), "shop");

    world.cli(&format!("add {url} --name lost -n default"))?.expect(1, &["--target-namespace"])?;
    world.cli("remove shop")?.expect(1, &["--delete-workloads or --keep-workloads"])?;
    world.cli("remove shop --keep-workloads")?.expect(0, &[])?;
    assert!(world.exists("configmap/other") && world.kubectl("get gitrepos -A -o name")?.is_empty());
    Ok(())
}

#[test]
fn a_pipeline_learns_what_became_of_its_own_commit() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    let first = repo.write("web.yaml", web("web:1"))?.push()?;
    world.add_repo("app", &repo.url, json!({"disablePolling": true}))?;
    world.cli(&format!("wait app --commit {first}"))?.expect(0, &["is ready"])?;

    let held = repo.write("web.yaml", web("web:2"))?.push()?;
    world.kubelet.hold("web:2");
    let wait = |commit: &str, flags: &str| world.cli(&format!("wait app --commit {commit:.7} {flags}"));
    wait(&held, "--timeout 200ms")?
        .expect(1, &["timed out", &format!("the agent is at {first:.7}, and does not poll")])?;
    world.cli("sync app")?.expect(0, &[&format!("fetched commit {held:.7}")])?;
    world.await_state("app", NotReady)?;
    wait(&held, "--timeout 1s")?.expect(1, &["Deployment default/web  NotReady", "error: timed out"])?;
    // The first commit was Ready once, but may be on its way back.
    wait(&first, "--timeout 200ms")?.expect(1, &["has moved on"])?;

    let broken = repo.write("web.yaml", "kind: [")?.push()?;
    world.cli("sync app")?.expect(0, &[])?;
    assert!(!wait(&broken, "")?.expect(1, &["error: bundle app: web.yaml:"])?.mentions("timed out"));

    world.cli("pause app")?.expect(0, &["app is paused"])?;
    world.await_state("app", bundle_model::api::BundleState::ErrApplied)?;
    let last = repo.write("web.yaml", web("web:3"))?.push()?;
    world.cli("sync app")?.expect(0, &["fetched", "it is paused"])?;
    world.cli("status")?.expect(0, &["paused", "next: ballast resume app"])?;
    assert_eq!(world.object("deployment/web").text("/spec/template/spec/containers/0/image"), "web:2");
    world.cli("resume app --wait")?.expect(0, &[&format!("commit {last:.7} is ready")])?;

    world.kubectl("scale deployment web --replicas=2")?;
    world.await_state("app", Modified)?;
    let history = world.cli("history app -o json")?.json()?;
    let told: Vec<_> =
        history.items("/items").iter().map(|past| (past.text("/commit"), past.text("/outcome"))).collect();
    assert_eq!(told, [(&*last, "Ready"), (&broken, "Failed"), (&held, "Superseded"), (&first, "Ready")]);
    world.cli("sync app --force --wait")?.expect(0, &["is ready"])?;
    assert_eq!(world.object("deployment/web")["spec"]["replicas"], 1);
    world.add_repo("app", &repo.url, json!({"pollingInterval": "1h", "forceSyncGeneration": 1}))?;
    wait(&first, "")?.expect(0, &["was ready"])?;
    wait(&held, "")?.expect(1, &["before that was ready"])?;
    std::fs::remove_dir_all(&repo.remote)?;
    world.cli("sync app")?.expect(1, &["error: "]).map(drop)
}

#[test]
fn a_pause_keeps_a_bundle_in_a_cluster_that_it_no_longer_targets() -> Result<()> {
    const ELSEWHERE: &str = "targetCustomizations: [{clusterName: local, doNotDeploy: true}]";
    let (world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let uid = world.uid("configmap/cm");
    repo.write("fleet.yaml", format!("paused: true\n{ELSEWHERE}"))?.push()?;
    world.await_state("app", OutOfSync)?;
    world.cli("status")?.expect(0, &["its removal waits, since the bundle is paused"])?;
    world.await_ready("app", &repo.write("fleet.yaml", "")?.push()?)?;

    world.cli("pause app")?.expect(0, &[])?;
    repo.write("fleet.yaml", ELSEWHERE)?.push()?;
    world.await_state("app", OutOfSync)?;
    assert_eq!(world.uid("configmap/cm"), uid);
    world.cli("resume app")?.expect(0, &[])?;
    world.await_absent(&path("configmap/cm"))
}

#[test]
fn kubectl_wait_is_never_satisfied_by_the_revision_before() -> Result<()> {
    let files = [
        ("web.yaml", &*rollout("web:1", 1, &json!({}))),
        ("extra/fleet.yaml", ""),
        ("extra/cm.yaml", &config_map("extra", "1")),
    ];
    let (mut world, repo) = deployed(&files)?;
    repo.write("fleet.yaml", "")?.write(".fleetignore", "extra/*")?;
    world.await_ready("app", &repo.push()?)?;
    let deployment =
        format!("bundledeployment/app -n {}", bundle_model::names::cluster_namespace("fleet-local", "local"));
    let is_ready = |world: &World, subject: &str| {
        world.kubectl(&format!("wait {subject} --for=condition=Ready --timeout=0")).is_ok()
    };

    world.cli("pause app")?.expect(0, &[])?;
    let commit = repo.remove("extra")?.push()?;
    world.await_repo("app", |status| status.commit == commit)?;
    assert!(!is_ready(&world, "gitrepo/app -n fleet-local") && world.exists("configmap/extra"));
    let commit = repo.write("cm.yaml", config_map("cm", "1"))?.push()?;
    world.await_state("app", OutOfSync)?;
    world.await_repo("app", |status| status.commit == commit && status.display.state == "OutOfSync")?;
    assert!(!is_ready(&world, &deployment) && !is_ready(&world, "gitrepo/app -n fleet-local"));
    world.cli("status")?.expect(0, &["holds back the removal of app-extra"])?;
    world.cli("wait app --timeout 200ms")?.expect(1, &["until `ballast resume app"])?;
    world.cli("resume app --wait")?.expect(0, &[])?;

    let changes = [
        ("gitrepo/app -n fleet-local", json!({"branch": "other"})),
        ("bundle/app -n fleet-local", json!({"defaultNamespace": "other"})),
        (&deployment, json!({"deploymentID": "other"})),
        ("clusters.fleet.cattle.io/local -n fleet-local", json!({"paused": true})),
        ("clustergroup/default -n fleet-local", json!({"selector": {"matchLabels": {"a": "b"}}})),
        ("rollout/web", json!({"replicas": 2})),
    ];
    for (subject, _) in &changes {
        world.kubectl(&format!("wait {subject} --for=condition=Ready --timeout=60s"))?;
    }
    world.agent.take().unwrap().terminate()?;
    for (subject, spec) in &changes {
        assert!(is_ready(&world, subject), "{subject}");
        world.patch(subject, &json!({"spec": spec}))?;
        assert!(!is_ready(&world, subject), "{subject}");
    }
    world
        .cli("status")?
        .expect(0, &["the agent has yet to finish with its latest spec", "warning: no agent has run for"])
        .map(drop)
}
