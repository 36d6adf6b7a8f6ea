//! `ballast cluster`: joining a cluster to a hub, and taking it out again.

use std::{
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bundle_model::{
    api::{BundleDeployment, Cluster, ClusterGroup, keys},
    hub::{AGENT, Membership, Tombstone},
    object::Lookup,
    text::some_of,
};
use clap::{Args, Subcommand};
use itertools::Itertools;
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Namespace, ServiceAccount},
        rbac::v1::{Role, RoleBinding},
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::Config;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    OperationError,
    connection::Session,
    terminal::{self, print, to_yaml},
};
use crate::{
    daemon::HUB_WORKSPACE,
    flags::{dns_label, duration, label},
    operations::MANAGER,
    runtime::client::{ApiError, Effect, IssuedToken, Key, Kube},
    storage::records::Records,
};

const POLL: Duration = Duration::from_millis(500);
/// How far the hub's clock may be behind this one before a token counts as cut short.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

#[derive(Subcommand)]
pub enum Command {
    /// Create a Cluster and its identity on the hub, and print what to apply in that cluster
    Add(Addition),
    /// Revoke a cluster's access to the hub. Its workloads keep running
    Remove {
        #[command(flatten)]
        target: Target,
        /// First have its agent remove every bundle
        #[arg(long)]
        delete_workloads: bool,
        /// How long that may take
        #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
        timeout: Duration,
    },
}

#[derive(Args)]
pub struct Target {
    /// The Cluster's name. It is in fleet-default, with the GitRepos that deploy to it, unless -n says otherwise
    #[arg(value_parser = dns_label)]
    name: String,
}

#[derive(Args)]
pub struct Addition {
    #[command(flatten)]
    target: Target,
    /// A label for the Cluster; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Also write the kubeconfig for --hub-kubeconfig to this file
    #[arg(long, value_name = "FILE")]
    kubeconfig_out: Option<PathBuf>,
    /// The hub's API server as the cluster reaches it [default: as this command does]
    #[arg(long, value_name = "URL", value_parser = server)]
    server: Option<String>,
    /// How long the cluster has to make first contact, from 10m to 24h
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = token_lifetime)]
    valid_for: Duration,
}

fn token_lifetime(text: &str) -> Result<Duration, &'static str> {
    duration(text).ok().filter(|lifetime| *lifetime >= Duration::from_mins(10)).ok_or("give a duration from 10m to 24h")
}

fn server(text: &str) -> Result<String, &'static str> {
    let is_usable =
        text.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https") && url.host().is_some());
    is_usable.then(|| text.into()).ok_or("give a URL such as https://hub.example.com:6443")
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<(), OperationError> {
        match self {
            Self::Add(addition) => addition.run(session).await,
            Self::Remove { target, delete_workloads, timeout } => {
                remove(session, &target.key(session), delete_workloads.then_some(timeout)).await
            }
        }
    }
}

impl Target {
    fn key(&self, session: &Session) -> Key {
        Key::new(session.flags.namespace.as_deref().unwrap_or(HUB_WORKSPACE), &self.name)
    }
}

fn membership(cluster: &Key) -> Membership<'_> {
    Membership { workspace: &cluster.namespace, name: &cluster.name }
}

/// Revokes a cluster's access. Its account is deleted first, which ends every token at once. Only a drain tells
/// the agent to remove anything.
async fn remove(session: &Session, key: &Key, drain_within: Option<Duration>) -> Result<(), OperationError> {
    let (hub, namespace) = (&session.kube, membership(key).namespace());
    let account = Key::new(&namespace, AGENT);
    let is_joined = session.get::<Cluster>(key).await?.is_some_and(|cluster| cluster.is_joined());
    if !is_joined && hub.endpoint::<ServiceAccount>().get(&account).await?.is_none() {
        let hint = "see `kubectl get clusters.fleet.cattle.io -A`";
        return Err(OperationError::Failed(format!("there is no joined Cluster {key}; {hint}")));
    }
    if let Some(timeout) = drain_within {
        drain(hub, key, &namespace, timeout).await?;
    }
    hub.endpoint::<ServiceAccount>().delete_if_present(&account).await?;
    hub.endpoint::<Namespace>().delete_if_present(&Key::new("", namespace)).await?;
    hub.endpoint::<Cluster>().delete_if_present(key).await?;
    let fate = match drain_within {
        Some(_) => "Its bundles have been removed, except for what they say to keep",
        None => "Its workloads keep running",
    };
    Ok(print(&format!("Cluster {key} has no more access. {fate}.\n"))?)
}

async fn drain(hub: &Kube, key: &Key, namespace: &str, timeout: Duration) -> Result<(), OperationError> {
    let deadline = Instant::now() + timeout;
    hub.endpoint::<Cluster>().annotate(key, keys::DRAINING, "true").await?;
    loop {
        // In this order, since a tombstone is written before its BundleDeployment goes.
        let deployments = hub.endpoint::<BundleDeployment>().list(namespace, "").await?;
        let tombstones = Records::<Tombstone>::list(hub, namespace).await?;
        let deployed = deployments.iter().map(|found| found.text("/metadata/name"));
        let names = deployed.chain(tombstones.iter().map(|found| found.bundle.as_str()));
        match some_of(names.unique(), ", ") {
            left if left.is_empty() => return Ok(()),
            left if Instant::now() >= deadline => {
                return Err(OperationError::Failed(format!(
                    "its agent has yet to remove {left}, and will when it can; access is not revoked. Run this again to wait, \
                     without --delete-workloads to revoke access now, or `ballast cluster add` to take the cluster back"
                )));
            }
            _ => sleep(POLL).await,
        }
    }
}

