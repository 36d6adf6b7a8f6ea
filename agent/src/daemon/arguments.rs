//! The flags of `ballast run`.

use std::{net::SocketAddr, num::NonZeroU8, path::PathBuf, time::Duration};

use bundle_model::{analysis::HostPattern, explain::Term, hub::Identity, view::Site};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::{
    flags::{address, dns_label, duration, label},
    runtime::process::Bounds,
};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Role {
    /// Pull from Git, and deploy to this cluster
    #[default]
    Standalone,
    /// Pull from Git, and release to the clusters that have joined
    Hub,
    /// Deploy what a hub releases to this cluster
    Downstream,
}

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
    /// Serve /healthz, /readyz and /metrics here, such as 127.0.0.1:8080, or :8080 for every IPv4 and IPv6 address [default: not served]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub(super) listen: Option<SocketAddr>,
    /// Serve the webhooks of Git hosts here [default: not served]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub(super) webhook_listen: Option<SocketAddr>,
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
    /// A host that Notifiers may call, in the same form; may be repeated [default: any]
    #[arg(long = "notification-host", value_name = "HOST")]
    pub(super) notification_hosts: Vec<HostPattern>,
    /// Where people reach the web view, for the links in notifications [default: no links]
    #[arg(long, value_name = "URL")]
    pub(super) ui_url: Option<Site>,
    /// Who holds the lease. No two running agents may share it [default: a random name]
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    pub(super) identity: Option<String>,
    /// How long the lease lasts. The leader renews it six times as often
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = term)]
    pub(super) lease_duration: Term,
    /// What to log: error, warn, info or debug
    #[arg(long, env = "BALLAST_LOG", value_name = "LEVEL", default_value = "info")]
    pub(super) log_level: tracing::Level,
    /// How to write the log
    #[arg(long, env = "BALLAST_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub(super) log_format: LogFormat,
}

fn term(text: &str) -> Result<Term, &'static str> {
    let fits = |term: &Duration| term.subsec_nanos() == 0 && (6..=300).contains(&term.as_secs());
    duration(text).ok().filter(fits).map(Term).ok_or("give whole seconds from 6s to 5m")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

impl Arguments {
    pub(super) fn runs_as(&self) -> Identity {
        Identity {
            role: self.role.to_possible_value().map(|role| role.get_name().to_owned()).unwrap_or_default(),
            namespace: self.namespace.clone(),
            cluster_name: (self.role == Role::Standalone).then(|| self.cluster_name.clone()),
            deployment: std::env::var("POD_NAME").ok().and_then(|pod| Identity::deployment_of(&pod)),
        }
    }

    /// Refuses flags that do not suit the role.
    pub fn check(&self) -> Result<(), &'static str> {
        match (self.role, &self.hub_kubeconfig, self.webhook_listen) {
            (Role::Standalone | Role::Hub, Some(_), _) => Err("--hub-kubeconfig needs --role downstream"),
            (Role::Downstream, _, Some(_)) => Err("webhooks go to the hub, not to a downstream agent"),
            _ => Ok(()),
        }
    }
}
