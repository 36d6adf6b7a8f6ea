//! How long a push takes while another GitRepo ties up the agent.

use std::{net::TcpListener, thread, time::Duration};

use anyhow::Result;
use ballast_harness::{Repo, Samples};
use serde_json::json;

use crate::{
    bench::{Bench, Installed},
    row, workload,
};

const HANGING: usize = 40;
const ENDLESS: usize = 6;
const PUSHES: usize = 9;
/// Spreads the pushes over the time in which the other bundles start, time out and start again.
const PAUSE: Duration = Duration::from_secs(2);
const ENDLESS_TEMPLATE: &str =
    "{{ $all := until 9999 }}{{ range $all }}{{ range $all }}{{ range $all }}{{ end }}{{ end }}{{ end }}";

pub fn behind_a_webhook(bench: &mut Bench) -> Result<()> {
    // Takes connections, and never answers.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    bench.world.kubectl("create namespace guarded")?;
    let webhook = json!({
        "name": "hangs.ballast.test",
        "clientConfig": {"url": format!("https://{}/", listener.local_addr()?)},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE", "UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "guarded"}},
        "timeoutSeconds": 30,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    bench.world.create(
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
        &json!({"metadata": {"name": "hangs"}, "webhooks": [webhook]}),
    )?;
    let hanging = bench.world.git.create("hanging")?;
    (0..HANGING).try_for_each(|index| workload::write_bundle(&hanging, index, 1).map(drop))?;
    compare(bench, "A push while 40 bundles hang on a webhook", "hanging", &hanging, |repo, revision| {
        workload::write_bundle(repo, 0, revision)
    })?;
    bench.world.kubectl("delete validatingwebhookconfiguration hangs")?;
    bench.world.kubectl("delete gitrepo -n fleet-local hanging --timeout=10m")?;
    bench.uninstall()
}

pub fn behind_endless_charts(bench: &mut Bench) -> Result<()> {
    let endless = bench.world.git.create("endless")?;
    (0..ENDLESS)
        .try_for_each(|index| workload::write_chart(&endless, &index.to_string(), ENDLESS_TEMPLATE).map(drop))?;
    compare(bench, "A small chart behind six endless ones", "endless", &endless, |repo, revision| {
        workload::write_chart(repo, "0", &workload::manifests(0, revision))
    })?;
    // The agent ends its children when it is asked to stop.
    bench.world.agent.iter_mut().try_for_each(|agent| agent.terminate().map(drop))
}

/// Times pushes to the GitRepo `app`, before and after another is added.
fn compare(
    bench: &mut Bench,
    measure: &str,
    name: &str,
    other: &Repo,
    write: fn(&Repo, usize) -> Result<&Repo>,
) -> Result<()> {
    bench.start_agent()?;
    let Installed { repo, .. } =
        bench.add("app", |repo| write(repo, 0).map(drop), workload::OBJECTS_PER_BUNDLE, "1h")?;
    let pushes = |first: usize| {
        let mut times = Samples::default();
        for revision in first..first + PUSHES {
            thread::sleep(PAUSE);
            times.add(bench.time_until_ready("app", &write(&repo, revision)?.push()?, || bench.call_webhook(&repo))?);
        }
        anyhow::Ok(times)
    };
    let usual = pushes(1)?;
    other.push()?;
    bench.world.add_repo(name, &other.url, json!({"targetNamespace": "guarded", "pollingInterval": "1h"}))?;
    let held_up = pushes(1 + PUSHES)?;
    row(measure, format!("{held_up}, against {usual}"));
    Ok(())
}
