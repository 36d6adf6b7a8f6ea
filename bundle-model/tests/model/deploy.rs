use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::{BundleDeployment, Options},
    deploy::*,
    mask::{GeneratedKeys, Mask},
    object::ObjectId,
};
use serde_json::{Value, json};

use crate::{
    cluster::agent,
    support::{config_map, id, live, manifest, render, typed, yaml},
};

static NO_KEYS: GeneratedKeys = GeneratedKeys::NONE;

const CRD: &str =
    "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ws.example.com},
    spec: {group: example.com, names: {kind: W}, versions: [{name: v1, served: true}]}}";
const INSTANCE: &str = "{apiVersion: example.com/v1, kind: W, metadata: {name: w}}";
const OPERATOR: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator}}";

fn wanting(documents: &[&str]) -> Inventory {
    let mut inventory = Inventory::default();
    inventory.want(
        &render(&[("m.yaml", &documents.join("\n---\n"))], &Options::default()).unwrap(),
        &Autoscalers::default(),
        &BTreeMap::new(),
    );
    inventory
}

fn removals(
    inventory: &Inventory,
    neighbours: &Neighbours,
    live_of: impl Fn(&ObjectId) -> Option<Live>,
) -> Vec<Removal> {
    let live = inventory.entries.keys().filter_map(|id| Some((id.clone(), live_of(id)?.into()))).collect();
    let context = BundleContext {
        bundle: "app",
        deployment: &BundleDeployment::default(),
        agent: &agent(),
        neighbours,
        others: &[],
        index: None,
    };
    plan_prune(inventory, &live, &context).into_values().collect()
}

#[test]
fn an_instance_is_gone_before_its_operator_is_deleted() {
    let mut inventory = wanting(&[CRD, OPERATOR, INSTANCE]);
    inventory.want_nothing();
    let delete = Removal::Delete;
    let with_instance =
        |instance: Option<Live>| {
            removals(&inventory, &Neighbours::default(), |id| {
                if id.kind == "W" { instance.clone() } else { Some(live("app")) }
            })
        };
    assert_eq!(with_instance(Some(live("app"))), [Removal::Keep, Removal::AwaitTurn, delete.clone()]);
    let finalizing = Live { deleted: true, ..live("app") };
    assert_eq!(with_instance(Some(finalizing)), [Removal::Keep, Removal::AwaitTurn, Removal::AwaitDeletion]);
    assert_eq!(with_instance(None), [Removal::Keep, delete, Removal::Forget]);
}

#[test]
fn an_object_that_another_bundle_wants_is_handed_over() {
    let mut inventory = wanting(&[&config_map("a")]);
    let neighbours = Neighbours::of("app", [(&"heir".into(), &Ok(Arc::new(inventory.clone())))], |_| true);
    inventory.want_nothing();
    assert_eq!(removals(&inventory, &neighbours, |_| Some(live("app"))), [Removal::AwaitHandover("heir".into())]);
    assert_eq!(removals(&inventory, &neighbours, |_| Some(live("heir"))), [Removal::Forget]);
}

#[test]
fn an_unmarked_object_is_adopted_only_from_a_deployer_of_the_same_release() {
    let neighbours = Neighbours::of("app", [(&"unreadable".into(), &Err("damaged".into()))], |_| true);
    let claimant = Claimant::new("app", &Options::default(), &neighbours);
    let claim =
        |metadata: &str| claimant.claim(&manifest(&config_map("a")), &yaml(&format!("metadata: {{{metadata}}}")));
    assert_eq!(claim("managedFields: [{manager: kubectl-client-side-apply}]"), Ok(()));
    assert_eq!(claim("annotations: {objectset.rio.cattle.io/id: default-app}"), Ok(()));
    assert_eq!(claim("annotations: {meta.helm.sh/release-name: app}"), Ok(()));
    assert_eq!(claim("labels: {ballast.dev/bundle: removed}"), Ok(()));
    assert_eq!(claim("labels: {ballast.dev/bundle: unreadable}"), Err(Denial::HeldBy("unreadable".into())));
    assert_eq!(claim("managedFields: [{manager: operator}]"), Err(Denial::Foreign("operator".into())));
    assert_eq!(
        claim("annotations: {meta.helm.sh/release-name: other}, managedFields: [{manager: helm}]"),
        Err(Denial::Foreign("Helm release default/other".into()))
    );
}

