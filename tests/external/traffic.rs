//! No request may fail, through everything that can befall a canary or a blue-green update.

use std::{path::PathBuf, sync::Arc, thread};

use anyhow::{Context, Result, anyhow, ensure};
use ballast_harness::{Agent, Cluster, GitServer, Sandbox, wait_for};
use serde_json::json;

use crate::{
    load::{self, Load},
    trial::{BINARY, Trial},
};

/// A disposable cluster; a busybox image loaded in it; and the address of a Traefik that serves its Gateway `default/edge`.
pub const VARIABLES: [&str; 3] = ["BALLAST_TEST_KUBECONFIG", "BALLAST_TEST_BUSYBOX", "BALLAST_TEST_GATEWAY"];

const CANARY: &str = "
canary:
  - deployment: web
    stableService: web
    trafficRouting: {gatewayAPI: {httpRoute: web}}
    dynamicStableScale: true
    drainSeconds: 3
    steps: [{setWeight: 25}, {pause: {}}, {setWeight: 75}, {pause: {}}]
";

const BLUE_GREEN: &str = "
blueGreen:
  - {deployment: web, activeService: web, previewService: preview, previewReplicaCount: 1, autoPromotionEnabled: false,
     postPromotionAnalysis: {templates: [{templateName: gate}]},
     drainSeconds: 3, scaleDownDelaySeconds: 0, abortScaleDownDelaySeconds: 1}
";

const BY_HEADER: &str = "
canary:
  - {deployment: web, stableService: web, drainSeconds: 3, dynamicStableScale: true,
     trafficRouting: {gatewayAPI: {httpRoute: web}, managedRoutes: [{name: beta}]},
     steps: [{setHeaderRoute: {name: beta, match: [{headerName: X-Beta, headerValue: {exact: 'yes'}}]}}, {pause: {}}]}
";

const WEIGHTED: &str = "
canary:
  - {deployment: web, stableService: web, drainSeconds: 3, dynamicStableScale: true,
     trafficRouting: {traefik: {weightedTraefikServiceName: web}}, steps: [{setWeight: 50}, {pause: {}}]}
";

const TRAEFIK_ROUTE: &str = "
---
{apiVersion: traefik.io/v1alpha1, kind: TraefikService, metadata: {name: web}, spec: {weighted: {services: [{name: web, port: 80}]}}}
---
{apiVersion: traefik.io/v1alpha1, kind: IngressRoute, metadata: {name: web},
 spec: {routes: [{kind: Rule, match: 'Host(`weighted`)', services: [{kind: TraefikService, name: web}]}]}}
";

/// The two trials run side by side, since most of their time is spent waiting.
pub fn no_request_fails([kubeconfig, busybox, gateway]: [String; 3]) -> Result<()> {
    let sandbox = &Arc::new(Sandbox::new()?);
    let cluster = &Cluster::connect(sandbox.clone(), std::path::absolute(PathBuf::from(kubeconfig))?)?;
    cluster.kubectl(concat!("apply -k ", env!("CARGO_MANIFEST_DIR"), "/../deploy/crds"))?;
    let git = GitServer::start(sandbox.clone(), "127.0.0.1")?;
    let trial = |name| {
        anyhow::Ok(Trial {
            name,
            sandbox,
            cluster,
            repo: git.create(name)?,
            busybox: &busybox,
            gateway: &gateway,
            load: None,
        })
    };
    let (mut first, mut second, mut agent) =
        (trial("traffic")?, trial("strategies")?, Some(start_agent(sandbox, cluster)?));
    let result = thread::scope(|scope| {
        let other = scope.spawn(|| strategies(&mut second));
        canary(&mut first, &mut agent).and(other.join().map_err(|_| anyhow!("a trial has panicked"))?)
    });
    result.with_context(|| sandbox.log("agent"))?;
    agent.context("no agent")?.terminate().map(drop)
}

/// Not as a pod, so that it can be killed outright.
fn start_agent(sandbox: &Arc<Sandbox>, cluster: &Cluster) -> Result<Agent> {
    let mut command = sandbox.command(BINARY);
    command.args(["run", "--identity=traffic", "--kubeconfig"]).arg(cluster.kubeconfig());
    let agent = Agent::spawn(sandbox.clone(), "agent", &mut command)?;
    agent.await_log("running").map(|_| agent)
}

