//! A control plane, a Git server and the agent, together.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Condvar, Mutex, PoisonError},
};

use anyhow::{Context, Result};

use crate::{
    Agent, AuditLog, Cluster, GitServer, Kubelet, Proxy, Run, Sandbox, Tools,
    control_plane::{self, ApiServer},
    sandbox::output,
};

/// Each takes half a gigabyte, however many cores the test runner sees.
const MAX_WORLDS: usize = 6;
static WORLDS: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

pub struct World {
    /// `None` while it is stopped.
    pub agent: Option<Agent>,
    pub git: GitServer,
    pub kubelet: Kubelet,
    cluster: Cluster,
    api_server: ApiServer,
    pub sandbox: Arc<Sandbox>,
    binary: PathBuf,
    /// Requests made with it are audited.
    pub agent_kubeconfig: PathBuf,
    _place: Place,
}

impl Deref for World {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl World {
    /// A cluster with the CRDs that `binary` prints. The agent is not started.
    pub fn without_agent(binary: &Path) -> Result<Self> {
        let tools = Tools::get()?;
        let place = Place::take();
        let sandbox = Arc::new(Sandbox::new()?);
        tools.link_into(&sandbox.folder().join("bin"))?;
        std::os::unix::fs::symlink(binary, sandbox.folder().join("bin/ballast"))?;
        let definitions = output(sandbox.command(binary).arg("crds"))?;
        let (cluster, agent_kubeconfig, api_server) = control_plane::start(&sandbox, &definitions)?;
        let (git, kubelet) = (GitServer::start(sandbox.clone(), "127.0.0.1")?, Kubelet::start(&cluster));
        Ok(Self {
            agent: None,
            git,
            kubelet,
            cluster,
            api_server,
            sandbox,
            binary: binary.into(),
            agent_kubeconfig,
            _place: place,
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
    pub fn stop_api_server(&mut self) {
        self.api_server.stop();
    }

    pub fn start_api_server(&mut self) -> Result<()> {
        self.api_server.start(&self.sandbox, &self.cluster)
    }

    /// Puts an object straight into etcd, so that it keeps the UID, generation, field managers and status that a create would reset.
    pub fn restore(&self, object: &serde_json::Value) -> Result<()> {
        self.api_server.etcd.put(object)
    }

    /// One more agent. It may have to wait for the lease.
    pub fn spawn_agent(&self, identity: &str, configure: impl FnOnce(&mut Command)) -> Result<Agent> {
        let mut command = self.sandbox.command(&self.binary);
        command.args(["run", "--identity", identity, "--kubeconfig"]).arg(&self.agent_kubeconfig);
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
        AuditLog::from_now(self.sandbox.folder().join(control_plane::AUDIT_LOG))
    }
}

impl Drop for World {
    /// The test runner shows this only for a test that failed.
    fn drop(&mut self) {
        if std::thread::current().name().is_some_and(|test| test.contains("::")) || std::thread::panicking() {
            eprintln!("--- the agent's log ---\n{}", self.sandbox.log("agent"));
        }
    }
}

struct Place;

impl Place {
    fn take() -> Self {
        let running = WORLDS.0.lock().unwrap_or_else(PoisonError::into_inner);
        *WORLDS.1.wait_while(running, |running| *running >= MAX_WORLDS).unwrap_or_else(PoisonError::into_inner) += 1;
        Self
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        *WORLDS.0.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        WORLDS.1.notify_one();
    }
}
