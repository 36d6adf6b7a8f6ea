//! `undo` and `restart`, which are written to a Rollout's spec.

use std::time::Duration;

use bundle_model::{
    api::{BundleDeployment, Rollout, Time, keys},
    deploy::read_by,
    object::{Lookup, set},
    rollout::{CommandError, UndoError, objects, revision_to_restore},
};
use clap::Args;
use itertools::Itertools;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::status::Target;
use crate::{
    cli::{
        OperationError,
        connection::Session,
        terminal::{print, warn},
    },
    controllers::rollout::sets_of,
    operations::{
        MANAGER,
        rollout::{Handle, RolloutError, headline},
    },
    runtime::{client::Key, printable, store::decode, time},
};

#[derive(Args)]
pub struct Edit {
    #[command(flatten)]
    target: Target,
    /// Give up after this long, if the agent has not confirmed it
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = crate::flags::duration)]
    timeout: Duration,
}

impl Edit {
    pub async fn undo(&self, session: &Session, number: Option<i64>) -> Result<(), OperationError> {
        let handle = self.target.handle(session);
        let (_, seen) = handle.read().await?;
        let objects = sets_of(&session.kube, &seen).await?;
        let sets = objects.iter().map(objects::read_set).collect_vec();
        let hash = &revision_to_restore(&seen, &sets, number).map_err(RolloutError::from)?.hash;
        let earlier = objects.iter().find(|it| it.label(objects::HASH) == Some(hash)).unwrap_or(&Value::Null);
        require_configuration(session, earlier, &json!(seen)).await?;
        let bundle = seen.labels().get(keys::OWNER);
        if let Some(bundle) = bundle
            && corrects_drift(session, bundle).await
        {
            return Err(RolloutError::from(UndoError::Corrected).into());
        }
        // The deployer's next apply removes what this adds only if both have one field manager.
        let manager = if bundle.is_some() { keys::FIELD_MANAGER } else { MANAGER };
        let live = self.write(&handle, &seen, ("template", objects::own_template(earlier)), manager).await?;
        let current = live.status.as_ref().map(|status| status.current_pod_hash.clone()).unwrap_or_default();
        if current != *hash {
            return Err(RolloutError::NotTaken(headline(&live).1).into());
        }
        if let Some(bundle) = bundle {
            warn(&format!(
                "this is drift in the bundle {bundle}, which its next push or repair takes back; revert the change in Git too"
            ));
        }
        Ok(print(&format!("{} returns to revision {}\n{}\n", handle.key, printable(hash), headline(&live).1))?)
    }

    pub async fn restart(&self, session: &Session) -> Result<(), OperationError> {
        let handle = self.target.handle(session);
        let (_, seen) = handle.read().await?;
        session.require_agent("that it is running, so nothing was done", self.timeout).await?;
        // A pod's time of creation has whole seconds, and must be before this.
        let next_second = Time::parse(&(time() + Duration::from_secs(1)).to_seconds());
        self.write(&handle, &seen, ("restartAt", json!(next_second)), MANAGER).await?;
        let when = if seen.spec.paused { "once it is resumed" } else { "as its capacity allows" };
        Ok(print(&format!("{} replaces its pods one at a time, {when}\n", handle.key))?)
    }

    /// Sets a field of the spec, unless the template has changed since it was `seen`. Returns once the agent has seen it.
    async fn write(
        &self,
        handle: &Handle<'_>,
        seen: &Rollout,
        (field, value): (&str, Value),
        manager: &str,
    ) -> Result<Rollout, OperationError> {
        let attempt = async |_| {
            let (mut json, rollout) = handle.read().await?;
            if rollout.spec.template != seen.spec.template {
                return Err(RolloutError::from(CommandError::Unobserved).into());
            }
            set(&mut json, &["spec", field], value.clone());
            match handle.rollouts.replace(&json, manager).await {
                Err(error) if error.is_conflict() => Ok(None),
                result => Ok(Some(decode::<Rollout>(result?)?)),
            }
        };
        let written = handle.caller.confirm("the rollout, so nothing was done", self.timeout, attempt).await?;
        handle.await_observed(written.metadata.generation.unwrap_or_default(), "the change", self.timeout).await
    }
}

/// Refuses a revision whose own ConfigMaps and Secrets have been pruned, or have had other content since.
async fn require_configuration(session: &Session, replica_set: &Value, rollout: &Value) -> Result<(), RolloutError> {
    for id in read_by(replica_set).difference(&read_by(rollout)) {
        let endpoint =
            if id.is_secret() { session.kube.endpoint::<Secret>() } else { session.kube.endpoint::<ConfigMap>() };
        match endpoint.get(&Key::new(&id.namespace, &id.name)).await {
            Ok(Some(live)) if live.annotation(keys::COPY_SALT).is_none() => {}
            Ok(_) => return Err(UndoError::LostConfiguration(id.clone()).into()),
            Err(error) if error.is_unauthorized() => warn(&format!("cannot tell whether {id} is as it was: {error}")),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// A caller who may not read BundleDeployments gets only the warning about drift.
async fn corrects_drift(session: &Session, bundle: &str) -> bool {
    let deployments = session.list::<BundleDeployment>("", &format!("{}={bundle}", keys::BUNDLE_NAME)).await;
    deployments.is_ok_and(|all| all.iter().any(BundleDeployment::corrects_drift))
}
