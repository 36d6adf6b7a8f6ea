//! Commands, deadlines, history, restarts, gates and validation.

use std::time::Duration;

use bundle_model::{
    api::{AnalysisPhase, RolloutPhase::*, Time, TrafficKind, TrafficObject},
    rollout::{Command, CommandError, Hold, Pod, Position, Write, hash_of, template_digest},
};
use serde_json::json;

use crate::stage::*;

const ANALYSIS: &str = "analysis: {templates: [{templateName: t}]}";

#[test]
fn a_command_is_bound_to_the_revision_and_step_that_it_saw() {
    let mut stage = Stage::under_way(2, &[ROUTED, &pausing_at(&[20, 50])]);
    let seen = Position::of(&stage.world.rollout);
    assert!(matches!(Command::Promote.apply(&stage.promote(1).world.rollout, &seen), Err(CommandError::MovedOn(_))));
    assert!(matches!(
        Command::PromoteFull.apply(&stage.push("v3").settle().world.rollout, &seen),
        Err(CommandError::MovedOn(_))
    ));

    // One that lands just before a new revision is seen does not carry over to it.
    stage.world.push("v4");
    assert_eq!((stage.command(Command::PromoteFull).settle().phase(), stage.weight()), (Paused, 20));
}

#[test]
fn an_abort_lasts_until_a_retry_which_starts_from_the_first_step() {
    let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[25, 75])]);
    assert_eq!((stage.promote(1).abort().settle().phase(), stage.sizes()), (Degraded, vec![4, 0]));
    assert_eq!(stage.command(Command::Retry).settle().state(), (vec![3, 1], 25));
    assert_eq!(stage.command(Command::PromoteFull).settle().state(), (vec![0, 4], 0));
}

#[test]
fn an_override_moves_all_traffic_at_once_and_a_delay_of_zero_keeps_the_pods() {
    let mut stage = Stage::under_way(4, &[DYNAMIC, "abortScaleDownDelaySeconds: 0", &pausing_at(&[75])]);
    assert_eq!(stage.command(Command::Abort { now: true }).weight(), 0);
    assert_eq!(stage.settle().sizes(), [4, 3]);
}

#[test]
fn the_deadline_restarts_on_a_scale_up_skips_pauses_and_may_abort() {
    let mut stage = Stage::under_way(2, &[ROUTED, &pausing_at(&[50])]);
    stage.world.rollout.spec.progress_deadline_abort = true;
    assert_eq!(stage.wait(9999).phase(), Paused);
    stage.push_broken("v3").wait(30).run_pods().wait(599).scale(3).wait(599);
    assert_eq!(stage.phase(), Progressing);
    assert_eq!(
        stage.wait(1).status().abort_reason,
        "the progress deadline passed (the canary side has 0 of the 2 available pods it needs)"
    );
}

#[test]
fn history_is_limited_and_a_rollback_within_the_window_skips_the_steps() {
    let mut stage = Stage::resting(2, &[ROUTED, &pausing_at(&[50])]);
    stage.world.rollout.spec.revision_history_limit = Some(2);
    stage.world.rollout.spec.rollback_window = serde_json::from_value(json!({"revisions": 1})).unwrap();
    for version in ["v2", "v3", "v4"] {
        stage.push(version).settle().promote(1);
    }
    assert_eq!(stage.sizes(), [0, 0, 2]);
    assert_eq!(stage.push("v3").settle().phase(), Healthy);
    assert_eq!(stage.push("v2").settle().phase(), Paused);
}

#[test]
fn a_routed_restart_adds_a_pod_before_it_evicts_one() {
    let mut stage = Stage::resting(2, &[ROUTED]);
    let (hash, now) = (stage.status().stable_rs.clone(), stage.world.now);
    let pod = |name: &str, created_at| Pod { name: name.into(), hash: hash.clone(), ready: true, created_at };
    stage.world.rollout.spec.restart_at = Some(now);
    stage.world.observed.pods = Some(vec![pod("a", Time::default()), pod("b", Time::default())]);
    assert!(matches!(stage.run_pods().writes[..], [Write::Scale { size: 3, .. }]));
    for (new, evicted) in [("c", "a"), ("d", "b")] {
        stage.writes.clear();
        stage.world.observed.pods.as_mut().unwrap().push(pod(new, now + Duration::from_secs(1)));
        assert_eq!(stage.run_pods().writes[0], Write::Evict { pod: evicted.into() });
    }
    assert_eq!((stage.sizes(), stage.status().restarted_at, stage.phase()), (vec![2], Some(now), Healthy));
}

#[test]
fn a_failed_analysis_aborts_and_a_retry_runs_a_new_one() {
    let mut stage = Stage::under_way(2, &[ROUTED, &format!("steps: [{{setWeight: 50}}, {{{ANALYSIS}}}]")]);
    stage.world.observed.runs[0].phase = AnalysisPhase::Failed;
    assert_eq!((stage.settle().phase(), stage.weight()), (Degraded, 0));
    assert!(stage.command(Command::Retry).settle().world.pass_analyses());
    assert_eq!((stage.settle().phase(), stage.world.observed.runs.len()), (Healthy, 2));
}

