//! Pauses and Schedules. `releases` has soaks and approvals.

use std::time::SystemTime;

use bundle_model::api::{SourceStatus, Time};

use crate::fixtures::*;

/// A Schedule for every cluster, whose one window began a few seconds ago and ends in so many. Returns that end.
pub fn add_schedule(world: &World, namespace: &str, deny: bool, seconds: i64) -> Result<Time> {
    let start = Time::from_system(SystemTime::now()).unix_seconds() - 5;
    let text = Time::from_unix_seconds(start).to_seconds();
    let [year, month, day, hour, minute, second] =
        text.split(['-', 'T', ':', 'Z']).take(6).collect::<Vec<_>>().try_into().unwrap();
    let spec = json!({
        "schedule": format!("{second} {minute} {hour} {day} {month} ? {year}"),
        "duration": format!("{}s", seconds + 5),
        "deny": deny,
        "targets": {"clusters": [{"clusterSelector": {}}]},
    });
    let metadata = json!({"name": "holiday", "namespace": namespace});
    let schedule =
        json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "Schedule", "metadata": metadata, "spec": spec});
    world.apply_at(&format!("/apis/fleet.cattle.io/v1alpha1/namespaces/{namespace}/schedules/holiday"), &schedule)?;
    Ok(Time::from_unix_seconds(start + 5 + seconds))
}

fn await_gate(world: &World, commit: &str, text: &str) -> Result<SourceStatus> {
    world.await_repo("app", |status| status.commit == commit && status.display.message.contains(text))
}

fn value(world: &World, name: &str) -> String {
    world.object(&format!("configmap/{name}")).text("/data/value").into()
}

#[test]
fn a_freeze_holds_commits_and_correction_while_drift_is_reported_and_ends_by_the_clock() -> Result<()> {
    let (mut world, repo) = deployed(&[("fleet.yaml", CORRECTING), ("cm.yaml", &config_map("cm", "1"))])?;
    add_schedule(&world, "fleet-local", true, 3600)?;
    world.await_deployment("app", |it, _| it.spec.gate.is_some())?;
    world.patch("configmap cm", &json!({"data": {"value": "edited"}}))?;
    world.await_state("app", Modified)?;
    let commit = repo.write("cm.yaml", config_map("cm", "2"))?.push()?;
    await_gate(&world, &commit, "it is frozen by the Schedule holiday until")?;
    world.cli("drift app")?.expect(1, &["ConfigMap default/cm"])?;
    world.cli("status app")?.expect(0, &["frozen by the Schedule holiday"])?;

    world.patch("schedule holiday -n fleet-local", &json!({"spec": {"location": "Europe/Berln"}}))?;
    await_gate(&world, &commit, "the Schedule holiday is not valid")?;
    world.start_agent(|_| {})?;
    world.audit()?.until_at_rest()?;
    assert_eq!(value(&world, "cm"), "edited");

    let end = add_schedule(&world, "fleet-local", true, 3)?;
    world.patch("schedule holiday -n fleet-local", &json!({"spec": {"location": null}}))?;
    let status = world.await_ready("app", &commit)?;
    assert!(status.transitions.last().unwrap().time >= end && value(&world, "cm") == "2");

    add_schedule(&world, "fleet-local", false, -1)?;
    world.await_deployment("app", |it, _| it.spec.gate.is_some())?;
    await_gate(&world, &repo.write("cm.yaml", config_map("cm", "3"))?.push()?, "the window of holiday is closed")?;
    add_schedule(&world, "fleet-local", false, 3600)?;
    world.await_field("configmap/cm", "/data/value", "3")
}

#[test]
fn a_pause_of_one_bundle_or_all_has_a_reason_and_an_end_and_goes_on_record() -> Result<()> {
    let files = [
        ("a/fleet.yaml", "{}"),
        ("a/cm.yaml", &*config_map("a", "1")),
        ("b/fleet.yaml", "{}"),
        ("b/cm.yaml", &*config_map("b", "1")),
    ];
    let (world, repo) = deployed(&files)?;
    let push = |value: &str| {
        repo.write("a/cm.yaml", config_map("a", value))?.write("b/cm.yaml", config_map("b", value))?.push()
    };
    world.cli("pause app-a --reason incident-7")?.expect(0, &["bundle/app-a is paused"])?;
    let commit = push("2")?;
    world.await_field("configmap/b", "/data/value", "2")?;
    await_gate(&world, &commit, "it is paused by admin (incident-7)")?;
    assert_eq!(value(&world, "a"), "1");

    world.cli("pause --all --for 1h --reason upgrade")?.expect(0, &["Everything in fleet-local is paused until"])?;
    world.cli("resume app-a")?.expect(1, &["is still paused by admin (upgrade)", "ballast resume --all"])?;
    let (_other, _) = publish(&world, "later", &[("cm.yaml", &config_map("later", "1"))])?;
    world.await_repo("later", |status| status.display.message.contains("paused by admin (upgrade)"))?;
    assert!(value(&world, "a") == "1" && !world.exists("configmap/later"));
    world.cli("resume --all --reason done")?.expect(0, &["is resumed"])?;
    world.await_ready("app", &commit)?;

    world.cli("pause app --for 2s")?.expect(0, &["is paused until"])?;
    world.await_ready("app", &push("3")?)?;
    let actions = [
        "since its pause has expired",
        "admin",
        "is paused until",
        "admin",
        "everything in the namespace is resumed (done)",
        "bundle app-a is paused (incident-7)",
    ];
    world.cli("history app")?.expect(0, &actions).map(drop)
}
