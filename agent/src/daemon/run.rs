//! `ballast run`.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bundle_model::names;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::info;
use tracing_subscriber::EnvFilter;

use super::{
    arguments::{Arguments, LogFormat},
    election::{Election, SecondAgent},
    roles::Watched,
};
use crate::{
    runtime::{
        client::{ApiError, ClusterConfig, Kube},
        leadership::Leadership,
        masking::MaskedLog,
        scratch,
    },
    server::{self, Webhooks, probes},
};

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

type ConfigError = Box<dyn std::error::Error + Send + Sync>;

/// Runs the agent until it is signalled or loses its lease. Its namespace is the given one, else its pod's, else the default.
pub fn run(
    mut arguments: Arguments,
    (namespace, default_namespace): (Option<&str>, &str),
    config: impl Future<Output = Result<ClusterConfig, ConfigError>>,
) -> Result<(), RunError> {
    let of_pod = || std::env::var("POD_NAMESPACE").ok().filter(|name| names::is_dns_label(name));
    arguments.namespace = namespace.map(Into::into).or_else(of_pod).unwrap_or_else(|| default_namespace.into());
    arguments.check().map_err(RunError::Flags)?;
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
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| MaskedLog).with_target(false);
    match arguments.log_format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

async fn listen(address: Option<SocketAddr>, what: &str) -> Result<Option<TcpListener>, RunError> {
    let Some(address) = address else { return Ok(None) };
    let listener = server::bind(address).await.map_err(|error| RunError::Listen(address, error))?;
    info!(address = %listener.local_addr()?, "serving {what}");
    Ok(Some(listener))
}

/// Every step survives a crash, so stopping needs no more than to stop writing and give up the lease.
async fn serve(arguments: Arguments, config: ClusterConfig) -> Result<(), RunError> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let is_ready = Arc::new(AtomicBool::new(false));
    if let Some(listener) = listen(arguments.listen, "probes and metrics").await? {
        tokio::spawn(probes::serve(listener, is_ready.clone()));
    }
    let webhook_listener = listen(arguments.webhook_listen, "webhooks").await?;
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
        // A standby is ready too. Otherwise a rolling update would wait for ever for it to lead.
        is_ready.store(true, Ordering::Relaxed);
        election.win().await?;
        let control = async {
            election.enter_directory().await?;
            Ok(Box::pin(arguments.control(kube.clone(), watched)).await?)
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
