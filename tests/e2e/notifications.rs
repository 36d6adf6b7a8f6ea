//! Notifiers, with a receiver that answers as it is told to.

use std::{net::TcpListener, time::Duration};

use anyhow::ensure;
use ballast_harness::{Delivery, Inbox};
use bundle_model::api::{Notifier, NotifierStatus};

use crate::{fixtures::*, webhooks::signature};

/// A Notifier and its Secret, both named after its type.
pub fn add_notifier(world: &World, namespace: &str, kind: &str, entries: &Value) -> Result<()> {
    let metadata = json!({"name": kind, "namespace": namespace});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": entries});
    world.apply_at(&path(&format!("secret/{namespace}/{kind}")), &secret)?;
    let spec = json!({"type": kind, "secretName": kind});
    let notifier =
        json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "Notifier", "metadata": metadata, "spec": spec});
    world.apply_at(&notifier_path(namespace, kind), &notifier)
}

fn notifier_path(namespace: &str, name: &str) -> String {
    format!("/apis/ballast.dev/v1alpha1/namespaces/{namespace}/notifiers/{name}")
}

pub fn await_notifier(
    world: &World,
    namespace: &str,
    name: &str,
    test: impl Fn(&NotifierStatus) -> bool,
) -> Result<()> {
    wait_for(&format!("the Notifier {name}"), || {
        let status = world.get::<Notifier>(&notifier_path(namespace, name))?.status.unwrap_or_default();
        ensure!(test(&status), "{status:#?}");
        Ok(())
    })
}

fn await_trouble(world: &World, name: &str, text: &str) -> Result<()> {
    await_notifier(world, "fleet-local", name, |it| false_message(ConditionType::Ready, &it.conditions).contains(text))
}

/// Waits until the receiver has accepted exactly these events.
pub fn await_events(inbox: &Inbox, expected: &[&str]) -> Result<()> {
    wait_for("the events", || {
        let found: Vec<String> =
            inbox.accepted().iter().map(|it| it.text("/type").replace("dev.ballast.", "")).collect();
        ensure!(found == expected, "they are {found:?}, and not {expected:?}");
        Ok(())
    })
}

#[test]
fn a_retried_event_keeps_its_id_and_its_pause_through_a_change_of_leader() -> Result<()> {
    let mut world = world()?;
    let (inbox, repo) = (Inbox::start(&world)?, world.git.create("app")?);
    inbox.answer_next(503, None);
    inbox.answer_next(429, Some(4));
    add_notifier(
        &world,
        "fleet-local",
        "webhook",
        &json!({"address": format!("{}\n", inbox.url), "token": "signing-key"}),
    )?;
    let commit = repo.write("cm.yaml", config_map("cm", "1"))?.push_by("An Author", "Add settings\n\nMore text.")?;
    world.add_repo("app", &repo.url, json!({}))?;
    let standby = world.spawn_agent("standby", |_| {})?;
    await_trouble(&world, "webhook", "the receiver asks for a pause until")?;
    world.agent.take().unwrap().terminate()?;
    standby.await_log("running")?;
    await_events(&inbox, &["Started", "Ready"])?;

    let [failed, throttled, started, ready]: [Delivery; 4] = inbox.deliveries().try_into().unwrap();
    assert!(
        failed.body == started.body && throttled.body == started.body && ready.json()["id"] != started.json()["id"]
    );
    assert!(started.at - throttled.at >= Duration::from_secs(4));
    assert_eq!(ready.headers["x-signature"], format!("sha256={}", signature(&world, "signing-key", &ready.body)));
    let data = ready.json()["data"].take();
    assert_eq!(
        json!([data["commit"], data["subject"], data["author"], data["clusters"]]),
        json!([commit, "Add settings", "An Author", ["local"]])
    );

    repo.write("cm.yaml", config_map("Not_A_Name", "1"))?.push()?;
    await_events(&inbox, &["Started", "Ready", "Started", "Failed"])?;
    assert!(inbox.accepted()[3].text("/data/message").contains("Not_A_Name"));
    await_notifier(&world, "fleet-local", "webhook", |it| {
        it.pending == 0 && ConditionType::Ready.false_message(&it.conditions).is_none()
    })
}

#[test]
fn a_dead_receiver_delays_nothing_and_shows_in_its_own_status_alone() -> Result<()> {
    let world = world()?;
    let (inbox, silent) = (Inbox::start(&world)?, TcpListener::bind("127.0.0.1:0")?);
    let address = format!("http://{}/secret-path", silent.local_addr()?);
    add_notifier(&world, "fleet-local", "teams", &json!({"address": address}))?;
    add_notifier(&world, "fleet-local", "webhook", &json!({"address": inbox.url}))?;
    add_notifier(&world, "fleet-local", "gitea", &json!({"address": inbox.url}))?;
    let (_repo, commit) = publish(&world, "app", &[("cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("app", &commit)?;
    await_events(&inbox, &["Started", "Ready"])?;
    await_trouble(&world, "gitea", "its Secret needs the key token")?;

    drop(silent);
    await_trouble(&world, "teams", "app: the request failed")?;
    await_notifier(&world, "fleet-local", "teams", |it| it.pending == 2)?;
    let said = world.text(&notifier_path("fleet-local", "teams"))? + &world.running_agent()?.log();
    assert!(!said.contains("secret-path"), "{said}");

    let fixed = Inbox::start(&world)?;
    add_notifier(&world, "fleet-local", "teams", &json!({"address": fixed.url}))?;
    await_notifier(&world, "fleet-local", "teams", |it| it.pending == 0)?;
    assert_eq!(fixed.accepted().len(), 2);
    Ok(())
}
