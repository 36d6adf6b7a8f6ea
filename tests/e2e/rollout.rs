//! The Rollout kind and its commands.

use bundle_model::{
    api::Rollout,
    rollout::{hash_of, objects},
};

use crate::{canaries::*, fixtures::*};

/// At rest on `web:1` with four pods.
fn routed() -> Result<World> {
    let world = world_with_routers()?;
    world.apply(&documents(&[&services(), VIRTUAL_SERVICE, &rollout("web:1", 4, &halfway())]))?;
    await_rollout(&world, "Healthy")?;
    Ok(world)
}

fn assert_at_rest(world: &World) -> Result<()> {
    world.audit()?.until_at_rest().map(drop)
}

#[test]
fn a_routed_canary_is_aborted_retried_and_promoted_from_the_command_line() -> Result<()> {
    let world = routed()?;
    world.kubelet.hold("web:2");
    world.apply(&rollout("web:2", 4, &halfway()))?;
    await_rollout(&world, "Progressing: step 1/2, weight 0; the canary side has 0 of the 2 available pods it needs")?;
    world.kubelet.release("web:2");
    let status = await_rollout(&world, HALFWAY)?;
    await_sets(&world, &["web:1=2", "web:2=2"])?;
    world.await_field("service/web-canary", SELECTED, status.current_pod_hash.as_str())?;
    world
        .cli("rollout status web")?
        .expect(0, &[&format!("{}   canary   2      2           50", status.current_pod_hash)])?;

    world.kubelet.hold("web:1");
    world.ballast("rollout abort web")?;
    await_rollout(&world, "Degraded: aborted: aborted by request; weight 50; the stable side has 2 of the 4")?;
    assert!(world.ballast("rollout status web --watch").is_err());
    world.kubelet.release("web:1");
    await_weight(&world, 0)?;
    await_sets(&world, &["web:1=4"])?;

    world.ballast("rollout retry web")?;
    await_rollout(&world, HALFWAY)?;
    for stale in ["--step 1", &format!("--revision {}", status.stable_rs)] {
        assert!(
            world
                .ballast(&format!("rollout promote web {stale}"))
                .unwrap_err()
                .to_string()
                .contains("nothing was done")
        );
    }
    world.ballast(&format!("rollout promote web --step 2 --revision {}", status.current_pod_hash))?;
    assert!(world.ballast("rollout status web --watch --timeout 1m")?.ends_with("Healthy"));
    await_sets(&world, &["web:2=4"])?;
    await_weight(&world, 0)?;

    world.kubectl("delete rollouts.ballast.dev web --timeout=60s")?;
    assert_eq!(world.object("service/web")["spec"]["selector"], json!({"app": "web"}));
    Ok(())
}

#[test]
fn a_restart_reads_a_rollout_only_if_something_of_it_has_changed() -> Result<()> {
    let mut world = routed()?;
    assert_at_rest(&world)?;
    let audit = world.audit()?;
    world.start_agent(|_| {})?;
    let requests = audit.until_at_rest()?;
    assert!(requests.iter().any(|it| it.is_on("replicasets")));
    assert!(!requests.iter().any(|it| it.uri.contains("/namespaces/default/")), "{requests:#?}");

    world.agent = None;
    let stable = world.object("service/web")["spec"]["selector"].clone();
    world.patch("service web", &json!({"spec": {"selector": {objects::HASH: "other"}}}))?;
    world.start_agent(|_| {})?;
    world.await_field("service/web", "/spec/selector", stable)
}

#[test]
fn a_basic_canary_scales_through_the_subresource_and_restarts_its_pods() -> Result<()> {
    let world = world()?;
    let canary = json!({"maxUnavailable": 0, "steps": [{"setWeight": 25}, {"pause": {}}]});
    world.apply(&rollout("web:1", 4, &canary))?;
    await_rollout(&world, "Healthy")?;
    world.apply(&rollout("web:2", 4, &canary))?;
    await_sets(&world, &["web:1=3", "web:2=1"])?;
    world.kubectl("scale rollouts.ballast.dev web --replicas=8")?;
    await_sets(&world, &["web:1=6", "web:2=2"])?;
    world.await_field("rollout/default/web/scale", "/status", json!({"replicas": 8, "selector": "app=web"}))?;
    world.ballast("rollout promote web --full")?;
    await_rollout(&world, "Healthy")?;

    let before = world.kubectl("get pods -o name")?;
    let soon = bundle_model::api::Time::from_system(std::time::SystemTime::now()) + std::time::Duration::from_secs(1);
    world.patch("rollouts.ballast.dev web", &json!({"spec": {"restartAt": soon}}))?;
    world.await_field("rollout/web", "/status/restartedAt", json!(soon))?;
    await_sets(&world, &["web:2=8"])?;
    assert!(world.kubectl("get pods -o name")?.lines().all(|pod| !before.contains(pod)));
    Ok(())
}