fn canary(trial: &mut Trial<'_>, agent: &mut Option<Agent>) -> Result<()> {
    trial.begin(CANARY, "", 4)?;
    let commit = trial.push("v2", 4)?;
    trial.expect("a canary", 25, &[("v1", 3), ("v2", 1)])?;
    trial.command("promote")?;
    trial.expect("its second step", 75, &[("v1", 1), ("v2", 3)])?;
    trial.command("promote")?;
    trial.expect("its promotion", 0, &[("v2", 4)])?;
    trial.cluster.await_ready("traffic", &commit)?;

    // Stable has one pod left, and its new ones need the ConfigMap that has left Git.
    advance_to_75(trial, "v2a")?;
    trial.command("abort")?;
    trial.expect("an abort after a change of hashed configuration", 0, &[("v2", 4)])?;

    advance_to_75(trial, "v3")?;
    trial.push("v4", 4)?;
    trial.expect("a third revision at 75%", 25, &[("v2", 3), ("v4", 1)])?;
    trial.push("broken", 4)?;
    trial.expect("a revision that never becomes ready", 0, &[("broken", 1), ("v2", 4)])?;

    advance_to_75(trial, "v5")?;
    trial.push("v2", 4)?;
    trial.expect("a revert", 0, &[("v2", 4)])?;

    advance_to_75(trial, "v7")?;
    trial.push("v7", 8)?;
    trial.expect("a scale-up", 75, &[("v2", 2), ("v7", 6)])?;
    trial.evict_a_pod("version=v2")?;
    trial.evict_a_pod("version=v7")?;
    trial.expect("evictions", 75, &[("v2", 2), ("v7", 6)])?;

    trial.command("promote")?;
    trial.await_weight(100)?;
    drop(agent.take());
    *agent = Some(start_agent(trial.sandbox, trial.cluster)?);
    trial.expect("the agent being killed in mid-step", 0, &[("v7", 8)])?;

    trial.configure("")?;
    trial.cluster.await_ready("traffic", &trial.push("v8", 4)?)?;
    trial.expect_answers("handing back to a Deployment", &["v8"])?;
    trial.configure(CANARY)?;
    trial.cluster.await_ready("traffic", &trial.push("v9", 4)?)?;
    trial.expect("taking over from a Deployment", 0, &[("v9", 4)])?;

    trial.end()
}

fn advance_to_75(trial: &Trial<'_>, version: &str) -> Result<()> {
    trial.push(version, 4)?;
    trial.expect(version, 25, &[("v2", 3), (version, 1)])?;
    trial.command("promote")?;
    trial.expect(version, 75, &[("v2", 1), (version, 3)])
}

fn strategies(trial: &mut Trial<'_>) -> Result<()> {
    let gate = |trial: &Trial<'_>, command: &str| {
        let container = json!({"name": "gate", "image": trial.busybox, "command": ["sh", "-c", command]});
        let job =
            json!({"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
        let spec = json!({"metrics": [{"name": "gate", "provider": {"job": {"spec": job}}}]});
        let metadata = json!({"name": "gate", "namespace": trial.name});
        let template = json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "AnalysisTemplate", "metadata": metadata, "spec": spec});
        trial.cluster.apply(&template.to_string())
    };
    trial.cluster.kubectl(&format!("create namespace {}", trial.name))?;
    wait_for("the kind to be served", || gate(trial, "true"))?;
    trial.begin(BLUE_GREEN, TRAEFIK_ROUTE, 2)?;

    trial.push("v2", 2)?;
    trial.await_pause()?;
    trial.expect_answers("a preview", &["v1"])?;
    trial.command("promote")?;
    trial.expect("a blue-green promotion", 0, &[("v2", 2)])?;

    gate(trial, "false")?;
    trial.push("v3", 2)?;
    trial.await_pause()?;
    trial.command("promote")?;
    wait_for("the switch", || trial.has_answered("v3").then_some(()).context("v3 has not answered"))?;
    trial.expect("a failed analysis after the switch", 0, &[("v2", 2)])?;

    trial.configure(BY_HEADER)?;
    trial.cluster.await_ready(trial.name, &trial.push("v2", 2)?)?;
    let beta = &format!("Host: {}\r\nX-Beta: yes", trial.name);
    let testers = Load::start(trial.gateway, beta);
    trial.push("v4", 2)?;
    trial.await_pause()?;
    wait_for("the header route", || (load::get(trial.gateway, beta)? == "v4").then_some(()).context("stable answers"))?;
    trial.expect_answers("a header route", &["v2"])?;
    trial.command("abort")?;
    trial.expect("the end of a header route", 0, &[("v2", 2)])?;
    ensure!(testers.answers().iter().all(Result::is_ok) && !trial.has_answered("v4"), "a request went astray");
    drop(testers);

    // From here on the ConfigMap keeps its name.
    let page = |text| json!({"name": "page", "literals": [format!("index.html={text}")], "options": {"disableNameSuffixHash": true}});
    trial.configure(WEIGHTED)?;
    trial.cluster.await_ready(trial.name, &trial.push("v2", 2)?)?;
    trial.send_load("Host: weighted")?;
    let commit = trial.push_with("v5", 2, &page("v5"))?;
    trial.expect("a TraefikService canary", 50, &[("v2", 1), ("v5", 1)])?;
    trial.command("promote")?;
    trial.cluster.await_ready(trial.name, &commit)?;

    // The abort starts a stable pod, which mounts the ConfigMap afresh.
    trial.push_with("v5", 2, &page("edited"))?;
    trial.await_pause()?;
    trial.expect_answers("a change of configuration", &["edited", "v5"])?;
    trial.command("abort")?;
    trial.expect("an aborted change of configuration", 0, &[("v5", 2)])?;
    trial.end()
}
