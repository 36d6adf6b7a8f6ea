//! The agent as a pod, installed by `ballast install`, on a cluster that runs real pods.

use std::sync::Arc;

use anyhow::{Result, ensure};
use ballast_harness::{Cluster, GitServer, Repo, Run, Sandbox, wait_for};
use bundle_model::object::merge;
use serde_json::{Value, json};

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

    explain_failures(&repo, &busybox, &ballast)?;
    cluster.await_ready("shop", &repo.remove("broken")?.remove("hooked")?.push()?).map_err(logs)?;

    ballast("uninstall")?;
    await_greeting("second")?;
    ballast(&format!("install --image {image}"))?;
    // Until the agent is back at work, the GitRepo has no finalizer.
    ballast("sync shop --wait")?;
    cluster.kubectl("delete gitrepo -n fleet-local shop --timeout=120s").map_err(logs)?;
    ensure!(cluster.kubectl("get deployments -n shop -o name")?.is_empty());
    ballast("uninstall").map(drop)
}

/// `status` and `logs` show what a real kubelet reports of a crash, a missing volume, a failing probe and a failed hook.
fn explain_failures(repo: &Repo, busybox: &str, ballast: &dyn Fn(&str) -> Result<Run>) -> Result<()> {
    let pod = |script: &str, container: Value, spec: Value| {
        let mut main = json!({"name": "main", "image": busybox, "command": ["sh", "-c", script]});
        merge(&mut main, &container);
        let mut all = json!({"terminationGracePeriodSeconds": 1, "containers": [main]});
        merge(&mut all, &spec);
        all
    };
    let mount = json!({"volumeMounts": [{"name": "tls", "mountPath": "/tls"}]});
    for (name, spec) in [
        ("crash", pod("echo cannot reach the database; exit 3", json!({}), json!({}))),
        ("mount", pod("sleep 999", mount, json!({"volumes": [{"name": "tls", "secret": {"secretName": "absent"}}]}))),
        (
            "probe",
            pod("sleep 999", json!({"readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1}}), json!({})),
        ),
    ] {
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": spec}});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec});
        repo.write(&format!("broken/{name}.yaml"), deployment.to_string())?;
    }
    let spec = pod("echo the column exists; exit 1", json!({}), json!({"restartPolicy": "Never"}));
    let hook = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"backoffLimit": 0, "template": {"spec": spec}},
        "metadata": {"name": "migrate", "annotations": {"helm.sh/hook": "pre-install"}}});
    repo.write("hooked/hook.yaml", hook.to_string())?.write("hooked/fleet.yaml", "namespace: shop")?;
    repo.write("broken/fleet.yaml", "namespace: shop")?.push()?;
    let causes = [
        "container main exited with 3",
        "> cannot reach the database",
        "FailedMount",
        "secret \"absent\" not found",
        "Readiness probe failed",
        "Job shop/migrate  Failed  hook",
        "> the column exists",
    ];
    wait_for("every cause", || ballast("status")?.expect(0, &causes))?;
    wait_for("the crash's log", || {
        ballast("logs shop-broken --tail 1")?.expect(0, &["/main] cannot reach the database"])
    })?;
    ballast("logs shop-hooked")?.expect(0, &["/main] the column exists"]).map(drop)
}
