//! Takes a Bundle out of the clusters that it no longer targets.

use std::collections::{BTreeMap, BTreeSet};

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, keys},
    hub::{AGENT, Tombstone},
    object::Lookup,
    target::{Leaving, Push, Withdrawal, is_being_removed_by_agent, namespace_of},
};
use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::ResourceExt;

use super::{CONCURRENT_WRITES, Targeter, Work};
use crate::shared::{
    api::{ApiError, Key},
    attempt_all,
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
        let is_dismantling = must_tell && self.is_being_dismantled(bundle).await?;
        let is_underway = |repo| self.push_of(&repo, bundle.metadata.name.as_deref()) != Push::Arrived;
        let (others, is_underway) = (&others, &is_underway);
        let withdrawals = leaving.iter().map(|(namespace, deployment)| async move {
            let (cluster, has_pulse) =
                (others.get(namespace).copied(), self.pulses.get(&Key::new(namespace, AGENT)).is_some());
            // Asking reads every Bundle of the GitRepo, and one that is deleted already waits for no push.
            let is_push_underway = !is_deleted(&**deployment) && repo_of_bundle(bundle).is_some_and(is_underway);
            self.withdraw(Leaving { bundle, deployment, cluster, has_pulse, is_dismantling, is_push_underway }).await
        });
        attempt_all(withdrawals.collect(), CONCURRENT_WRITES).await.map(|()| leaving.is_empty())
    }

    /// Whether the workspace or one of our CRDs is being deleted.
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

    async fn withdraw(&self, leaving: Leaving<'_>) -> Result<(), ApiError> {
        let Leaving { bundle, deployment, cluster, .. } = leaving;
        let (deployments, key) = (&self.hub.deployments, Key::of(deployment));
        let earlier = self.tombstones.get(&key.namespace, &key.name);
        let tombstone = Tombstone::of(bundle, deployment, earlier.as_ref());
        // A joined cluster reads the same from its tombstone.
        let farewell = tombstone.farewell(deployment).filter(|_| !leaving.is_joined());
        match leaving.next() {
            Withdrawal::AwaitCluster => Ok(()),
            Withdrawal::AwaitResume => match leaving.staged() {
                staged if staged == *deployment => Ok(()),
                staged => deployments.update(&staged).await.map(drop),
            },
            Withdrawal::AwaitPush => {
                if let Some(repo) = repo_of_bundle(bundle) {
                    self.deferred.lock().insert((repo.clone(), Key::of(bundle)));
                    self.queue.add(Work::Push(repo));
                }
                Ok(())
            }
            Withdrawal::Delete { leaves_tombstone } => {
                if leaves_tombstone {
                    self.tombstones.put(&key.namespace, &tombstone).await?;
                }
                match farewell {
                    Some(patch) => deployments.delete(&deployments.patch_metadata(deployment, patch).await?).await,
                    None => deployments.delete(deployment).await,
                }
            }
            Withdrawal::Finish => {
                if earlier.is_some() {
                    self.tombstones.put(&key.namespace, &tombstone).await?;
                }
                match farewell {
                    Some(patch) => deployments.patch_metadata(deployment, patch).await.map(drop),
                    None => self.let_go(cluster, deployment).await,
                }
            }
        }
    }

    /// Releases a deleted BundleDeployment unless an agent is at work on it.
    pub(super) async fn let_go(
        &self,
        cluster: Option<&Cluster>,
        deployment: &BundleDeployment,
    ) -> Result<(), ApiError> {
        let key = Key::of(deployment);
        let has_tombstone = self.tombstones.get(&key.namespace, &key.name).is_some();
        if cluster.is_some_and(|cluster| is_being_removed_by_agent(cluster, has_tombstone, self.is_silent(cluster))) {
            return Ok(());
        }
        self.parcels.remove(&key).await?;
        self.hub.deployments.remove_finalizer(deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER).await
    }
}
