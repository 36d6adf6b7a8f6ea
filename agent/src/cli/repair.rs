//! `ballast repair`.

use bundle_model::{
    api::{BundleDeployment, keys},
    text::some_of,
};
use clap::Args;
use itertools::Itertools;
use kube::ResourceExt;

use super::{OperationError, connection::Session, follow::Timeout};
use crate::{
    flags,
    query::{Scope, Snapshot},
};

#[derive(Args)]
pub struct Arguments {
    /// The bundle, as `ballast drift` names it
    #[arg(value_parser = flags::name)]
    bundle: String,
    /// On a hub, only in this Cluster [default: every cluster that has the bundle]
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    cluster: Option<String>,
    #[command(flatten)]
    limit: Timeout,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let snapshot = Snapshot::read(session, Scope::Workspaces).await?;
        let deployments = snapshot.resource_tree().deployments;
        let is_in_cluster =
            |it: &&BundleDeployment| self.cluster.as_deref().is_none_or(|name| it.label(keys::CLUSTER) == name);
        let chosen =
            deployments.iter().copied().filter(is_in_cluster).filter(|it| it.name_any() == self.bundle).collect_vec();
        if chosen.is_empty() {
            let of_repo = deployments.iter().filter(|it| it.label(keys::REPO_NAME) == self.bundle);
            let bundles = some_of(of_repo.map(|it| it.name_any()).unique(), ", ");
            return Err(if bundles.is_empty() || self.cluster.is_some() {
                let cluster = self.cluster.as_ref().map(|name| format!("the cluster {name}"));
                let place = cluster.unwrap_or_else(|| session.describe_scope(Scope::Workspaces));
                OperationError::NotFound { kind: "deployed bundle", name: self.bundle.clone(), place }
            } else {
                let next = format!("Name one of its bundles: {bundles}.");
                OperationError::failed(format!("{} is a GitRepo", self.bundle), next)
            });
        }

        session.request("", self.limit.timeout).repair(&chosen).await
    }
}
