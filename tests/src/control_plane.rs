//! Starts etcd, kube-apiserver and kube-controller-manager.

use std::{
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow};
use bundle_model::digest::hex;
use serde_json::json;

use crate::{
    AuditLog, Cluster, Sandbox, Tools,
    etcd::{Etcd, Snapshot},
    pki::Identity,
    sandbox::output,
    wait_for,
};

pub(crate) const ADMIN_USER: &str = "admin";
/// The user that the agent signs in as. Only its requests are audited, and those of the chart's web view.
pub(crate) const AGENT_USER: &str = "agent";
const AUDIT_LOG: &str = "audit.jsonl";
/// There is no node, and no metric for an autoscaler to act on.
const CONTROLLERS: &str = "clusterrole-aggregation,daemonset,deployment,disruption,endpoint,endpointslice,garbagecollector,job,\
                           namespace,pvc-protection,replicaset,serviceaccount,statefulset,ttl-after-finished";

/// Some CRDs, and a new cluster that has them. An API server that finds its roles and CRDs in place starts sooner.
static SEED: OnceLock<(String, Snapshot)> = OnceLock::new();

/// etcd and an API server. They have their own sandbox, so that they can outlive a test.
pub(crate) struct ControlPlane {
    pub etcd: Etcd,
    /// The cluster as its administrator sees it.
    pub cluster: Cluster,
    command: Command,
    api_server: Option<Child>,
    sandbox: Arc<Sandbox>,
}

impl ControlPlane {
    /// Starts a cluster with the CRDs that `binary` prints. `flags` are added to the API server's.
    pub fn start(binary: &Path, sandbox: Sandbox, flags: &[String]) -> Result<Self> {
        let sandbox = Arc::new(sandbox);
        let definitions = output(sandbox.command(binary).arg("crds"))?;
        let (etcd, port) = (Etcd::start(&sandbox)?, sandbox.port()?);
        let seed = SEED.get().filter(|(seeded, _)| *seeded == definitions);
        seed.iter().try_for_each(|(_, snapshot)| etcd.restore(snapshot))?;

        let cluster = Cluster::connect(sandbox.clone(), write_credentials(&sandbox, port)?)?;
        let mut command = api_server_command(&sandbox, &etcd, port)?;
        command.args(flags);
        let mut plane = Self { etcd, cluster, command, api_server: None, sandbox };
        plane.start_api_server()?;
        if seed.is_none() {
            plane.cluster.kubectl_with("create --validate=false", &definitions)?;
            plane.cluster.await_definitions()?;
            let snapshot = plane.etcd.snapshot()?;
            SEED.get_or_init(|| (definitions, snapshot));
        }
        Ok(plane)
    }

    /// Starts the API server, or restarts it on the same port and data.
    pub fn start_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        let sandbox = &self.sandbox;
        self.api_server = Some(sandbox.spawn("kube-apiserver", &mut self.command)?);
        let logs = || format!("etcd:\n{}\nkube-apiserver:\n{}", sandbox.log("etcd"), sandbox.log("kube-apiserver"));
        wait_for("the API server", || self.cluster.text("/readyz")).map(drop).with_context(logs)
    }

    pub fn stop_api_server(&mut self) {
        if let Some(mut process) = self.api_server.take() {
            // It may have exited already.
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Copies a user's kubeconfig into another sandbox, where it may be edited.
    pub fn copy_kubeconfig(&self, user: &str, sandbox: &Sandbox) -> Result<PathBuf> {
        let name = format!("{user}.kubeconfig");
        sandbox.write(&name, std::fs::read(self.sandbox.folder().join(&name))?)
    }

    /// The agent's requests from now on.
    pub fn audit(&self) -> Result<AuditLog> {
        AuditLog::from_now(self.sandbox.folder().join(AUDIT_LOG))
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.stop_api_server();
    }
}

/// Runs kube-controller-manager for as long as the sandbox.
pub(crate) fn start_controllers(sandbox: &Sandbox, cluster: &Cluster) -> Result<()> {
    sandbox.daemon(
        "kube-controller-manager",
        cluster.command("kube-controller-manager")?.arg("--kubeconfig").arg(cluster.kubeconfig()).args([
            &format!("--controllers={CONTROLLERS}"),
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]),
    )
}

/// Writes the server's certificate, and a token and a kubeconfig for each user. Returns the administrator's kubeconfig.
fn write_credentials(sandbox: &Sandbox, port: u16) -> Result<PathBuf> {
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
    let admin = kubeconfig_for(ADMIN_USER)?;
    kubeconfig_for(AGENT_USER)?;
    sandbox.write("tokens.csv", tokens.concat())?;
    Ok(admin)
}

fn api_server_command(sandbox: &Sandbox, etcd: &Etcd, port: u16) -> Result<Command> {
    let audited =
        json!([{"level": "Metadata", "users": [AGENT_USER, "system:serviceaccount:ballast-system:ballast-ui"]}]);
    let policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": audited});
    sandbox.write("audit-policy.json", policy.to_string())?;

    let mut command = sandbox.command(Tools::get()?.path("kube-apiserver")?);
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
        // As on hosted clusters, a token may last less long than was asked.
        "--service-account-max-token-expiration=12h",
        "--service-cluster-ip-range=10.96.0.0/16",
    ]);
    Ok(command)
}
