//! One release as a team runs it: through a hub, its gates, a failure and a rollback, with a real Gitea.

use anyhow::ensure;
use ballast_harness::{Gitea, Inbox};

use crate::{
    fixtures::*,
    gates::add_schedule,
    hub::{add_repo, await_released, await_status, install_hub, join},
    notifications::{add_notifier, await_events, await_notifier},
};

const WORKSPACE: &str = "fleet-default";
const STAGED: &str = "
helm: {values: {cluster: '${ .ClusterName }'}}
rolloutStrategy:
  partitions:
    - {name: staging, clusterSelector: {matchLabels: {env: staging}}, soak: 4s, approval: manual}
    - {name: production, clusterSelector: {matchLabels: {env: prod}}}
";
const FAILS_IN_PRODUCTION: &str = "{{ if eq .Values.cluster \"prod\" }}{{ fail \"no database here\" }}{{ end }}";

/// Kills the hub's agent at a moment when no request to the receiver is under way, and starts it again.
fn kill_agent(hub: &mut World, inbox: &Inbox, listen: &str) -> Result<()> {
    let sent = inbox.accepted().last().and_then(|event| event.integer("/data/sequence")).unwrap_or_default();
    await_notifier(hub, WORKSPACE, "webhook", |it| it.sources.iter().all(|cursor| cursor.sequence >= sent))?;
    hub.start_agent(|agent| _ = agent.args(["--role=hub", &format!("--webhook-listen={listen}")]))
}

#[test]
fn gitea_and_a_receiver_see_each_step_once_although_the_agent_is_killed() -> Result<()> {
    let [mut hub, mut staging, mut production] = worlds()?;
    install_hub(&mut hub)?;
    join(&hub, &mut staging, "staging", "env=staging")?;
    join(&hub, &mut production, "prod", "env=prod")?;
    let (gitea, inbox, listen) =
        (Gitea::start(&hub)?, Inbox::start(&hub)?, format!("127.0.0.1:{}", hub.sandbox.port()?));
    let repo = gitea.create(&hub, "app")?;
    let value = |cluster: &World| cluster.object("configmap/cm").text("/data/value").to_owned();
    repo.write("fleet.yaml", STAGED.replace(", soak: 4s, approval: manual", ""))?.write("Chart.yaml", CHART)?;
    let good = repo.write("templates/cm.yaml", config_map("cm", "1"))?.push()?;
    hub.kubectl(&format!("create secret generic hooks -n {WORKSPACE} --from-literal=gogs=hook-key"))?;
    add_repo(&hub, &repo.url, json!({"disablePolling": true, "webhookSecret": "hooks"}))?;
    add_notifier(&hub, WORKSPACE, "webhook", &json!({"address": inbox.url}))?;
    add_notifier(&hub, WORKSPACE, "gitea", &json!({"address": gitea.url, "token": gitea.token}))?;
    await_released(&hub, &good)?;
    let mut events = vec!["Started", "Ready"];
    let mut step = |hub: &mut World, more: &[&'static str]| {
        events.extend(more);
        await_events(&inbox, &events).and_then(|()| kill_agent(hub, &inbox, &listen))
    };
    step(&mut hub, &[])?;

    // With no polling, only Gitea's webhook can bring this commit.
    gitea.add_webhook("app", &format!("http://{listen}/"), "hook-key")?;
    repo.write("fleet.yaml", STAGED)?.write("templates/check.yaml", FAILS_IN_PRODUCTION)?;
    let bad = repo.write("templates/cm.yaml", config_map("cm", "2"))?.push_by("An Author", "Use the new database")?;
    step(&mut hub, &["Started", "Soaking", "AwaitingApproval"])?;
    assert_eq!([value(&staging), value(&production)], ["2", "1"]);

    add_schedule(&hub, WORKSPACE, true, 3600)?;
    hub.cli(&format!("approve app --commit {good}"))?.expect(1, &["nothing was approved, since what waits now is"])?;
    hub.cli(&format!("approve app --commit {bad} --reason checked"))?.expect(0, &["Approved version"])?;
    step(&mut hub, &["Approved", "Frozen"])?;
    hub.cli(&format!("approve app --commit {bad}"))?.expect(0, &["Already", "by admin (checked)"])?;
    // While an earlier partition is unfinished, another approval may yet be needed.
    staging.patch("configmap cm", &json!({"data": {"value": "edited"}}))?;
    await_status(&hub, "bundles/app", |it| {
        it.items("/conditions").iter().any(|it| it["type"] == "Held" && it["reason"] == "Waiting")
    })?;
    hub.cli(&format!("approve app --commit {bad}"))?.expect(1, &["nothing waits for approval"])?;
    staging.patch("configmap cm", &json!({"data": {"value": "2"}}))?;
    assert_eq!(value(&production), "1");
    let thaw = add_schedule(&hub, WORKSPACE, true, 3)?;
    step(&mut hub, &["Failed"])?;

    hub.cli("rollback app --reason no-database")?.expect(0, &[&format!("is rolled back to {good:.7}")])?;
    assert_eq!([value(&staging), value(&production)], ["1", "1"]);
    step(&mut hub, &["RollbackStarted", "RolledBack"])?;
    // Whatever the last agent might repeat would come before this.
    hub.ballast("pause app")?;
    events.push("Paused");
    await_events(&inbox, &events)?;
    await_notifier(&hub, WORKSPACE, "gitea", |it| it.sources[0].sequence == 11)?;

    let [soaking, awaiting, failed] = [3, 4, 7].map(|index| inbox.accepted()[index]["data"].clone());
    let time = |data: &Value| bundle_model::api::Time::parse(data.text("/time")).unwrap();
    assert!(time(&soaking).until(time(&awaiting)).as_secs() >= 2 && time(&failed) >= thaw);
    assert_eq!(
        json!([failed["subject"], failed["author"], failed["clusters"]]),
        json!(["Use the new database", "An Author", ["prod"]])
    );
    assert!(failed.text("/message").contains("no database here"), "{failed}");
    let expected = [
        ("pending", "is being deployed"),
        ("pending", "partition staging soaks"),
        ("pending", "waits for approval"),
        ("pending", "by admin (checked)"),
        ("pending", "frozen by the Schedule holiday"),
        ("failure", "failed"),
        ("failure", "is being rolled back"),
        ("failure", "is rolled back"),
    ];
    let statuses = gitea.statuses("app", &bad)?;
    let is_shown = |(status, (state, text)): (&Value, (&str, &str))| {
        status["status"] == state && status.text("/description").contains(text)
    };
    ensure!(statuses.len() == expected.len() && statuses.iter().zip(expected).all(is_shown), "{statuses:#?}");
    assert_eq!(
        gitea.statuses("app", &good)?.iter().map(|it| it.text("/status")).collect::<Vec<_>>(),
        ["pending", "success"]
    );
    Ok(())
}
