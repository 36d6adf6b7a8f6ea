//! `canary:` and `blueGreen:` in fleet.yaml.

use bundle_model::{render::Rendered, source::FleetYaml};

use crate::support::*;

const OBJECTS: &str = "
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web},
 spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {a: b}}}
";

fn rendered(fleet_yaml: &str) -> Result<Rendered, String> {
    let (config, _) = FleetYaml::parse("fleet.yaml", fleet_yaml.as_bytes()).map_err(|error| error.to_string())?;
    render(&[("m.yaml", OBJECTS)], &config.options).map_err(|error| error.to_string())
}

#[test]
fn a_mistyped_key_is_an_error_even_if_its_value_is_false() {
    for (key, entry, fault) in [
        (
            "blueGreen",
            "activeService: web\n    autoPromotionEnable: false",
            "fleet.yaml:4: blueGreen[0].autoPromotionEnable is not a known key; the nearest is autoPromotionEnabled",
        ),
        ("blueGreen", "activeService: web\n    autoPromote: false", "blueGreen.autoPromote is not supported"),
        ("canary", "progressDeadlineAbrt: false", "the nearest is progressDeadlineAbort"),
        ("canary", "trafficRouting: {nginx: {stableIngres: a}}", "the nearest is stableIngress"),
    ] {
        let error = rendered(&format!("{key}:\n  - deployment: web\n    {entry}")).unwrap_err();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn a_service_that_may_be_left_with_the_traffic_is_never_derived() {
    let routing = "trafficRouting: {alb: {ingress: i, servicePort: 80, rootService: root}}";
    for (services, count) in [("stableService: web", 2), ("pingPong: {pingService: ping, pongService: web}", 1)] {
        let rendered = rendered(&format!("canary: [{{deployment: web, {services}, {routing}}}]")).unwrap();
        assert_eq!(rendered.manifests.iter().filter(|it| it.id.kind == "Service").count(), count);
    }
}

#[test]
fn an_exclusion_that_matches_nothing_is_noted() {
    let notes = rendered("canary: [{deployment: web, excludeFromRevision: [setings]}]").unwrap().notes;
    assert_eq!(notes, ["excludeFromRevision: the bundle has no ConfigMap or Secret setings"]);
}
