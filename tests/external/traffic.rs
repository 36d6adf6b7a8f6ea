//! Real pods behind a real gateway, under load, through everything that can befall a canary.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use ballast_harness::{Agent, Cluster, GitServer, Repo, Sandbox, wait_for};
use bundle_model::{api::Rollout, object::Lookup};
use serde_json::{Value, json};

use crate::load::{self, Load};

/// A disposable cluster; a busybox image loaded in it; and the address of its Gateway `default/edge`.
pub const VARIABLES: [&str; 3] = ["BALLAST_TEST_KUBECONFIG", "BALLAST_TEST_BUSYBOX", "BALLAST_TEST_GATEWAY"];
const BINARY: &str = env!("CARGO_BIN_EXE_ballast");

const FLEET_YAML: &str = "
namespace: traffic
correctDrift: {enabled: true}
canary:
  - deployment: web
    stableService: web
    trafficRouting: {gatewayAPI: {httpRoute: web}}
    dynamicStableScale: true
    drainSeconds: 3
    steps: [{setWeight: 25}, {pause: {}}, {setWeight: 75}, {pause: {}}]
";

const NETWORK: &str = "
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: edge, namespace: default}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
";

struct Trial {
    sandbox: Arc<Sandbox>,
    cluster: Cluster,
    repo: Repo,
    busybox: String,
    load: Option<Load>,
}

pub fn no_request_fails([kubeconfig, busybox, gateway]: [String; 3]) -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let cluster = Cluster::connect(sandbox.clone(), std::path::absolute(PathBuf::from(kubeconfig))?)?;
    cluster.kubectl(concat!("apply -k ", env!("CARGO_MANIFEST_DIR"), "/../deploy/crds"))?;
    let repo = GitServer::start(sandbox.clone(), "127.0.0.1")?.create("traffic")?;
    let mut trial = Trial { sandbox, cluster, repo, busybox, load: None };
    trial.run(&gateway).with_context(|| trial.sandbox.log("agent"))
}

impl Trial {
    fn run(&mut self, gateway: &str) -> Result<()> {
        let agent = self.start_agent()?;
        self.repo.write("fleet.yaml", FLEET_YAML)?.write("network.yaml", NETWORK)?;
        let commit = self.push("v1", 4)?;
        self.cluster.add_repo("traffic", &self.repo.url, json!({}))?;
        self.cluster.await_ready("traffic", &commit)?;
        wait_for("the gateway", || load::get(gateway))?;
        self.load = Some(Load::start(gateway));

        let commit = self.push("v2", 4)?;
        self.expect("a canary", 25, &[("v1", 3), ("v2", 1)])?;
        self.command("promote")?;
        self.expect("its second step", 75, &[("v1", 1), ("v2", 3)])?;
        self.command("promote")?;
        self.expect("its promotion", 0, &[("v2", 4)])?;
        self.cluster.await_ready("traffic", &commit)?;

        // Stable has one pod left, and its new ones need the ConfigMap that has left Git.
        self.advance_to_75("v2a")?;
        self.command("abort")?;
        self.expect("an abort after a change of hashed configuration", 0, &[("v2", 4)])?;

        self.advance_to_75("v3")?;
        self.push("v4", 4)?;
        self.expect("a third revision at 75%", 25, &[("v2", 3), ("v4", 1)])?;
        self.push("broken", 4)?;
        self.expect("a revision that never becomes ready", 0, &[("broken", 1), ("v2", 4)])?;

        self.advance_to_75("v5")?;
        self.push("v2", 4)?;
        self.expect("a revert", 0, &[("v2", 4)])?;

        self.advance_to_75("v7")?;
        self.push("v7", 8)?;
        self.expect("a scale-up", 75, &[("v2", 2), ("v7", 6)])?;
        self.evict_a_pod_of_each_side()?;
        self.expect("evictions", 75, &[("v2", 2), ("v7", 6)])?;

        self.command("promote")?;
        self.await_weight(100)?;
        drop(agent);
        let mut agent = self.start_agent()?;
        self.expect("the agent being killed in mid-step", 0, &[("v7", 8)])?;

        self.repo.write("fleet.yaml", "{namespace: traffic, correctDrift: {enabled: true}}")?;
        self.cluster.await_ready("traffic", &self.push("v8", 4)?)?;
        self.expect_answers("handing back to a Deployment", &["v8"])?;
        self.repo.write("fleet.yaml", FLEET_YAML)?;
        self.cluster.await_ready("traffic", &self.push("v9", 4)?)?;
        self.expect("taking over from a Deployment", 0, &[("v9", 4)])?;

        println!("{} requests, none failed", self.load.take().map_or(0, |load| load.answers().len()));
        self.cluster.kubectl("delete gitrepo -n fleet-local traffic --timeout=120s")?;
        agent.terminate().map(drop)
    }

    /// Not as a pod, so that it can be killed outright.
    fn start_agent(&self) -> Result<Agent> {
        let mut command = self.sandbox.command(BINARY);
        command.args(["run", "--identity=traffic", "--kubeconfig"]).arg(self.cluster.kubeconfig());
        let agent = Agent::spawn(self.sandbox.clone(), "agent", &mut command)?;
        agent.await_log("running").map(|_| agent)
    }