#[test]
fn a_background_analysis_must_have_evidence_and_rests_during_an_emergency() {
    let mut stage = Stage::under_way(2, &[ROUTED, ANALYSIS, "steps: [{setWeight: 50}]"]);
    assert_eq!((stage.weight(), stage.converge().hold), (50, Some(Hold::Evidence)));
    assert!(stage.available(2, 0).world.observed.runs[0].suspended && stage.weight() == 0);
    assert!(!stage.available(2, 1).world.observed.runs[0].suspended);
    stage.world.observed.runs[0].has_evidence = true;
    assert!(stage.settle().phase() == Healthy && stage.world.observed.runs[0].terminated);
}

#[test]
fn a_spec_that_was_never_valid_is_named_and_moves_nothing() {
    for (canary, message) in [
        ("steps: [{experiment: {}}]", "strategy.canary.steps[0].experiment is not supported"),
        ("steps: [{setMirrorRoute: {}}]", "strategy.canary.steps[0].setMirrorRoute is not supported"),
        ("trafficRouting: {smi: {}}", "trafficRouting.smi is not supported"),
        ("trafficRouting: {nginx: {}}", "trafficRouting must name its routes"),
        ("canaryMetadata: {labels: {app: b}}", "the pod metadata app is already in the template"),
        ("trafficRouting: {gatewayAPI: {httpRoute: a}}", "trafficRouting needs stableService and canaryService"),
        ("steps: [{setWeight: 101}]", "strategy.canary.steps[0] must have a weight from 0 to 100"),
        ("steps: [{setWeight: 1, pause: {}}]", "strategy.canary.steps[0] must have exactly one of"),
        ("steps: [{pause: {duration: soon}}]", "strategy.canary.steps[0] must have a duration"),
        ("dynamicStableScale: true", "dynamicStableScale needs trafficRouting"),
        ("maxSurge: 0, maxUnavailable: 0%", "maxUnavailable cannot be 0 when maxSurge is"),
    ] {
        let mut stage = Stage::new(rollout(2, canary));
        let plan = stage.converge();
        assert!(
            plan.status.message.starts_with(&format!("InvalidSpec: {message}")) && stage.writes.is_empty(),
            "{}",
            plan.status.message
        );
    }
}

/// A change here would restart every pod on an upgrade.
#[test]
fn version_1_of_the_template_hash_is_fixed() {
    let rollout = rollout(2, "");
    assert_eq!(
        (template_digest(&rollout).as_str(), hash_of(&rollout).as_str()),
        ("1:ec4591235d1faad2395d6331b1e60db46c4874aba60e55dfa8a5cc75a5f8d731", "c36fe7a7a2")
    );
}

#[test]
fn an_aborted_revision_gets_through_neither_the_rollback_window_nor_a_deleted_stable() {
    let mut stage = Stage::under_way(2, &[ROUTED, &pausing_at(&[50])]);
    stage.world.rollout.spec.rollback_window = serde_json::from_value(json!({"revisions": 5})).unwrap();
    assert_eq!(stage.abort().push("v1").settle().push("v2").settle().phase(), Paused);
    stage.abort().settle().world.observed.sets.remove(0);
    assert_eq!((stage.settle().phase(), stage.sizes()), (Degraded, vec![0]));
}

#[test]
fn a_service_that_leaves_the_spec_is_let_go_before_stable_shrinks() {
    let mut stage = Stage::resting(4, &[&pausing_at(&[75])]);
    stage.world.observed.leftovers = vec![TrafficObject::new(TrafficKind::Service, "web")];
    stage.world.push("v2");
    assert!(matches!(stage.settle().writes[..], [Write::Create { .. }, Write::Cleanup(_), ..]), "{:?}", stage.writes);
}

#[test]
fn a_first_revision_that_never_got_all_its_pods_can_be_replaced() {
    let mut stage = Stage::new(rollout(4, ROUTED));
    stage.world.break_current();
    stage.wait(0).available(1, 1).push("v2").command(Command::PromoteFull).settle();
    assert_eq!((stage.phase(), stage.sizes()), (Healthy, vec![0, 4]));
}

#[test]
fn a_background_analysis_starts_with_the_first_weight_and_a_promote_does_not_outrun_it() {
    let mut stage = Stage::resting(4, &[ROUTED, ANALYSIS, "steps: [{setWeight: 25}, {setWeight: 50}, {pause: {}}]"]);
    assert_eq!(stage.push("v2").available(2, 1).world.observed.runs.len(), 1);
    assert_eq!((stage.settle().promote(1).weight(), stage.converge().hold), (50, Some(Hold::Evidence)));
}
