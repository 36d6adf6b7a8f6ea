//! Failures that users of other canary controllers reported. Those that need an API server or a bundle
//! are in the control-plane tier, where a test with the same number covers the same failure.

use std::time::Duration;

use bundle_model::{
    api::{AnalysisPhase, ConditionType, RolloutPhase, Time},
    rollout::{Acceptance, Command, Hold, Pod, Set, Write},
};

use crate::stage::*;

#[test]
fn report_01_a_new_revision_does_not_flood_a_shrunken_stable() {
    let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[75])]);
    stage.push_broken("v3");
    for serving in 1..=4 {
        assert_eq!(stage.available(1, serving).state(), (vec![4, 3, 0], 100 - 25 * serving));
    }
}

#[test]
fn report_02_a_revert_leaves_the_canary_service_until_stable_can_take_it() {
    let mut stage = Stage::under_way(10, &[DYNAMIC, &pausing_at(&[90])]);
    stage.push("v1").available(1, 9);
    assert_eq!((stage.selected(), stage.weight()), ([1, 2], 10));
    assert_eq!(stage.settle().selected(), [1, 1]);
}

#[test]
fn report_03_weight_returns_to_the_stable_service_only_after_it_selects_the_new_pods() {
    let mut stage = Stage::under_way(10, &[DYNAMIC, &pausing_at(&[100])]);
    stage.available(2, 9).command(Command::Promote).wait(100);
    assert_eq!((stage.selected(), stage.weight()), ([1, 2], 100));
    assert_eq!((stage.available(2, 10).wait(29).selected(), stage.weight()), ([2, 2], 100));
    assert_eq!(stage.wait(1).weight(), 0);
}

#[test]
fn report_04_the_last_stable_pod_outlives_its_traffic() {
    let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[75, 100])]);
    assert_eq!(stage.command(Command::Promote).run_pods().wait(29).state(), (vec![1, 4], 100));
    assert_eq!(stage.wait(1).sizes(), [0, 4]);
}

#[test]
fn report_05_a_restart_and_an_update_share_one_budget() {
    let mut stage = Stage::under_way(2, &["maxSurge: 1, maxUnavailable: 0", &pausing_at(&[34])]);
    assert_eq!(stage.sizes(), [2, 1]);
    let pods = stage.world.observed.sets.iter().flat_map(|set| {
        (0..set.size).map(|n| Pod {
            name: format!("{}-{n}", set.hash),
            hash: set.hash.clone(),
            ready: true,
            created_at: Time::default(),
        })
    });
    stage.world.observed.pods = Some(pods.collect());
    stage.world.rollout.spec.restart_at = Some(stage.world.now + Duration::from_secs(1));
    // The ReplicaSets still report three pods available when the update wants to shrink one.
    stage.wait(1).command(Command::PromoteFull);
    let observed = &stage.world.observed;
    let left = |set: &Set| {
        observed.pods.iter().flatten().filter(|pod| pod.hash == set.hash).count().min(set.size.try_into().unwrap())
    };
    assert_eq!((observed.pods.as_ref().unwrap().len(), observed.sets.iter().map(left).sum()), (2, 2));
}

#[test]
fn report_06_a_service_is_taken_over_only_by_a_full_set_of_pods() {
    for parts in [ROUTED, "stableService: stable"] {
        let mut stage = Stage::new(rollout(3, parts));
        assert_eq!(stage.wait(60).available(1, 2).selected()[0], 0);
        assert_eq!(stage.available(1, 3).selected()[0], 1);
    }
}

#[test]
fn report_07_an_abort_keeps_the_only_healthy_pods() {
    let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[100])]);
    assert_eq!(stage.abort().wait(9999).state(), (vec![4, 4], 100));
    assert!(stage.status().message.contains("the canary side takes all traffic"), "{}", stage.status().message);
}

#[test]
fn report_08_a_side_that_shrank_grows_before_it_takes_traffic() {
    let mut stage = Stage::under_way(30, &[DYNAMIC, &pausing_at(&[100])]);
    assert_eq!(stage.abort().available(1, 3).state(), (vec![30, 30], 90));
}

#[test]
fn report_10_scaling_does_not_wait_out_an_abort_delay() {
    let mut stage = Stage::under_way(10, &[DYNAMIC, "abortScaleDownDelaySeconds: 600", &pausing_at(&[50])]);
    assert_eq!(stage.abort().scale(11).run_pods().state(), (vec![11, 6], 0));
}

#[test]
fn report_11_an_abort_does_not_wait_on_itself() {
    let mut stage = Stage::under_way(10, &[DYNAMIC, "abortScaleDownDelaySeconds: 60", &pausing_at(&[50])]);
    assert_eq!(stage.abort().run_pods().wait(59).state(), (vec![10, 5], 0));
    assert_eq!(stage.wait(1).sizes(), [10, 0]);
}

#[test]
fn report_12_expired_timers_leave_nothing_to_wake_for() {
    let mut stage = Stage::under_way(2, &[ROUTED, "minPodsPerReplicaSet: 5", &pausing_at(&[50])]);
    let plan = stage.push_broken("v3").settle().converge();
    assert_eq!((plan.requeue_after, plan.status.phase), (None, Some(RolloutPhase::Degraded)));
}

#[test]
fn report_13_a_broken_stable_does_not_block_its_fix() {
    let mut stage = Stage::resting(3, &[ROUTED, "steps: [{setWeight: 20}, {pause: {duration: 1s}}]"]);
    stage.world.break_current();
    stage.available(1, 0).push("v2").run_pods().wait(60);
    assert_eq!((stage.state(), stage.step()), ((vec![3, 3], 100), 0), "an emergency completes no step");
    assert!(ConditionType::Overloaded.find(&stage.status().conditions).is_some());
    assert_eq!(stage.available(1, 3).weight(), 20, "and ends when capacity returns");
}

#[test]
fn report_14_scaling_up_does_not_revive_an_aborted_canary() {
    let mut stage = Stage::under_way(10, &[DYNAMIC, &pausing_at(&[20, 50, 80])]);
    stage.promote(2).abort().settle().writes.clear();
    assert!(matches!(stage.scale(15).settle().writes[..], [Write::Scale { size: 15, .. }]));
}

#[test]
fn report_15_a_step_stays_until_the_route_reads_back() {
    let mut stage = Stage::resting(1, &[ROUTED, &pausing_at(&[50])]);
    (stage.world.rollout.spec.replicas, stage.world.observed.route.acceptance) = (Some(10), Acceptance::Pending);
    assert_eq!((stage.push("v2").available(2, 4).weight(), stage.step()), (0, 0));
    assert_eq!((stage.run_pods().weight(), stage.step(), stage.converge().hold), (50, 0, Some(Hold::Acceptance)));
    stage.world.observed.route.acceptance = Acceptance::Accepted;
    assert_eq!(stage.wait(0).step(), 1);
}

#[test]
fn report_16_an_inconclusive_analysis_outlasts_a_timed_pause() {
    let steps = "analysis: {templates: [{templateName: t}]}, steps: [{setWeight: 50}, {pause: {duration: 60}}]";
    let mut stage = Stage::resting(2, &[ROUTED, steps]);
    stage.push("v2").run_pods().wait(10).world.observed.runs[0].phase = AnalysisPhase::Inconclusive;
    stage.settle().wait(999);
    assert_eq!((stage.phase(), stage.step(), stage.world.observed.runs.len()), (RolloutPhase::Paused, 1, 1));
    assert_eq!(stage.promote(1).phase(), RolloutPhase::Healthy);
}
