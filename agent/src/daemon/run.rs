//! `ballast run`.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    num::NonZeroU8,
    path::PathBuf,
    time::Duration,
};

use bundle_model::{analysis::HostPattern, explain::Term, hub::Identity, names};
use clap::{Args, ValueEnum};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::info;
use tracing_subscriber::EnvFilter;

use super::{
    election::{Election, SecondAgent},
    roles::{Role, Watched},
};
use crate::{
    flags::{address, dns_label, duration, label},
    runtime::{
        client::{ApiError, Kube},
        leadership::Leadership,
        process::Bounds,
        scratch,
    },
    server::{Webhooks, probes::Probes},
};

#[derive(Args)]
pub struct Arguments {
    /// What this agent does
    #[arg(long, default_value = "standalone")]
    pub(super) role: Role,
    /// For the downstream role: the kubeconfig that `ballast cluster add` made
    #[arg(long, value_name = "FILE", required_if_eq("role", "downstream"))]
    pub(super) hub_kubeconfig: Option<PathBuf>,
    /// How often a downstream agent checks in. After three misses the hub counts it as silent
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    pub(super) heartbeat: Duration,
    /// How often a downstream agent replaces its token
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration)]
    pub(super) token_rotation: Duration,
    /// Of the agent's lease, inventories and stored renders.
    #[arg(skip)]
    pub(super) namespace: String,
    /// The name of this cluster's Cluster
    #[arg(long, value_name = "NAME", default_value = "local", value_parser = dns_label)]
    pub(super) cluster_name: String,
    /// A label for this cluster's Cluster; may be repeated
    #[arg(long = "cluster-label", value_name = "KEY=VALUE", value_parser = label)]
    pub(super) cluster_labels: Vec<(String, String)>,
    /// Serve /healthz, /readyz and /metrics here, such as 0.0.0.0:8080 or :8080 [default: not served]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Serve the webhooks of Git hosts here [default: not served]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    webhook_listen: Option<SocketAddr>,
    /// Deploy nothing with the agent's own rights: every GitRepo must name a serviceAccount
    #[arg(long)]
    pub(super) require_service_account: bool,
    /// Let a GitRepo name a path on the agent's own disk
    #[arg(long)]
    pub(super) allow_local_repos: bool,
    /// How long one fetch may take
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub(super) git_timeout: Duration,
    /// How long one run of helm or kustomize may take
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    pub(super) render_timeout: Duration,
    /// How much memory one run of helm or kustomize may take
    #[arg(long, value_name = "MIB", default_value_t = Bounds::USUAL_MEBIBYTES, value_parser = clap::value_parser!(u32).range(256..))]
    pub(super) render_memory: u32,
    /// How many runs of helm or kustomize there may be at once
    #[arg(long, value_name = "N", default_value = "2")]
    pub(super) renderers: NonZeroU8,
    /// A host that analysis may call: host, host:port or *.domain; may be repeated [default: none]
    #[arg(long = "analysis-host", value_name = "HOST")]
    pub(super) analysis_hosts: Vec<HostPattern>,
    /// Who holds the lease. No two running agents may share it [default: a random name]
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    identity: Option<String>,
    /// How long the lease lasts. The leader renews it six times as often
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = term)]
    lease_duration: Term,
    /// What to log: error, warn, info or debug
    #[arg(long, env = "BALLAST_LOG", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
    /// How to write the log
    #[arg(long, env = "BALLAST_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

