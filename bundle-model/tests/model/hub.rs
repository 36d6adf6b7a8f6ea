use std::time::Duration;

use bundle_model::{
    api::{BundleDeployment, DeletionReason, Time, keys},
    hub::{Grant, Heartbeat, Tombstone, mirror},
    record::Record,
    targeting::ValuesSecret,
};
use kube_core::ResourceExt;
use serde_json::json;

use crate::support::{typed, yaml};

fn deployment(name: &str, version: &str) -> BundleDeployment {
    typed(&format!("{{metadata: {{name: {name}, generation: 1}}, spec: {{deploymentID: {version}}}}}"))
}

fn tombstone(bundle: &str) -> Tombstone {
    Tombstone { bundle: bundle.into(), deletion_reason: None, commit: Some("abc".into()) }
}

#[test]
fn a_copy_is_removed_only_by_a_tombstone_and_after_its_heirs_have_arrived() {
    let (old, heir, tombstone) = (deployment("old", "a"), deployment("new", "a"), tombstone("old"));
    let emptied = mirror::plan(&[], &[&old], &[], "here");
    assert_eq!((emptied.removals.len(), emptied.orphans), (0, vec!["old".to_owned()]));
    assert_eq!(mirror::plan(&[], &[&old], &[&tombstone], "here").removals, [(&old, &tombstone)]);
    assert_eq!(mirror::plan(&[&old], &[&old], &[&tombstone], "here").removals, []);
    let renamed = mirror::plan(&[&heir], &[&old], &[&tombstone], "here");
    assert_eq!((renamed.writes.len(), renamed.removals.len()), (1, 0));
    assert_eq!(mirror::plan(&[], &[], &[&tombstone], "here").spent, [&tombstone]);
}

#[test]
fn a_removal_is_called_off_when_the_hub_has_the_bundle_again() {
    let (original, mut copy) = (deployment("app", "v1"), deployment("app", "v1"));
    copy.metadata =
        typed("{name: app, deletionTimestamp: '2026-01-01T00:00:00Z', annotations: {ballast.dev/departure: Removed}}");
    assert!(mirror::plan(&[&original], &[&copy], &[], "here").writes[0].is_being_replaced());
    assert_eq!(mirror::plan(&[&original], &[&copy], &[&tombstone("app")], "here").writes, [], "the original is stale");
}

#[test]
fn a_status_goes_up_only_for_the_spec_that_the_hub_has() {
    let (mut original, mut copy) = (deployment("app", "v1"), deployment("app", "v1"));
    original.metadata.generation = Some(7);
    copy.status = Some(typed("{observedGeneration: 1, ready: true}"));
    assert_eq!(mirror::plan(&[&original], &[&copy], &[], "here").reports[0].1.observed_generation, 7);
    original.spec.deployment_id = "v2".into();
    assert_eq!(mirror::plan(&[&original], &[&copy], &[], "here").reports, []);
}

#[test]
fn silence_is_judged_by_the_hubs_clock() {
    let at = |seconds| Time::parse("2030-01-01T00:00:00Z").unwrap() + Duration::from_secs(seconds);
    let lease = |renewed| json!({"spec": {"renewTime": renewed, "leaseDurationSeconds": 30}});
    let never = Heartbeat::of(&json!({}), None, at(0));
    assert!(never.is_silent(at(0)));
    for renewed in ["2001-01-01T00:00:00Z", "2099-01-01T00:00:00Z"] {
        let heard = Heartbeat::of(&lease(renewed), Some(&never), at(0));
        let listed_again = Heartbeat::of(&lease(renewed), Some(&heard), at(20));
        assert_eq!([29, 30].map(|seconds| listed_again.is_silent(at(seconds))), [false, true]);
    }
    assert!(Heartbeat::of(&lease("2001-01-01T00:00:00Z"), None, at(0)).is_silent(at(0)));
}

#[test]
fn a_grant_of_no_files_allows_no_secret() {
    let [role, _] = Grant::default().objects(&typed("{metadata: {name: app}, spec: {}}"));
    assert_eq!(role["rules"], json!([]));
}

#[test]
fn stored_tombstones_and_values_open_as_they_were_written() {
    let stored = |format| {
        yaml(&format!(
            "{{metadata: {{name: removed-app, annotations: {{ballast.dev/format: '{format}'}}}}, data: {{bundle: app, commit: abc, firstPush: '7'}}}}"
        ))
    };
    assert_eq!([1, 2].map(|format| Tombstone::read(&stored(format))), [Some(tombstone("app")), None]);
    let kept = Tombstone { deletion_reason: Some(DeletionReason::Keep), ..tombstone("app") };
    assert_eq!(kept.config_map("edge")["data"], json!({"bundle": "app", "commit": "abc", "departure": "Keep"}));

    let values_secret = ValuesSecret { values: typed("{a: 1}"), copies: Vec::new() };
    let secret = json!({"data": {"values": "eyJhIjoxfQ=="}});
    assert_eq!(values_secret.secret(&deployment("app", "v1"))["data"], secret["data"]);
    assert_eq!(
        [ValuesSecret::open(&secret, &values_secret.hash()), ValuesSecret::open(&secret, "another")],
        [Some(values_secret), None]
    );
}

#[test]
fn a_copy_that_missed_generations_still_reports_its_version() {
    let mut original = deployment("app", "v3");
    original.spec.deployment_generation = 9;
    let mut copy = mirror::plan(&[&original], &[&deployment("app", "v1")], &[], "here").writes.remove(0);
    copy.status = Some(typed("{observedGeneration: 1}"));
    assert!(!copy.reports_its_version());
    copy.status = Some(typed("{observedGeneration: 2}"));
    assert!(copy.reports_its_version());
}

#[test]
fn a_hub_that_has_given_no_version_leaves_the_running_one_whole() {
    let original = typed("{metadata: {name: app}, spec: {stagedDeploymentID: v2}}");
    let copy =
        typed("{metadata: {name: app}, spec: {deploymentID: v1, valuesHash: h, options: {serviceAccount: team}}}");
    let spec = mirror::plan(&[&original], &[&copy], &[], "here").writes.remove(0).spec;
    assert_eq!(
        [spec.staged_deployment_id, spec.deployment_id, spec.values_hash, spec.options.service_account],
        ["v2", "v1", "h", "team"]
    );
}

#[test]
fn the_stamp_and_a_request_to_prune_reach_a_copy_even_while_it_is_being_removed() {
    let mut original = deployment("app", "v1");
    original.metadata.annotations = Some([keys::PRUNE_NOW, keys::STAGED_AT].map(|key| (key.into(), "1".into())).into());
    for deletion_timestamp in [None, typed("'2026-01-01T00:00:00Z'")] {
        let mut copy = deployment("app", "v1");
        copy.metadata.deletion_timestamp = deletion_timestamp;
        let writes = mirror::plan(&[&original], &[&copy], &[], "here").writes;
        assert!([keys::PRUNE_NOW, keys::STAGED_AT].iter().all(|key| writes[0].annotations().contains_key(*key)));
    }
}
