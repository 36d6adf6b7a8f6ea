//! What each router writes, reads back and gives back, and what the planner does about routes.

use std::collections::BTreeMap;

use bundle_model::{
    api::{HeaderRoute, PingOrPong, Rollout, RolloutPhase, TrafficKind, TrafficObject},
    object::Lookup,
    rollout::{Acceptance, Command, Hold, Observed, Policy, Selector, Side, Write, objects::HASH, steering},
};
use serde_json::{Value, json};

use crate::stage::*;

/// A Rollout in the namespace `shop`, and the objects that it steers.
struct Network {
    rollout: Rollout,
    policy: Policy,
    objects: BTreeMap<TrafficObject, Value>,
}

impl Network {
    /// `route` is the first object that the routing names.
    fn new(routing: &str, route: &str) -> Self {
        let mut rollout = rollout(2, &format!("stableService: web, canaryService: new, trafficRouting: {{{routing}}}"));
        (rollout.metadata.namespace, rollout.metadata.uid) = (Some("shop".into()), Some("1".into()));
        let policy = Policy::of(&rollout).unwrap();
        let (object, mut route) = (policy.routes()[0].objects().next().unwrap(), parse(route));
        route["metadata"]["namespace"] = object.namespace_or("shop").into();
        Self { rollout, policy, objects: [(object, route)].into() }
    }

    fn write(&mut self, weight: i64, headers: &[HeaderRoute]) -> &Value {
        let find = |object: &TrafficObject| self.objects.get(object);
        let changes = steering::route_changes(&self.rollout, self.policy.routes(), (weight, headers), &find);
        self.objects.extend(changes);
        &self.objects[&self.policy.routes()[0].object()]
    }

    fn observe(&self) -> Observed {
        let mut observed = Observed::default();
        observed.read_references(&self.rollout, &self.policy, |object| self.objects.get(object));
        observed
    }
}

const GATEWAY: &str = "{spec: {rules: [{matches: [{path: {value: /a}}], backendRefs: [{name: web}, {name: new}, {name: other, weight: 7}]},
    {backendRefs: [{name: new}]}]}}";
const HOSTS: &str = "{spec: {http: [{name: a, route: [{destination: {host: web}}, {destination: {host: new}}]},
    {name: b, route: [{destination: {host: web.shop.svc}}, {destination: {host: new.shop}}]}]}}";
const ALB: &str =
    "{spec: {rules: [{http: {paths: [{path: /, backend: {service: {name: web, port: {name: use-annotation}}}}]}}]}}";
const ALB_ROUTING: &str = "alb: {ingress: r, servicePort: 80}";
const INGRESS: &str = "{spec: {ingressClassName: nginx, rules: [{host: a, http: {paths: [
    {path: /, backend: {service: {name: web}}}, {path: /other, backend: {service: {name: other}}}]}}]}}";

