//! Takes a Bundle out of the clusters that it no longer targets.

use std::collections::{BTreeMap, BTreeSet};

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, SourceKind, keys},
    hub::{AGENT, Tombstone},
    targeting::{BundleDeletion, Leaving, Undeploy, is_being_removed_by_agent, namespace_of},
};
use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::ResourceExt;
use serde_json::json;

use super::{
    context::{CONCURRENT_WRITES, TargetController},
    surroundings::Surroundings,
};
use crate::{
    runtime::{
        attempt_all,
        client::{ApiError, Key},
        refs,
        store::is_deleted,
    },
    storage::hub::repo_of_bundle,
};

impl TargetController {
    /// Undeploys a deleted Bundle if that is meant. Returns whether its finalizer may be removed.
    pub(super) async fn handle_deletion(
        &self,
        bundle: &Bundle,
        deletion: BundleDeletion,
        clusters: &[&Cluster],
        surroundings: &Surroundings,
    ) -> Result<bool, ApiError> {
        let is_removal = deletion == BundleDeletion::Removal;
        self.undeploy_from(bundle, clusters, &[], surroundings, &|_| !is_removal).await?;
        let placed = self.placed(&Key::of(bundle));
        Ok(match deletion {
            BundleDeletion::Replacement => !placed.values().any(|deployment| self.is_under_removal(deployment)),
            BundleDeletion::Removal | BundleDeletion::Undecided => placed.is_empty(),
        })
    }

    /// Whether a cluster has been told to remove it.
    pub(super) fn is_under_removal(&self, deployment: &BundleDeployment) -> bool {
        let key = Key::of(deployment);
        deployment.is_being_removed()
            || is_deleted(deployment) && self.tombstones.get(&key.namespace, &key.name).is_some()
    }

    /// Puts back those of a Bundle's BundleDeployments that were deleted by hand.
    pub(super) async fn replace_deleted(&self, bundle: &Key, clusters: &[&Cluster]) -> Result<(), ApiError> {
        let mut deleted = self.placed(bundle);
        deleted.retain(|_, deployment| is_deleted(&**deployment) && !self.is_under_removal(deployment));
        let replacements = deleted.iter().map(|(namespace, deployment)| async move {
            if clusters.iter().any(|cluster| namespace_of(cluster) == *namespace) {
                self.replacements.replace(&self.hub.deployments, deployment).await
            } else {
                self.release(None, deployment).await
            }
        });
        attempt_all(replacements, CONCURRENT_WRITES).await
    }

    /// Releases a BundleDeployment that was deleted by hand and has no Bundle to put it back. Its objects stay.
    pub(super) async fn release_orphan(&self, key: &Key) -> Result<(), ApiError> {
        let is_orphan = |deployment: &BundleDeployment| {
            self.hub.bundles.get(&Key::new(deployment.label(keys::BUNDLE_NAMESPACE), &key.name)).is_none()
        };
        match self.hub.deployments.get(key) {
            Some(deployment) if deployment.is_being_replaced() && is_orphan(&deployment) => {
                self.release(None, &deployment).await
            }
            _ => Ok(()),
        }
    }

    /// Takes the Bundle out of every cluster but the `targeted`. `is_held` says where that needs confirming.
    pub(super) async fn undeploy_from(
        &self,
        bundle: &Bundle,
        clusters: &[&Cluster],
        targeted: &[&Cluster],
        surroundings: &Surroundings,
        is_held: &(dyn Fn(Option<&Cluster>) -> bool + Sync),
    ) -> Result<(), ApiError> {
        let kept: BTreeSet<String> = targeted.iter().map(|cluster| namespace_of(cluster)).collect();
        let mut others: BTreeMap<String, &Cluster> = clusters.iter().map(|it| (namespace_of(it), *it)).collect();
        others.retain(|namespace, _| !kept.contains(namespace));
        let mut leaving = self.placed(&Key::of(bundle));
        leaving.retain(|namespace, _| !kept.contains(namespace));
        // A BundleDeployment of this name may be another namespace's, and the values with it.
        let left = others.keys().map(|namespace| Key::new(namespace, bundle.name_any()));
        for key in left.filter(|key| self.hub.deployments.get(key).is_none()) {
            self.values_secrets.remove(&key).await?;
        }

        let may_order_removal = leaving.iter().any(|(namespace, placed)| {
            !self.is_under_removal(placed) && (is_deleted(bundle) || !is_held(others.get(namespace).copied()))
        });
        let is_dismantling = may_order_removal && self.is_being_dismantled(bundle).await?;
        let repo = repo_of_bundle(bundle).filter(|_| may_order_removal);
        let indexes = repo
            .as_ref()
            .and_then(|repo| self.wanted_indexes(repo, &refs(&self.hub.deployments_of(SourceKind::GitRepo, repo))));
        let is_index_old = |namespace: &str| {
            let Some(repo) = &repo else { return false };
            let stored = self.hub.indexes.get(namespace, &repo.name);
            indexes.as_ref().is_none_or(|wanted| wanted.get(namespace) != stored.as_deref())
        };
        let (others, is_index_old) = (&others, &is_index_old);
        let (gates, groups) = (&surroundings.gates(), &refs(&surroundings.groups));
        let undeploys = leaving.iter().map(|(namespace, deployment)| async move {
            let cluster = others.get(namespace).copied();
            let leaving = Leaving {
                bundle,
                deployment,
                cluster,
                gate: cluster.and_then(|cluster| gates.closed(bundle, cluster, groups)),
                has_heartbeat: self.heartbeats.get(&Key::new(namespace, AGENT)).is_some(),
                has_tombstone: self.tombstones.get(namespace, &bundle.name_any()).is_some(),
                is_dismantling,
                is_held: is_held(cluster),
                is_index_old: is_index_old(namespace),
            };
            self.undeploy(leaving).await
        });
        attempt_all(undeploys, CONCURRENT_WRITES).await
    }

