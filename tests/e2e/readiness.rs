//! Custom resources are ready only on their operator's word. The tests play the operators.

use bundle_model::api::BundleDeploymentStatus;

use crate::{canaries::*, fixtures::*};

const ROUTE: &str = "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: web},
    spec: {parentRefs: [{name: edge}], rules: [{backendRefs: [{name: absent, port: 80}]}]}}";
const GATEWAY: &str = "{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge},
    spec: {gatewayClassName: unknown, listeners: [{name: web, protocol: HTTP, port: 80}]}}";

/// Waits until exactly these objects of a bundle are not ready.
fn await_unready(world: &World, bundle: &str, expected: &[&str]) -> Result<BundleDeploymentStatus> {
    world.await_deployment(bundle, |_, status| {
        let mut found: Vec<String> = status.non_ready_status.iter().map(ToString::to_string).collect();
        found.sort();
        found == expected
    })
}

fn report_on_route(world: &World, generation: i64, resolved: &str) -> Result<()> {
    let conditions = json!([
        {"type": "Accepted", "status": "True", "observedGeneration": generation},
        {"type": "ResolvedRefs", "status": resolved, "observedGeneration": generation, "message": "no such Service"},
    ]);
    let parents = json!([{"parentRef": {"name": "edge"}, "conditions": conditions}]);
    world.merge_patch(&format!("{}/status", path("httproute/web")), &json!({"status": {"parents": parents}}))
}

#[test]
fn a_route_and_its_gateway_hold_a_bundle_until_their_controller_accepts_each_version() -> Result<()> {
    let world = world()?;
    world.apply(&["HTTPRoute", "Gateway"].map(|kind| loose_crd("gateway.networking.k8s.io", "v1", kind)).join("\n"))?;
    world.await_definitions()?;
    let (repo, _) = publish(&world, "app", &[("route.yaml", ROUTE), ("gateway.yaml", GATEWAY)])?;
    let route = |state: &str| format!("httproute.gateway.networking.k8s.io default/web {state}");
    let unseen = [
        "gateway.gateway.networking.k8s.io default/edge [progressing] Waiting for its controller to observe it",
        &route("[progressing] Parent edge: Waiting for its controller to observe it"),
    ];
    assert_eq!(await_unready(&world, "app", &unseen)?.display.state, Some(NotReady));

    let programmed = json!({"status": {"conditions": [{"type": "Programmed", "status": "True"}]}});
    world.patch("gateway edge --subresource=status", &programmed)?;
    report_on_route(&world, 1, "False")?;
    await_unready(&world, "app", &[&route("[error] Parent edge: no such Service")])?;

    let commit = repo.write("route.yaml", ROUTE.replace("absent", "web"))?.push()?;
    let behind = "[progressing] Parent edge: HTTPRoute generation is 2, but latest observed generation is 1";
    await_unready(&world, "app", &[&route(behind)])?;
    report_on_route(&world, 2, "True")?;
    world.await_ready("app", &commit)?;

    // Each step of a canary is a new generation of the route.
    let accept_until = |test: &dyn Fn(&BundleDeploymentStatus) -> bool| {
        world.await_deployment("app", |_, status| {
            let generation = world.object("httproute/web").integer("/metadata/generation").unwrap();
            report_on_route(&world, generation, "True").is_ok() && test(status)
        })
    };
    let is_ready_on = |image: &str, status: &BundleDeploymentStatus| {
        let rollout = world.find::<Value>(&path("rollout/web")).unwrap().unwrap_or_default();
        let runs = rollout.text("/spec/template/spec/containers/0/image") == image;
        runs && rollout.text("/status/phase") == "Healthy" && status.ready
    };
    let mut canary = halfway();
    canary.remove("", "canaryService");
    canary["deployment"] = "web".into();
    canary["trafficRouting"] = json!({"gatewayAPI": {"httpRoute": "web"}});
    repo.write("fleet.yaml", json!({"canary": [canary]}).to_string())?.write("service.yaml", SERVICE)?;
    repo.write("web.yaml", web("web:1"))?.push()?;
    accept_until(&|status| is_ready_on("web:1", status))?;
    repo.write("web.yaml", web("web:2"))?.push()?;
    let paused = "rollout.ballast.dev default/web [progressing] step 2/2, weight 50; paused until promoted";
    accept_until(&|status| false_message(ConditionType::Ready, &status.conditions) == paused)?;
    world.ballast("rollout promote web")?;
    accept_until(&|status| is_ready_on("web:2", status)).map(drop)
}

#[test]
fn a_health_check_judges_its_kind_from_the_push_that_brings_it_to_the_one_that_drops_it() -> Result<()> {
    let (world, repo) = deployed(&[("all.yaml", &documents(&[WIDGET_CRD, WIDGET, &config_map("a", "1")]))])?;
    let checked = |current: &str| {
        format!("healthChecks:\n  - apiVersion: example.com/v1\n    failed: status.lost > 0\n    current: {current}\n")
    };
    let await_widget =
        |state: &str| await_unready(&world, "app", &[&format!("widget.example.com default/one {state}")]);
    let report = |status: Value| world.patch("widget one --subresource=status", &json!({"status": status}));
    let untouched = world.object("configmap/a");

    let commit = repo.write("fleet.yaml", checked("status.built == spec.size"))?.push()?;
    await_widget("[progressing] Its health check waits for the field status")?;
    report(json!({"built": 3}))?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.object("configmap/a"), untouched);
    report(json!({"lost": 1, "message": "no disk"}))?;
    await_widget("[error] Its health check says that it has failed: no disk")?;

    repo.write("fleet.yaml", checked("status.built =="))?.push()?;
    let fault = "fleet.yaml:4: healthChecks[0].current does not compile";
    world.cli("validate work/app")?.expect(1, &["fleet.yaml:4", "healthChecks[0].current does not compile"])?;
    await_repo_error(&world, "app", fault)?;

    let commit = repo.remove("fleet.yaml")?.push()?;
    world.await_ready("app", &commit).map(drop)
}
