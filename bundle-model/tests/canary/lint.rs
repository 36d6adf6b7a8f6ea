//! What `ballast validate` finds in Rollouts.

use bundle_model::{
    cause::Reason::{InvalidSpec, Warning},
    manifest::Manifest,
    rollout::lint::Folder,
};
use serde_json::json;

use crate::stage::*;

fn objects(texts: &[&str]) -> Vec<Manifest> {
    texts.iter().flat_map(|text| Manifest::from_document(parse(text), "file").unwrap()).collect()
}

#[test]
fn a_rollout_is_checked_as_the_agent_checks_it_and_a_typo_is_told_from_an_outside_object() {
    let service = |name, app| {
        format!("{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{selector: {{app: {app}}}}}}}")
    };
    let template = |name, metric| {
        format!(
            "{{apiVersion: ballast.dev/v1alpha1, kind: AnalysisTemplate, metadata: {{name: {name}}},
              spec: {{metrics: [{{name: m, {metric}, provider: {{web: {{url: 'http://h'}}}}}}]}}}}"
        )
    };
    let route = "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: web},
        spec: {rules: [{backendRefs: [{name: stable}, {name: canary}]}]}}";
    let network = objects(&[&service("stable", "web"), &service("canary", "web"), &service("db", "db"), route]);
    let (sound, endless, broken) = (
        objects(&[&template("t", "count: 1")]),
        objects(&[&template("t", "interval: 1m")]),
        objects(&[&template("t", "successCondition: '1 +'")]),
    );
    let step = |name: &str| format!("steps: [{{analysis: {{templates: [{{templateName: {name}}}]}}}}]");
    let none = Vec::new();
    for (canary, others, expected) in [
        (ROUTED.into(), &network, None),
        (pausing_at(&[500]), &none, Some((InvalidSpec, "must have a weight from 0 to 100"))),
        (ROUTED.into(), &none, Some((Warning, "the Service stable does not exist"))),
        (ROUTED.replace(": stable", ": typo"), &network, Some((InvalidSpec, "the Service typo does not exist"))),
        (ROUTED.replace(": web", ": typo"), &network, Some((InvalidSpec, "the HTTPRoute typo does not exist"))),
        ("stableService: db".into(), &network, Some((InvalidSpec, "does not match the template's labels"))),
        ("abortScaleDownDelaySeconds: 0".into(), &none, Some((Warning, "no effect without trafficRouting"))),
        ("minPodsPerReplicaSet: 2".into(), &none, Some((Warning, "no effect without trafficRouting"))),
        (step("t"), &sound, None),
        (step("typo"), &sound, Some((InvalidSpec, "the AnalysisTemplate typo does not exist"))),
        (step("t"), &none, Some((Warning, "the AnalysisTemplate t does not exist"))),
        (step("t"), &endless, Some((InvalidSpec, "would never end"))),
        (step("t"), &broken, Some((InvalidSpec, "successCondition is not valid"))),
    ] {
        let own = Manifest::from_document(json!(rollout(2, &canary)), "file").unwrap();
        let findings = Folder { own: &own, others: others.iter().collect() }.check(&own[0]);
        let is_expected = match (findings.first(), expected) {
            (Some(found), Some((reason, text))) => found.reason == reason && found.message.contains(text),
            (found, expected) => found.is_none() && expected.is_none(),
        };
        assert!(is_expected, "{canary}: {findings:?}");
    }
}
