//! The agent as a pod, installed by `ballast install`, on a cluster that runs real pods.

use std::sync::Arc;

use anyhow::{Result, ensure};
use ballast_harness::{Cluster, GitServer, Run, Sandbox, wait_for};
use serde_json::json;

/// A disposable cluster; the agent's image and a busybox image, both loaded in it; and the address at
/// which its pods reach this machine.
pub const VARIABLES: [&str; 4] =
    ["BALLAST_TEST_KUBECONFIG", "BALLAST_TEST_IMAGE", "BALLAST_TEST_BUSYBOX", "BALLAST_TEST_HOST"];

const TEMPLATE: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: {{ .Values.image }}
          command: [sh, -c, "echo {{ .Values.greeting }} > /tmp/index.html; exec httpd -f -p 8080 -h /tmp"]
          readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1}
"#;

pub fn push_to_pods([kubeconfig, image, busybox, host]: [String; 4]) -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let cluster = Cluster::connect(sandbox.clone(), std::path::absolute(kubeconfig)?)?;
    let ballast = |line: &str| {
        let mut command = sandbox.command(env!("CARGO_BIN_EXE_ballast"));
        Run::of(command.args(line.split(' ')).env("KUBECONFIG", cluster.kubeconfig()))?.expect(0, &[])
    };
    ballast(&format!("install --image {image}"))?;

    let repo = GitServer::start(sandbox.clone(), &host)?.create("shop")?;
    let options = |greeting| {
        json!({"defaultNamespace": "shop", "helm": {"values": {"image": busybox, "greeting": greeting}}}).to_string()
    };
    repo.write("web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")?
        .write("web/templates/web.yaml", TEMPLATE)?;
    repo.write("settings/kustomization.yaml", "configMapGenerator: [{name: settings, literals: [a=b]}]")?;
    let commit =
        repo.write("web/fleet.yaml", options("first"))?.write("settings/fleet.yaml", "namespace: shop")?.push()?;
    let await_greeting = |greeting: &str| {
        wait_for(&format!("a pod to say {greeting}"), || {
            let said = cluster.kubectl("exec -n shop deployment/web -- wget -qO- 127.0.0.1:8080")?;
            ensure!(said == greeting, "it says {said}");
            Ok(())
        })
    };
    let logs = |error: anyhow::Error| {
        error.context(cluster.kubectl("logs -n ballast-system deployment/ballast").unwrap_or_default())
    };
    ballast(&format!("add {} --interval 1s", repo.url)).map_err(logs)?;
    ensure!(cluster.await_ready("shop", &commit).map_err(logs)?.summary.ready == 2);
    ensure!(cluster.kubectl("get deployment -n shop web -o jsonpath={.status.availableReplicas}")? == "2");
    await_greeting("first")?;

    // The new pod must be ready while the old one still leads.
    cluster.kubectl("rollout restart -n ballast-system deployment/ballast")?;
    cluster.kubectl("rollout status -n ballast-system deployment/ballast --timeout=120s")?;
    cluster.await_ready("shop", &repo.write("web/fleet.yaml", options("second"))?.push()?).map_err(logs)?;
    await_greeting("second")?;

    ballast("uninstall")?;
    await_greeting("second")?;
    ballast(&format!("install --image {image}"))?;
    // Until the agent is back at work, the GitRepo has no finalizer.
    ballast("sync shop --wait")?;
    cluster.kubectl("delete gitrepo -n fleet-local shop --timeout=120s").map_err(logs)?;
    ensure!(cluster.kubectl("get deployments -n shop -o name")?.is_empty());
    ballast("uninstall").map(drop)
}
