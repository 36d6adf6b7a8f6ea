//! Canaries that bundles bring.

use crate::{canaries::*, fixtures::*};

fn with_canary() -> String {
    let mut canary = halfway();
    canary["deployment"] = "web".into();
    canary.remove("", "canaryService");
    json!({"correctDrift": {"enabled": true}, "canary": [canary]}).to_string()
}

/// It has no canary backend, and there is no canary Service: both are derived.
fn plain_route() -> String {
    VIRTUAL_SERVICE.replace(", {destination: {host: web-canary}, weight: 0}", "")
}

fn four(image: &str) -> String {
    deployment("web", image, &json!({"replicas": 4}))
}

#[test]
fn report_17_19_a_canary_is_never_drift_and_correction_never_disturbs_it() -> Result<()> {
    let world = world_with_routers()?;
    let files = [
        ("fleet.yaml", &*with_canary()),
        ("Chart.yaml", CHART),
        ("templates/web.yaml", &four("web:1")),
        ("templates/service.yaml", SERVICE),
        ("templates/route.yaml", &plain_route()),
    ];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;
    assert!(!world.exists("deployment/web"));

    world.cli("drift app")?.expect(0, &[])?;
    repo.write("templates/web.yaml", four("web:2"))?;
    world.cli("diff work/app")?.expect(1, &["~ change Rollout default/web", "1 to change."])?;
    repo.push()?;
    let paused = "rollout.ballast.dev default/web [progressing] step 2/2, weight 50; paused until promoted";
    let await_pause = || {
        world.await_deployment("app", |_, status| {
            false_message(ConditionType::Ready, &status.conditions) == paused && status.non_modified
        })
    };
    await_pause()?;
    await_sets(&world, &["web:1=2", "web:2=2"])?;
    world.cli("drift app")?.expect(0, &[])?;
    let selected = world.object("service/web").pointer(SELECTED).cloned().unwrap();

    let audit = world.audit()?;
    repo.write("templates/service.yaml", SERVICE.replace("80", "81"))?.push()?;
    world.await_field("service/web-canary", "/spec/ports/0/port", 81)?;
    world.add_repo("app", &repo.url, json!({"forceSyncGeneration": 1}))?;
    world.await_deployment("app", |_, status| status.sync_generation == Some(1))?;
    await_pause()?;
    let requests = audit.until_at_rest()?;
    assert!(
        !requests.iter().any(|r| r.is_write() && (r.uri.contains("ballast-rollouts") || r.is_on("replicasets"))),
        "{requests:#?}"
    );
    assert_eq!(world.object("service/web").pointer(SELECTED), Some(&selected));
    await_weight(&world, 50)?;

    repo.write("fleet.yaml", with_canary().replace(r#""stableService":"web""#, r#""stableService":"wbe""#))?.push()?;
    await_error(&world, "app", "has no backend for the Service wbe")?;
    repo.write("fleet.yaml", with_canary())?.push()?;
    await_pause()?;

    // A typo that only the cluster can tell reaches the Rollout, which keeps its last valid route.
    repo.write("fleet.yaml", with_canary().replace(r#""name":"web""#, r#""name":"wbe""#))?.push()?;
    await_rollout(&world, "Degraded: InvalidSpec: the VirtualService wbe does not exist")?;
    world.ballast("rollout abort web")?;
    await_sets(&world, &["web:1=4"])?;
    await_weight(&world, 0)?;
    repo.write("fleet.yaml", with_canary())?.push()?;
    wait_for("the fix", || world.ballast("rollout retry web"))?;
    await_pause()?;

    // Real drift beside the canary is still corrected.
    world.patch("virtualservice web", &json!([{"op": "add", "path": "/spec/http/0/timeout", "value": "1s"}]))?;
    world.await_field("virtualservice/web", "/spec/http/0/timeout", Value::Null)?;
    await_weight(&world, 50)?;

    world.ballast("rollout abort web")?;
    world.await_deployment("app", |_, status| {
        false_message(ConditionType::Ready, &status.conditions).ends_with("[error] aborted: aborted by request")
    })?;
    world.ballast("rollout promote web --full")?;
    world.await_state("app", Ready)?;
    assert!(!world.agent.as_ref().unwrap().log().contains("state=Modified"));
    Ok(())
}

#[test]
fn an_overwritten_selector_is_one_difference_and_is_repaired() -> Result<()> {
    let world = world_with_routers()?;
    let options = with_canary().replace(r#""enabled":true"#, r#""enabled":false"#);
    let files = [
        ("fleet.yaml", &*options),
        ("web.yaml", &four("web:1")),
        ("service.yaml", SERVICE),
        ("route.yaml", &plain_route()),
    ];
    world.await_ready("app", &publish(&world, "app", &files)?.1)?;
    let selector = world.object("service/web")["spec"]["selector"].clone();

    world.patch("service web", &json!([{"op": "replace", "path": "/spec/selector/app", "value": "other"}]))?;
    world.await_deployment("app", |_, status| !status.non_modified)?;
    let drift = world.cli("drift app")?.expect(1, &["spec.selector.app", "other"])?;
    assert!(!drift.mentions("not set") && !drift.mentions("ballast.dev/"), "{drift:?}");

    world.cli("repair app")?.expect(0, &[])?;
    world.await_field("service/web", "/spec/selector", selector)?;
    world.await_state("app", Ready).map(drop)
}

#[test]
fn report_06_18_20_adding_and_removing_the_key_hands_pods_over_without_a_dip() -> Result<()> {
    let mut world = world_with_routers()?;
    let files = [
        ("fleet.yaml", CORRECTING),
        ("web.yaml", &web("web:1")),
        ("rest.yaml", &documents(&[SERVICE, AUTOSCALER, &plain_route()])),
    ];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;
    world.kubectl("scale deployment web --replicas=3")?;
    world.await_field("deployment/web", "/status/availableReplicas", 3)?;
    let await_handover = |world: &World, to: &str| {
        world.await_deployment("app", |_, status| {
            false_message(ConditionType::Ready, &status.conditions)
                .starts_with(&format!("waiting for {to} default/web to take over"))
        })
    };

    world.kubelet.hold("web:1");
    let commit = repo.write("fleet.yaml", with_canary())?.push()?;
    await_handover(&world, "Rollout")?;
    await_sets(&world, &["web:1=3", "web:1=3"])?;
    assert!(world.object("service/web").pointer(SELECTED).is_none());
    world.kubelet.release("web:1");
    world.await_ready("app", &commit)?;
    await_sets(&world, &["web:1=3"])?;
    assert!(!world.exists("deployment/web"));
    assert_eq!(world.kubectl("get hpa web -o jsonpath={.spec.scaleTargetRef.kind}")?, "Rollout");

    // Removed in mid-canary, with a restart at each stage of the way back.
    repo.write("web.yaml", web("web:2"))?.push()?;
    await_rollout(&world, HALFWAY)?;
    world.kubelet.hold("web:2");
    let commit = repo.write("fleet.yaml", CORRECTING)?.push()?;
    await_handover(&world, "Deployment")?;
    world.start_agent(|_| {})?;
    await_sets(&world, &["web:1=2", "web:2=2", "web:2=3"])?;
    await_weight(&world, 50)?;
    world.kubelet.release("web:2");
    world.await_field("service/web", SELECTED, Value::Null)?;
    world.start_agent(|_| {})?;
    world.await_ready("app", &commit)?;
    await_sets(&world, &["web:2=3"])?;
    assert!(!world.exists("rollout/web") && !world.exists("service/web-canary"));
    let route = world.object("virtualservice/web");
    assert_eq!((route.items("/spec/http/0/route").len(), route.label("ballast.dev/steered")), (1, None));
    Ok(())
}

#[test]
fn argos_kinds_are_converted_only_where_the_cluster_does_not_serve_them() -> Result<()> {
    let world = world()?;
    let argo = |canary| rollout("web:1", 2, &canary).replace("ballast.dev", "argoproj.io");
    let autoscaler = AUTOSCALER.replace("apps/v1, kind: Deployment", "argoproj.io/v1alpha1, kind: Rollout");
    let (repo, commit) = publish(
        &world,
        "app",
        &[("Chart.yaml", CHART), ("templates/web.yaml", &argo(json!({}))), ("templates/hpa.yaml", &autoscaler)],
    )?;
    world.await_ready("app", &commit)?;
    await_sets(&world, &["web:1=2"])?;
    assert_eq!(world.kubectl("get hpa web -o jsonpath={.spec.scaleTargetRef.apiVersion}")?, "ballast.dev/v1alpha1");
    repo.write("templates/web.yaml", argo(json!({"steps": [{"experiment": {}}]})))?.push()?;
    await_error(
        &world,
        "app",
        "templates/web.yaml: InvalidSpec: strategy.canary.steps[0].experiment is not supported",
    )?;

    world.apply(&loose_crd("argoproj.io", "v1alpha1", "Rollout"))?;
    world.await_definitions()?;
    publish(&world, "other", &[("fleet.yaml", "namespace: other"), ("web.yaml", &argo(json!({})))])?;
    let status = world.await_deployment("other", |_, status| !status.resources.is_empty())?;
    assert_eq!(status.resources[0].object.api_version, "argoproj.io/v1alpha1");
    Ok(())
}
