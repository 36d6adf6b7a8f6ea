//! Pauses, Schedules, soaks and approvals.

use bundle_model::{
    api::{Bundle, BundleDeployment, BundleState, Cluster, GateReason::*, Intervention, Schedule, Time},
    cause::{Cause, Reason},
    deploy::{Inventory, Progress, Report, deployment_status},
    interventions::Interventions,
    targeting::{Clearance, Gates, StrategyError, Window, plan_release},
};

use crate::{
    release::members,
    support::{time, typed},
};

const ALL: &str = "targets: {clusters: [{clusterSelector: {}}]}";

fn schedule(namespace: &str, spec: &str) -> Schedule {
    typed(&format!("{{metadata: {{name: s, namespace: {namespace}}}, spec: {{{spec}}}}}"))
}

fn bundle() -> Bundle {
    typed("{metadata: {name: app-a, namespace: team, labels: {fleet.cattle.io/repo-name: app}}, spec: {}}")
}

/// The message of the gate that is closed for a team's bundle in the cluster of another namespace.
fn closed(schedules: &[Schedule], interventions: &[Intervention], now: &str) -> String {
    let cluster: Cluster = typed("{metadata: {name: east, namespace: fleet}, spec: {}}");
    let gates = Gates::new(Interventions::new(interventions, time(now)), &schedules.iter().collect::<Vec<_>>());
    gates.closed(&bundle(), &cluster, &[]).map(|gate| gate.message).unwrap_or_default()
}

#[test]
fn a_window_follows_its_time_zone_and_quartz_weekdays() {
    let nightly = "schedule: '0 0 22 * * ?', duration: 3h, location: Europe/Berlin";
    for (spec, now, is_open, next_change) in [
        (nightly, "2026-01-10T20:59:59Z", false, Some("2026-01-10T21:00:00Z")),
        (nightly, "2026-01-10T21:00:00Z", true, Some("2026-01-11T00:00:00Z")),
        (nightly, "2026-01-11T00:00:00Z", false, Some("2026-01-11T21:00:00Z")),
        // The clocks go forward on this night.
        (nightly, "2026-03-29T01:00:00Z", false, Some("2026-03-29T20:00:00Z")),
        // 2 is Monday, and this is a Saturday.
        ("schedule: '0 0 9 ? * 2', duration: 1h", "2026-01-10T09:30:00Z", false, Some("2026-01-12T09:00:00Z")),
        ("schedule: '0 0 9,10 * * *', duration: 90m", "2026-01-10T09:10:00Z", true, Some("2026-01-10T11:30:00Z")),
        ("schedule: '0 0 * * * *', duration: 2h", "2026-01-10T09:10:00Z", true, None),
        ("schedule: '0 0 0 24 12 ? 2025', duration: 72h", "2026-01-10T09:10:00Z", false, None),
    ] {
        let schedule = schedule("fleet", spec);
        let window = Window::of(&schedule, time(now));
        let found = (window.status(&[], &[], time(now)).active, window.next_change());
        assert_eq!(found, (is_open, next_change.map(time)), "{spec} at {now}");
    }
}

#[test]
fn a_faulty_schedule_names_its_field_and_lets_nothing_through() {
    for (spec, fault) in [
        ("schedule: '0 22 * * *', duration: 1h", "needs six or seven fields"),
        ("schedule: '0 0 25 * * *', duration: 1h", "spec.schedule \"0 0 25 * * *\" is not valid"),
        ("schedule: '0 0 22 * * *'", "spec.duration"),
        ("schedule: '0 0 22 * * *', duration: 1h, location: CEST", "spec.location"),
    ] {
        let faulty = schedule("fleet", &format!("{spec}, deny: true"));
        assert!(Window::of(&faulty, Time::default()).fault().unwrap().contains(fault), "{spec}");
        assert!(
            closed(&[faulty], &[], "2026-01-10T09:00:00Z").starts_with("it is frozen, since the Schedule s is not")
        );
    }
}

#[test]
fn a_freeze_beats_a_window_and_a_team_cannot_open_what_the_owner_has_closed() {
    let at = |namespace, hour: u8, more: &str| {
        schedule(namespace, &format!("schedule: '0 0 {hour} * * *', duration: 1h, {more}"))
    };
    let outside = "the window of s is closed until 2026-01-10T22:00:00Z";
    for (schedules, expected) in [
        (vec![at("fleet", 22, ALL)], outside),
        (vec![at("fleet", 22, "")], ""),
        (vec![at("fleet", 22, ALL), at("fleet", 9, ALL)], ""),
        (vec![at("fleet", 22, ALL), at("team", 9, ALL)], outside),
        (vec![at("fleet", 9, ALL), at("team", 22, ALL)], outside),
        (
            vec![at("fleet", 9, ALL), at("fleet", 9, "deny: true")],
            "it is frozen by the Schedule s until 2026-01-10T10:00:00Z",
        ),
        (vec![at("fleet", 9, "deny: true, targets: {clusters: [{clusterName: west}]}")], ""),
    ] {
        assert_eq!(closed(&schedules, &[], "2026-01-10T09:30:00Z"), expected);
    }
}

fn intervention(name: &str, spec: &str) -> Intervention {
    typed(&format!("{{metadata: {{name: {name}, namespace: team}}, spec: {{{spec}}}}}"))
}

