//! The flags that choose a cluster and a namespace, as kubectl has them.

use std::{env, error::Error, path::PathBuf, rc::Rc};

use bundle_model::api::{GitRepo, SourceKind};
use clap::Args;
use itertools::Itertools;
use kube::{
    Config, Resource,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::Value;

use super::{OperationError, console::Terminal};
use crate::{
    daemon::{HUB_WORKSPACE, WORKSPACE},
    flags::{SourceName, dns_label},
    operations::Caller,
    query::{AnySource, Query, Scope},
    runtime::client::{ApiError, ClusterConfig, Key, Kube},
};

#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster options", next_display_order = 100)]
pub struct Connection {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace [default for GitRepos: the context's, fleet-local and fleet-default]
    #[arg(long, short, global = true, value_name = "NAME", value_parser = dns_label)]
    pub namespace: Option<String>,
    /// The namespace of the agent and its records
    #[arg(long, global = true, value_name = "NAME", default_value = "ballast-system", value_parser = dns_label)]
    pub agent_namespace: String,
}

impl Connection {
    /// Reads the configuration and signs in, which may run the kubeconfig's exec plugin.
    pub async fn config(&self) -> Result<ClusterConfig, Box<dyn Error + Send + Sync>> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(file), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            // The error is that of the kubeconfig: most people who see it are not in a pod.
            (None, None) => match Config::infer().await {
                Ok(config) => config,
                Err(_) => Config::from_kubeconfig(&options).await?,
            },
        };
        Ok(ClusterConfig::sign_in(config, self.files()).await?)
    }

    fn files(&self) -> Vec<PathBuf> {
        match (&self.kubeconfig, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(file), _) => vec![file.clone()],
            (None, Some(list)) => env::split_paths(&list).collect(),
            (None, None) => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        }
    }

    /// For the commands whose subject is the agent itself, `-n` names its namespace too.
    pub fn of_the_agent(&self) -> Self {
        Self { agent_namespace: self.namespace.clone().unwrap_or_else(|| self.agent_namespace.clone()), ..self.clone() }
    }

    pub async fn open(&self) -> Result<Session, OperationError> {
        let config = self.config().await.map_err(OperationError::Config)?;
        let unusable = |error: kube::Error| OperationError::Config(error.into());
        let reply = Kube::direct(config.clone()).map_err(unusable)?.get::<Value>("/version").await;
        if let Some(cause) = reply.err().filter(|cause| matches!(cause, ApiError::Transport(_))) {
            let next = "Check the cluster with `kubectl cluster-info`, or choose another with --context.";
            return Err(OperationError::failed(format!("{}: {cause}", config.cluster_url), next));
        }
        // GitRepos are seldom in the context's namespace, so the two usual ones are searched too.
        let workspaces = match &self.namespace {
            Some(namespace) => vec![namespace.clone()],
            None => [&config.default_namespace, WORKSPACE, HUB_WORKSPACE].into_iter().unique().map_into().collect(),
        };
        let query = Query { kube: Kube::for_command(config.clone()).map_err(unusable)?, workspaces };
        let caller = Caller { query, agent_namespace: self.agent_namespace.clone(), console: Rc::new(Terminal) };
        Ok(Session { caller, config, flags: self.clone() })
    }
}

/// A connection to one cluster. It dereferences to the [`Caller`] that uses it.
#[derive(derive_more::Deref)]
pub struct Session {
    #[deref]
    caller: Caller,
    pub config: ClusterConfig,
    pub flags: Connection,
}

#[derive(Args, Clone, Copy)]
pub struct Breadth {
    /// Look in every namespace
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
}

impl From<Breadth> for Scope {
    fn from(flag: Breadth) -> Self {
        if flag.all_namespaces { Self::Everywhere } else { Self::Workspaces }
    }
}

impl Session {
    pub async fn in_context(&self, context: &str) -> Result<Self, OperationError> {
        Connection { context: Some(context.into()), ..self.flags.clone() }.open().await
    }

    /// Names the namespaces of a scope, for a message.
    pub fn describe_scope(&self, scope: impl Into<Scope>) -> String {
        match scope.into() {
            Scope::Everywhere => "any namespace".into(),
            Scope::Workspaces => {
                self.workspaces.join(" or ").replacen(" or ", ", ", self.workspaces.len().saturating_sub(2))
            }
        }
    }

    pub fn not_found(&self, scope: impl Into<Scope>, name: &str) -> OperationError {
        OperationError::NotFound { kind: "GitRepo or bundle", name: name.into(), place: self.describe_scope(scope) }
    }

    pub async fn find_repo(&self, name: &str) -> Result<Option<GitRepo>, OperationError> {
        only_one(self.list_in_workspaces(Scope::Workspaces).await?, name)
    }

    pub async fn source(&self, wanted: &SourceName) -> Result<AnySource, OperationError> {
        let SourceName { kind, name } = wanted;
        if *kind != Some(SourceKind::HelmOp)
            && let Some(repo) = self.find_repo(name).await?
        {
            return Ok(AnySource::GitRepo(repo.into()));
        }
        let (kind, helm_ops) = match kind {
            Some(SourceKind::GitRepo) => ("GitRepo", Vec::new()),
            Some(SourceKind::HelmOp) => ("HelmOp", self.list_in_workspaces(Scope::Workspaces).await?),
            None => ("GitRepo or HelmOp", self.helm_ops(Scope::Workspaces).await?),
        };
        let place = self.describe_scope(Scope::Workspaces);
        Ok(AnySource::HelmOp(
            only_one(helm_ops, name)?.ok_or(OperationError::NotFound { kind, name: name.clone(), place })?.into(),
        ))
    }
}

pub fn only_one<S: Resource>(mut sources: Vec<S>, name: &str) -> Result<Option<S>, OperationError> {
    sources.retain(|source| Key::of(source).name == name);
    sources.into_iter().at_most_one().map_err(|all| OperationError::Ambiguous {
        name: name.into(),
        namespaces: all.map(|source| Key::of(&source).namespace).join(" and "),
    })
}
