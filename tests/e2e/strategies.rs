//! Blue-green, and the parts of a Rollout's spec that are about its pods.

use crate::{canaries::*, fixtures::*};

fn await_roles(world: &World, expected: &str) -> Result<()> {
    wait_for(expected, || {
        let found =
            world.kubectl("get pods --sort-by=.metadata.labels.role -o jsonpath={.items[*].metadata.labels.role}")?;
        anyhow::ensure!(found == expected, "they are {found}");
        Ok(())
    })
}

#[test]
fn a_deployment_is_updated_blue_green_and_aborted_when_it_misses_its_deadline() -> Result<()> {
    let fleet_yaml = "
correctDrift: {enabled: true}
blueGreen:
  - {deployment: web, activeService: web, previewService: preview, previewReplicaCount: 1, autoPromotionEnabled: false,
     drainSeconds: 1, scaleDownDelaySeconds: 0, abortScaleDownDelaySeconds: 1,
     activeMetadata: {labels: {role: active}}, previewMetadata: {labels: {role: preview}}}
";
    let two = |image| deployment("web", image, &json!({"replicas": 2}));
    let (world, repo) =
        deployed(&[("fleet.yaml", fleet_yaml), ("service.yaml", SERVICE), ("web.yaml", &two("web:1"))])?;
    let commit = repo.write("web.yaml", two("web:2"))?.push()?;
    let status = await_rollout(&world, "Paused: preview; paused until promoted")?;
    world.await_field("service/preview", SELECTED, &*status.current_pod_hash)?;
    await_roles(&world, "active active preview")?;
    let previewed = world.kubectl("get pods -l role=preview -o name")?;
    world.cli("drift app")?.expect(0, &[])?;

    world.kubelet.hold("web:2");
    world.ballast("rollout promote web")?;
    await_sets(&world, &["web:1=2", "web:2=2"])?;
    assert_eq!(world.object("service/web").text(SELECTED), status.stable_rs);
    world.kubelet.release("web:2");
    world.await_ready("app", &commit)?;
    assert_eq!(world.object("service/web").text(SELECTED), status.current_pod_hash);
    await_roles(&world, "active active")?;
    assert!(world.kubectl("get pods -o name")?.contains(&previewed), "it was restarted");

    world.kubelet.hold("web:3");
    repo.write("fleet.yaml", fleet_yaml.replace("drainSeconds", "progressDeadlineSeconds: 2, drainSeconds"))?;
    repo.write("web.yaml", two("web:3"))?.push()?;
    await_rollout(&world, "Degraded: aborted: the progress deadline passed")?;
    await_sets(&world, &["web:2=2"])
}

#[test]
fn a_rollout_takes_over_from_its_workload_follows_that_and_hands_back_without_a_dip() -> Result<()> {
    let two = |image| deployment("old", image, &json!({"replicas": 2}));
    let (world, repo) = deployed(&[("fleet.yaml", CORRECTING), ("old.yaml", &two("web:1"))])?;
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "old", "scaleDown": "onsuccess"});
    let canary = json!({"steps": [{"setWeight": 50}, {"pause": {}}]});
    let spec = json!({"replicas": 2, "workloadRef": reference, "strategy": {"canary": canary}});
    let rollout =
        json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "Rollout", "metadata": {"name": "web"}, "spec": spec});
    world.kubelet.hold("web:1");
    let commit = repo.write("web.yaml", rollout.to_string())?.push()?;
    await_sets(&world, &["web:1=2", "web:1=2"])?;
    world.kubelet.release("web:1");
    await_sets(&world, &["web:1=2"])?;
    world.await_ready("app", &commit)?;
    repo.write("old.yaml", two("web:2"))?.push()?;
    await_rollout(&world, HALFWAY)?;
    await_sets(&world, &["web:1=1", "web:2=1"])?;

    world.kubelet.hold("web:2");
    let commit = repo.remove("web.yaml")?.push()?;
    world.await_deployment("app", |_, status| {
        false_message(ConditionType::Ready, &status.conditions).contains("Deployment default/old to take over")
    })?;
    await_sets(&world, &["web:1=1", "web:2=1", "web:2=2"])?;
    world.kubelet.release("web:2");
    world.await_ready("app", &commit)?;
    await_sets(&world, &["web:2=2"])?;

    // Outside a bundle, it reads the workload itself.
    world.apply(&rollout.to_string().replace("onsuccess", "never"))?;
    await_rollout(&world, "Healthy")?;
    repo.write("old.yaml", two("web:3"))?.push()?;
    await_rollout(&world, HALFWAY)?;
    world.cli("rollout undo web")?.expect(1, &["its template comes from its workloadRef"]).map(drop)
}

#[test]
fn undo_returns_to_the_same_revision_and_restart_replaces_its_pods() -> Result<()> {
    let fleet_yaml =
        "canary: [{deployment: web, steps: [{setWeight: 50}, {pause: {}}], stableMetadata: {labels: {role: stable}}}]";
    let two = |image| deployment("web", image, &json!({"replicas": 2}));
    let (world, repo) = deployed(&[("fleet.yaml", fleet_yaml), ("web.yaml", &two("web:1"))])?;
    world.cli("rollout undo web")?.expect(1, &["no earlier revision"])?;
    repo.write("web.yaml", two("web:2"))?.push()?;
    let first = await_rollout(&world, HALFWAY)?.stable_rs;
    world.cli("rollout undo web")?.expect(0, &[&format!("returns to revision {first}"), "drift in the bundle app"])?;
    assert_eq!(await_rollout(&world, "Healthy")?.stable_rs, first);
    world.await_state("app", Modified)?;

    // The next apply leaves nothing of the undo, so this is the first revision again.
    world.await_ready("app", &repo.write("web.yaml", two("web:1"))?.push()?)?;
    assert_eq!(await_rollout(&world, "Healthy")?.stable_rs, first);
    assert_eq!(world.object("rollout/web").pointer("/spec/template/spec/dnsPolicy"), None);

    let before = world.kubectl("get pods -o name")?;
    world.ballast("rollout restart web")?;
    world.await_field("rollout/web", "/status/restartedAt", world.object("rollout/web").text("/spec/restartAt"))?;
    assert!(world.kubectl("get pods -o name")?.lines().all(|pod| !before.contains(pod)));
    world.cli("drift app")?.expect(0, &[]).map(drop)
}
