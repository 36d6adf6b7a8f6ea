//! `ballast remove`.

use std::time::Duration;

use bundle_model::{api::GitRepo, deploy::removed_bundles, explain::Selection, status::describe_retained};
use clap::Args;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    CliError,
    connection::Session,
    follow::Timeout,
    liveness::AGENT_CHECK_AFTER,
    prune,
    terminal::{self, PLAIN, WARNING},
};
use crate::{flags, runtime::client::Key, storage::inventories::read_inventories};

#[derive(Args)]
pub struct Arguments {
    /// The GitRepo
    #[arg(value_parser = flags::name)]
    name: String,
    /// Delete all that it deployed, but retain its data
    #[arg(long, conflicts_with = "keep_workloads")]
    delete_workloads: bool,
    /// Delete all that it deployed and has retained, with its claims, volumes and Namespaces
    #[arg(long, conflicts_with = "keep_workloads")]
    delete_data: bool,
    /// Leave all that it deployed running
    #[arg(long)]
    keep_workloads: bool,
    #[command(flatten)]
    limit: Timeout,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        let (repo, repos) = (session.repo(&self.name).await?, session.kube.endpoint::<GitRepo>());
        let (key, bundles) = (Key::of(&repo), repo.status.as_ref().map_or(0, |status| status.summary.desired_ready));
        if self.keep_workloads {
            repos.merge_patch(&key, &json!({"spec": {"keepResources": true}})).await?;
        } else if self.delete_data && repo.spec.keep_resources {
            let next = "Take that out of its spec first, or give --keep-workloads.";
            return Err(CliError::failed(format!("the GitRepo {key} has keepResources"), next));
        } else if self.delete_data {
            repos.merge_patch(&key, &json!({"spec": {"deleteData": true}})).await?;
        } else if bundles > 0 && !self.delete_workloads {
            let next = "Say what becomes of them, with --delete-workloads or --keep-workloads. Data goes only with --delete-data.";
            return Err(CliError::failed(format!("the GitRepo {key} has deployed bundles"), next));
        }
        repos.delete_if_present(&key).await?;
        self.await_removal(session, &key).await?;
        let kept = if self.keep_workloads || repo.spec.keep_resources { " Its workloads keep running." } else { "" };
        terminal::say(PLAIN, &format!("{} is removed.{kept}", self.name))?;
        if self.delete_data {
            // Bundles that left Git earlier have no BundleDeployment to carry the request.
            let selection = &Selection { workspace: key.namespace, name: key.name, is_repo: true };
            let request = prune::Request { session, selection, yes: true, timeout: self.limit.timeout };
            return request.delete_data().await.map(drop);
        }
        self.say_what_is_retained(session, &key).await
    }

    async fn await_removal(&self, session: &Session, repo: &Key) -> Result<(), CliError> {
        let (repos, start, mut has_checked) = (session.kube.endpoint::<GitRepo>(), Instant::now(), false);
        while repos.get(repo).await?.is_some() {
            if start.elapsed() >= self.limit.timeout {
                let slow = || format!("The agent carries on. `ballast status {}` shows what it waits for.", self.name);
                let next = session.why_no_agent().await.unwrap_or_else(slow);
                return Err(CliError::failed(format!("the GitRepo {repo} is still being removed"), next));
            }
            if start.elapsed() > AGENT_CHECK_AFTER && !std::mem::replace(&mut has_checked, true) {
                session.warn_of_no_agent().await;
            }
            sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    }

    /// Prints what stays. It is silent for a user who may not read inventories; `ballast status` shows the same.
    async fn say_what_is_retained(&self, session: &Session, repo: &Key) -> Result<(), CliError> {
        let inventories = read_inventories(&session.kube, &session.flags.agent_namespace).await.unwrap_or_default();
        let own = inventories.iter().filter_map(|(bundle, inventory)| {
            let inventory = inventory.as_deref().ok()?;
            let removed = inventory.removed.as_ref()?;
            (Key::new(&removed.workspace, &removed.repo) == *repo).then_some((bundle.as_str(), inventory))
        });
        let retaining = removed_bundles(own);
        if !retaining.is_empty() {
            let objects = describe_retained(&retaining);
            terminal::say(WARNING, &format!("Retained: {objects}. `ballast prune {}` deletes the data.", self.name))?;
        }
        Ok(())
    }
}