#[test]
fn each_router_writes_only_its_weights_reads_them_back_and_leaves_no_drift() {
    let by_port = |list: &str, hosts: &str| {
        let rule = |port| {
            format!(
                "{{match: [{{port: {port}, {hosts}}}], route: [{{destination: {{host: web}}}}, {{destination: {{host: new}}}}]}}"
            )
        };
        format!("{{spec: {{{list}: [{}, {}]}}}}", rule(1), rule(2))
    };
    let subsets = "destinationRule: {name: d, stableSubsetName: old, canarySubsetName: young}";
    for (routing, route, expected) in [
        (
            "gatewayAPI: {httpRoute: r}",
            GATEWAY,
            &[
                ("/spec/rules/0/backendRefs/0/weight", json!(80)),
                ("/spec/rules/0/backendRefs/2/weight", json!(7)),
                ("/spec/rules/1/backendRefs/0/weight", Value::Null),
            ][..],
        ),
        (
            &format!("gatewayAPI: {{grpcRoutes: [{{name: {}}}]}}", "long".repeat(20)),
            GATEWAY,
            &[("/spec/rules/0/backendRefs/1/weight", json!(20))],
        ),
        (
            "gatewayAPI: {httpRoute: r, namespace: edge}",
            "{spec: {rules: [{backendRefs: [{name: web}]}, {backendRefs: [{name: web, namespace: shop}, {name: new, namespace: shop}]}]}}",
            &[("/spec/rules/0/backendRefs/0/weight", Value::Null), ("/spec/rules/1/backendRefs/0/weight", json!(80))],
        ),
        (
            "istio: {virtualService: {name: r, routes: [b]}}",
            HOSTS,
            &[("/spec/http/0/route/1/weight", Value::Null), ("/spec/http/1/route/1/weight", json!(20))],
        ),
        (
            &format!("istio: {{virtualServices: [{{name: r}}], {subsets}}}"),
            "{spec: {http: [{route: [{destination: {host: all, subset: young}}, {destination: {host: all, subset: old}}]}]}}",
            &[("/spec/http/0/route/0/weight", json!(20))],
        ),
        (
            "istio: {virtualService: {name: r, tcpRoutes: [{port: 2}]}}",
            &by_port("tcp", ""),
            &[("/spec/tcp/0/route/1/weight", Value::Null), ("/spec/tcp/1/route/1/weight", json!(20))],
        ),
        (
            "istio: {virtualService: {name: r, tlsRoutes: [{port: 1, sniHosts: [b, a]}]}}",
            &by_port("tls", "sniHosts: [a, b]"),
            &[("/spec/tls/0/route/1/weight", json!(20)), ("/spec/tls/1/route/1/weight", Value::Null)],
        ),
        (
            "traefik: {weightedTraefikServiceName: r}",
            "{spec: {weighted: {services: [{name: web}, {name: new}]}}}",
            &[("/spec/weighted/services/0/weight", json!(80))],
        ),
        (
            ALB_ROUTING,
            ALB,
            &[(
                "/metadata/annotations/alb.ingress.kubernetes.io~1actions.web",
                json!(
                    r#"{"ForwardConfig":{"TargetGroups":[{"ServiceName":"new","ServicePort":"80","Weight":20},{"ServiceName":"web","ServicePort":"80","Weight":80}]},"Type":"forward"}"#
                ),
            )],
        ),
        (
            "nginx: {stableIngress: r, additionalIngressAnnotations: {canary-by-header: beta}}",
            INGRESS,
            &[
                ("/metadata/name", json!("web-r-canary")),
                ("/metadata/annotations/nginx.ingress.kubernetes.io~1canary-weight", json!("20")),
                ("/metadata/annotations/nginx.ingress.kubernetes.io~1canary-by-header", json!("beta")),
                (
                    "/spec",
                    parse(
                        "{ingressClassName: nginx, rules: [{host: a, http: {paths: [{path: /, backend: {service: {name: new}}}]}}]}",
                    ),
                ),
            ],
        ),
    ] {
        let mut network = Network::new(routing, route);
        let (own, in_git) = network.objects.first_key_value().map(|(own, git)| (own.clone(), git.clone())).unwrap();
        assert!(!network.observe().route.exact && !network.observe().route.missing, "{routing}");
        let written = network.write(20, &[]).clone();
        for (pointer, value) in expected {
            assert_eq!(written.pointer(pointer).unwrap_or(&Value::Null), value, "{routing}: {pointer}");
        }
        assert_eq!((network.observe().route.weight, network.observe().route.exact), (20, true), "{routing}");

        let mut applied = in_git;
        steering::overlay(&mut applied, &network.objects[&own]);
        assert_eq!(applied["spec"], network.objects[&own]["spec"], "{routing}");
        let released = steering::released(&written, &network.rollout);
        assert_eq!(
            released.map(|it| network.policy.routes()[0].read(&it).unwrap()),
            (!routing.contains("nginx")).then_some(0)
        );
    }
}

#[test]
fn a_released_alb_action_names_only_the_stable_service() {
    let mut network = Network::new(ALB_ROUTING, ALB);
    let released = steering::released(&network.write(20, &[]).clone(), &network.rollout).unwrap();
    let action: Value = released.json_annotation("alb.ingress.kubernetes.io/actions.web").unwrap();
    assert_eq!(
        action["ForwardConfig"]["TargetGroups"],
        json!([{"ServiceName": "web", "ServicePort": "80", "Weight": 100}])
    );
}

