//! One pass over a Bundle.

use std::sync::Arc;

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, Options, keys},
    blob::{self, BlobError, BlobKind},
    content::{ContentError, Files},
    status::bundle_status,
    target::{self, Placement, Push, TargetError, namespace_of},
};
use kube::ResourceExt;

use super::{Targeter, Work};
use crate::shared::{
    api::{ApiError, Key},
    blobs::Pin,
    hub::repo_of_bundle,
    now, refs,
    store::is_deleted,
};

#[derive(Debug, thiserror::Error)]
enum PlaceError {
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error("spec.resources: {0}")]
    Resources(#[from] ContentError),
    #[error("spec.resources: {0}")]
    Blob(#[from] BlobError),
    #[error("cannot write the BundleDeployment: {0}")]
    Api(#[from] ApiError),
}

impl Targeter {
    pub(super) async fn place(&self, key: &Key) -> Result<(), ApiError> {
        let Some(bundle) = self.hub.bundles.get(key) else { return Ok(()) };
        let bundle = self.hub.bundles.add_finalizer(bundle, keys::BUNDLE_FINALIZER).await?;
        if is_deleted(&*bundle) {
            return self.remove(key, &bundle).await;
        }

        let (clusters, groups) =
            (self.hub.clusters.in_namespace(&key.namespace), self.hub.groups.in_namespace(&key.namespace));
        let groups = refs(&groups);
        let choices: Vec<(&Cluster, Option<Options>)> =
            clusters.iter().map(|cluster| (&**cluster, target::options_for(&bundle.spec, cluster, &groups))).collect();
        let outcome = self.hand_on(&bundle, &choices, target::doubt(&bundle, &groups)).await;
        if let Err(PlaceError::Api(error)) = &outcome
            && error.is_conflict()
        {
            return outcome.or_else(PlaceError::into_retry);
        }

        let standing =
            choices.iter().map(|(cluster, options)| (cluster, options.is_some(), self.deployment(&bundle, cluster)));
        let standing: Vec<_> = standing.filter(|(_, targeted, deployment)| *targeted || deployment.is_some()).collect();
        let targets: Vec<_> = standing
            .iter()
            .map(|(cluster, _, deployment)| (Key::of(**cluster).to_string(), deployment.as_deref()))
            .collect();
        let error = outcome.as_ref().err().map(ToString::to_string);
        let mut status = bundle_status(&bundle, &targets, error.as_deref(), &now());
        if matches!(outcome, Err(PlaceError::Api(_))) {
            status.observed_generation = bundle.status.as_ref().map_or(0, |previous| previous.observed_generation);
        }
        self.hub.bundles.set_status(&bundle, &status).await?;
        outcome.or_else(PlaceError::into_retry)
    }

    fn deployment(&self, bundle: &Bundle, cluster: &Cluster) -> Option<Arc<BundleDeployment>> {
        self.hub.deployments.get(&Key::new(namespace_of(cluster), bundle.name_any()))
    }

    async fn hand_on(
        &self,
        bundle: &Bundle,
        choices: &[(&Cluster, Option<Options>)],
        doubt: Option<TargetError>,
    ) -> Result<(), PlaceError> {
        if doubt == Some(TargetError::LongName) {
            return Err(TargetError::LongName.into());
        }
        let is_targeted = choices.iter().any(|(_, options)| options.is_some());
        let (content, _pin) = if is_targeted { self.content_of(bundle).await? } else { Default::default() };
        let push =
            repo_of_bundle(bundle).map_or(Push::Arrived, |repo| self.push_of(&repo, bundle.metadata.name.as_deref()));
        for (cluster, options) in choices {
            match (options.clone(), self.deployment(bundle, cluster)) {
                // It is created again once it has gone.
                (Some(_), Some(current)) if is_deleted(&*current) => {}
                (Some(options), current) => {
                    let wanted =
                        Placement { bundle, cluster, content: &content, options }.deployment(current.as_deref(), push);
                    self.write(&wanted, current.as_deref()).await?;
                }
                (None, Some(current)) if doubt.is_none() => self.withdraw(bundle, &current).await?,
                (None, _) => {}
            }
        }
        doubt.map_or(Ok(()), |doubt| Err(doubt.into()))
    }

    /// The name of the Bundle's files. Those written into the Bundle itself are stored first.
    async fn content_of(&self, bundle: &Bundle) -> Result<(String, Option<Pin>), PlaceError> {
        if !bundle.spec.contents_id.is_empty() {
            return Ok((bundle.spec.contents_id.clone(), None));
        }
        let archive = Files::from_resources(&bundle.spec.resources)?.to_archive();
        let key = Key::new(bundle.namespace().unwrap_or_default(), BlobKind::Content.name(&archive));
        let pin = self.hub.contents.pin(key.clone());
        if !self.hub.contents.has(&key) {
            self.hub.contents.put(&key, &blob::compress(&archive)?, None).await?;
        }
        Ok((key.name, Some(pin)))
    }

    async fn write(&self, wanted: &BundleDeployment, current: Option<&BundleDeployment>) -> Result<(), ApiError> {
        let deployments = &self.hub.deployments;
        match current {
            Some(current) if current == wanted => Ok(()),
            Some(_) => deployments.update(wanted).await.map(drop),
            None => match deployments.create(wanted).await {
                Err(error) if error.is_not_found() => {
                    self.hub.kube.ensure_namespace(&wanted.namespace().unwrap_or_default()).await?;
                    deployments.create(wanted).await.map(drop)
                }
                result => result.map(drop),
            },
        }
    }

    async fn remove(&self, key: &Key, bundle: &Bundle) -> Result<(), ApiError> {
        let deployments = self.hub.deployments.select(|deployment_key, deployment| {
            deployment_key.name == key.name && deployment.label(keys::BUNDLE_NAMESPACE) == key.namespace
        });
        if deployments.is_empty() {
            return self.hub.bundles.remove_finalizer(bundle, keys::BUNDLE_FINALIZER).await;
        }
        for deployment in deployments {
            self.withdraw(bundle, &deployment).await?;
        }
        Ok(())
    }

    /// Deletes a BundleDeployment, but not before those that may inherit its objects exist.
    async fn withdraw(&self, bundle: &Bundle, deployment: &BundleDeployment) -> Result<(), ApiError> {
        let deployments = &self.hub.deployments;
        let farewell = target::farewell(bundle, deployment);
        if is_deleted(deployment) {
            if let Some(patch) = farewell {
                return deployments.patch_metadata(deployment, patch).await.map(drop);
            }
            // With no agent to clean up, its finalizer would never go.
            let cluster = self
                .hub
                .clusters
                .get(&Key::new(deployment.label(keys::CLUSTER_NAMESPACE), deployment.label(keys::CLUSTER)));
            let has_agent =
                cluster.is_some_and(|cluster| cluster.status.as_ref().is_some_and(|s| !s.agent.last_seen.is_empty()));
            return if has_agent {
                Ok(())
            } else {
                deployments.remove_finalizer(deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER).await
            };
        }
        if let Some(repo) =
            repo_of_bundle(bundle).filter(|repo| self.push_of(repo, bundle.metadata.name.as_deref()) != Push::Arrived)
        {
            self.deferred.lock().insert((repo.clone(), Key::of(bundle)));
            self.queue.add(Work::Push(repo));
            return Ok(());
        }
        match farewell {
            Some(patch) => deployments.delete(&deployments.patch_metadata(deployment, patch).await?).await,
            None => deployments.delete(deployment).await,
        }
    }
}

impl PlaceError {
    /// A fault in the Bundle is in its status, and waits for a new spec. Only a failed request is tried again.
    fn into_retry(self) -> Result<(), ApiError> {
        if let Self::Api(error) = self { Err(error) } else { Ok(()) }
    }
}
