//! Why an operation failed, and what to do next.

use std::{error::Error, fmt::Display, io, path::PathBuf};

use crate::{controllers::deploy::DeployError, daemon::run::RunError, query::QueryError, runtime::client::ApiError};

#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    #[error(
        "cannot read the cluster's configuration: {0}\nName a cluster with --kubeconfig or $KUBECONFIG, and --context."
    )]
    Config(Box<dyn Error + Send + Sync>),
    #[error("there is no {kind} named {name} in {place}\n`ballast status -A` lists those that there are.")]
    NotFound { kind: &'static str, name: String, place: String },
    #[error("the name {name} is in use in each of {namespaces}\nChoose one with -n.")]
    Ambiguous { name: String, namespaces: String },
    #[error("{0} runs only in other clusters\nRun this again there, with --context.")]
    Elsewhere(String),
    #[error(
        "cannot read the inventory of {bundle}: {cause}\nCheck --agent-namespace, and that this program is as new as the agent."
    )]
    Inventory { bundle: String, cause: String },
    #[error("timed out: the agent has not confirmed {0}\nIt carries on. Wait longer with --timeout.")]
    TimedOut(String),
    /// The whole text of a failure that no caller needs to tell from others.
    #[error("{0}")]
    Failed(String),
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, String),
    #[error("{0}{hint}", hint = hint_for(.0))]
    Api(#[from] ApiError),

    #[error(transparent)]
    Cause(#[from] bundle_model::cause::Cause),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Run(#[from] RunError),
}

impl OperationError {
    /// `next` says what to do about it, and is printed on a line of its own.
    pub fn failed(cause: impl Display, next: impl Display) -> Self {
        Self::Failed(format!("{cause}\n{next}"))
    }
}

impl From<DeployError> for OperationError {
    fn from(error: DeployError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<QueryError> for OperationError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::NotInstalled => {
                Self::failed(error, "Run `ballast install`, or choose another cluster with --context.")
            }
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