#[test]
fn a_route_that_lacks_a_side_is_not_steered() {
    for (routing, route) in [
        ("gatewayAPI: {httpRoute: r}", "{spec: {rules: [{backendRefs: [{name: web}]}]}}"),
        ("gatewayAPI: {httpRoutes: [{name: r}, {name: absent}]}", GATEWAY),
        (
            "gatewayAPI: {httpRoute: r, namespace: edge}",
            "{spec: {rules: [{backendRefs: [{name: theirs}, {name: web, namespace: shop}, {name: new, namespace: shop}]}]}}",
        ),
        ("istio: {virtualService: {name: r, routes: [c]}}", HOSTS),
        ("istio: {virtualService: {name: r, tcpRoutes: [{port: 1}]}}", HOSTS),
        (ALB_ROUTING, INGRESS),
        ("nginx: {stableIngress: r}", "{spec: {rules: []}}"),
    ] {
        assert!(Network::new(routing, route).observe().route.missing, "{routing}");
    }
}

#[test]
fn a_header_route_narrows_the_steered_rules_is_no_drift_and_goes_without_a_trace() {
    let beta: HeaderRoute = serde_json::from_value(parse(HEADER_STEP)["setHeaderRoute"].clone()).unwrap();
    for (routing, route, pointer, first) in [
        (
            "gatewayAPI: {httpRoute: r}",
            GATEWAY,
            "/spec/rules/0",
            "{matches: [{path: {value: /a}, headers: [{name: X-Beta, type: Exact, value: 'yes'}]}], backendRefs: [{name: new, weight: 100}]}",
        ),
        (
            "gatewayAPI: {httpRoute: r}",
            "{spec: {rules: [{matches: [{headers: [{name: X-Beta, type: Exact, value: 'yes'}]}], backendRefs: [{name: new}]},
              {backendRefs: [{name: web}, {name: new}]}]}}",
            "/spec/rules/1/backendRefs/0",
            "{name: new, weight: 100}",
        ),
        (
            "istio: {virtualService: {name: r, routes: [b]}}",
            HOSTS,
            "/spec/http/1",
            "{name: beta, match: [{headers: {x-beta: {exact: 'yes'}}}], route: [{destination: {host: new.shop}, weight: 100}]}",
        ),
        (
            ALB_ROUTING,
            ALB,
            "/spec/rules/0/http/paths/0",
            "{path: /, backend: {service: {name: beta, port: {name: use-annotation}}}}",
        ),
    ] {
        let mut network = Network::new(routing, route);
        let (without, with) = (network.write(0, &[]).clone(), network.write(0, std::slice::from_ref(&beta)).clone());
        assert_eq!(with.pointer(pointer), Some(&parse(first)), "{routing}");
        let observed = network.observe();
        assert_eq!((observed.route.weight, observed.route.exact, observed.headers), (0, true, vec![beta.clone()]));
        let mut applied = parse(route);
        applied["metadata"]["namespace"] = "shop".into();
        steering::overlay(&mut applied, &with);
        assert_eq!(applied["spec"], with["spec"], "{routing}");
        assert_eq!(steering::released(&with, &network.rollout).unwrap()["spec"], without["spec"], "{routing}");
        assert_eq!(*network.write(0, &[]), without, "{routing}");
    }
}

#[test]
fn a_header_route_may_outrank_neither_another_namespace_nor_albs_own_action() {
    for (routing, fault) in [
        ("gatewayAPI: {httpRoute: r, namespace: edge}", "in the Rollout's namespace"),
        ("alb: {ingress: r, servicePort: 80, rootService: beta}", "the name of ALB's action"),
    ] {
        let mut rollout = rollout(
            2,
            &format!("{}, steps: [{HEADER_STEP}]", BY_HEADER.replace("gatewayAPI: {httpRoute: web}", routing)),
        );
        rollout.metadata.namespace = Some("shop".into());
        assert!(Policy::of(&rollout).unwrap_err().to_string().ends_with(fault));
    }
}

