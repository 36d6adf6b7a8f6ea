//! What a release has stored in clusters. These values must never be updated: a change that breaks one
//! needs a new format version and a migration.

use bundle_model::{
    api::Options,
    blob,
    deploy::{EntryState, Inventory, Live},
    digest::sha256_hex,
    render::Rendered,
    targeting::deployment_id,
};

use crate::support::{config_map, id, render, typed, yaml};

const RENDER_1: &str = r#"{"bundle":"app","manifests":[{"id":{"group":"","kind":"ConfigMap","namespace":"default","name":"a"},
"origin":"m.yaml:1","chartCrd":false,"body":{"apiVersion":"v1","kind":"ConfigMap","metadata":{
"annotations":{"objectset.rio.cattle.io/id":"default-app"},
"labels":{"ballast.dev/bundle":"app","objectset.rio.cattle.io/hash":"283d90d253b9fd97eeabbc1c69ef4cb84528e978"},
"name":"a","namespace":"default"}}}],"notes":[]}"#;

const INVENTORY_1: &str = r#"{"deploymentId":"s-1:2","render":"r-3","release":"default/app","revision":4,"provisional":false,
"notes":[],"heirs":[],"entries":[[{"group":"","kind":"ConfigMap","namespace":"default","name":"a"},{"apiVersion":"v1",
"desired":"08bb0ff41b7a497ec4df5d2fd0e97b72","replicas":null,"chartCrd":false,"state":{"applied":"62a8a448c3ba4165d455d75356b58b13"}}]]}"#;

#[test]
fn version_1_of_a_render_and_its_inventory_still_describe_the_same_object() {
    let rendered: Rendered = serde_json::from_str(RENDER_1).unwrap();
    let fresh = render(&[("m.yaml", &config_map("a"))], &Options::default()).unwrap();
    assert_eq!(rendered, Rendered { is_sensitive: None, ..fresh });

    let inventory = Inventory::decode("1", &blob::compress(INVENTORY_1.as_bytes()).unwrap()).unwrap();
    let live = "{data: {k: v}, metadata: {managedFields: [{manager: ballast, operation: Apply, fieldsV1: {'f:data': {'f:k': {}}}}]}}";
    assert!(inventory.is_sensitive(), "it does not say whether it read a Secret");
    let entry = &inventory.entries[&id("a")];
    assert_eq!(
        (entry.desired, entry.state),
        (rendered.manifests[0].digest(), EntryState::Applied(Live::of(&id("a"), yaml(live)).owned))
    );
    assert_eq!(Inventory::decode("1", &inventory.encode().unwrap()).unwrap(), inventory);
}

#[test]
fn a_later_format_is_refused_rather_than_misread() {
    assert!(Inventory::decode("2", &Inventory::default().encode().unwrap()).is_err());
}

/// A new id renders again, which would change a chart's random values.
#[test]
fn a_deployment_id_hashes_only_the_options_that_are_set() {
    let expected = sha256_hex(r#"{"helm":{"values":{"a":1}},"namespace":"shop"}"#);
    assert_eq!(
        deployment_id("s-1", &typed("{namespace: shop, helm: {values: {a: 1}}}"), &[]),
        format!("s-1:{expected}")
    );
}