impl Addition {
    /// Running it again gives a new token, and changes only the labels that are named.
    async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let key = self.target.key(session);
        let (hub, membership) = (&session.kube, membership(&key));
        if session.get::<Cluster>(&key).await?.is_some_and(|cluster| cluster.has_agent() && !cluster.is_joined()) {
            return Err(OperationError::Failed(format!("the Cluster {key} is the hub's own, and cannot join it")));
        }
        if key.namespace != HUB_WORKSPACE
            && hub.endpoint::<Namespace>().get(&Key::new("", &key.namespace)).await?.is_none()
        {
            let consequence = "only the GitRepos there deploy to this cluster";
            terminal::warn(&format!("creating the namespace {}; {consequence}", key.namespace));
        }
        hub.ensure_namespace(&key.namespace).await?;
        match hub.endpoint::<ClusterGroup>().create(&json!(ClusterGroup::everyone(&key.namespace))).await {
            Err(error) if error.is_not_found() => {
                let cause = "the hub does not serve Clusters; run `ballast install --role hub` there first";
                return Err(OperationError::Failed(cause.into()));
            }
            Err(error) if !error.is_conflict() => return Err(error.into()),
            _ => {}
        }
        let endpoints = [
            hub.endpoint::<Namespace>(),
            hub.endpoint::<ServiceAccount>(),
            hub.endpoint::<Role>(),
            hub.endpoint::<RoleBinding>(),
            hub.endpoint::<Lease>(),
        ];
        for (endpoint, object) in endpoints.iter().zip(membership.objects()) {
            if !endpoint.apply(&object, MANAGER, Effect::Real).await?.text("/metadata/deletionTimestamp").is_empty() {
                return Err(OperationError::Failed(format!(
                    "the Cluster {key} is still being removed; try again in a moment"
                )));
            }
        }
        let account = Key::new(membership.namespace(), AGENT);
        let IssuedToken { token, expiration_timestamp: Time(expiry) } =
            hub.endpoint::<ServiceAccount>().request_token(&account, self.valid_for).await?;
        self.warn_of_surprises(&session.config, expiry.into());
        let kubeconfig = to_yaml(&self.kubeconfig(&session.config, &account.namespace, &token))?;
        if let Some(path) = &self.kubeconfig_out {
            let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
            let written = file.and_then(|mut file| file.write_all(kubeconfig.as_bytes()));
            let hint = "Run this again, or `ballast cluster remove` to undo it";
            written
                .map_err(|error| OperationError::Failed(format!("cannot write {}: {error}. {hint}", path.display())))?;
        }
        self.register(hub, &key).await?;

        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": session.agent_namespace}});
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": session.agent_namespace, "name": "hub-kubeconfig"},
            "data": {"kubeconfig": BASE64_STANDARD.encode(kubeconfig)},
        });
        Ok(print(&format!(
            "# This holds a credential. Before {}, apply in the cluster {}:\n#   kubectl apply -f THIS_FILE\n#   ballast install --role downstream\n{}",
            humantime::format_rfc3339_seconds(expiry.into()),
            key.name,
            terminal::to_documents(&[namespace, secret])?,
        ))?)
    }

    fn warn_of_surprises(&self, config: &Config, expiry: SystemTime) {
        if expiry + CLOCK_SKEW < SystemTime::now() + self.valid_for {
            let (asked, expiry) =
                (humantime::format_duration(self.valid_for), humantime::format_rfc3339_seconds(expiry));
            terminal::warn(&format!("the hub issues no token for as long as {asked}; this one expires at {expiry}"));
        }
        if config.accept_invalid_certs {
            terminal::warn(
                "your kubeconfig has insecure-skip-tls-verify, so the cluster will not check the hub's certificate either",
            );
        }
        if config.proxy_url.is_some() && self.server.is_none() {
            terminal::warn("you reach the hub through a proxy, which the cluster is not told of; see --server");
        }
    }

    /// Creates or updates the Cluster in one write, so that it is never targeted without its labels.
    async fn register(&self, hub: &Kube, key: &Key) -> Result<(), ApiError> {
        let (clusters, Key { namespace, name }) = (hub.endpoint::<Cluster>(), key);
        let labels: Value = [("name".to_owned(), name.clone())].into_iter().chain(self.labels.clone()).collect();
        let metadata =
            json!({"namespace": namespace, "name": name, "labels": labels, "annotations": {keys::JOINED: "true"}});
        let mut cluster =
            json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": {}});
        match clusters.create(&cluster).await {
            Err(error) if error.is_conflict() => {
                cluster["metadata"]["annotations"][keys::DRAINING] = Value::Null;
                clusters.merge_patch(key, &cluster).await.map(drop)
            }
            created => created.map(drop),
        }
    }

    fn kubeconfig(&self, config: &Config, namespace: &str, token: &str) -> Value {
        let mut server = json!({"server": self.server.clone().unwrap_or_else(|| config.cluster_url.to_string().trim_end_matches('/').into())});
        if config.accept_invalid_certs {
            server["insecure-skip-tls-verify"] = true.into();
        } else if let Some(authorities) = &config.root_cert {
            let lines = |der: &Vec<u8>| der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).join("\n");
            let block = |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines(der));
            let pem = authorities.iter().map(block).join("");
            server["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into();
        }
        if let Some(name) = &config.tls_server_name {
            server["tls-server-name"] = name.as_str().into();
        }
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "hub",
            "clusters": [{"name": "hub", "cluster": server}],
            "users": [{"name": AGENT, "user": {"token": token}}],
            "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": AGENT, "namespace": namespace}}],
        })
    }
}
