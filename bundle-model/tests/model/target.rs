use bundle_model::{
    api::{Bundle, BundleDeployment, BundleSpec, Cluster, ClusterGroup, Options},
    hub::Tombstone,
    target::{Leaving, Withdrawal, deployment_id, options_for},
};
use serde_json::json;

use crate::support::typed;

fn options(spec: &str) -> Option<Options> {
    let cluster: Cluster = typed("{metadata: {name: edge, labels: {env: prod}}, spec: {}}");
    let group: ClusterGroup =
        typed("{metadata: {name: live, labels: {tier: one}}, spec: {selector: {matchLabels: {env: prod}}}}");
    options_for(&typed::<BundleSpec>(spec), &cluster, &[&group])
}

#[test]
fn every_field_of_a_target_must_match_and_there_must_be_one() {
    for (target, matches) in [
        ("{}", false),
        ("{clusterSelector: {}}", true),
        ("{clusterName: edge}", true),
        ("{clusterName: edge, clusterGroup: other}", false),
        ("{clusterGroup: live, clusterGroupSelector: {matchLabels: {tier: one}}}", true),
        ("{clusterGroupSelector: {matchLabels: {tier: two}}}", false),
        ("{clusterSelector: {matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}}", false),
        ("{clusterSelector: {matchExpressions: [{key: zone, operator: DoesNotExist}]}}", true),
        ("{clusterName: edge, doNotDeploy: true}", false),
    ] {
        assert_eq!(options(&format!("targets: [{target}]")).is_some(), matches, "{target}");
    }
    assert_eq!(options("{targets: [{clusterName: edge}], targetRestrictions: [{clusterName: other}]}"), None);
}

#[test]
fn customizations_merge_over_the_bundles_options() {
    let spec = "helm: {values: {a: {x: 1, z: [1]}}}\ntargets:
      - {clusterName: edge, helm: {values: {a: {z: [2]}}}}
      - {clusterGroup: live, helm: {values: {b: 1}}}";
    assert_eq!(json!(options(spec).unwrap().helm.values), json!({"a": {"x": 1, "z": [2]}}));
    assert_eq!(options(&format!("targetCustomizationMode: AllMatches\n{spec}")).unwrap().helm.values["b"], 1);
}

#[test]
fn only_what_changes_the_objects_changes_the_deployment_id() {
    let id = |options| deployment_id("s-1", &typed(options), &[]);
    assert_eq!(id("{}"), id("correctDrift: {enabled: true}"));
    assert_ne!(id("{}"), id("forceSyncGeneration: 1"));
}

#[test]
fn a_targets_entry_replaces_the_one_of_the_same_identity() {
    let spec = "helm: {valuesFrom: [{secretKeyRef: {name: a, key: old}}, {secretKeyRef: {name: b}}]}
targets: [{clusterName: edge, helm: {valuesFrom: [{configMapKeyRef: {name: a}}, {secretKeyRef: {name: a, key: new}}]}}]";
    let expected = json!([{"secretKeyRef": {"name": "a", "key": "new"}}, {"secretKeyRef": {"name": "b"}}, {"configMapKeyRef": {"name": "a"}}]);
    assert_eq!(json!(options(spec).unwrap().helm.values_from), expected);
}

#[test]
fn a_deployment_is_withdrawn_after_its_push_and_a_dismantled_hub_waits_for_nothing() {
    let (bundle, deployment) = (&typed("{metadata: {}, spec: {}}"), &typed("{metadata: {}, spec: {}}"));
    let cluster: Cluster = typed("{metadata: {name: local}, spec: {}}");
    let next = |cluster, is_dismantling, is_push_underway| {
        Leaving { bundle, deployment, cluster, has_pulse: false, is_dismantling, is_push_underway }.next()
    };
    let delete = Withdrawal::Delete { leaves_tombstone: false };
    assert_eq!(next(Some(&cluster), false, false), delete);
    assert_eq!(next(Some(&cluster), false, true), Withdrawal::AwaitPush);
    assert_eq!(next(Some(&cluster), true, true), delete);
    assert_eq!(next(None, false, false), Withdrawal::AwaitCluster);
}

#[test]
fn a_pause_holds_back_a_change_of_targets_but_no_deletion() {
    const DELETED: &str = "{deletionTimestamp: '2026-01-01T00:00:00Z'}";
    let draining = format!("{{annotations: {{{}: 'true'}}}}", bundle_model::api::keys::DRAINING);
    for (bundle, cluster, is_held) in [
        (("{}", true), ("{}", false), true),
        (("{}", false), ("{}", true), true),
        ((DELETED, true), ("{}", true), false),
        (("{}", true), (&*draining, true), false),
    ] {
        let text = |(metadata, paused)| format!("{{metadata: {metadata}, spec: {{paused: {paused}}}}}");
        let leaving = Leaving {
            bundle: &typed(&text(bundle)),
            deployment: &typed("{metadata: {}, spec: {}}"),
            cluster: Some(&typed(&text(cluster))),
            has_pulse: false,
            is_dismantling: false,
            is_push_underway: false,
        };
        assert_eq!(leaving.next() == Withdrawal::AwaitResume, is_held, "{bundle:?} {cluster:?}");
    }
}

#[test]
fn a_removal_counts_from_the_first_push_that_its_cluster_has_not_deployed() {
    let at =
        |push| -> Bundle { typed(&format!("{{metadata: {{labels: {{ballast.dev/push: '{push}'}}}}, spec: {{}}}}")) };
    let reporting = |status| -> BundleDeployment {
        let spec = "{deploymentID: v2, stagedDeploymentID: v2, deploymentGeneration: 3}";
        typed(&format!("{{metadata: {{labels: {{ballast.dev/first-push: '1'}}}}, spec: {spec}, status: {status}}}"))
    };
    let first = |push, deployment: &_, earlier| Tombstone::of(&at(push), deployment, earlier).first_push.unwrap();
    let caught_up = reporting("{appliedDeploymentID: v2, observedGeneration: 3}");
    assert_eq!(first(5, &caught_up, None), "5");
    assert_eq!(first(5, &reporting("{appliedDeploymentID: v1, observedGeneration: 3}"), None), "1");
    assert_eq!(first(5, &reporting("{appliedDeploymentID: v2, observedGeneration: 1}"), None), "1", "v2 is a revert");

    // Later pushes leave the number alone, wherever the removal has got to.
    let (bundle, deployment) = (&at(5), &caught_up);
    let stored = Tombstone::of(bundle, deployment, None);
    assert_eq!(first(9, deployment, Some(&stored)), "5");
    let leaving =
        Leaving { bundle, deployment, cluster: None, has_pulse: true, is_dismantling: false, is_push_underway: false };
    assert_eq!(first(9, &leaving.staged(), None), "5");
    let mut deleted = caught_up.clone();
    deleted.metadata.deletion_timestamp = typed("'2026-01-01T00:00:00Z'");
    assert_eq!(first(9, &deleted, None), "1");
}
