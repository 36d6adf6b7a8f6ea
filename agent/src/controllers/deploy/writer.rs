//! Applies one object. Every write is conditional on the version on which the claim to it was judged.

use bundle_model::{
    api::{
        BundleDeployment,
        keys::{FIELD_MANAGER, PRUNE_PROTECTION},
    },
    deploy::{
        Autoscalers, Claimant, Deletion, DeletionCause, Denial, IgnoreRule, Live, inherit_fields,
        needs_prune_protection,
    },
    manifest::Manifest,
    object::{Lookup, set},
};
use serde_json::{Value, json};

use super::{
    DeployController,
    error::DeployError,
    watches::{KindWatch, key_of},
};
use crate::runtime::client::{ApiError, Effect, Endpoint, Kube};

/// No object has this version, and the server disregards the precondition when it creates. So an
/// apply with it creates, or fails with a conflict: a new object needs no read first.
pub const CREATE_ONLY: &str = "1";
const ATTEMPTS: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Deploy,
    Correct,
}

pub enum Written {
    Applied(Box<Live>),
    /// Leftovers were removed, which was all that a correction needed. Holds the new version.
    Repaired(String),
    Denied(Denial),
    /// Its predecessor is still being deleted.
    Terminating,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("it keeps changing under every attempt")]
    Contended,
    #[error("{}", .0.rejection().map_or_else(|| .0.to_string(), |rejection| rejection.describe()))]
    Api(#[from] ApiError),
    /// It is to be replaced, and what that would affect cannot be read.
    #[error(transparent)]
    Impact(Box<DeployError>),
}

impl From<DeployError> for WriteError {
    fn from(error: DeployError) -> Self {
        if let DeployError::Api(error) = error { Self::Api(error) } else { Self::Impact(error.into()) }
    }
}

impl WriteError {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_refusal())
    }
}

#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub deployer: &'a DeployController,
    pub deployment: &'a BundleDeployment,
    pub tenant: &'a Kube,
    pub claimant: Claimant<'a>,
    pub autoscalers: &'a Autoscalers,
    pub purpose: Purpose,
    /// Replace an object whose immutable fields differ.
    pub force: bool,
}

impl Writer<'_> {
    /// The paths that are `kept` stay as they are in the cluster.
    pub async fn write(self, manifest: &Manifest, watch: &KindWatch, kept: &IgnoreRule) -> Result<Written, WriteError> {
        let (id, endpoint) = (&manifest.id, &watch.endpoint(self.tenant));
        let cached = watch.get(id);
        let is_plain = |live: &Live| {
            live.is_owned_by(self.claimant.bundle)
                && !live.is_terminating()
                && !live.has_strays
                && live.steerers == 0
                && !kept.has_paths()
                && self.autoscalers.of(id).is_none()
        };
        if cached.as_deref().is_none_or(is_plain) {
            let version = cached.as_ref().map_or(CREATE_ONLY, |live| &live.resource_version);
            match apply(endpoint, manifest.body.clone(), version, Effect::Real).await {
                Ok(reply) => return Ok(Written::Applied(Live::of(id, reply).into())),
                Err(error) if error.is_conflict() || cached.is_some() && error.rejection().is_some() => {}
                Err(error) => return Err(error.into()),
            }
        }
        for _ in 0..ATTEMPTS {
            match self.read_and_write(manifest, endpoint, kept).await {
                Ok(Some(written)) => return Ok(written),
                Ok(None) => {}
                Err(WriteError::Api(error)) if error.is_conflict() => {}
                Err(error) => return Err(error),
            }
        }
        Err(WriteError::Contended)
    }

    /// Returns `None` after clearing the way for another attempt.
    async fn read_and_write(
        self,
        manifest: &Manifest,
        endpoint: &Endpoint,
        kept: &IgnoreRule,
    ) -> Result<Option<Written>, WriteError> {
        let (id, key) = (&manifest.id, key_of(&manifest.id));
        let applied = |reply| Some(Written::Applied(Live::of(id, reply).into()));
        let Some(mut live) = endpoint.get(&key).await? else {
            return Ok(applied(apply(endpoint, manifest.body.clone(), CREATE_ONLY, Effect::Real).await?));
        };
        if !live.text("/metadata/deletionTimestamp").is_empty() {
            return Ok(Some(Written::Terminating));
        }
        // Read after the object: whoever wrote its mark had recorded it before.
        let neighbours = self.deployer.neighbours_of(self.claimant.bundle);
        if let Err(denial) = (Claimant { neighbours: &neighbours, ..self.claimant }).claim(manifest, &live) {
            return Ok(Some(Written::Denied(denial)));
        }
        if needs_prune_protection(id, &live) {
            live = endpoint
                .patch_metadata(&key, version_of(&live), json!({"annotations": {PRUNE_PROTECTION: "adopted"}}))
                .await?;
        }
        if let Some(managers) = inherit_fields(manifest, &live, self.claimant.take_ownership) {
            live = endpoint.patch_metadata(&key, version_of(&live), json!({"managedFields": managers})).await?;
        }

        let mut body = self.autoscalers.overlay(manifest, &live);
        kept.concede(&mut body, &live);
        let error = match apply(endpoint, body.clone(), version_of(&live), Effect::Real).await {
            Ok(reply) => return Ok(applied(reply)),
            Err(error) => error,
        };
        let Some(rejection) = error.rejection() else { return Err(error.into()) };
        let deletion = Deletion { id, live: &Live::of(id, live.clone()), cause: DeletionCause::Replace };
        if rejection.calls_for_recreation(id, deletion.live, self.force)
            && self.deployer.try_delete(self.deployment, endpoint, deletion).await?
        {
            return Ok(None);
        }
        let Some(repaired) = rejection.without_leftovers(&body, &live) else { return Err(error.into()) };
        match endpoint.replace(&repaired, FIELD_MANAGER).await {
            Ok(reply) if version_of(&reply) == version_of(&live) => Err(error.into()),
            Ok(reply) => Ok((self.purpose == Purpose::Correct).then(|| Written::Repaired(version_of(&reply).into()))),
            Err(second) if second.is_conflict() => Err(second.into()),
            // Git itself is invalid, and the first error says how.
            Err(_) => Err(error.into()),
        }
    }
}

pub fn version_of(object: &Value) -> &str {
    object.text("/metadata/resourceVersion")
}

/// Applies over one version of an object, or over any if that is empty.
pub async fn apply(endpoint: &Endpoint, mut body: Value, version: &str, effect: Effect) -> Result<Value, ApiError> {
    if !version.is_empty() {
        set(&mut body, &["metadata", "resourceVersion"], version);
    }
    let result = endpoint.apply(&body, FIELD_MANAGER, effect).await;
    match result.as_ref().err().and_then(|error| error.rejection()?.without_nulls(&body)) {
        Some(pruned) => endpoint.apply(&pruned, FIELD_MANAGER, effect).await,
        None => result,
    }
}
