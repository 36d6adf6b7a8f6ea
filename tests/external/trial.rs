//! A workload of real pods behind a real gateway, under load.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use ballast_harness::{Cluster, Repo, Sandbox, wait_for};
use bundle_model::{api::Rollout, object::Lookup};
use serde_json::{Value, json};

use crate::load::{self, Load};

pub const BINARY: &str = env!("CARGO_BIN_EXE_ballast");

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
  hostnames: [HOST]
  rules: [{backendRefs: [{name: web, port: 80}]}]
";

pub struct Trial<'a> {
    /// Of its GitRepo, its namespace and its host.
    pub name: &'a str,
    pub sandbox: &'a Arc<Sandbox>,
    pub cluster: &'a Cluster,
    pub repo: Repo,
    pub busybox: &'a str,
    pub gateway: &'a str,
    pub load: Option<Load>,
}

impl Trial<'_> {
    /// Deploys v1, and starts the load.
    pub fn begin(&mut self, options: &str, more_objects: &str, replicas: i64) -> Result<()> {
        self.repo.write("network.yaml", NETWORK.replace("HOST", self.name) + more_objects)?;
        self.configure(options)?;
        let commit = self.push("v1", replicas)?;
        self.cluster.add_repo(self.name, &self.repo.url, json!({}))?;
        self.cluster.await_ready(self.name, &commit)?;
        self.send_load(&format!("Host: {}", self.name))
    }

    /// In place of any other load.
    pub fn send_load(&mut self, headers: &str) -> Result<()> {
        wait_for("the gateway", || load::get(self.gateway, headers))?;
        self.stop_load()?;
        self.load = Some(Load::start(self.gateway, headers));
        Ok(())
    }

    fn stop_load(&mut self) -> Result<()> {
        let Some(answers) = self.load.take().map(|load| load.answers()) else { return Ok(()) };
        ensure!(answers.iter().all(Result::is_ok), "{:?}", answers.iter().find(|it| it.is_err()));
        println!("{}: {} requests, none failed", self.name, answers.len());
        Ok(())
    }

    pub fn end(&mut self) -> Result<()> {
        self.stop_load()?;
        self.cluster.kubectl(&format!("delete gitrepo -n fleet-local {} --timeout=120s", self.name)).map(drop)
    }

    /// Writes fleet.yaml for the next push.
    pub fn configure(&self, options: &str) -> Result<()> {
        self.repo
            .write("fleet.yaml", format!("namespace: {}\ncorrectDrift: {{enabled: true}}\n{options}", self.name))
            .map(drop)
    }

    /// Each version serves its name from a ConfigMap of its own, which kustomize names by its hash.
    ///
    /// The pods keep serving for a moment after they are told to stop, as any behind a Service must. That is
    /// the time for Kubernetes and the gateway to drop their addresses. It hides no early scale-down, since the gateway
    /// sends nothing more to a pod once it knows that the pod is stopping.
    pub fn push(&self, version: &str, replicas: i64) -> Result<String> {
        self.push_with(version, replicas, &json!({"name": "page", "literals": [format!("index.html={version}")]}))
    }

    pub fn push_with(&self, version: &str, replicas: i64, generator: &Value) -> Result<String> {
        let kustomization = json!({"resources": ["web.json", "network.yaml"], "configMapGenerator": [generator]});
        let container = json!({
            "name": "web",
            "image": self.busybox,
            "command": ["sh", "-c", "httpd -p 8080 -h /page; trap exit TERM; sleep 9999 & wait"],
            "volumeMounts": [{"name": "page", "mountPath": "/page"}],
            "readinessProbe": {"httpGet": {"port": if version == "broken" { 9 } else { 8080 }}, "periodSeconds": 1, "timeoutSeconds": 5},
            "lifecycle": {"preStop": {"sleep": {"seconds": 10}}},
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

    pub fn command(&self, verb: &str) -> Result<()> {
        let mut command = self.sandbox.command(BINARY);
        let output = command
            .args(["rollout", verb, "web", "-n", self.name, "--kubeconfig"])
            .arg(self.cluster.kubeconfig())
            .output()?;
        ensure!(output.status.success(), "{output:?}");
        Ok(())
    }

    pub fn await_pause(&self) -> Result<()> {
        let phase = format!("get rollouts.ballast.dev web -n {} -o jsonpath={{.status.phase}}", self.name);
        wait_for("a pause", || (self.cluster.kubectl(&phase)? == "Paused").then_some(()).context("it is not paused"))
    }

    pub fn has_answered(&self, version: &str) -> bool {
        self.load.iter().flat_map(Load::answers).flatten().any(|answer| answer == version)
    }

    pub fn await_weight(&self, weight: i64) -> Result<()> {
        wait_for(&format!("weight {weight}"), || {
            let rollout: Rollout =
                self.cluster.get(&format!("/apis/ballast.dev/v1alpha1/namespaces/{}/rollouts/web", self.name))?;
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
    pub fn expect(&self, what: &str, weight: i64, pods: &[(&str, i64)]) -> Result<()> {
        wait_for(what, || {
            let sets: Value = self.cluster.get(&format!("/apis/apps/v1/namespaces/{}/replicasets", self.name))?;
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

    pub fn expect_answers(&self, what: &str, versions: &[&str]) -> Result<()> {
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

    pub fn evict_a_pod(&self, selector: &str) -> Result<()> {
        let path = format!("/api/v1/namespaces/{}/pods", self.name);
        let pods: Value = self.cluster.get(&format!("{path}?labelSelector={selector}"))?;
        let pod = pods.items("/items").iter().find(|pod| pod.text("/metadata/deletionTimestamp").is_empty());
        let name = pod.context("no pod")?.text("/metadata/name");
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        self.cluster.kubectl_with(&format!("create --raw {path}/{name}/eviction"), &eviction.to_string())?;
        self.cluster.await_absent(&format!("{path}/{name}"))
    }
}
