//! A fault stops an update from going forward, and nothing else.

use std::collections::BTreeMap;

use bundle_model::{
    analysis::AnalysisFault,
    api::{AnalysisPhase, ConditionType, RolloutPhase::*, TemplateRef, TrafficKind, TrafficObject},
    deploy::{FieldCause, Rejection},
    rollout::{
        Command, CommandError, Faults, Policy, Position, ReferenceFault, RouteReading, Side, TemplateFault, Write,
        recover_spec, steering,
    },
};
use serde_json::json;

use crate::stage::*;

const ANALYSIS: &str = "analysis: {templates: [{templateName: t}]}";

type Fault = fn(&mut Stage);

fn set_strategy(stage: &mut Stage, parts: &[&str]) {
    stage.world.rollout.spec.strategy = rollout(1, &parts.join(", ")).spec.strategy;
}

fn missing_service(name: &str) -> ReferenceFault {
    ReferenceFault::Missing(TrafficObject::new(TrafficKind::Service, name))
}

fn lose_template(stage: &mut Stage) {
    stage.world.observed.faults.analysis = Some(AnalysisFault::Missing(TemplateRef::default()));
}

const FAULTS: [(&str, Fault); 9] = [
    ("a weight of 500", |stage| set_strategy(stage, &[DYNAMIC, &pausing_at(&[500])])),
    ("no strategy", |stage| stage.world.rollout.spec.strategy.canary = None),
    ("an unknown key", |stage| _ = stage.world.rollout.spec.other.insert("stratgy".into(), json!(1))),
    ("a wrong selector", |stage| stage.world.rollout.spec.selector = None),
    ("a negative delay", |stage| stage.world.rollout.spec.min_ready_seconds = -1),
    ("a mistyped Service", |stage| {
        set_strategy(stage, &[&DYNAMIC.replace(": stable", ": typo"), &pausing_at(&[50, 75])]);
        stage.world.observed.faults.reference = Some(missing_service("typo"));
    }),
    ("a refused pod template", |stage| {
        stage.world.push("refused");
        stage.world.observed.faults.template = Some(TemplateFault::new(None, "no".into()));
    }),
    ("a missing AnalysisTemplate", lose_template),
    ("new steps with a missing AnalysisTemplate", |stage| {
        set_strategy(stage, &[DYNAMIC, &format!("steps: [{{setWeight: 100}}, {{{ANALYSIS}}}]")]);
        lose_template(stage);
    }),
];

/// Runs a test from halfway through an update of four pods, once with each fault.
fn under_each_fault(test: impl Fn(&mut Stage, &str)) {
    for (name, fault) in FAULTS {
        let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[50, 75])]);
        fault(&mut stage);
        assert_eq!((stage.settle().state(), stage.step(), stage.phase()), ((vec![2, 2], 50), 1, Degraded), "{name}");
        test(&mut stage, name);
    }
}

#[test]
fn an_abort_goes_through_and_outlasts_the_fix() {
    under_each_fault(|stage, name| {
        assert_eq!(stage.abort().settle().state(), (vec![4, 0], 0), "{name}");
        stage.world.rollout.spec = rollout(4, &[DYNAMIC, &pausing_at(&[60])].join(", ")).spec;
        stage.world.observed.faults = Faults::default();
        assert_eq!(stage.push("v2").settle().state(), (vec![4, 0], 0), "{name}");
        assert_eq!(stage.command(Command::Retry).settle().weight(), 60, "{name}");
    });
}

#[test]
fn a_revert_goes_through() {
    under_each_fault(|stage, name| assert_eq!(stage.push("v1").settle().state(), (vec![4, 0], 0), "{name}"));
}

#[test]
fn scaling_and_failover_go_on() {
    under_each_fault(|stage, name| {
        assert_eq!(stage.scale(8).settle().state(), (vec![4, 4], 50), "{name}");
        assert_eq!(stage.available(2, 0).state(), (vec![8, 4], 0), "{name}");
        assert_eq!(stage.settle().available(1, 0).weight(), 100, "{name}");
    });
}

#[test]
fn no_step_is_taken_and_no_new_revision_gets_a_pod() {
    under_each_fault(|stage, name| {
        let refusal = Command::Promote.apply(&stage.world.rollout, &Position::of(&stage.world.rollout));
        assert!(matches!(refusal, Err(CommandError::Blocked(_))), "{name}");
        stage.world.rollout.status.as_mut().unwrap().pause_conditions.clear();
        assert_eq!(stage.settle().weight(), 50, "{name}");
        assert_eq!(stage.push("v3").settle().sizes().get(2).copied().unwrap_or(0), 0, "{name}");
        assert!(ConditionType::InvalidSpec.find(&stage.status().conditions).is_some(), "{name}");
    });
}

#[test]
fn an_update_carries_on_from_its_step_once_the_spec_is_mended() {
    under_each_fault(|stage, name| {
        stage.world.rollout.spec = rollout(4, &[DYNAMIC, &pausing_at(&[50, 75])].join(", ")).spec;
        stage.world.observed.faults = Faults::default();
        let attempt = stage.status().attempt;
        assert_eq!((stage.push("v2").settle().phase(), stage.status().attempt), (Paused, attempt), "{name}");
        assert_eq!(stage.promote(1).weight(), 75, "{name}");
    });
}