#[test]
fn a_header_route_is_in_place_only_while_the_canary_has_a_pod() {
    let mut stage = Stage::resting(4, &[BY_HEADER, &format!("steps: [{HEADER_STEP}, {{pause: {{}}}}]")]);
    let has_route = |stage: &Stage| !stage.world.observed.headers.is_empty();
    assert_eq!((has_route(stage.push("v2")), stage.sizes(), stage.step()), (false, vec![4, 1], 0));
    assert_eq!((has_route(stage.available(2, 1)), stage.weight(), stage.step()), (true, 0, 1));
    assert!(!has_route(stage.available(2, 0)) && has_route(stage.available(2, 1)));
    assert_eq!(
        (has_route(stage.abort()), stage.wait(29).sizes(), stage.settle().sizes()),
        (false, vec![4, 1], vec![4, 0])
    );
}

#[test]
fn a_route_that_cannot_be_written_keeps_no_side_from_growing() {
    let mut stage = Stage::resting(2, &[ROUTED]);
    (stage.world.observed.route.exact, stage.world.rollout.spec.replicas) = (false, Some(5));
    assert!(matches!(stage.world.plan().writes[..], [Write::Scale { size: 5, .. }, Write::Route { weight: 0 }]));
}

#[test]
fn ping_pong_repoints_no_service_that_has_traffic() {
    let mut stage = Stage::resting(2, &[PING_PONG, &pausing_at(&[50])]);
    for (version, stable) in [("v2", PingOrPong::Ping), ("v3", PingOrPong::Pong)] {
        stage.push(version).settle().promote(1);
        assert_eq!((stage.phase(), stage.status().canary.stable_ping_pong), (RolloutPhase::Healthy, Some(stable)));
    }
    assert!(!stage.writes.iter().any(|write| matches!(write, Write::Select { side: Side::Stable, .. })));
    assert_eq!(stage.state(), (vec![0, 0, 2], 0));
}

#[test]
fn beside_a_stable_service_ping_and_pong_are_albs_and_are_drained_before_they_move() {
    let mut stage = Stage::under_way(2, &[BOTH_PAIRS, &pausing_at(&[50])]);
    let policy = Policy::of(&stage.world.rollout).unwrap();
    let sides: Vec<_> = policy.routes().iter().map(|route| [&route.stable, &route.canary]).collect();
    assert_eq!((json!(sides), policy.steered().len()), (json!([["stable", "canary"], ["pong", "ping"]]), 6));
    stage.command(Command::PromoteFull).run_pods();
    assert_eq!((stage.wait(29).selected(), stage.weight()), ([1, 2], 100));
    assert_eq!((stage.settle().selected(), stage.state()), ([2, 2], (vec![0, 2], 0)));
    assert_eq!(stage.push("v3").settle().abort().wait(29).selected(), [2, 3]);
    assert_eq!(stage.settle().selected(), [2, 2]);
}

#[test]
fn a_router_that_confirms_nothing_gets_the_drain_delay_and_says_so() {
    let traefik = "stableService: a, canaryService: b, trafficRouting: {traefik: {weightedTraefikServiceName: r}}";
    let mut stage = Stage::resting(2, &[traefik, &pausing_at(&[50])]);
    assert_eq!(stage.push("v2").run_pods().wait(29).converge().hold, Some(Hold::Unconfirmed));
    assert_eq!((stage.weight(), stage.step(), stage.wait(1).step()), (50, 0, 1));
}

#[test]
fn a_route_is_accepted_only_by_the_parent_that_it_names_and_for_its_generation() {
    use Acceptance::{Accepted, Pending, Unreported};
    for (wanted, reported, seen, acceptance) in [
        ("", "namespace: shop, kind: Gateway, group: gateway.networking.k8s.io", "2", Accepted),
        ("namespace: a, sectionName: https, port: 443", "namespace: a, sectionName: https, port: 443", "2", Accepted),
        ("port: 443", "", "2", Accepted),
        ("", "", "1", Pending),
        ("kind: Service, group: core", "kind: Service, group: core", "null", Unreported),
        ("namespace: a", "namespace: b", "2", Pending),
        ("", "namespace: b", "2", Pending),
        ("sectionName: https", "sectionName: http", "2", Pending),
        ("port: 443", "port: 80", "2", Pending),
        ("kind: Service, group: ''", "", "2", Pending),
    ] {
        let route = format!(
            "{{metadata: {{generation: 2}},
              spec: {{parentRefs: [{{name: edge, {wanted}}}], rules: [{{backendRefs: [{{name: web}}, {{name: new}}]}}]}},
              status: {{parents: [{{parentRef: {{name: edge, {reported}}}, conditions: [
                {{type: Accepted, status: 'True', observedGeneration: {seen}}},
                {{type: ResolvedRefs, status: 'True', observedGeneration: {seen}}}]}}]}}}}"
        );
        let observed = Network::new("gatewayAPI: {httpRoute: r}", &route).observe();
        assert_eq!(observed.route.acceptance, acceptance, "{wanted} and {reported}");
    }
}

