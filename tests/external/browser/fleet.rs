//! A hub, and two clusters that have joined it.

use anyhow::Result;
use ballast_harness::Showcase;
use serde_json::json;

use super::{Tab, worlds};

const STAGED: &str = "
defaultNamespace: default
rolloutStrategy:
  partitions:
    - {name: staging, clusterSelector: {matchLabels: {env: staging}}, approval: manual}
    - {name: production, clusterSelector: {matchLabels: {env: production}}}
";

pub fn fleet(_: [String; 1]) -> Result<()> {
    let [mut hub, mut staging, mut production] = worlds()?;
    hub.start_agent(|agent| _ = agent.arg("--role=hub"))?;
    for (cluster, name, env) in [(&mut staging, "lab", "staging"), (&mut production, "east", "production")] {
        let file = cluster.sandbox.folder().join("hub.kubeconfig");
        hub.ballast(&format!("cluster add {name} --label env={env} --kubeconfig-out {}", file.display()))?;
        cluster.start_agent(|agent| {
            _ = agent.args(["--role=downstream", "--hub-kubeconfig=hub.kubeconfig", "--heartbeat=3s"]);
        })?;
    }
    let tab = Tab::start(&hub)?;
    tab.go("/")?.await_text("main", &["Nothing is deployed yet", "ballast add URL"])?;
    tab.check("empty")?;

    let repo = hub.git.create("apps")?;
    let push = |version| repo.write("web/app.yaml", Showcase::workload("web", version, 1))?.push();
    repo.write("web/fleet.yaml", STAGED)?.write("dns/fleet.yaml", "defaultNamespace: default")?;
    repo.write("dns/cm.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: dns}, data: {zone: a}}")?;
    push("1")?;
    let spec = json!({"repo": repo.url, "pollingInterval": "1s"});
    let object = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "metadata": {"name": "apps"}, "spec": spec});
    hub.create("/apis/fleet.cattle.io/v1alpha1/namespaces/fleet-default/gitrepos", &object)?;

    tab.go("/fleet")?.await_text(
        "#releases",
        &["apps-web", "staging", "Awaits approval", "1 of 1 cluster", "production", "Waits its turn"],
    )?;
    // An approval is of the version that its dialog showed.
    tab.click("#releases", "Approve")?.await_text("dialog", &["Approve the bundle apps-web?"])?;
    let commit = push("2")?;
    tab.await_text("#releases", &[&commit[..7]])?.click("dialog form", "Approve")?;
    tab.dismiss(&["It did not succeed", "no longer waits for this approval"])?;

    staging.merge_patch("/api/v1/namespaces/default/configmaps/dns", &json!({"data": {"zone": "b"}}))?;
    tab.await_text("#matrix", &["Cluster apps-dns apps-web", "lab", "env=staging", "Drifted", "east", "Waiting"])?;
    tab.await_text("#releases", &["Awaits approval"])?;
    tab.check("fleet")?;
    tab.fill("[name=label]", "env=production")?;
    tab.await_only("#matrix tbody th > a", "east")?;
    tab.go("/gitrepos/fleet-default/apps")?.await_text("#gates", &["Awaits approval", "apps-web"])?;
    tab.check("gates")?;
    tab.click("#gates", "Approve")?.click("dialog form", "Approve")?;
    tab.dismiss(&["Done", "Approved version"])?;
    tab.await_text("#activity", &["is approved after partition staging by agent"])?;
    tab.go("/bundles/fleet-default/apps-web/clusters")?
        .await_text(".partitions", &["staging", "Done", "production", "Done"])?;
    tab.check("clusters")?;

    tab.go("/fleet")?
        .click("#matrix", "Drifted")?
        .await_text("main", &["apps-dns", "lab", "Differs from Git in data.zone"])?;
    tab.click(".tabs", "Logs")?.await_text("#tab", &["Its logs are in the cluster lab", "--context <lab>"])?;
    tab.click(".tabs", "Drift")?.await_text("#tab", &["A hub knows only which fields differ", "data.zone"])?;
    tab.act("Repair", &["Done", "in the cluster lab: 1 object written again"])?;

    production.agent = None;
    tab.go("/fleet")?.await_text("#matrix tbody tr:first-child", &["east", "Silent"]).map(drop)
}
