//! `ballast repair`. It asks the agent for one round of drift correction, and waits for its report.

use bundle_model::{
    api::{BundleDeployment, BundleDeploymentStatus, ModifiedStatus, keys},
    text::some_of,
};
use clap::Args;
use itertools::Itertools;
use kube::ResourceExt;

use super::{
    CliError,
    connection::Session,
    follow::Timeout,
    terminal::{self, GOOD, counted},
};
use crate::{
    flags,
    query::{Scope, Snapshot},
    runtime::{client::Key, random_token},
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
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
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
                CliError::NotFound { kind: "deployed bundle", name: self.bundle.clone(), place }
            } else {
                let next = format!("Name one of its bundles: {bundles}.");
                CliError::failed(format!("{} is a GitRepo", self.bundle), next)
            });
        }

        let (endpoint, request) = (session.kube.endpoint::<BundleDeployment>(), random_token()?);
        for deployment in &chosen {
            endpoint.annotate(&Key::of(*deployment), keys::REPAIR, &request).await?;
        }
        let mut failures = Vec::new();
        for deployment in chosen {
            let place = format!("{} in the cluster {}", self.bundle, deployment.label(keys::CLUSTER));
            let report = async |_| {
                let now: Option<BundleDeployment> = session.get(&Key::of(deployment)).await?;
                Ok(now.and_then(|it| it.status).filter(|status| status.last_repair == request))
            };
            let after = session.confirm(&format!("the repair of {place}"), self.limit.timeout, report).await?;
            failures.extend(drifted(&after).map(|entry| match entry.message.as_str() {
                "" => format!("{place}: {}", entry.plainly()),
                cause => format!("{place}: {} ({cause})", entry.plainly()),
            }));
            if drifted(&after).next().is_none() {
                let before = deployment.status.clone().unwrap_or_default().resource_counts;
                let news = match usize::try_from(before.modified.saturating_add(before.missing)) {
                    Ok(number @ 1..) => format!("{} written again", counted(number, "object")),
                    _ => "nothing had drifted".into(),
                };
                terminal::say(GOOD, &format!("{place}: {news}."))?;
            }
        }
        if failures.is_empty() {
            return Ok(());
        }
        let next = format!("`ballast status {}` shows more.", self.bundle);
        Err(CliError::failed(format!("not repaired: {}", some_of(failures, "; ")), next))
    }
}

fn drifted(status: &BundleDeploymentStatus) -> impl Iterator<Item = &ModifiedStatus> {
    status.modified_status.iter().filter(|entry| !entry.delete)
}