#[test]
fn a_rollback_to_a_former_stable_revision_takes_the_last_valid_steps() {
    for (name, fault) in FAULTS {
        let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[50, 75])]);
        fault(stage.promote(2));
        stage.push("v1").settle();
        while stage.status().controller_pause {
            stage.promote(1);
        }
        assert_eq!(stage.state(), (vec![4, 0], 0), "{name}");
    }
}

#[test]
fn an_invalid_replica_count_keeps_the_last() {
    let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[50])]);
    assert_eq!(stage.scale(-1).abort().settle().state(), (vec![4, 0], 0));
}

#[test]
fn a_fault_in_analysis_spares_a_first_install_a_running_analysis_and_a_full_promotion() {
    let parts = [ROUTED, ANALYSIS, &pausing_at(&[50])];
    let mut stage = Stage::new(rollout(2, &parts.join(", ")));
    lose_template(&mut stage);
    assert_eq!(stage.settle().scale(3).settle().sizes(), [3]);
    assert_eq!((stage.push("v2").settle().state(), stage.world.observed.runs.len()), ((vec![3, 0], 0), 0));
    assert_eq!(stage.command(Command::PromoteFull).settle().sizes(), [0, 3]);

    let mut stage = Stage::under_way(2, &parts);
    lose_template(&mut stage);
    stage.settle().world.observed.runs[0].phase = AnalysisPhase::Failed;
    assert_eq!(stage.settle().state(), (vec![2, 0], 0));
}

#[test]
fn a_check_that_the_server_does_not_answer_holds_only_the_new_revision() {
    let mut stage = Stage::resting(2, &[ROUTED]);
    stage.world.observed.faults.unchecked = true;
    assert_eq!((stage.push("v2").scale(3).run_pods().sizes(), stage.phase()), (vec![3], Progressing));
}

#[test]
fn an_abort_ends_on_stable_whichever_service_or_route_has_been_deleted() {
    for (lost, weight, selected) in
        [(Some(Side::Canary), 0, [1, 0]), (Some(Side::Stable), 100, [0, 1]), (None, 0, [1, 1])]
    {
        let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[50])]);
        let observed = &mut stage.world.observed;
        observed.faults.reference = Some(missing_service("any"));
        observed.missing_services.extend(lost);
        match lost {
            Some(Side::Stable) => observed.stable_selects = None,
            Some(Side::Canary) => observed.canary_selects = None,
            None => observed.route = RouteReading::MISSING,
        }
        // The guardrails' checker knows nothing of what is missing, so this runs without it.
        let rollout = &mut stage.world.rollout;
        rollout.status = Command::Abort { now: false }.apply(rollout, &Position::of(rollout)).ok();
        stage.world.settle().unwrap();
        assert_eq!((stage.sizes()[0], stage.weight(), stage.selected()), (4, weight, selected), "{lost:?}");
    }
}

#[test]
fn a_rollout_with_no_recorded_spec_gets_one_from_its_marks_and_status() {
    for (mode, invalid) in [(DYNAMIC, "dynamicStableScale: true, drainSeconds: -1"), ("maxSurge: 0", "maxSurge: x")] {
        let mut stage = Stage::under_way(4, &[mode, &pausing_at(&[25, 50, 75])]);
        let (rollout, route) = (&stage.promote(1).world.rollout, json!({}));
        let marked =
            steering::route_changes(rollout, Policy::of(rollout).unwrap().routes(), (50, &[]), &|_| Some(&route));
        let marked = BTreeMap::from_iter(marked);
        set_strategy(&mut stage, &[invalid, &pausing_at(&[500])]);
        let recovered = recover_spec(&stage.world.rollout, &marked);
        stage.world.rollout.status.as_mut().unwrap().last_valid_spec = recovered;
        stage.writes.clear();
        assert_eq!((stage.settle().step(), &stage.writes[..]), (3, &[][..] as &[Write]), "{mode}");
        assert_eq!(stage.scale(8).settle().sizes(), [4, 4], "{mode}");
        assert_eq!(stage.abort().settle().state(), (vec![8, 0], 0), "{mode}");
    }
}

#[test]
fn a_value_that_the_server_refuses_is_only_in_the_condition() {
    let cause = FieldCause {
        field: "spec.x".into(),
        reason: "FieldValueInvalid".into(),
        message: "Invalid value: hunter2".into(),
    };
    let mut stage = Stage::resting(2, &[ROUTED]);
    stage.world.observed.faults.template = Some(TemplateFault::new(Some(&Rejection(vec![cause])), String::new()));
    assert_eq!(stage.push("v2").status().message, "InvalidSpec: spec.x: Invalid value");
    let condition = ConditionType::InvalidSpec.find(&stage.status().conditions).unwrap().clone();
    assert_eq!((condition.reason.as_str(), condition.message.contains("hunter2")), ("Refused", true));
}

#[test]
fn a_pause_blocks_neither_a_revert_nor_a_failover() {
    let paused = || {
        let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[75])]);
        stage.world.rollout.spec.paused = true;
        stage
    };
    assert_eq!(paused().scale(8).sizes(), [1, 3]);
    assert_eq!(paused().push("v1").settle().state(), (vec![4, 0], 0));
    assert_eq!(paused().available(2, 0).state(), (vec![4, 3], 0));
}

#[test]
fn new_steps_do_not_revive_an_aborted_revision() {
    let mut stage = Stage::under_way(4, &[DYNAMIC, &pausing_at(&[50])]);
    set_strategy(stage.abort().settle(), &[DYNAMIC, &pausing_at(&[25])]);
    assert_eq!(stage.settle().state(), (vec![4, 0], 0));
}