#[test]
fn a_gateway_step_waits_until_the_route_is_accepted() -> Result<()> {
    let world = world_with_routers()?;
    let route = "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: web},
        spec: {parentRefs: [{name: edge}], rules: [{backendRefs: [{name: web}, {name: web-canary, weight: 0}]}]}}";
    let mut canary = halfway();
    canary["trafficRouting"] =
        json!({"plugins": {"argoproj-labs/gatewayAPI": {"httpRoute": "web", "namespace": "default"}}});
    world.apply(&documents(&[&services(), route, &rollout("web:1", 2, &canary)]))?;
    await_rollout(&world, "Healthy")?;
    world.apply(&rollout("web:2", 2, &canary))?;
    await_rollout(&world, "Progressing: step 1/2, weight 50; the gateway has not accepted the route")?;

    let generation = world.object("httproute/web")["metadata"]["generation"].clone();
    let conditions = ["Accepted", "ResolvedRefs"]
        .map(|kind| json!({"type": kind, "status": "True", "observedGeneration": generation}));
    world.patch(
        "httproute web --subresource=status",
        &json!({"status": {"parents": [{"parentRef": {"name": "edge"}, "conditions": conditions}]}}),
    )?;
    await_rollout(&world, HALFWAY)?;
    await_sets(&world, &["web:1=1", "web:2=1"])
}

#[test]
fn an_invalid_spec_names_its_fault_and_stops_only_the_update() -> Result<()> {
    let world = routed()?;
    world.apply(&rollout("web:2", 4, &halfway()))?;
    await_rollout(&world, HALFWAY)?;
    let with = |key: &str, value: Value, replicas| {
        let mut canary = halfway();
        canary[key] = value;
        rollout("web:2", replicas, &canary)
    };
    let typo = json!({"templates": [{"templateName": "typo"}]});
    for (manifest, fault, each) in [
        (with("pingPong", json!({"pingService": "a"}), 2), "pingPong needs two Services", 1),
        (with("analysis", typo, 4), "the AnalysisTemplate typo does not exist", 2),
        (rollout("", 2, &halfway()), "spec.template.spec.containers[0].image: Required value", 1),
        (with("stableService", json!("typo"), 4), "the Service typo does not exist", 2),
    ] {
        world.apply(&manifest)?;
        await_rollout(&world, &format!("Degraded: InvalidSpec: {fault}"))?;
        await_sets(&world, &[&format!("web:1={each}"), &format!("web:2={each}")])?;
    }
    world.cli("rollout promote web")?.expect(1, &["no step can be taken", "the Service typo"])?;
    world.kubelet.hold("web:2");
    world.kubectl(&format!(
        "delete pods -l {}={}",
        objects::HASH,
        world.object("service/web-canary").text(SELECTED)
    ))?;
    await_weight(&world, 0)?;
    world.kubelet.release("web:2");
    await_weight(&world, 50)?;
    world.ballast("rollout abort web")?;
    await_sets(&world, &["web:1=4"])?;
    await_weight(&world, 0)?;
    world.apply(&rollout("web:1", 4, &halfway()))?;
    await_rollout(&world, "Healthy").map(drop)
}

#[test]
fn validate_checks_rollouts_and_what_they_name() -> Result<()> {
    let sandbox = ballast_harness::Sandbox::new()?;
    let validate = |folder: &str| ballast_harness::Run::of(sandbox.command(BINARY).args(["validate", folder]));
    sandbox.write("own/network/fleet.yaml", "")?;
    sandbox.write("own/network/all.yaml", documents(&[&services(), VIRTUAL_SERVICE]))?;
    sandbox.write("own/web/fleet.yaml", "")?;
    for (from, to, code, text) in [
        ("50", "50", 0, "0 errors, 0 warnings"),
        ("50", "500", 1, "web/web.yaml:1: error: Rollout default/web: InvalidSpec: strategy.canary.steps[0]"),
        ("web-canary", "typo", 1, "the Service typo does not exist in this folder"),
    ] {
        sandbox.write("own/web/web.yaml", rollout("web:1", 4, &halfway()).replace(from, to))?;
        validate("own")?.expect(code, &[text])?;
    }

    sandbox.write("keyed/all.yaml", documents(&[&web("web:1"), SERVICE, VIRTUAL_SERVICE]))?;
    let canary = "{deployment: web, stableService: web, trafficRouting: {istio: {virtualService: {name: wbe}}}}";
    sandbox.write("keyed/fleet.yaml", format!("defaultNamespace: shop\ncanary: [{canary}]"))?;
    validate("keyed")?
        .expect(1, &["fleet.yaml:2: error: canary for web: the VirtualService wbe does not exist"])
        .map(drop)
}