fn owning(fields: &Value, mut object: Value) -> Value {
    object["metadata"] = json!({"managedFields": [{"manager": "ballast", "operation": "Apply", "fieldsV1": fields}]});
    object
}

#[test]
fn a_digest_follows_our_fields_and_no_others() {
    let fields = json!({"f:spec": {"f:replicas": {}, "f:env": {r#"k:{"name":"a"}"#: {".": {}, "f:value": {}}}}});
    let digest = |spec: &str| Live::of(&id("a"), owning(&fields, json!({"spec": yaml(spec)}))).owned;
    let applied = digest("{replicas: 1, env: [{name: a, value: x}]}");
    assert_eq!(applied, digest("{replicas: 9, theirs: 1, env: [{name: b}, {name: a, value: x, theirs: 1}]}"));
    assert_ne!(applied, digest("{replicas: 1, env: [{name: a, value: z}]}"));
}

#[test]
fn a_patch_stays_json_and_within_its_budget_whatever_changed() {
    let many: Value = (0..5000).map(|n| (format!("key-{n}"), "v")).collect();
    let deep = (0..50).fold(json!("é".repeat(9000)), |inner, _| json!([inner]));
    for data in [many, json!({"long": "é".repeat(9000)}), json!({"deep": deep})] {
        let drift = Drift::predicted(
            Mask::of(&id("a"), false, &NO_KEYS),
            &json!({"data": {}}),
            &owning(&json!({"f:data": {}}), json!({"data": data})),
            &IgnoreRule::default(),
        );
        let patch = drift.with_replicas(Some(1)).patch();
        assert!(
            patch.len() <= 4096 && serde_json::from_str::<Value>(&patch).unwrap()["spec"]["replicas"] == 1,
            "{patch}"
        );
    }
}

#[test]
fn a_refused_dry_run_is_never_clean_and_shows_no_secret() {
    let secret = Mask::of(&ObjectId::new("", "Secret", "default", "s"), false, &NO_KEYS);
    assert!(!Drift::refused(secret, &json!({}), &json!({}), "no".into()).is_clean());
    for live in [json!({}), json!({"data": {"k": "old"}})] {
        assert_eq!(
            Drift::refused(secret, &live, &json!({"data": {"k": "new"}}), "no".into()).patch(),
            r#"{"data":{"k":"***"}}"#
        );
    }
}

#[test]
fn a_definition_added_ahead_of_its_chart_drops_nothing() {
    let mut inventory = wanting(&[&config_map("a")]);
    inventory.want_also(&render(&[("crd.yaml", CRD)], &typed("{}")).unwrap());
    assert!(inventory.wants(&id("a")) && inventory.entries.len() == 2 && !inventory.records(""));
}

#[test]
fn a_service_that_a_rollout_steers_is_not_pruned() {
    let mut inventory = wanting(&[&config_map("a")]);
    inventory.want_nothing();
    assert_eq!(
        removals(&inventory, &Neighbours::default(), |_| Some(Live { steerers: 1, ..live("app") })),
        [Removal::AwaitRelease]
    );
}

#[test]
fn an_ignored_object_that_has_gone_is_neither_applied_again_nor_waited_for() {
    let ignoring = IgnoreRules::new(&[typed("{name: a, operations: [{op: ignore}]}")]);
    let mut inventory = wanting(&[&config_map("a")]);
    inventory.spare_ignored(&ignoring);
    assert!(!inventory.is_settled(), "it has yet to be created");

    inventory.entries.values_mut().for_each(|entry| entry.applied(&live("app"), &IgnoreRule::default(), false));
    let rendered = render(&[("m.yaml", &config_map("a"))], &Options::default()).unwrap();
    inventory.want(&rendered, &Autoscalers::default(), &BTreeMap::new());
    inventory.spare_ignored(&ignoring);
    assert!(inventory.is_settled());
    let is_over = |rules| {
        matches!(await_readiness(&inventory.entries, WaitOptions::default(), rules, |_| None), Ok(Progress::Complete))
    };
    assert_eq!([is_over(&ignoring), is_over(&IgnoreRules::new(&[]))], [true, false]);
}

#[test]
fn an_empty_volume_name_is_left_to_the_binder() {
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, spec: {volumeName: ''}}";
    assert_eq!(crate::support::manifest(claim).body["spec"], serde_json::json!({}));
}
