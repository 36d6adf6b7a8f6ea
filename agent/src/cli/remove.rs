//! `ballast remove`.

use std::time::Duration;

use bundle_model::{
    api::{Bundle, SourceKind},
    deploy::removed_bundles,
    explain::Selection,
    status::describe_retained,
};
use clap::Args;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    OperationError,
    connection::Session,
    follow::Timeout,
    terminal::{self, PLAIN, WARNING},
};
use crate::{
    flags::{self, SourceName},
    operations::liveness::AGENT_CHECK_AFTER,
    query::SourceKey,
    storage::inventories::read_inventories,
};

#[derive(Args)]
pub struct Arguments {
    /// The GitRepo or HelmOp. If both have this name, helmop/NAME is the latter
    #[arg(value_parser = flags::source)]
    name: SourceName,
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
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let source = session.source(&self.name).await?;
        let (key, bundles) =
            (SourceKey::of(&*source), source.status().map_or(0, |status| status.summary.desired_ready));
        let (endpoint, keeps_resources) = (key.endpoint(&session.kube), source.settings().keep_resources);
        if self.keep_workloads {
            endpoint.merge_patch(&key, &json!({"spec": {"keepResources": true}})).await?;
        } else if self.delete_data && keeps_resources {
            let next = "Take that out of its spec first, or give --keep-workloads.";
            return Err(OperationError::failed(format!("the {key} has keepResources"), next));
        } else if self.delete_data {
            endpoint.merge_patch(&key, &json!({"spec": {"deleteData": true}})).await?;
        } else if bundles > 0 && !self.delete_workloads {
            let next = "Say what becomes of them, with --delete-workloads or --keep-workloads. Data goes only with --delete-data.";
            return Err(OperationError::failed(format!("the {key} has deployed bundles"), next));
        }
        endpoint.delete_if_present(&key).await?;
        self.await_removal(session, &key).await?;
        let kept = if self.keep_workloads || keeps_resources { " Its workloads keep running." } else { "" };
        terminal::say(PLAIN, &format!("{} is removed.{kept}", self.name))?;
        if self.delete_data {
            // A HelmOp that never got its bundle's name has no data, and must not take that of the Bundle which has it.
            if key.kind == SourceKind::HelmOp && session.get::<Bundle>(&key).await?.is_some() {
                return Ok(());
            }
            // Bundles that left Git earlier have no BundleDeployment to carry the request.
            let selection = &Selection { workspace: key.key.namespace, name: key.key.name, kind: Some(key.kind) };
            return session.request("", self.limit.timeout).delete_data(selection, false).await.map(drop);
        }
        self.say_what_is_retained(session, &key).await
    }

    async fn await_removal(&self, session: &Session, source: &SourceKey) -> Result<(), OperationError> {
        let (endpoint, start, mut has_checked) = (source.endpoint(&session.kube), Instant::now(), false);
        while endpoint.get(source).await?.is_some() {
            if start.elapsed() >= self.limit.timeout {
                let slow =
                    || format!("The agent carries on. `ballast status {}` shows what it waits for.", source.name);
                let next = session.why_no_agent().await.unwrap_or_else(slow);
                return Err(OperationError::failed(format!("the {source} is still being removed"), next));
            }
            if start.elapsed() > AGENT_CHECK_AFTER && !std::mem::replace(&mut has_checked, true) {
                session.warn_of_no_agent().await;
            }
            sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    }

    /// Prints what stays. It is silent for a user who may not read inventories; `ballast status` shows the same.
    async fn say_what_is_retained(&self, session: &Session, source: &SourceKey) -> Result<(), OperationError> {
        let inventories = read_inventories(&session.kube, &session.agent_namespace).await.unwrap_or_default();
        let own = inventories.iter().filter_map(|(bundle, inventory)| {
            let inventory = inventory.as_deref().ok()?;
            let removed = inventory.removed.as_ref()?;
            (removed.workspace == source.namespace).then_some((bundle.as_str(), inventory))
        });
        let mut retaining = removed_bundles(own);
        retaining.retain(|bundle| bundle.is_from(source.kind, &source.name));
        if !retaining.is_empty() {
            let objects = describe_retained(&retaining);
            terminal::say(
                WARNING,
                &format!("Retained: {objects}. `ballast prune {}` deletes the data.", source.argument()),
            )?;
        }
        Ok(())
    }
}