#[test]
fn report_12_stale_annotations_on_an_old_replica_set_cause_no_loop() -> Result<()> {
    let world = routed()?;
    world.apply(&rollout("web:2", 4, &halfway()))?;
    let old = format!("replicaset web-{}", await_rollout(&world, HALFWAY)?.stable_rs);
    world.ballast("rollout promote web")?;
    await_rollout(&world, "Healthy")?;
    let annotations =
        json!({"rollout.argoproj.io/desired-replicas": "9", "scale-down-deadline": "2020-01-01T00:00:00Z"});
    world.patch(&old, &json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 1}}))?;
    world.apply(&rollout("web:3", 10, &halfway()))?;
    await_sets(&world, &["web:2=5", "web:3=5"])?;
    assert_at_rest(&world)
}

#[test]
fn report_09_conflicts_with_a_second_writer_end_when_it_stops() -> Result<()> {
    let world = routed()?;
    let audit = world.audit()?;
    let mut image = 1;
    let done = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..100_000).take_while(|_| !done.load(std::sync::atomic::Ordering::Relaxed)) {
                for object in ["rollout/web", "service/web-canary", "virtualservice/web"] {
                    world
                        .merge_patch(&path(object), &json!({"metadata": {"annotations": {"round": round.to_string()}}}))
                        .unwrap();
                }
            }
        });
        let conflicted = wait_for("conflicts", || {
            image += 1;
            world.apply(&rollout(&format!("web:{image}"), 4, &halfway()))?;
            anyhow::ensure!(audit.matching(|request| request.response_status.code == 409)?.len() >= 3);
            Ok(())
        });
        done.store(true, std::sync::atomic::Ordering::Relaxed);
        conflicted
    })?;
    await_rollout(&world, HALFWAY)?;
    await_sets(&world, &["web:1=2", &format!("web:{image}=2")])?;
    assert_at_rest(&world)
}

#[test]
fn a_create_that_no_watch_has_shown_is_found_and_a_taken_name_is_avoided() -> Result<()> {
    let mut world = routed()?;
    let set_for = |world: &World| {
        let rollout: Rollout = world.get(&path("rollout/web")).unwrap();
        objects::new_set(&rollout, &hash_of(&rollout), 2)
    };

    // The agent's own create, made while its watch could not see it: the watch selects on this label.
    world.agent = None;
    world.apply(&rollout("web:2", 4, &halfway()))?;
    let mut unseen = set_for(&world);
    unseen.remove("/metadata/labels", objects::ROLLOUT);
    world.kubectl_with("create", &unseen.to_string())?;
    world.start_agent(|_| {})?;
    let status = await_rollout(&world, HALFWAY)?;
    assert_eq!(
        (status.collision_count, format!("web-{}", status.current_pod_hash).as_str()),
        (0, unseen.text("/metadata/name"))
    );

    world.agent = None;
    world.apply(&rollout("web:3", 4, &halfway()))?;
    let mut foreign = set_for(&world);
    foreign.remove("/metadata", "ownerReferences");
    world.kubectl_with("create", &foreign.to_string())?;
    world.start_agent(|_| {})?;
    assert_eq!(await_rollout(&world, HALFWAY)?.collision_count, 1);
    await_sets(&world, &["web:1=2", "web:3=2"])?;
    assert_at_rest(&world)?;

    let audit = world.audit()?;
    world.start_agent(|_| {})?;
    assert!(!audit.until_at_rest()?.iter().any(ballast_harness::Request::is_write));
    Ok(())
}

#[test]
fn simulate_tells_the_story_of_a_third_revision_with_no_cluster() -> Result<()> {
    let sandbox = ballast_harness::Sandbox::new()?;
    let file = sandbox.write("rollout.yaml", rollout("web:1", 4, &halfway()))?;
    let output = sandbox
        .command(BINARY)
        .args(["rollout", "simulate", "--new-revision-at=2", "--never-ready=v3"])
        .arg(file)
        .output()?;
    let story = String::from_utf8(output.stdout)?;
    let last = story.lines().last().unwrap_or_default();
    assert!(
        story.contains("> push v3")
            && last.contains("v1 4/4  v3 0/2")
            && last.contains("the progress deadline has passed"),
        "{story}"
    );
    Ok(())
}

#[test]
fn a_canary_service_renamed_in_mid_canary_gives_up_its_weight() -> Result<()> {
    let world = routed()?;
    world.apply(&rollout("web:2", 4, &halfway()))?;
    await_rollout(&world, HALFWAY)?;
    world.apply(&SERVICE.replace("name: web", "name: other"))?;
    world.patch(
        "virtualservice web",
        &json!([{"op": "add", "path": "/spec/http/0/route/-", "value": {"destination": {"host": "other"}}}]),
    )?;
    world.apply(&rollout("web:2", 4, &halfway()).replace("web-canary", "other"))?;
    world.await_field("virtualservice/web", "/spec/http/0/route/2/weight", 50)?;
    await_weight(&world, 0)?;

    world.patch("rollouts.ballast.dev web", &json!({"spec": {"paused": true}}))?;
    world.ballast("rollout promote web --full")?;
    await_sets(&world, &["web:2=4"])
}
