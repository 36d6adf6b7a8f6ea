//! Starts etcd, kube-apiserver and kube-controller-manager.

use std::{
    path::PathBuf,
    process::{Child, Command},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow};
use bundle_model::digest::hex;
use serde_json::json;

use crate::{
    Cluster, Sandbox, Tools,
    etcd::{Etcd, Snapshot},
    pki::Identity,
    wait_for,
};

/// The user that the agent signs in as, and the only one whose requests are audited.
const AGENT_USER: &str = "agent";
pub(crate) const AUDIT_LOG: &str = "audit.jsonl";
/// There is no node, and no metric for an autoscaler to act on.
const CONTROLLERS: &str = "clusterrole-aggregation,daemonset,deployment,disruption,endpoint,endpointslice,garbagecollector,job,\
                           namespace,pvc-protection,replicaset,serviceaccount,statefulset,ttl-after-finished";

/// Some CRDs, and a new cluster that has them.
static SEED: OnceLock<(String, Snapshot)> = OnceLock::new();

/// It can be stopped and started again, on the same port and data.
pub(crate) struct ApiServer {
    command: Command,
    process: Option<Child>,
    pub etcd: Etcd,
}

impl ApiServer {
    pub fn start(&mut self, sandbox: &Sandbox, cluster: &Cluster) -> Result<()> {
        self.stop();
        self.process = Some(sandbox.spawn("kube-apiserver", &mut self.command)?);
        let logs = || format!("etcd:\n{}\nkube-apiserver:\n{}", sandbox.log("etcd"), sandbox.log("kube-apiserver"));
        wait_for("the API server", || cluster.text("/readyz")).map(drop).with_context(logs)
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            // It may have exited already.
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Returns the cluster as its administrator sees it, and a kubeconfig for the agent.
pub(crate) fn start(sandbox: &Arc<Sandbox>, definitions: &str) -> Result<(Cluster, PathBuf, ApiServer)> {
    let tools = Tools::get()?;
    let (etcd, port) = (Etcd::start(sandbox)?, sandbox.port()?);
    let seed = SEED.get().filter(|(seeded, _)| seeded == definitions);
    seed.iter().try_for_each(|(_, snapshot)| etcd.restore(snapshot))?;

    let identity = Identity::generate()?;
    sandbox.write("server.crt", identity.certificate.pem())?;
    sandbox.write("server.key", identity.key.serialize_pem())?;
    sandbox.write("server.pub", identity.key.public_key_pem())?;
    let authority = sandbox.write("authority.crt", identity.authority_pem)?;
    let mut tokens = Vec::new();
    let mut kubeconfig_for = |user: &str| {
        let mut token = [0; 16];
        getrandom::fill(&mut token).map_err(|error| anyhow!("{error}"))?;
        tokens.push(format!("{},{user},{user},system:masters\n", hex(token)));
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "throwaway",
            "clusters": [{"name": "throwaway", "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": authority}}],
            "users": [{"name": user, "user": {"token": hex(token)}}],
            "contexts": [{"name": "throwaway", "context": {"cluster": "throwaway", "user": user}}],
        });
        sandbox.write(&format!("{user}.kubeconfig"), config.to_string())
    };
    let (admin, agent) = (kubeconfig_for("admin")?, kubeconfig_for(AGENT_USER)?);
    sandbox.write("tokens.csv", tokens.concat())?;
    let audited = json!([{"level": "Metadata", "users": [AGENT_USER]}]);
    let policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": audited});
    sandbox.write("audit-policy.json", policy.to_string())?;

    let mut command = sandbox.command(tools.path("kube-apiserver")?);
    command.args([
        &format!("--etcd-servers={}", etcd.url),
        &format!("--secure-port={port}"),
        &format!("--audit-log-path={AUDIT_LOG}"),
        "--audit-policy-file=audit-policy.json",
        "--audit-log-maxsize=10000",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--runtime-config=resource.k8s.io/v1=false,certificates.k8s.io/v1=false",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=server.pub",
        "--service-account-signing-key-file=server.key",
        "--service-cluster-ip-range=10.96.0.0/16",
    ]);
    let (cluster, mut api_server) =
        (Cluster::connect(sandbox.clone(), admin)?, ApiServer { command, process: None, etcd });
    api_server.start(sandbox, &cluster)?;
    if seed.is_none() {
        cluster.kubectl_with("create --validate=false", definitions)?;
        cluster.await_definitions()?;
        let snapshot = api_server.etcd.snapshot()?;
        SEED.get_or_init(|| (definitions.into(), snapshot));
    }

    sandbox.daemon(
        "kube-controller-manager",
        sandbox.command(tools.path("kube-controller-manager")?).arg("--kubeconfig").arg(cluster.kubeconfig()).args([
            &format!("--controllers={CONTROLLERS}"),
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]),
    )?;
    Ok((cluster, agent, api_server))
}
