//! The cluster that holds GitRepos and Bundles. By default it is also the cluster that they deploy to.

use std::{sync::Arc, time::Duration};

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, ClusterGroup, GitRepo, keys},
    blob::BlobKind,
    index::Index,
};
use kube::{Resource, ResourceExt};

use super::{blobs::Blobs, records::Records};
use crate::runtime::{
    client::{Key, Kube},
    store::Store,
};

pub struct Hub {
    pub kube: Kube,
    pub repos: Arc<Store<GitRepo>>,
    pub bundles: Arc<Store<Bundle>>,
    pub deployments: Arc<Store<BundleDeployment>>,
    pub clusters: Arc<Store<Cluster>>,
    pub groups: Arc<Store<ClusterGroup>>,
    pub contents: Blobs,
    pub indexes: Arc<Records<Index>>,
}

impl Hub {
    /// Starts the watches, and returns once each has its first list.
    pub async fn watch(kube: &Kube) -> Arc<Self> {
        let hub = Self {
            kube: kube.clone(),
            repos: Store::watch(kube),
            bundles: Store::watch(kube),
            deployments: Store::watch(kube),
            clusters: Store::watch(kube),
            groups: Store::watch(kube),
            contents: Blobs::watch(kube, BlobKind::Content, None),
            indexes: Records::watch(kube, None),
        };
        hub.repos.listed_eventually().await;
        hub.bundles.listed_eventually().await;
        hub.deployments.listed_eventually().await;
        hub.clusters.listed_eventually().await;
        hub.groups.listed_eventually().await;
        hub.contents.parts.listed_eventually().await;
        hub.indexes.cache.listed_eventually().await;
        Arc::new(hub)
    }

    /// How long to gather changes before a reconcile over many clusters. It grows with their number, so that
    /// reconciles and their writes take the same share of the time at any size.
    pub fn settling_time(&self) -> Duration {
        const PER_CLUSTER: Duration = Duration::from_millis(2);
        (PER_CLUSTER * u32::try_from(self.clusters.count()).unwrap_or(u32::MAX)).min(Duration::from_secs(10))
    }

    pub fn bundles_of(&self, repo: &Key) -> Vec<Arc<Bundle>> {
        self.bundles
            .select(|key, bundle| key.namespace == repo.namespace && has_label(bundle, keys::REPO_NAME, &repo.name))
    }

    pub fn deployments_of(&self, repo: &Key) -> Vec<Arc<BundleDeployment>> {
        self.deployments.select(|_, deployment| {
            has_label(deployment, keys::REPO_NAME, &repo.name)
                && has_label(deployment, keys::BUNDLE_NAMESPACE, &repo.namespace)
        })
    }
}

fn has_label(object: &impl Resource, key: &str, value: &str) -> bool {
    object.labels().get(key).is_some_and(|found| found == value)
}

/// The GitRepo that a Bundle comes from, if it was not written by hand.
pub fn repo_of_bundle(bundle: &Bundle) -> Option<Key> {
    Some(Key::new(bundle.namespace()?, bundle.labels().get(keys::REPO_NAME)?))
}

pub fn repo_of_deployment(deployment: &BundleDeployment) -> Option<Key> {
    Some(Key::new(deployment.label(keys::BUNDLE_NAMESPACE), deployment.labels().get(keys::REPO_NAME)?))
}
