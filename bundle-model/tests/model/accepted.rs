//! Repeated keys, and replica counts that an autoscaler owns.

use std::sync::Arc;

use bundle_model::{
    deploy::{Autoscaler, Autoscalers, Duplicates, IgnoreRule, managers_after_apply},
    object::{Lookup, ObjectId},
};
use serde_json::json;

use crate::{
    app::App,
    support::{manifest, yaml},
};

#[test]
fn repeated_items_go_back_to_their_own_container_when_a_sidecar_comes_first() {
    let refusal = r#".spec.containers[name="web"].env: duplicate entries for key [name="A"]"#;
    let desired = yaml("containers: [{name: web, env: [{name: A, value: first}, {name: A, value: last}]}]");
    let sidecar = yaml("{name: sidecar, env: [{name: B, value: theirs}]}");
    let mut merged = json!({"containers": [sidecar, yaml("{name: web, env: [{name: A, value: last}]}")]});
    Duplicates::of_refusal(refusal).unwrap().restore(&mut merged, &desired);
    assert_eq!(merged["containers"], json!([sidecar, desired["containers"][0]]));
}

#[test]
fn an_object_that_is_written_whole_ends_with_the_managers_of_an_apply() {
    let entry = |manager, operation| json!({"manager": manager, "operation": operation});
    let written = json!({"metadata": {"managedFields": [entry("ballast", "Update"), entry("theirs", "Update")]}});
    let merged = json!({"metadata": {"managedFields": [entry("ballast", "Apply")]}});
    assert_eq!(managers_after_apply(&written, &merged), [entry("theirs", "Update"), entry("ballast", "Apply")]);
}

#[test]
fn a_workload_stays_at_zero_under_any_autoscaler_that_keda_made_even_beside_another() {
    let autoscaler = |metadata| {
        let spec = "{scaleTargetRef: {name: web}, minReplicas: 1, maxReplicas: 5}";
        Arc::new(Autoscaler::of(&yaml(&format!("{{metadata: {{namespace: default, {metadata}}}, spec: {spec}}}"))))
    };
    let web = manifest(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: default}, spec: {replicas: 3}}",
    );
    for (all, count) in [
        (&["name: plain"][..], 1),
        (&["name: keda-hpa-web"], 0),
        (&["name: chosen, labels: {scaledobject.keda.sh/name: web}"], 0),
        (&["name: plain", "name: keda-hpa-web"], 0),
    ] {
        let autoscalers = Autoscalers(all.iter().map(autoscaler).collect());
        let desired = autoscalers.desired(&web, &yaml("spec: {replicas: 0}"), &IgnoreRule::default());
        assert_eq!(desired.integer("/spec/replicas"), Some(count), "{all:?}");
    }
}

#[test]
fn a_custom_autoscaler_counts_only_once_it_is_applied() {
    let scaler = "{apiVersion: served.example.com/v1, kind: Rule, metadata: {name: scaler}, spec: {scaleTargetRef: {name: web}}}";
    for is_refused in [false, true] {
        let mut app = App::default();
        app.cluster.refused.extend(is_refused.then(|| "apply scaler".into()));
        app.push(&[scaler]).reconcile();
        let autoscalers = Autoscalers::new(Vec::new(), [&**app.cluster.inventories["app"].as_ref().unwrap()]);
        assert_eq!(autoscalers.of(&ObjectId::new("apps", "Deployment", "default", "web")).is_none(), is_refused);
    }
}
