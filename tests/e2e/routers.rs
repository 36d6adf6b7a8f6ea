//! The routers, as objects. No proxy reads them here.

use crate::{canaries::*, fixtures::*};

const ROUTES: &str = "
{apiVersion: networking.istio.io/v1beta1, kind: DestinationRule, metadata: {name: web},
 spec: {host: all, subsets: [{name: old, labels: {app: web}}, {name: young, labels: {app: web}}]}}
---
{apiVersion: networking.istio.io/v1beta1, kind: VirtualService, metadata: {name: web},
 spec: {http: [{route: [{destination: {host: all, subset: old}}]}]}}
---
{apiVersion: traefik.io/v1alpha1, kind: TraefikService, metadata: {name: web}, spec: {weighted: {services: [{name: web, port: 80}]}}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: nginx},
 spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: alb},
 spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {name: use-annotation}}}}]}}]}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: edge}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: GRPCRoute, metadata: {name: web, namespace: edge},
 spec: {parentRefs: [{name: mesh}], rules: [{backendRefs: [{name: web, namespace: default}]}]}}
";

const FLEET_YAML: &str = "
correctDrift: {enabled: true}
canary:
  - deployment: web
    stableService: web
    drainSeconds: 1
    scaleDownDelaySeconds: 0
    abortScaleDownDelaySeconds: 1
    trafficRouting:
      managedRoutes: [{name: beta}]
      istio: {virtualService: {name: web}, destinationRule: {name: web, stableSubsetName: old, canarySubsetName: young}}
      traefik: {weightedTraefikServiceName: web}
      nginx: {stableIngress: nginx}
      alb: {ingress: alb, servicePort: 80}
      gatewayAPI: {grpcRoute: web, namespace: edge}
    steps:
      - setHeaderRoute: {name: beta, match: [{headerName: X-Beta, headerValue: {exact: 'yes'}}]}
      - setWeight: 25
      - pause: {}
";

const NGINX_WEIGHT: &str = "/metadata/annotations/nginx.ingress.kubernetes.io~1canary-weight";

#[test]
fn every_router_is_steered_at_once_and_drift_correction_fights_none() -> Result<()> {
    let world = world_with_routers()?;
    let crds = [
        loose_crd("networking.istio.io", "v1beta1", "DestinationRule"),
        loose_crd("gateway.networking.k8s.io", "v1", "GRPCRoute"),
        loose_crd("traefik.io", "v1alpha1", "TraefikService"),
    ];
    world.apply(&crds.join("\n"))?;
    world.await_definitions()?;
    let files =
        [("fleet.yaml", FLEET_YAML), ("routes.yaml", ROUTES), ("service.yaml", SERVICE), ("web.yaml", &web("web:1"))];
    let (repo, commit) = publish(&world, "app", &files)?;
    // As Linkerd does, it names no generation.
    let conditions = ["Accepted", "ResolvedRefs"].map(|kind| json!({"type": kind, "status": "True"}));
    let accepted = json!({"status": {"parents": [{"parentRef": {"name": "mesh"}, "conditions": conditions}]}});
    wait_for("the route", || world.patch("grpcroute web -n edge --subresource=status", &accepted))?;
    world.await_ready("app", &commit)?;

    repo.write("web.yaml", web("web:2"))?.push()?;
    let status = await_rollout(&world, "Paused: step 3/3, weight 25")?;
    let expect_canary = || {
        world.await_field(
            "destinationrule/web",
            "/spec/subsets/1/labels/rollouts-pod-template-hash",
            &*status.current_pod_hash,
        )?;
        world.await_field("virtualservice/web", "/spec/http/0/name", "beta")?;
        world.await_field("virtualservice/web", "/spec/http/1/route/1/weight", 25)?;
        world.await_field("traefikservice/web", "/spec/weighted/services/1/weight", 25)?;
        world.await_field("grpcroute/edge/web", "/spec/rules/0/backendRefs/1/weight", 25)?;
        world.await_field("ingress/alb", "/spec/rules/0/http/paths/0/backend/service/name", "beta")?;
        world.await_field("ingress/web-nginx-canary", NGINX_WEIGHT, "25")
    };
    expect_canary()?;
    world.cli("drift app")?.expect(0, &[])?;

    // Every route is applied again.
    let audit = world.audit()?;
    repo.write("routes.yaml", ROUTES.replace("metadata: {name:", "metadata: {labels: {a: b}, name:"))?.push()?;
    world.await_field("traefikservice/web", "/metadata/labels/a", "b")?;
    let requests = audit.until_at_rest()?;
    assert!(!requests.iter().any(|it| it.is_write() && it.uri.contains("ballast-rollouts")), "{requests:#?}");
    expect_canary()?;

    world.ballast("rollout abort web")?;
    world.await_field("ingress/web-nginx-canary", NGINX_WEIGHT, "0")?;
    world.await_field("ingress/alb", "/spec/rules/0/http/paths/1", Value::Null)?;
    world.cli("drift app")?.expect(0, &[])?;
    let alb = world.object("ingress/alb");
    assert_eq!(alb.annotation("alb.ingress.kubernetes.io/conditions.beta"), None);

    world.await_ready("app", &repo.write("fleet.yaml", CORRECTING)?.push()?)?;
    world.await_absent(&path("ingress/web-nginx-canary"))?;
    world.await_field("destinationrule/web", "/spec/subsets/0/labels", json!({"app": "web"}))?;
    world.await_field("grpcroute/edge/web", "/metadata/labels/ballast.dev~1steered", Value::Null)
}

#[test]
fn a_derived_service_is_headless_like_its_stable_one_even_if_it_was_not() -> Result<()> {
    let world = world_with_routers()?;
    let mut canary = halfway();
    canary["deployment"] = "web".into();
    let headless = SERVICE.replace("spec:", "spec:\n  clusterIP: None");
    let all = documents(&[&web("web:1"), &headless, VIRTUAL_SERVICE]);
    let own = SERVICE.replace("name: web", "name: web-canary");
    let (repo, commit) = publish(
        &world,
        "app",
        &[("fleet.yaml", &json!({"canary": [canary]}).to_string()), ("all.yaml", &all), ("own.yaml", &own)],
    )?;
    world.await_ready("app", &commit)?;
    world.await_ready("app", &repo.remove("own.yaml")?.push()?)?;
    world.await_field("service/web-canary", "/spec/clusterIP", "None")
}