fn pods(labels: &str) -> Value {
    parse(&format!("{{spec: {{template: {{metadata: {{labels: {{app: web, {labels}}}}}}}}}}}"))
}

#[test]
fn an_edit_of_a_steered_selector_differs_from_git_only_where_it_was_edited() {
    let (rollout, service) = (&rollout(2, ROUTED), Selector::Service("web"));
    let in_git = parse("{metadata: {}, spec: {selector: {app: web, v: a}}}");
    let mut pinned = in_git.clone();
    service.select(&mut pinned, rollout, &pods("v: a, rollouts-pod-template-hash: h1"));
    for edit in ["app: other, v: a", "v: a", "app: web, v: a, more: x", "app: web, v: b"] {
        let (mut live, mut desired) = (pinned.clone(), in_git.clone());
        live["spec"]["selector"] = parse(&format!("{{{edit}, {HASH}: h1}}"));
        steering::overlay(&mut desired, &live);
        assert_eq!(desired, json!({"metadata": {}, "spec": pinned["spec"]}), "{edit}");
    }
    let released = steering::released(&pinned, rollout).unwrap();
    assert_eq!((&released["spec"], &released["metadata"]["annotations"]), (&in_git["spec"], &json!({})));
}

#[test]
fn a_selector_that_changes_with_the_template_keeps_finding_pods() {
    let (old, new) = (pods("v: a, rollouts-pod-template-hash: h1"), pods("v: b, rollouts-pod-template-hash: h2"));
    let (rollout, service) = (&rollout(2, ROUTED), Selector::Service("web"));
    let mut live = parse("{spec: {selector: {app: web, v: a}}}");
    service.select(&mut live, rollout, &old);
    let mut applied = parse("{spec: {selector: {app: web, v: b}}}");
    steering::overlay(&mut applied, &live);
    assert_eq!(applied["spec"]["selector"], json!({"app": "web", HASH: "h1"}));
    service.select(&mut applied, rollout, &new);
    assert_eq!(applied["spec"]["selector"], json!({"app": "web", "v": "b", HASH: "h2"}));
    service.select(&mut applied, rollout, &old);
    assert_eq!(steering::released(&applied, rollout).unwrap()["spec"]["selector"], json!({"app": "web", "v": "b"}));
}

#[test]
fn a_subset_selects_a_revision_as_a_service_does() {
    let rule = "destinationRule: {name: d, stableSubsetName: old, canarySubsetName: young}";
    let rollout = &rollout(2, &format!("trafficRouting: {{istio: {{virtualService: {{name: r}}, {rule}}}}}"));
    let policy = Policy::of(rollout).unwrap();
    let [subset] = policy.selectors(Side::Canary)[..] else { panic!("it has a Service") };
    assert_eq!(subset.object(), TrafficObject::new(TrafficKind::DestinationRule, "d"));
    let in_git = parse("{spec: {subsets: [{name: old, labels: {app: web}}, {name: young, labels: {app: web}}]}}");
    let (mut live, mut applied) = (in_git.clone(), in_git.clone());
    subset.select(&mut live, rollout, &pods("rollouts-pod-template-hash: h2"));
    assert_eq!((live.text(&format!("/spec/subsets/1/labels/{HASH}")), subset.selected(&live)), ("h2", Some("h2")));
    steering::overlay(&mut applied, &live);
    assert_eq!(
        (&applied["spec"], &steering::released(&live, rollout).unwrap()["spec"]),
        (&live["spec"], &in_git["spec"])
    );
}
