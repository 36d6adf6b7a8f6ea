//! Reads for a user who may not list BundleDeployments or Clusters, since those are shared with other teams.

use bundle_model::{
    api::{Bundle, BundleDeployment, Source, keys},
    hub::ClusterView,
    names,
    record::Record,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use super::{Query, QueryError};
use crate::runtime::client::{ApiError, Key};

pub(super) const CONCURRENT_READS: usize = 16;

impl QueryError {
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Api(error) if error.code() == Some(403))
    }
}

/// An empty list, if the user may not read it.
pub fn unless_forbidden<T>(listed: Result<Vec<T>, QueryError>) -> Result<Vec<T>, QueryError> {
    listed.or_else(|error| if error.is_forbidden() { Ok(Vec::new()) } else { Err(error) })
}

/// The namespaces of the clusters that a source deploys to.
pub(super) fn cluster_namespaces(source: &dyn Source) -> impl Iterator<Item = String> {
    let clusters = source.status().into_iter().flat_map(|status| status.per_cluster_resource_counts.keys());
    clusters.filter_map(|id| id.split_once('/')).map(|(workspace, name)| names::cluster_namespace(workspace, name))
}

impl Query {
    /// Reads each by name, in the clusters of its Bundle's source. One that does not exist is not granted either, so
    /// refusals count only if there is nothing else.
    pub async fn own_deployments(
        &self,
        sources: &[&dyn Source],
        bundles: &[&Bundle],
    ) -> Result<Vec<BundleDeployment>, QueryError> {
        let keys = sources.iter().flat_map(|source| {
            let is_own = |bundle: &&&Bundle| {
                bundle.namespace().as_deref() == Some(source.namespace()) && source.owns(bundle.labels())
            };
            let names = bundles.iter().filter(is_own).map(|bundle| bundle.name_any()).collect_vec();
            cluster_namespaces(*source).cartesian_product(names).map(|(namespace, name)| Key::new(namespace, name))
        });
        let reads = stream::iter(keys.collect_vec()).map(async |key| self.get::<BundleDeployment>(&key).await);
        let results: Vec<Result<_, ApiError>> = reads.buffered(CONCURRENT_READS).collect().await;
        let is_any_open = results.iter().any(Result::is_ok);
        let results = results
            .into_iter()
            .filter(|it| !(is_any_open && it.as_ref().is_err_and(|error| error.code() == Some(403))));
        let found: Vec<BundleDeployment> = results.flatten_ok().try_collect()?;
        let is_own =
            |it: &BundleDeployment| sources.iter().any(|source| it.label(keys::BUNDLE_NAMESPACE) == source.namespace());
        Ok(found.into_iter().filter(is_own).collect())
    }

    /// The clusters that a source deploys to, as its team is shown them.
    pub async fn cluster_views(&self, source: &dyn Source) -> Result<Vec<ClusterView>, QueryError> {
        let config_maps = self.kube.endpoint::<ConfigMap>();
        let reads = stream::iter(cluster_namespaces(source))
            .map(async |it| config_maps.get(&Key::new(it, ClusterView::NAME)).await);
        let found: Vec<_> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        Ok(found.iter().flatten().filter_map(ClusterView::read).collect())
    }
}
