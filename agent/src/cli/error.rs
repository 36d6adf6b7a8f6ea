//! Why a command failed. Each text says what to do next.

use std::{error::Error, io, path::PathBuf};

use super::{add::AddError, cluster::ClusterError, diff::DiffError, install::InstallError, rollout::RolloutError};
use crate::{controllers::deploy::DeployError, daemon::run::RunError, query::QueryError, runtime::client::ApiError};

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error(
        "cannot read the cluster's configuration: {0}\nName a cluster with --kubeconfig or $KUBECONFIG, and --context."
    )]
    Config(Box<dyn Error + Send + Sync>),
    #[error("{server}: {cause}\nCheck the cluster with `kubectl cluster-info`, or choose another with --context.")]
    Unreachable { server: String, cause: ApiError },
    #[error("{}\nRun `ballast install`, or choose another cluster with --context.", QueryError::NotInstalled)]
    NotInstalled,
    #[error("there is no {kind} named {name} in {place}\n`ballast status -A` lists those that there are.")]
    NotFound { kind: &'static str, name: String, place: String },
    #[error("there is a GitRepo named {name} in each of {namespaces}\nChoose one with -n.")]
    Ambiguous { name: String, namespaces: String },
    #[error("{0} runs only in other clusters\nRun this again there, with --context.")]
    Elsewhere(String),
    #[error(
        "cannot read the inventory of {bundle}: {cause}\nCheck --agent-namespace, and that this program is as new as the agent."
    )]
    Inventory { bundle: String, cause: String },
    #[error("{cause}\n{next}")]
    Failed { cause: String, next: String },
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, String),
    #[error("{0} of the bundles cannot be rendered\n`ballast validate` gives each fault its file and line.")]
    Incomplete(usize),
    #[error("{0}{hint}", hint = hint_for(.0))]
    Api(#[from] ApiError),
    #[error(transparent)]
    Deploy(#[from] Box<DeployError>),
    #[error(transparent)]
    Cause(#[from] bundle_model::cause::Cause),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Add(#[from] AddError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Diff(#[from] DiffError),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error(transparent)]
    Rollout(#[from] RolloutError),
    #[error(transparent)]
    Run(#[from] RunError),
}

impl From<DeployError> for CliError {
    fn from(error: DeployError) -> Self {
        Box::new(error).into()
    }
}

impl From<QueryError> for CliError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::NotInstalled => Self::NotInstalled,
            QueryError::Api(error) => Self::Api(error),
        }
    }
}

fn hint_for(error: &ApiError) -> &'static str {
    match error.code() {
        Some(401) => "\nSign in to the cluster again.",
        Some(403) => "\nAsk for that right, or use another --context. `kubectl auth can-i --list` shows yours.",
        Some(409) | None => "\nTry again.",
        _ => "",
    }
}