#[test]
fn a_pause_covers_what_it_names_until_it_expires_or_is_ended() {
    let resume = intervention("r", "action: Resume, ends: [p]");
    for (spec, ender, expected) in [
        ("by: ops, reason: incident", None, "everything in team is paused by ops (incident)"),
        ("source: app, until: '2026-01-10T10:00:00Z'", None, "it is paused until 2026-01-10T10:00:00Z"),
        ("source: app, until: '2026-01-10T09:30:00Z'", None, ""),
        ("source: app, bundle: app-b", None, ""),
        ("source: helmop/app", None, ""),
        ("source: app, inSpec: true", None, ""),
        ("source: app", Some(resume), ""),
    ] {
        let all: Vec<_> = ender.into_iter().chain([intervention("p", &format!("action: Pause, {spec}"))]).collect();
        assert_eq!(closed(&[], &all, "2026-01-10T09:30:00Z"), expected, "{spec}");
    }
}

#[test]
fn a_pause_of_all_beside_a_cluster_holds_every_team_and_none_can_end_it() {
    let by_owner = |spec| {
        let mut pause = intervention("p", spec);
        pause.metadata.namespace = Some("fleet".into());
        closed(&[], &[pause, intervention("r", "action: Resume, ends: [p]")], "2026-01-10T09:30:00Z")
    };
    assert_eq!(
        [by_owner("action: Pause"), by_owner("action: Pause, source: app")],
        ["everything in fleet is paused", ""]
    );
}

#[test]
fn a_partition_soaks_and_then_needs_the_approval_of_this_version() {
    let mut bundle = bundle();
    bundle.spec = typed(
        "rolloutStrategy: {maxUnavailable: 1, maxUnavailablePartitions: 1, partitions: [{name: first, soak: 1h, approval: manual}, {}]}",
    );
    let version = bundle.version();
    bundle.status =
        typed(&format!("{{version: '{version}', partitions: [{{name: first, finishedAt: '2026-01-10T09:00:00Z'}}]}}"));
    let approval =
        [intervention("a", &format!("action: Approve, bundle: app-a, partition: first, version: '{version}'"))];
    let plan = |bundle: &Bundle, picture, approvals: &[Intervention], now: &str| {
        let clearance = Clearance::of(bundle, &Interventions::new(approvals, time(&format!("2026-01-10T{now}:00Z"))));
        let release = plan_release(bundle.spec.rollout_strategy.as_ref(), &members(picture), &clearance).unwrap();
        (Vec::from_iter(release.promoted), release.gates.first().map(|gate| gate.reason))
    };
    assert_eq!(plan(&bundle, "R|rr", &approval, "09:59"), (vec![], Some(Soaking)));
    assert_eq!(plan(&bundle, "R|rr", &[], "10:00"), (vec![], Some(AwaitingApproval)));
    assert_eq!(plan(&bundle, "R|rr", &approval, "10:00"), (vec![1], None));
    assert_eq!(plan(&bundle, "U|rr", &approval, "10:00"), (vec![], None), "a gate allows no unfinished partition");

    bundle.spec.contents_id = "next".into();
    assert_eq!(plan(&bundle, "R|rr", &approval, "10:00"), (vec![], Some(Soaking)));
    bundle.status.as_mut().unwrap().version = bundle.version();
    assert_eq!(plan(&bundle, "R|rr", &approval, "10:00"), (vec![], Some(AwaitingApproval)));

    // A rollback passes both, and still takes no more clusters than maxUnavailable.
    bundle.metadata.annotations = typed("ballast.dev/rollback: r");
    assert_eq!(plan(&bundle, "R|rr", &[], "09:00"), (vec![1], None));
    assert_eq!(plan(&bundle, "U|rr", &[], "09:00"), (vec![], None));
}

#[test]
fn a_gate_that_cannot_work_releases_nothing() {
    let plan = |strategy| plan_release(Some(&typed(strategy)), &members("r|r"), &Clearance::default()).unwrap_err();
    assert_eq!(plan("partitions: [{soak: soon}, {}]"), StrategyError::Soak(0));
    assert_eq!(plan("partitions: [{name: a, approval: manual}, {name: a}]"), StrategyError::SameName("a".into()));
}

#[test]
fn a_pause_does_not_hide_that_a_version_has_failed() {
    let report = |deployment: &mut BundleDeployment, failure: Option<Cause>| {
        let mut inventory = Inventory::default();
        let progress = failure.map(Progress::Failed).or(inventory.stand_still(&deployment.spec)).unwrap();
        let report = Report {
            inventory: &inventory,
            progress,
            statuses: Ok(Vec::new()),
            rival_claims: Vec::new(),
            notes: Vec::new(),
        };
        let status = deployment_status(deployment, report, "2026-01-10T09:00:00Z");
        deployment.status.insert(status).clone()
    };
    let mut deployment: BundleDeployment = typed("{metadata: {}, spec: {deploymentID: one, stagedDeploymentID: one}}");
    let failed = report(&mut deployment, Some(Cause::new(Reason::Refused, "the port is wrong")));
    deployment.spec.paused = true;
    assert_eq!(report(&mut deployment, None), failed);
    deployment.spec.staged_deployment_id = "two".into();
    assert_eq!(report(&mut deployment, None).display.state, Some(BundleState::WaitApplied));
}