    /// Whether the workspace or one of our CRDs is being deleted.
    async fn is_being_dismantled(&self, bundle: &Bundle) -> Result<bool, ApiError> {
        let namespaces = self.hub.kube.endpoint::<Namespace>();
        let definitions = self.hub.kube.endpoint::<CustomResourceDefinition>();
        let kinds = ["gitrepos", "helmops", "bundles", "clusters", "clustergroups"]
            .map(|plural| (&definitions, format!("{plural}.fleet.cattle.io")));
        for (endpoint, name) in kinds.into_iter().chain([(&namespaces, bundle.namespace().unwrap_or_default())]) {
            if endpoint.get_undeleted(&Key::new("", name)).await?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn undeploy(&self, leaving: Leaving<'_>) -> Result<(), ApiError> {
        let Leaving { bundle, deployment, cluster, .. } = leaving;
        let (deployments, key) = (&self.hub.deployments, Key::of(deployment));
        let tombstone = Tombstone::of(bundle);
        let write = async |wanted: BundleDeployment| {
            if wanted == *deployment { Ok(()) } else { deployments.update(&wanted).await.map(drop) }
        };
        match leaving.next() {
            Undeploy::AwaitCluster | Undeploy::AwaitIndex => Ok(()),
            Undeploy::Keep => write(leaving.kept()).await,
            Undeploy::AwaitGate => write(leaving.staged()).await,
            Undeploy::Forget if is_deleted(deployment) => self.release(None, deployment).await,
            Undeploy::Forget => {
                let unexplained = json!({"annotations": {keys::DELETION_REASON: null}});
                deployments.patch_and_delete(deployment, Some(unexplained)).await
            }
            Undeploy::Delete { leaves_tombstone } => {
                // First, since the deploy controller may release it as soon as it has a reason.
                self.replacements.remove(&key.namespace, &key.name).await?;
                if leaves_tombstone {
                    self.tombstones.put(&key.namespace, &tombstone).await?;
                }
                deployments.patch_and_delete(deployment, tombstone.deletion_patch(deployment)).await
            }
            Undeploy::Finish => self.advance_removal(cluster, deployment, &tombstone).await,
        }
    }

    /// Keeps the reason for a removal that has begun up to date, and releases the BundleDeployment when it has ended.
    pub(super) async fn advance_removal(
        &self,
        cluster: Option<&Cluster>,
        deployment: &BundleDeployment,
        tombstone: &Tombstone,
    ) -> Result<(), ApiError> {
        let key = Key::of(deployment);
        if self.tombstones.get(&key.namespace, &key.name).is_some() {
            self.tombstones.put(&key.namespace, tombstone).await?;
        }
        match tombstone.deletion_patch(deployment) {
            Some(patch) => self.hub.deployments.patch_metadata(deployment, patch).await.map(drop),
            None => self.release(cluster, deployment).await,
        }
    }

    /// Removes the values and the finalizer of a deleted BundleDeployment, unless an agent is still undeploying it.
    async fn release(&self, cluster: Option<&Cluster>, deployment: &BundleDeployment) -> Result<(), ApiError> {
        let key = Key::of(deployment);
        let has_tombstone = self.tombstones.get(&key.namespace, &key.name).is_some();
        if cluster.is_some_and(|cluster| is_being_removed_by_agent(cluster, has_tombstone, self.is_silent(cluster))) {
            return Ok(());
        }
        self.values_secrets.remove(&key).await?;
        self.replacements.remove(&key.namespace, &key.name).await?;
        self.hub.deployments.remove_finalizer(deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER).await
    }
}
