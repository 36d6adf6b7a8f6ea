//! The sources, Bundles, BundleDeployments and Clusters of a cluster.

use std::sync::Arc;

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, GitRepo, HelmOp, Source, keys},
    explain::{Node, ResourceTree},
};
use itertools::Itertools;
use kube::{Resource, ResourceExt};

use super::{
    Query, QueryError, Scope, SourceKey,
    evidence::{Quotes, add_evidence},
    unless_forbidden,
};
use crate::runtime::{client::Key, refs};

pub struct Snapshot {
    pub(super) repos: Vec<Arc<GitRepo>>,
    pub(super) helm_ops: Vec<Arc<HelmOp>>,
    pub(super) bundles: Vec<Arc<Bundle>>,
    pub(super) deployments: Vec<Arc<BundleDeployment>>,
    pub(super) clusters: Vec<Arc<Cluster>>,
}

impl Snapshot {
    pub async fn read(query: &Query, scope: impl Into<Scope>) -> Result<Self, QueryError> {
        let scope = scope.into();
        let selector = format!("{} in ({})", keys::BUNDLE_NAMESPACE, query.workspaces.join(","));
        let (repos, helm_ops, bundles, clusters, deployments) = tokio::try_join!(
            query.list_in_workspaces(scope),
            query.helm_ops(scope),
            query.list_in_workspaces(scope),
            async { unless_forbidden(query.list_in_workspaces(scope).await) },
            async { Ok(query.list("", if scope == Scope::Everywhere { "" } else { &selector }).await) },
        )?;
        let mut snapshot = Self {
            repos: repos.into_iter().map(Arc::new).collect(),
            helm_ops: helm_ops.into_iter().map(Arc::new).collect(),
            bundles: sorted(bundles.into_iter().map(Arc::new)),
            deployments: Vec::new(),
            clusters: sorted(clusters.into_iter().map(Arc::new)),
        };
        let ResourceTree { sources, bundles, .. } = snapshot.resource_tree();
        let deployments = match deployments {
            Err(error) if error.is_forbidden() && !sources.is_empty() => {
                query.own_deployments(&sources, &bundles).await?
            }
            Err(error) if error.is_forbidden() && bundles.is_empty() => Vec::new(),
            listed => listed?,
        };
        snapshot.deployments = sorted(deployments.into_iter().map(Arc::new));
        Ok(snapshot)
    }

    /// The BundleDeployments of one GitRepo or bundle, or of all: those of this cluster, and those of others.
    pub fn local_and_remote(&self, name: Option<&str>) -> (Vec<&BundleDeployment>, Vec<&BundleDeployment>) {
        let (tree, mut named) = (self.resource_tree(), refs(&self.deployments));
        named.retain(|it| name.is_none_or(|name| it.name_any() == name || it.label(keys::REPO_NAME) == name));
        named.into_iter().partition(|it| tree.is_local(it))
    }

    pub fn resource_tree(&self) -> ResourceTree<'_> {
        let repos = self.repos.iter().map(|it| &**it as &dyn Source);
        ResourceTree {
            sources: repos.chain(self.helm_ops.iter().map(|it| &**it as &dyn Source)).collect(),
            bundles: refs(&self.bundles),
            deployments: refs(&self.deployments),
            clusters: refs(&self.clusters),
        }
    }
}

/// In the order that a [`ResourceTree`] needs.
pub(super) fn sorted<K: Resource>(objects: impl Iterator<Item = Arc<K>>) -> Vec<Arc<K>> {
    objects.sorted_by_cached_key(|it| Key::of(&**it)).collect()
}

impl Query {
    /// The status trees within a scope, with the evidence for what is not ready. With a `name`, only that GitRepo or bundle.
    pub async fn trees(&self, snapshot: &Snapshot, scope: Scope, name: Option<&str>, quotes: Quotes) -> Vec<Node> {
        let resources = snapshot.resource_tree();
        let mut roots = resources.tree();
        roots.retain(|root| self.covers(scope, &root.object.namespace));
        if let Some(name) = name {
            roots = roots.into_iter().flat_map(|root| root.named(name)).collect();
        }
        add_evidence(&self.kube, &resources, &mut roots, quotes).await;
        roots
    }

    /// The tree of one source, if this user may read it.
    pub async fn tree_of(&self, source: &SourceKey) -> Option<Node> {
        let snapshot = Snapshot::read(self, Scope::Workspaces).await.ok()?;
        let is_it =
            |root: &Node| root.object.kind == source.kind.to_string() && root.object.namespace == source.namespace;
        self.trees(&snapshot, Scope::Workspaces, Some(&source.name), Quotes::Withheld).await.into_iter().find(is_it)
    }
}
