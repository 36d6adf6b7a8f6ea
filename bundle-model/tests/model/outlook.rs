use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::{BundleDeployment, Options},
    deploy::{Autoscalers, EntryState, Inventory},
    explain::{Claim, PredictedBundle, PredictedCluster},
    object::ObjectId,
    render::Rendered,
};

use crate::support::{config_map, id, live, render, typed, yaml};

const NAMESPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: declared}}";

fn deployment(name: &str, options: &str) -> BundleDeployment {
    typed(&format!("{{metadata: {{name: {name}}}, spec: {{options: {options}}}}}"))
}

fn rendered(text: &str) -> Rendered {
    render(&[("m.yaml", text)], &Options::default()).unwrap()
}

fn applied(text: &str) -> Inventory {
    let mut inventory = Inventory::default();
    inventory.want(&rendered(text), &Autoscalers::default(), |_, _| None);
    inventory.entries.values_mut().for_each(|entry| entry.applied(&live("app"), false));
    inventory
}

fn pushed(options: &str, inventory: Inventory, next: Option<&str>) -> (PredictedCluster, PredictedBundle) {
    let mut outlook = PredictedCluster::new(Vec::new(), BTreeMap::new());
    let next = next.map(rendered);
    let prospect = outlook.advance(&deployment("app", options), inventory, next.as_ref(), &Autoscalers::default());
    (outlook, prospect)
}

#[test]
fn only_a_namespace_that_the_push_still_wants_counts_as_created() {
    let plain = config_map("a");
    for (options, next, created) in [
        ("{defaultNamespace: implied}", Some(NAMESPACE), [true, true]),
        ("{defaultNamespace: implied, createNamespace: false}", Some(NAMESPACE), [false, true]),
        ("{defaultNamespace: implied}", Some(&*plain), [true, false]),
        ("{defaultNamespace: implied}", None, [false, false]),
    ] {
        let (outlook, _) = pushed(options, applied(NAMESPACE), next);
        let is_created = |name| outlook.namespace_needed_by(&ObjectId::new("", "ConfigMap", name, "new")).is_none();
        assert_eq!(["implied", "declared"].map(is_created), created, "{options} {next:?}");
    }
}

#[test]
fn an_object_may_be_claimed_once_its_bundle_lets_it_go() {
    let (moving, other) = (config_map("moving"), deployment("other", "{}"));
    let inventories = BTreeMap::from([("other".into(), Some(Arc::new(applied(&moving))))]);
    let mut outlook = PredictedCluster::new(vec![other.clone()], inventories);
    let (mut next, autoscalers) = (rendered(&moving), Autoscalers::default());
    let prospect = outlook.advance(&deployment("app", "{}"), Inventory::default(), Some(&next), &autoscalers);
    let object = yaml("metadata: {labels: {ballast.dev/bundle: other}}");
    let claim = |outlook: &PredictedCluster, next: &Rendered| {
        prospect.claim(&next.manifests[0], &object, &outlook.neighbours_of("app"))
    };

    assert!(matches!(claim(&outlook, &next), Claim::Denied(cause) if cause.contains("other")));
    next.manifests[0].chart_crd = true;
    assert!(matches!(claim(&outlook, &next), Claim::Waived));
    next.manifests[0].chart_crd = false;
    outlook.advance(&other, applied(&moving), None, &autoscalers);
    assert!(matches!(claim(&outlook, &next), Claim::Granted));
}

#[test]
fn what_has_run_and_gone_is_created_again_only_if_git_changes_it() {
    let job = |image| {
        let spec = format!("{{ttlSecondsAfterFinished: 0, template: {{spec: {{containers: [{{image: {image}}}]}}}}}}");
        format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: once}}, spec: {spec}}}")
    };
    for (image, is_created) in [("old", false), ("new", true)] {
        let mut inventory = applied(&job("old"));
        inventory.entries.values_mut().for_each(|entry| entry.state = EntryState::Expired);
        let (_, prospect) = pushed("{}", inventory, Some(&job(image)));
        assert_eq!(prospect.would_create(&ObjectId::new("batch", "Job", "default", "once")), is_created);
    }
}

#[test]
fn disregarded_fields_are_kept_until_git_changes_the_object() {
    let options = "{diff: {comparePatches: [{kind: ConfigMap, jsonPointers: [/data]}]}}";
    let (same, changed) = (config_map("a"), config_map("a").replace("kind", "data: {b: c}, kind"));
    for (next, is_kept) in [(&same, true), (&changed, false)] {
        let (_, prospect) = pushed(options, applied(&same), Some(next));
        assert_eq!(prospect.kept_fields(&id("a")).covers("/data"), is_kept);
    }
}
