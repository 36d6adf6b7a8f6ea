//! Pod metadata, anti-affinity, `workloadRef` and `undo`.

use bundle_model::{
    api::RolloutPhase,
    object::Lookup,
    rollout::{UndoError, Workload, Write, objects, revision_to_restore, template_digest},
};
use serde_json::json;

use crate::stage::*;

const METADATA: &str = "canaryMetadata: {labels: {role: canary}}, stableMetadata: {labels: {role: stable}}";

#[test]
fn a_revision_has_the_metadata_of_its_side_from_its_first_pod_and_keeps_its_hash() {
    let roles = |stage: &Stage| -> Vec<String> {
        let sets = stage.world.observed.sets.iter().filter(|set| set.size > 0);
        sets.map(|set| set.pod_metadata.clone().unwrap().labels["role"].clone()).collect()
    };
    let mut stage = Stage::under_way(2, &[ROUTED, METADATA, &pausing_at(&[50])]);
    assert!(matches!(stage.writes[..], [Write::Create { .. }, Write::Label { .. }, Write::Scale { .. }, ..]));
    assert_eq!(roles(&stage), ["stable", "canary"]);
    assert_eq!((roles(stage.promote(1)), stage.sizes()), (vec!["stable".into()], vec![0, 2]));
    assert_eq!(template_digest(&rollout(2, METADATA)), template_digest(&rollout(2, "")));
}

#[test]
fn new_pods_avoid_the_stable_ones_and_a_template_can_be_had_back_without_that() {
    let mut rollout = rollout(2, "antiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {}}");
    rollout.spec.template.insert("spec".into(), json!({"containers": []}));
    rollout.status.get_or_insert_default().stable_rs = "old".into();
    let mut set = objects::new_set(&rollout, "new", 2);
    let terms = "/spec/template/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution";
    assert_eq!(set.text(&format!("{terms}/0/labelSelector/matchExpressions/0/values/0")), "old");
    rollout.status.get_or_insert_default().stable_rs = "newer".into();
    objects::revise(&mut set, &rollout, 4);
    assert_eq!((set.items(terms).len(), set.items(terms)[0].to_string().contains("newer")), (1, true));
    objects::relabel(&mut set, &serde_json::from_value(parse("{labels: {a: b}, annotations: {c: d}}")).unwrap());
    assert_eq!(objects::own_template(&set), json!(rollout.spec.template));
}

#[test]
fn only_the_last_few_former_revisions_wait_out_the_scale_down_delay() {
    let mut stage = Stage::resting(2, &[BLUE_GREEN, "scaleDownDelaySeconds: 900, scaleDownDelayRevisionLimit: 1"]);
    for version in ["v2", "v3"] {
        stage.push(version).run_pods().wait(30).wait(30);
    }
    assert_eq!(stage.sizes(), [0, 2, 2]);
}

#[test]
fn a_deployment_loses_its_pods_only_as_the_rollout_gains_its_own() {
    for (scale_down, start, sizes) in
        [("never", 4, [4, 4]), ("onsuccess", 4, [4, 0]), ("progressively", 4, [1, 0]), ("progressively", 10, [10, 0])]
    {
        let mut stage = Stage::new(rollout(4, ""));
        let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "scaleDown": scale_down});
        stage.world.rollout.spec.workload_ref = serde_json::from_value(reference).unwrap();
        stage.world.observed.workload = Some(Workload { generation: 1, size: start });
        let size = |stage: &Stage| stage.world.observed.workload.unwrap().size;
        assert_eq!(size(stage.wait(0)), start);
        assert_eq!([size(stage.available(1, 3)), size(stage.available(1, 4))], sizes, "{scale_down}");
        stage.world.observed.workload = Some(Workload { generation: 2, size: 3 });
        assert_eq!(size(stage.wait(0)), 3, "it is scaled down only once");
    }
}

#[test]
fn undo_returns_to_what_was_stable_and_never_by_itself_to_an_aborted_canary() {
    let target = |stage: &Stage, number| {
        revision_to_restore(&stage.world.rollout, &stage.world.observed.sets, number).map(|set| set.revision)
    };
    let mut stage = Stage::resting(2, &[ROUTED, &pausing_at(&[50])]);
    assert_eq!(target(&stage, None), Err(UndoError::NoFormerStable));
    assert_eq!(target(stage.push("v2").settle().abort().push("v3").settle(), None), Ok(1));
    assert_eq!((stage.promote(1).phase(), target(&stage, None)), (RolloutPhase::Healthy, Ok(1)));
    assert_eq!(
        [2, 3, 4].map(|number| target(&stage, Some(number))),
        [Ok(2), Err(UndoError::IsCurrent(3)), Err(UndoError::NoSuchRevision(4))]
    );
}