fn term(text: &str) -> Result<Term, &'static str> {
    let fits = |term: &Duration| term.subsec_nanos() == 0 && (6..=300).contains(&term.as_secs());
    duration(text).ok().filter(fits).map(Term).ok_or("give whole seconds from 6s to 5m")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("cannot read the cluster's configuration: {0}")]
    Config(ConfigError),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("{0}")]
    Flags(&'static str),
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
    #[error("cannot register this cluster: {0}")]
    Register(#[from] ApiError),
    #[error(transparent)]
    SecondAgent(#[from] Box<SecondAgent>),
    #[error("the lease could not be renewed in time, so another agent may have taken over")]
    LeaseLost,
}

impl Arguments {
    fn runs_as(&self) -> Identity {
        Identity {
            role: self.role.to_possible_value().map(|role| role.get_name().to_owned()).unwrap_or_default(),
            namespace: self.namespace.clone(),
            cluster_name: (self.role == Role::Standalone).then(|| self.cluster_name.clone()),
            deployment: std::env::var("POD_NAME").ok().and_then(|pod| Identity::deployment_of(&pod)),
        }
    }

    pub fn check(&self) -> Result<(), RunError> {
        match (self.role, &self.hub_kubeconfig, self.webhook_listen) {
            (Role::Standalone | Role::Hub, Some(_), _) => {
                Err(RunError::Flags("--hub-kubeconfig needs --role downstream"))
            }
            (Role::Downstream, _, Some(_)) => Err(RunError::Flags("webhooks go to the hub, not to a downstream agent")),
            _ => Ok(()),
        }
    }
}

type ConfigError = Box<dyn std::error::Error + Send + Sync>;

/// Runs the agent until it is signalled or loses its lease. Its namespace is the given one, else its pod's, else the default.
pub fn run(
    mut arguments: Arguments,
    (namespace, default_namespace): (Option<&str>, &str),
    config: impl Future<Output = Result<kube::Config, ConfigError>>,
) -> Result<(), RunError> {
    let of_pod = || std::env::var("POD_NAMESPACE").ok().filter(|name| names::is_dns_label(name));
    arguments.namespace = namespace.map(Into::into).or_else(of_pod).unwrap_or_else(|| default_namespace.into());
    arguments.check()?;
    start_log(&arguments);
    scratch::sweep();

    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(async { serve(arguments, config.await.map_err(RunError::Config)?).await });
    runtime.shutdown_timeout(Duration::from_secs(2));
    result
}

fn start_log(arguments: &Arguments) {
    // The libraries stay quiet: kube logs the body of a reply that it cannot parse, which may be a Secret.
    let filter = EnvFilter::new(format!("ballast={}", arguments.log_level));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_target(false);
    match arguments.log_format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

/// Every step survives a crash, so stopping needs no more than to stop writing and give up the lease.
async fn serve(arguments: Arguments, config: kube::Config) -> Result<(), RunError> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let probes = Probes::default();
    if let Some(address) = arguments.listen {
        probes.serve(address).await.map_err(|error| RunError::Listen(address, error))?;
    }
    let mut webhook_listener = None;
    if let Some(address) = arguments.webhook_listen {
        let listener = TcpListener::bind(address).await.map_err(|error| RunError::Listen(address, error))?;
        info!(address = %listener.local_addr()?, "serving webhooks");
        webhook_listener = Some(listener);
    }
    info!(server = %config.cluster_url, version = env!("CARGO_PKG_VERSION"), "starting");
    let leadership = Leadership::default();
    let unusable = |error: kube::Error| RunError::Config(error.into());
    let kube = Kube::for_leader(config.clone(), leadership.clone()).map_err(unusable)?;
    let holder = arguments.identity.clone().map_or_else(crate::runtime::random_token, Ok)?;
    let direct = Kube::direct(config.clone()).map_err(unusable)?;
    let election = Election::new(&direct, holder, arguments.runs_as(), arguments.lease_duration, leadership);

    let lead = async {
        let watched = arguments.watch(&kube).await;
        if let (Some(listener), Watched::Hub(hub)) = (webhook_listener, &watched) {
            let kube = Kube::direct(config.clone()).map_err(unusable)?;
            tokio::spawn(Webhooks::new(&kube, hub.repos.clone(), arguments.namespace.clone()).serve(listener));
        }
        election.rule_out_rivals().await?;
        probes.set_ready();
        election.win().await?;
        let control = async {
            election.enter_directory().await?;
            Box::pin(arguments.control(kube.clone(), watched)).await
        };
        tokio::select! {
            () = election.hold() => Err(RunError::LeaseLost),
            result = control => result,
        }
    };
    let result = tokio::select! {
        result = lead => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    election.resign().await;
    info!("stopped");
    result
}
