//! A cluster that has something of everything, for the demo and the tests of the web view.
//!
//! | Bundle | Is |
//! |---|---|
//! | `store-catalog`, `platform-metrics` | Ready |
//! | `store-orders` | Ready, and retains a claim |
//! | `store-search` | Drifted |
//! | `store-payments` | Not ready, since its container crashes |
//! | `store-checkout` | A canary that is paused, after an analysis |
//! | `platform-gateway` | Refused by the API server |

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, routing::get};
use bundle_model::{
    api::{BundleState, Rollout},
    object::Lookup,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{Node, Repo, World, wait_for};

/// What the stand-in for a metrics server answers, in turn.
const ERROR_RATES: [&str; 6] = ["0.004", "0.007", "0.012", "0.009", "0.006", "0.005"];

const CANARY: &str = "\
defaultNamespace: store
canary:
  - deployment: checkout
    stableService: checkout
    trafficRouting: {nginx: {stableIngress: checkout}}
    drainSeconds: 1
    steps:
      - setWeight: 20
      - analysis: {templates: [{templateName: error-rate}]}
      - setWeight: 40
      - pause: {}
      - setWeight: 80
      - pause: {}
";

const INGRESS_AND_ANALYSIS: &str = "\
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: checkout}
spec:
  rules:
    - http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: checkout, port: {number: 80}}}}]
---
apiVersion: ballast.dev/v1alpha1
kind: AnalysisTemplate
metadata: {name: error-rate}
spec:
  metrics:
    - name: errors
      interval: 1s
      count: 6
      successCondition: result < 0.02
      provider: {web: {url: 'http://METRICS/'}}
";

const CLAIM: &str = "\
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: orders-archive}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

const CRASH: [&str; 3] =
    ["payments 2.4.0 is starting", "reading the configuration from the environment", "fatal: GATEWAY_URL is not set"];

pub struct Showcase<'a> {
    pub store: Repo,
    pub platform: Repo,
    pub node: Node<'a>,
    /// The pod of `payments`.
    pub crashing_pod: String,
}

impl<'a> Showcase<'a> {
    /// The agent must have this flag.
    pub const AGENT_FLAG: &'static str = "--analysis-host=127.0.0.1";

    pub fn build(world: &'a World) -> Result<Self> {
        let (store, platform) = (world.git.create("store")?, world.git.create("platform")?);
        for (name, image, replicas) in
            [("catalog", "1.8.2", 3), ("orders", "3.1.0", 2), ("search", "0.9.4", 2), ("checkout", "5.0.1", 5)]
        {
            store.write(&format!("{name}/app.yaml"), Self::workload(name, image, replicas))?;
            store.write(&format!("{name}/fleet.yaml"), "defaultNamespace: store\n")?;
        }
        store.write("checkout/fleet.yaml", CANARY)?.write("orders/claim.yaml", CLAIM)?;
        store.write("checkout/canary.yaml", INGRESS_AND_ANALYSIS.replace("METRICS", &serve_metrics(world)?))?;
        platform
            .write("metrics/fleet.yaml", "defaultNamespace: platform\n")?
            .write("metrics/app.yaml", Self::workload("metrics", "2.2.0", 1))?;
        let firsts =
            [store.push_by("Store team", "Deploy the store")?, platform.push_by("Platform team", "Collect metrics")?];
        for (name, repo) in [("store", &store), ("platform", &platform)] {
            world.add_repo(name, &repo.url, json!({}))?;
            world.merge_patch(
                &crate::Cluster::fleet_path("gitrepos", name),
                &json!({"metadata": {"labels": {"team": name}}}),
            )?;
        }
        // There is no provisioner.
        let claim = "/api/v1/namespaces/store/persistentvolumeclaims/orders-archive/status";
        wait_for("the claim", || world.merge_patch(claim, &json!({"status": {"phase": "Bound"}})))?;
        world.await_ready("store", &firsts[0])?;
        world.await_ready("platform", &firsts[1])?;

        world.kubelet.hold("payments:2.4.0");
        let node = Node::start_in(world, "store")?;
        let on_the_node = format!("    spec:\n      nodeName: {}\n", Node::NAME);
        store.write("payments/fleet.yaml", "defaultNamespace: store\n")?;
        store
            .write("payments/app.yaml", Self::workload("payments", "2.4.0", 1).replace("    spec:\n", &on_the_node))?;
        store.write("checkout/app.yaml", Self::workload("checkout", "5.1.0", 5))?.remove("orders/claim.yaml")?;
        store.push_by("Store team", "Take payments at the checkout, and drop the archive")?;
        platform.write("gateway/fleet.yaml", "defaultNamespace: platform\n")?;
        platform.write("gateway/app.yaml", Self::workload("gateway", "1.0.0", 2).replace("port: 80", "port: 80443"))?;
        platform.push_by("Platform team", "Add the gateway")?;

        let crashing_pod = wait_for("the pod of payments", || {
            let pods: Value = world.get("/api/v1/namespaces/store/pods?labelSelector=app%3Dpayments")?;
            Ok(pods.items("/items").first().context("there is none")?.text("/metadata/name").to_owned())
        })?;
        for _ in 0..3 {
            node.run(&crashing_pod, "payments", &CRASH)?.exit(&crashing_pod, "payments", 1, "Error")?;
        }
        world.kubectl("set image deployment/search search=search:debug -n store")?;
        world.await_state("store-search", BundleState::Modified)?;
        world.await_state("platform-gateway", BundleState::ErrApplied)?;
        Self::await_canary(world, "step 4/6, weight 40; paused until promoted")?;
        Ok(Self { store, platform, node, crashing_pod })
    }

    pub fn await_canary(world: &World, message: &str) -> Result<()> {
        wait_for("the canary", || {
            let status = world
                .get::<Rollout>("/apis/ballast.dev/v1alpha1/namespaces/store/rollouts/checkout")?
                .status
                .unwrap_or_default();
            ensure!(status.message == message, "it says {:?}", status.message);
            Ok(())
        })
    }

    /// A Deployment and its Service.
    pub fn workload(name: &str, version: &str, replicas: u32) -> String {
        format!(
            "\
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}}}
spec:
  replicas: {replicas}
  selector:
    matchLabels: {{app: {name}}}
  template:
    metadata:
      labels: {{app: {name}}}
    spec:
      containers:
        - {{name: {name}, image: '{name}:{version}'}}
---
apiVersion: v1
kind: Service
metadata: {{name: {name}}}
spec:
  selector: {{app: {name}}}
  ports: [{{port: 80}}]
"
        )
    }
}

/// Returns its address.
fn serve_metrics(world: &World) -> Result<String> {
    let (listener, asked) = (world.runtime.block_on(TcpListener::bind("127.0.0.1:0"))?, Arc::new(AtomicUsize::new(0)));
    let address = listener.local_addr()?.to_string();
    let answer = async move || ERROR_RATES[asked.fetch_add(1, Ordering::Relaxed) % ERROR_RATES.len()];
    world.runtime.spawn(axum::serve(listener, Router::new().route("/", get(answer))).into_future());
    Ok(address)
}
