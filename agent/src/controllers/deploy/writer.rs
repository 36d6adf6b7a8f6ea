//! Applies one object. Every write is conditional on the version on which the claim to it was judged.

use bundle_model::{
    api::{
        BundleDeployment,
        keys::{FIELD_MANAGER, OWNER, PRUNE_PROTECTION},
    },
    deploy::{
        Claimant, Decision, Deletion, DeletionCause, Denial, IgnoreRule, Live, inherit_fields, needs_prune_protection,
        planner::{Batch, CREATE_ONLY, Purpose, Written},
    },
    manifest::Manifest,
    object::Lookup,
};
use kube::ResourceExt;
use serde_json::json;

use super::{
    apply::{apply, version_of},
    context::Context,
    delete::{delete, record_deletions},
    error::DeployError,
    watches::{KindWatch, key_of},
};
use crate::runtime::client::{Effect, Endpoint, Kube};

const ATTEMPTS: usize = 6;

pub struct Writer<'a> {
    pub context: &'a Context,
    pub deployment: &'a BundleDeployment,
    pub tenant: &'a Kube,
    pub batch: &'a Batch,
}

impl Writer<'_> {
    /// The paths that are `kept` stay as they are in the cluster.
    pub async fn write(
        &self,
        manifest: &Manifest,
        watch: &KindWatch,
        kept: &IgnoreRule,
    ) -> Result<Written, DeployError> {
        let (id, endpoint) = (&manifest.id, &watch.endpoint(self.tenant));
        let cached = watch.get(id);
        let is_plain = |live: &Live| {
            live.owner == self.deployment.metadata.name
                && !live.is_terminating()
                && !live.has_strays
                && !live.is_unmanaged
                && !manifest.is_create_only()
                && live.steerers == 0
                && !kept.has_paths()
                && self.batch.autoscalers.of(id).is_none()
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
                Err(DeployError::Api(error)) if error.is_conflict() => {}
                Err(error) => return Err(error),
            }
        }
        Err(DeployError::Contended)
    }

    /// Returns `None` after clearing the way for another attempt.
    async fn read_and_write(
        &self,
        manifest: &Manifest,
        endpoint: &Endpoint,
        kept: &IgnoreRule,
    ) -> Result<Option<Written>, DeployError> {
        let (id, key) = (&manifest.id, key_of(&manifest.id));
        let applied = |reply| Some(Written::Applied(Live::of(id, reply).into()));
        let Some(mut live) = endpoint.get(&key).await? else {
            return Ok(applied(apply(endpoint, manifest.body.clone(), CREATE_ONLY, Effect::Real).await?));
        };
        if !live.text("/metadata/deletionTimestamp").is_empty() {
            return Ok(Some(Written::Terminating));
        }
        // Read after the object: whoever wrote its mark had recorded it before.
        let (bundle, options) = (&self.deployment.name_any(), &self.deployment.spec.options);
        let claim = Claimant::new(bundle, options, &self.context.neighbours_of(bundle))
            .overriding(&self.batch.overrides)
            .claim(manifest, &live);
        match claim {
            Err(Denial::Foreign(_)) if manifest.leaves_alone(&live) => return Ok(Some(Written::Skipped(None))),
            Err(denial) => return Ok(Some(Written::Denied(denial))),
            Ok(()) => {}
        }
        if needs_prune_protection(id, &live) {
            live = endpoint
                .patch_metadata(&key, version_of(&live), json!({"annotations": {PRUNE_PROTECTION: "adopted"}}))
                .await?;
        }
        if manifest.leaves_alone(&live) {
            // Without the label no watch would show it, and the bundle that had it before would never let go.
            if live.label(OWNER) != Some(bundle) {
                live = endpoint.patch_metadata(&key, version_of(&live), json!({"labels": {OWNER: bundle}})).await?;
            }
            return Ok(Some(Written::Skipped(Some(version_of(&live).into()))));
        }
        if let Some(managers) = inherit_fields(manifest, &live, options.helm.take_ownership) {
            live = endpoint.patch_metadata(&key, version_of(&live), json!({"managedFields": managers})).await?;
        }

        let body = self.batch.autoscalers.desired(manifest, &live, kept);
        let error = match apply(endpoint, body.clone(), version_of(&live), Effect::Real).await {
            Ok(reply) => return Ok(applied(reply)),
            Err(error) => error,
        };
        let Some(rejection) = error.rejection() else { return Err(error.into()) };
        let deletion = Deletion { id, live: &Live::of(id, live.clone()), cause: DeletionCause::Replace };
        if rejection.calls_for_recreation(id, deletion.live, self.batch.forces(manifest))
            && let Decision::Delete(permit) = deletion.decide(&self.context.impact_reader().read(&[deletion]).await?)
        {
            delete(&self.context.kube, endpoint, &permit, |_| None).await?;
            record_deletions(self.context, self.deployment, deletion.cause, [id]);
            return Ok(None);
        }
        let Some(repaired) = rejection.without_leftovers(&body, &live) else { return Err(error.into()) };
        match endpoint.replace(&repaired, FIELD_MANAGER).await {
            Ok(reply) if version_of(&reply) == version_of(&live) => Err(error.into()),
            Ok(reply) => {
                Ok((self.batch.purpose == Purpose::CorrectDrift).then(|| Written::Repaired(version_of(&reply).into())))
            }
            Err(second) if second.is_conflict() => Err(second.into()),
            // Git itself is invalid, and the first error says how.
            Err(_) => Err(error.into()),
        }
    }
}
