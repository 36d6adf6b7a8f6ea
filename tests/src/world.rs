//! A control plane, a Git server and the agent, together.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};

use crate::{
    Agent, AuditLog, Cluster, GitServer, Kubelet, Proxy, Run, Sandbox, Tools,
    control_plane::{ADMIN_USER, AGENT_USER, ControlPlane, start_controllers},
    pool::{Loan, Permit},
    sandbox::output,
};

pub struct World {
    /// `None` while it is stopped.
    pub agent: Option<Agent>,
    pub git: GitServer,
    pub kubelet: Kubelet,
    cluster: Cluster,
    pub sandbox: Arc<Sandbox>,
    binary: PathBuf,
    /// Requests made with it are audited.
    pub agent_kubeconfig: PathBuf,
    /// The `--lease-duration` of the agents that start from now on, if not the default.
    pub lease_duration: Option<Duration>,
    /// Last, so that the clients above have ended when the control plane is returned.
    loan: Loan,
}

impl Deref for World {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl World {
    /// A new cluster with the CRDs that `binary` prints. The agent is not started.
    pub fn without_agent(binary: &Path) -> Result<Self> {
        Self::with_api_server_flags(binary, &[])
    }

    /// As [`Self::without_agent`], with more flags for the API server.
    pub fn with_api_server_flags(binary: &Path, flags: &[String]) -> Result<Self> {
        let [permit] = Permit::take();
        Self::on(Loan::unpooled(binary, flags, permit)?, binary, Sandbox::new()?)
    }

    /// As [`Self::without_agent`], but etcd and the API server may have served an earlier test, whose changes are undone.
    /// A test that needs several clusters must ask for them in one call.
    pub fn pooled<const N: usize>(binary: &Path) -> Result<[Self; N]> {
        let worlds = Permit::take::<N>()
            .into_iter()
            .map(|permit| Self::on(Loan::pooled(binary, permit)?, binary, Sandbox::single_threaded()?));
        worlds.collect::<Result<Vec<_>>>()?.try_into().map_err(|_| anyhow!("there is not one world for each permit"))
    }

    fn on(loan: Loan, binary: &Path, sandbox: Sandbox) -> Result<Self> {
        let sandbox = Arc::new(sandbox);
        Tools::get()?.link_into(&sandbox.folder().join("bin"))?;
        std::os::unix::fs::symlink(binary, sandbox.folder().join("bin/ballast"))?;
        let agent_kubeconfig = loan.plane()?.copy_kubeconfig(AGENT_USER, &sandbox)?;
        let cluster = Cluster::connect(sandbox.clone(), loan.plane()?.copy_kubeconfig(ADMIN_USER, &sandbox)?)?;
        start_controllers(&sandbox, &cluster)?;
        Ok(Self {
            agent: None,
            git: GitServer::start(sandbox.clone(), "127.0.0.1")?,
            kubelet: Kubelet::start(&cluster),
            cluster,
            sandbox,
            binary: binary.into(),
            agent_kubeconfig,
            lease_duration: None,
            loan,
        })
    }

    pub fn new(binary: &Path) -> Result<Self> {
        let mut world = Self::without_agent(binary)?;
        world.start_agent(|_| {})?;
        Ok(world)
    }

    /// Kills the agent if it runs, and starts it again as a restarted container would: under the same identity.
    pub fn start_agent(&mut self, configure: impl FnOnce(&mut Command)) -> Result<()> {
        self.agent = None;
        self.agent = Some(self.spawn_agent("agent", configure)?);
        self.agent.iter().try_for_each(|agent| agent.await_log("running").map(drop))
    }

    /// Agents that start from now on go through this proxy.
    pub fn interpose(&mut self) -> Result<Proxy> {
        let proxy = Proxy::start(&self.sandbox, &self.cluster, &self.agent_kubeconfig)?;
        self.agent_kubeconfig.clone_from(&proxy.kubeconfig);
        Ok(proxy)
    }

    /// Kills the API server. Its data stays.
    pub fn stop_api_server(&mut self) -> Result<()> {
        self.loan.plane_to_disturb().map(ControlPlane::stop_api_server)
    }

    pub fn start_api_server(&mut self) -> Result<()> {
        self.loan.plane_to_disturb()?.start_api_server()
    }

    /// Puts an object straight into etcd, so that it keeps the UID, generation, field managers and status that a create would reset.
    pub fn restore(&self, object: &serde_json::Value) -> Result<()> {
        self.loan.plane()?.etcd.put(object)
    }

    /// One more agent. It may have to wait for the lease.
    pub fn spawn_agent(&self, identity: &str, configure: impl FnOnce(&mut Command)) -> Result<Agent> {
        let mut command = self.sandbox.command(&self.binary);
        command.args(["run", "--identity", identity, "--kubeconfig"]).arg(&self.agent_kubeconfig);
        command.args(self.lease_duration.map(|duration| format!("--lease-duration={}s", duration.as_secs())));
        command.env("PATH", self.programs());
        configure(&mut command);
        Agent::spawn(self.sandbox.clone(), identity, &mut command)
    }

    pub fn running_agent(&self) -> Result<&Agent> {
        self.agent.as_ref().context("the agent is stopped")
    }

    /// The binary's command line, as the administrator. The line is split at spaces.
    pub fn ballast(&self, line: &str) -> Result<String> {
        output(&mut self.cli_command(line))
    }

    /// The same, whatever its exit code.
    pub fn cli(&self, line: &str) -> Result<Run> {
        Run::of(&mut self.cli_command(line))
    }

    pub fn cli_command(&self, line: &str) -> Command {
        let mut command = self.sandbox.command(&self.binary);
        command.args(line.split_whitespace()).env("KUBECONFIG", self.kubeconfig()).env("PATH", self.programs());
        command
    }

    /// Packs a chart into the repository that every [`crate::WebServer`] has, and returns the archive. Its one
    /// ConfigMap is named after the release and the chart, and holds the version.
    pub fn publish_chart(&self, name: &str, version: &str) -> Result<PathBuf> {
        let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}-{{ .Chart.Name }}'}, \
                        data: {value: '{{ .Chart.Version }}'}}";
        self.sandbox.write("unpacked/Chart.yaml", format!("{{apiVersion: v2, name: {name}, version: {version}}}"))?;
        self.sandbox.write("unpacked/templates/cm.yaml", template)?;
        self.run("helm", "package unpacked --destination files")?;
        self.run("helm", "repo index files")?;
        Ok(self.sandbox.folder().join(format!("files/{name}-{version}.tgz")))
    }

    /// A folder with links to the pinned programs.
    pub fn programs(&self) -> PathBuf {
        self.sandbox.folder().join("bin")
    }

    /// The agent's requests from now on.
    pub fn audit(&self) -> Result<AuditLog> {
        self.loan.plane()?.audit()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.sandbox.kill_processes();
        // The test runner shows this only for a test that failed.
        if std::thread::current().name().is_some_and(|test| test.contains("::")) || std::thread::panicking() {
            eprintln!("--- the agent's log ---\n{}", self.sandbox.log("agent"));
        }
    }
}
