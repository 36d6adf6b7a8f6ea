use bundle_model::{
    api::{AnalysisPhase, PauseReason, RolloutPhase},
    rollout::{Command, CommandError, Position},
};

use crate::stage::*;

const MANUAL: &str = "autoPromotionEnabled: false";
const PRE: &str = "prePromotionAnalysis: {templates: [{templateName: a}]}";
const POST: &str = "postPromotionAnalysis: {templates: [{templateName: a}]}";

#[test]
fn the_active_service_moves_only_once_the_preview_is_promoted_and_whole() {
    let mut stage = Stage::resting(4, &[BLUE_GREEN, MANUAL, PRE, "previewReplicaCount: 1"]);
    assert_eq!((stage.push("v2").selected(), stage.sizes()), ([1, 2], vec![4, 1]));
    assert!(stage.world.observed.runs.is_empty());
    let early = Command::Promote.apply(&stage.run_pods().world.rollout.clone(), &Position::of(&stage.world.rollout));
    assert!(matches!(early, Err(CommandError::NotPaused(_))), "an analysis is no pause");
    assert!(stage.status().blue_green.pre_promotion_analysis_run_status.is_some());

    stage.judge(AnalysisPhase::Successful).settle();
    assert_eq!(stage.status().message, "preview; paused until promoted");
    assert_eq!(stage.status().pause_conditions[0].reason, PauseReason::BlueGreenPause);
    assert_eq!((stage.status().hpa_replicas, stage.status().selector.contains(&stage.status().stable_rs)), (4, true));
    assert_eq!((stage.command(Command::Promote).available(2, 3).selected(), stage.sizes()), ([1, 2], vec![4, 4]));
    assert_eq!(stage.available(2, 4).selected(), [2, 2]);
    assert_eq!((stage.wait(30).phase(), stage.sizes()), (RolloutPhase::Healthy, vec![4, 4]));
    assert_eq!(stage.wait(30).sizes(), [0, 4]);
}

#[test]
fn promotion_is_automatic_at_once_or_after_its_delay() {
    assert_eq!(Stage::under_way(2, &[BLUE_GREEN]).sizes(), [0, 2]);
    let mut stage = Stage::resting(2, &[BLUE_GREEN, "autoPromotionSeconds: 60"]);
    assert_eq!(stage.push("v2").wait(100).run_pods().wait(59).selected(), [1, 2]);
    assert_eq!(stage.wait(1).selected(), [2, 2]);
    assert_eq!(Stage::under_way(2, &[BLUE_GREEN, MANUAL, "autoPromotionSeconds: 60"]).selected(), [1, 2]);
}

#[test]
fn the_old_side_outlasts_the_analysis_after_the_switch_and_takes_the_traffic_back_if_that_fails() {
    let mut stage = Stage::resting(2, &[BLUE_GREEN, POST, "scaleDownDelaySeconds: 1"]);
    assert_eq!(stage.push("v2").run_pods().selected(), [2, 2]);
    assert!(stage.wait(29).world.observed.runs.is_empty(), "proxies may still reach the old pods");
    assert_eq!(stage.settle().wait(3600).sizes(), [2, 2]);
    assert!(stage.status().blue_green.post_promotion_analysis_run_status.is_some());
    assert_eq!(stage.available(1, 1).judge(AnalysisPhase::Failed).selected(), [2, 1], "one pod cannot carry it");
    assert_eq!((stage.available(1, 2).selected(), stage.sizes()), ([1, 1], vec![2, 2]));
    assert_eq!((stage.settle().phase(), stage.sizes()), (RolloutPhase::Degraded, vec![2, 0]));
}

#[test]
fn a_failover_goes_back_but_passes_no_gate() {
    let mut stage = Stage::under_way(2, &[BLUE_GREEN, MANUAL, POST]);
    assert_eq!(stage.available(1, 0).selected(), [1, 2]);
    assert_eq!(stage.available(1, 1).command(Command::Promote).wait(30).selected(), [2, 2]);
    assert_eq!(stage.available(2, 0).selected(), [1, 2]);
    assert!(stage.world.observed.runs[0].suspended, "it would measure the old revision");
    assert_eq!(stage.available(2, 1).selected(), [1, 2]);
    assert_eq!(stage.available(2, 2).selected(), [2, 2]);
    assert_eq!(stage.available(1, 1).command(Command::Abort { now: true }).selected(), [1, 1]);
}

#[test]
fn a_stripped_selector_is_put_back_and_skips_no_pause() {
    let mut stage = Stage::under_way(2, &[BLUE_GREEN, MANUAL]);
    stage.available(1, 1).world.observed.stable_selects = None;
    // The checker is left out, since one pod is better than those of the preview.
    stage.world.converge().unwrap();
    assert_eq!(stage.selected(), [1, 2]);
    assert_eq!((stage.settle().selected(), stage.phase()), ([1, 2], RolloutPhase::Paused));
}

#[test]
fn a_return_skips_the_gates_only_while_the_old_side_has_its_pods() {
    for (seconds, selected) in [(0, [1, 1]), (60, [2, 1])] {
        let mut stage = Stage::under_way(2, &[BLUE_GREEN, MANUAL]);
        stage.command(Command::Promote).wait(30).wait(seconds).run_pods();
        assert_eq!(stage.push("v1").settle().selected(), selected);
    }
}

#[test]
fn an_edit_of_the_gates_does_not_let_a_former_revision_past_them() {
    let mut stage = Stage::under_way(2, &[BLUE_GREEN, MANUAL]);
    stage.promote(1).push("v1").settle();
    stage.world.rollout.spec.strategy = rollout(2, &[BLUE_GREEN, MANUAL, PRE].join(", ")).spec.strategy;
    assert_eq!(stage.settle().selected(), [2, 1]);
}
