//! Thirty worked cases of sizes and weights. Sizes are listed stable first.

use bundle_model::rollout::{
    Hold, Policy, Side,
    basic::{Split, next_sizes, target},
};

use crate::stage::*;

fn basic(replicas: i64, surge: i64, unavailable: i64) -> Policy {
    Policy::of(&rollout(replicas, &format!("maxSurge: {surge}, maxUnavailable: {unavailable}"))).unwrap()
}

#[test]
fn case_01_to_08_a_basic_split_comes_nearest_to_its_weight() {
    for (replicas, weight, surge, canary, stable) in [
        (10, 10, 1, 1, 9),
        (10, 5, 1, 1, 10),
        (10, 14, 0, 1, 9),
        (10, 15, 0, 2, 8),
        (3, 50, 0, 2, 1),
        (3, 50, 1, 2, 2),
        (10, 99, 0, 9, 1),
        (10, 99, 1, 10, 1),
        (1, 49, 0, 0, 1),
        (1, 50, 0, 1, 0),
        (1, 5, 1, 1, 1),
        (1, 95, 1, 1, 1),
        (10, 95, 0, 9, 1),
    ] {
        assert_eq!(
            target(&basic(replicas, surge, 1), weight),
            Split { canary, stable },
            "{replicas} at {weight}, surge {surge}"
        );
    }
}

#[test]
fn case_09_surge_comes_before_shrinking() {
    let mut stage = Stage::resting(10, &["maxSurge: 3, maxUnavailable: 0", &pausing_at(&[30])]);
    assert_eq!(stage.push("v2").sizes(), [10, 3]);
    assert_eq!(stage.available(2, 3).sizes(), [7, 3]);
}

#[test]
fn case_10_without_surge_shrinking_makes_room() {
    let (policy, wanted) = (basic(10, 0, 5), Split { canary: 3, stable: 7 });
    let start = Split { canary: 0, stable: 10 };
    let first = next_sizes(&policy, wanted, start, start, 0);
    assert_eq!((first, next_sizes(&policy, wanted, first, first, 0)), (Split { canary: 0, stable: 7 }, wanted));
}

#[test]
fn case_11_a_basic_abort_keeps_within_both_limits() {
    let (size, serving) = (Split { canary: 5, stable: 5 }, Split { canary: 0, stable: 5 });
    assert_eq!(
        next_sizes(&basic(10, 3, 2), Split { canary: 0, stable: 10 }, size, serving, 0),
        Split { canary: 3, stable: 8 }
    );
    let mut stage = Stage::under_way(10, &["maxSurge: 3, maxUnavailable: 2", &pausing_at(&[50])]);
    assert_eq!(stage.available(2, 0).abort().settle().sizes(), [10, 0]);
}

#[test]
fn case_12_scaling_keeps_a_basic_step() {
    let mut stage = Stage::under_way(10, &[&pausing_at(&[50])]);
    assert_eq!((stage.scale(20).settle().sizes(), stage.step()), (vec![10, 10], 1));
}

#[test]
fn case_13_a_static_stable_side_keeps_its_size() {
    assert_eq!(Stage::under_way(10, &[ROUTED, &pausing_at(&[25])]).state(), (vec![10, 3], 25));
}

#[test]
fn case_14_a_dynamic_stable_side_shrinks_only_after_the_drain() {
    let mut stage = Stage::resting(10, &[DYNAMIC, &pausing_at(&[25])]);
    assert_eq!(stage.push("v2").state(), (vec![10, 3], 0));
    assert_eq!(stage.run_pods().wait(29).state(), (vec![10, 3], 25));
    assert_eq!(stage.wait(1).sizes(), [8, 3]);
}

#[test]
fn case_15_16_the_minimum_lifts_a_side_but_not_above_the_replicas() {
    assert_eq!(Stage::under_way(10, &[DYNAMIC, "minPodsPerReplicaSet: 2", &pausing_at(&[95])]).sizes(), [2, 10]);
    assert_eq!(Stage::under_way(1, &[ROUTED, "minPodsPerReplicaSet: 2", &pausing_at(&[10])]).sizes(), [1, 1]);
}

#[test]
fn case_17_the_full_weight_need_not_be_a_hundred() {
    let routing = ROUTED.replace("{gatewayAPI", "{maxTrafficWeight: 1000, gatewayAPI");
    assert_eq!(Stage::under_way(10, &[&routing, &pausing_at(&[5])]).state(), (vec![10, 1], 5));
}