    /// Each version serves its name from a ConfigMap of its own, which kustomize names by its hash.
    ///
    /// The pods keep serving for a moment after they are told to stop, as any behind a Service must.
    fn push(&self, version: &str, replicas: i64) -> Result<String> {
        let generator = json!({"name": "page", "literals": [format!("index.html={version}")]});
        let kustomization = json!({"resources": ["web.json", "network.yaml"], "configMapGenerator": [generator]});
        let container = json!({
            "name": "web",
            "image": self.busybox,
            "command": ["sh", "-c", "httpd -p 8080 -h /page; trap exit TERM; sleep 9999 & wait"],
            "volumeMounts": [{"name": "page", "mountPath": "/page"}],
            "readinessProbe": {"httpGet": {"port": if version == "broken" { 9 } else { 8080 }}, "periodSeconds": 1, "timeoutSeconds": 5},
            "lifecycle": {"preStop": {"sleep": {"seconds": 4}}},
        });
        let pod = json!({
            "metadata": {"labels": {"app": "web", "version": version}},
            "spec": {"containers": [container], "volumes": [{"name": "page", "configMap": {"name": "page"}}]},
        });
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": pod});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
        self.repo
            .write("kustomization.yaml", kustomization.to_string())?
            .write("web.json", deployment.to_string())?
            .push()
    }

    fn command(&self, verb: &str) -> Result<()> {
        let mut command = self.sandbox.command(BINARY);
        let output = command
            .args(["rollout", verb, "web", "-n", "traffic", "--kubeconfig"])
            .arg(self.cluster.kubeconfig())
            .output()?;
        ensure!(output.status.success(), "{output:?}");
        Ok(())
    }

    fn advance_to_75(&self, version: &str) -> Result<()> {
        self.push(version, 4)?;
        self.expect(version, 25, &[("v2", 3), (version, 1)])?;
        self.command("promote")?;
        self.expect(version, 75, &[("v2", 1), (version, 3)])
    }

    fn await_weight(&self, weight: i64) -> Result<()> {
        wait_for(&format!("weight {weight}"), || {
            let rollout: Rollout = self.cluster.get("/apis/ballast.dev/v1alpha1/namespaces/traffic/rollouts/web")?;
            let status = rollout.status.context("no status")?;
            let is_paused = weight % 100 == 0 || status.controller_pause;
            ensure!(
                is_paused && status.canary.weights.is_some_and(|weights| weights.canary.load.weight == weight),
                "{}",
                status.message
            );
            Ok(())
        })
    }

    /// Waits for a weight and for exactly these pods, and then for the gateway to agree.
    fn expect(&self, what: &str, weight: i64, pods: &[(&str, i64)]) -> Result<()> {
        wait_for(what, || {
            let sets: Value = self.cluster.get("/apis/apps/v1/namespaces/traffic/replicasets")?;
            let sets: Vec<&Value> = sets.items("/items").iter().filter(|set| set["spec"]["replicas"] != 0).collect();
            let found: BTreeSet<_> = sets
                .iter()
                .map(|set| (set.label("version").unwrap_or_default(), set.integer("/spec/replicas").unwrap_or(0)))
                .collect();
            let is_up = |set: &&Value| {
                set.label("version") == Some("broken") || set["status"]["availableReplicas"] == set["spec"]["replicas"]
            };
            ensure!(found.iter().eq(pods) && sets.iter().all(is_up), "the pods are {found:?}");
            Ok(())
        })?;
        self.await_weight(weight)?;
        self.expect_answers(
            what,
            &pods.iter().map(|(version, _)| *version).filter(|version| *version != "broken").collect::<Vec<_>>(),
        )
    }

    fn expect_answers(&self, what: &str, versions: &[&str]) -> Result<()> {
        let load = self.load.as_ref().context("no load")?;
        let before = load.answers().len();
        wait_for(&format!("answers from {versions:?} alone"), || {
            let answers = load.answers();
            let last: BTreeSet<&str> = answers.iter().rev().take(100).flatten().map(String::as_str).collect();
            ensure!(answers.len() > before + 100 && last.iter().eq(versions), "they come from {last:?}");
            Ok(())
        })?;
        let failures: Vec<String> = load.answers().into_iter().filter_map(Result::err).collect();
        ensure!(failures.is_empty(), "{} requests failed during {what}: {:?}", failures.len(), failures.first());
        Ok(())
    }

    fn evict_a_pod_of_each_side(&self) -> Result<()> {
        for version in ["v2", "v7"] {
            let path = "/api/v1/namespaces/traffic/pods";
            let pods: Value = self.cluster.get(&format!("{path}?labelSelector=version={version}"))?;
            let pod = pods
                .items("/items")
                .iter()
                .find(|pod| pod.text("/metadata/deletionTimestamp").is_empty())
                .context("no pod")?;
            let name = pod.text("/metadata/name");
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
            self.cluster.kubectl_with(&format!("create --raw {path}/{name}/eviction"), &eviction.to_string())?;
            self.cluster.await_absent(&format!("{path}/{name}"))?;
        }
        Ok(())
    }
}
