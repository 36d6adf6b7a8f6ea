//! Takes a Bundle out of the clusters that it no longer targets.

use std::collections::{BTreeMap, BTreeSet};

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, keys},
    hub::{AGENT, Tombstone},
    object::Lookup,
    target::{Push, namespace_of},
};
use futures::{StreamExt, stream};
use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::ResourceExt;

use super::{CONCURRENT_WRITES, Targeter, Work};
use crate::shared::{
    api::{ApiError, Key},
    hub::repo_of_bundle,
    store::is_deleted,
};

impl Targeter {
    /// Returns whether nothing of it is left outside the `targeted` clusters.
    pub(super) async fn withdraw_from(
        &self,
        bundle: &Bundle,
        clusters: &[&Cluster],
        targeted: &[&Cluster],
    ) -> Result<bool, ApiError> {
        let kept: BTreeSet<String> = targeted.iter().map(|cluster| namespace_of(cluster)).collect();
        let others: BTreeMap<String, &Cluster> = clusters
            .iter()
            .map(|cluster| (namespace_of(cluster), *cluster))
            .filter(|(namespace, _)| !kept.contains(namespace))
            .collect();
        let mut leaving = self.placed(bundle);
        leaving.retain(|namespace, _| !kept.contains(namespace));
        for namespace in others.keys().filter(|namespace| !leaving.contains_key(*namespace)) {
            self.parcels.remove(&Key::new(namespace, bundle.name_any())).await?;
        }

        let must_tell = leaving
            .iter()
            .any(|(namespace, placed)| !is_deleted(&**placed) && others.get(namespace).is_some_and(|c| c.is_joined()));
        let is_meant = !must_tell || !self.is_being_dismantled(bundle).await?;
        let mut withdrawals = Vec::new();
        for (namespace, deployment) in &leaving {
            withdrawals.push(self.withdraw(bundle, others.get(namespace).copied(), deployment, is_meant));
        }
        let results: Vec<_> = stream::iter(withdrawals).buffer_unordered(CONCURRENT_WRITES).collect().await;
        results.into_iter().collect::<Result<(), _>>().map(|()| leaving.is_empty())
    }

    /// When the workspace or a CRD is deleted, every GitRepo goes with it. That is no order to any cluster.
    async fn is_being_dismantled(&self, bundle: &Bundle) -> Result<bool, ApiError> {
        let (namespaces, definitions) =
            (self.hub.kube.endpoint::<Namespace>(), self.hub.kube.endpoint::<CustomResourceDefinition>());
        let kinds =
            ["gitrepos", "bundles", "clustergroups"].map(|plural| (&definitions, format!("{plural}.fleet.cattle.io")));
        for (endpoint, name) in kinds.into_iter().chain([(&namespaces, bundle.namespace().unwrap_or_default())]) {
            if endpoint
                .get(&Key::new("", name))
                .await?
                .is_none_or(|found| !found.text("/metadata/deletionTimestamp").is_empty())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deletes a BundleDeployment, but not before those that may inherit its objects exist.
    async fn withdraw(
        &self,
        bundle: &Bundle,
        cluster: Option<&Cluster>,
        deployment: &BundleDeployment,
        is_meant: bool,
    ) -> Result<(), ApiError> {
        let (deployments, key, tombstone) = (&self.hub.deployments, Key::of(deployment), Tombstone::of(bundle));
        let is_joined = cluster.is_some_and(Cluster::is_joined);
        if is_deleted(deployment) {
            if self.tombstones.get(&key.namespace, &key.name).is_some() {
                self.tombstones.put(&key.namespace, &tombstone).await?;
            }
            return match tombstone.farewell(deployment).filter(|_| !is_joined) {
                Some(patch) => deployments.patch_metadata(deployment, patch).await.map(drop),
                None => self.let_go(cluster, deployment).await,
            };
        }
        // The agent's own Cluster is registered again as soon as it is deleted.
        if cluster.is_none() && !is_deleted(bundle) && self.pulses.get(&Key::new(&key.namespace, AGENT)).is_none() {
            return Ok(());
        }
        let may_have_heirs = is_meant && !cluster.is_some_and(Cluster::is_draining);
        let is_early =
            |repo: &Key| may_have_heirs && self.push_of(repo, bundle.metadata.name.as_deref()) != Push::Arrived;
        if let Some(repo) = repo_of_bundle(bundle).filter(is_early) {
            self.deferred.lock().insert((repo.clone(), Key::of(bundle)));
            self.queue.add(Work::Push(repo));
            return Ok(());
        }
        if is_joined && is_meant {
            self.tombstones.put(&key.namespace, &tombstone).await?;
        }
        match tombstone.farewell(deployment).filter(|_| !is_joined) {
            Some(patch) => deployments.delete(&deployments.patch_metadata(deployment, patch).await?).await,
            None => deployments.delete(deployment).await,
        }
    }

    /// Releases a deleted BundleDeployment unless an agent is at work on it. A silent cluster is not
    /// waited for: its tombstone does that.
    pub(super) async fn let_go(
        &self,
        cluster: Option<&Cluster>,
        deployment: &BundleDeployment,
    ) -> Result<(), ApiError> {
        let key = Key::of(deployment);
        let is_awaited = cluster.is_some_and(|cluster| {
            if cluster.is_joined() {
                self.tombstones.get(&key.namespace, &key.name).is_some() && !self.is_silent(cluster)
            } else {
                cluster.has_agent()
            }
        });
        if is_awaited {
            return Ok(());
        }
        self.parcels.remove(&key).await?;
        self.hub.deployments.remove_finalizer(deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER).await
    }
}