#[test]
fn case_18_to_20_a_falling_weight_waits_for_stable_pods_rounded_up() {
    for (replicas, weight, canary, needed) in [(10, 60, 6, 4), (3, 50, 2, 2), (10, 99, 10, 1)] {
        let mut stage = Stage::under_way(replicas, &[DYNAMIC, &pausing_at(&[100, weight])]);
        stage.command(bundle_model::rollout::Command::Promote).available(1, needed - 1);
        assert!(stage.weight() > weight);
        assert_eq!(stage.converge().hold, Some(Hold::Capacity { side: Side::Stable, needed, present: needed - 1 }));
        assert_eq!(stage.available(1, needed).settle().state(), (vec![needed, canary], weight));
    }
}

#[test]
fn case_21_a_fixed_scale_holds_a_weight_that_it_cannot_carry() {
    let mut stage =
        Stage::under_way(10, &[ROUTED, "steps: [{setCanaryScale: {replicas: 1}}, {setWeight: 10}, {setWeight: 90}]"]);
    assert_eq!((stage.state(), stage.step()), ((vec![10, 1], 10), 2));
    assert_eq!(stage.converge().hold, Some(Hold::Capacity { side: Side::Canary, needed: 9, present: 1 }));
}

#[test]
fn case_22_a_sick_stable_side_does_not_keep_traffic_on_itself() {
    let mut stage = Stage::resting(10, &[ROUTED, &pausing_at(&[20])]);
    stage.available(1, 7).push("v2").available(2, 2);
    assert_eq!((stage.weight(), stage.step()), (20, 1));
}

#[test]
fn case_23_an_abort_hands_back_what_stable_can_take() {
    let mut stage = Stage::under_way(10, &[ROUTED, &pausing_at(&[30])]);
    assert_eq!(stage.available(1, 9).abort().weight(), 10);
    assert_eq!(stage.available(1, 10).weight(), 0);
}

#[test]
fn case_24_25_a_dynamic_abort_follows_stable_pod_by_pod_and_stays_aborted() {
    let mut stage = Stage::under_way(10, &[DYNAMIC, &pausing_at(&[20, 50, 80])]);
    assert_eq!(stage.promote(2).abort().state(), (vec![10, 8], 80));
    for serving in 3..=10 {
        assert_eq!(stage.available(1, serving).state(), (vec![10, 8], 100 - 10 * serving));
    }
    assert_eq!(stage.settle().scale(15).state(), (vec![15, 0], 0));
}

#[test]
fn case_26_27_a_third_revision_starts_after_the_second_has_drained() {
    let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[25, 75])]);
    assert_eq!(stage.promote(1).push_broken("v3").state(), (vec![4, 3, 0], 75));
    assert_eq!(stage.run_pods().wait(29).state(), (vec![4, 3, 0], 0));
    assert_eq!(stage.wait(1).sizes(), [4, 0, 1]);
    assert_eq!(stage.settle().state(), (vec![4, 0, 1], 0));
}

#[test]
fn case_28_a_dynamic_revert_follows_stable_and_drains() {
    let mut stage = Stage::under_way(10, &[DYNAMIC, &pausing_at(&[80])]);
    assert_eq!(stage.push("v1").available(1, 6).state(), (vec![10, 8], 40));
    assert_eq!(stage.available(1, 10).wait(29).state(), (vec![10, 8], 0));
    assert_eq!(stage.wait(1).sizes(), [10, 0]);
}

#[test]
fn case_29_a_static_revert_is_immediate() {
    let mut stage = Stage::under_way(10, &[ROUTED, &pausing_at(&[80])]);
    assert_eq!(stage.push("v1").wait(29).state(), (vec![10, 8], 0));
    assert_eq!(stage.wait(1).sizes(), [10, 0]);
}

#[test]
fn case_30_scaling_keeps_a_routed_step_and_weight() {
    for (mode, stable) in [(ROUTED, 20), (DYNAMIC, 10)] {
        let mut stage = Stage::under_way(10, &[mode, &pausing_at(&[50])]);
        assert_eq!((stage.scale(20).settle().state(), stage.step()), ((vec![stable, 10], 50), 1));
    }
}
