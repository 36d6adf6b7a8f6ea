//! The GitRepos, Bundles, BundleDeployments and Clusters of a cluster, read once or watched.

use std::sync::Arc;

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, GitRepo, keys},
    explain::{Node, ResourceTree},
};
use kube::ResourceExt;
use tokio::sync::Notify;

use super::{
    Query, QueryError, Scope,
    evidence::{Quotes, add_evidence},
};
use crate::runtime::{
    client::{Key, Kube},
    refs,
    store::Store,
};

pub struct Snapshot {
    repos: Vec<Arc<GitRepo>>,
    bundles: Vec<Arc<Bundle>>,
    deployments: Vec<Arc<BundleDeployment>>,
    clusters: Vec<Arc<Cluster>>,
}

impl Snapshot {
    pub async fn read(query: &Query, scope: impl Into<Scope>) -> Result<Self, QueryError> {
        let scope = scope.into();
        let selector = format!("{} in ({})", keys::BUNDLE_NAMESPACE, query.workspaces.join(","));
        let (repos, bundles, clusters, deployments) = tokio::try_join!(
            query.list_in_workspaces(scope),
            query.list_in_workspaces(scope),
            query.list_in_workspaces(scope),
            query.list("", if scope == Scope::Everywhere { "" } else { &selector }),
        )?;
        Ok(Self {
            repos: repos.into_iter().map(Arc::new).collect(),
            bundles: bundles.into_iter().map(Arc::new).collect(),
            deployments: deployments.into_iter().map(Arc::new).collect(),
            clusters: clusters.into_iter().map(Arc::new).collect(),
        })
    }

    /// The BundleDeployments of one GitRepo or bundle, or of all: those of this cluster, and those of others.
    pub fn local_and_remote(&self, name: Option<&str>) -> (Vec<&BundleDeployment>, Vec<&BundleDeployment>) {
        let (tree, mut named) = (self.resource_tree(), refs(&self.deployments));
        named.retain(|it| name.is_none_or(|name| it.name_any() == name || it.label(keys::REPO_NAME) == name));
        named.into_iter().partition(|it| tree.is_local(it))
    }

    pub fn resource_tree(&self) -> ResourceTree<'_> {
        ResourceTree {
            repos: refs(&self.repos),
            bundles: refs(&self.bundles),
            deployments: refs(&self.deployments),
            clusters: refs(&self.clusters),
        }
    }
}

/// Keeps a [`Snapshot`] up to date.
pub struct SnapshotWatch {
    repos: Arc<Store<GitRepo>>,
    bundles: Arc<Store<Bundle>>,
    deployments: Arc<Store<BundleDeployment>>,
    clusters: Arc<Store<Cluster>>,
}

impl SnapshotWatch {
    /// Returns once each kind is listed, or with why one cannot be. `changed` is notified of every later change.
    pub async fn start(kube: &Kube, namespace: Option<&str>, changed: &Arc<Notify>) -> Result<Self, String> {
        let (repos, bundles) = (Store::watch_in(kube, namespace), Store::watch_in(kube, namespace));
        let (deployments, clusters) = (Store::watch(kube), Store::watch_in(kube, namespace));
        tokio::try_join!(repos.listed(), bundles.listed(), deployments.listed(), clusters.listed())?;
        repos.notify(changed);
        bundles.notify(changed);
        deployments.notify(changed);
        clusters.notify(changed);
        Ok(Self { repos, bundles, deployments, clusters })
    }

    pub fn snapshot(&self) -> Snapshot {
        let Self { repos, bundles, deployments, clusters } = self;
        Snapshot {
            repos: repos.all(),
            bundles: bundles.all(),
            deployments: deployments.all(),
            clusters: clusters.all(),
        }
    }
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

    /// The tree of one GitRepo, if this user may read it.
    pub async fn tree_of(&self, repo: &Key) -> Option<Node> {
        let snapshot = Snapshot::read(self, Scope::Workspaces).await.ok()?;
        let is_it = |root: &Node| root.object.kind == "GitRepo" && root.object.namespace == repo.namespace;
        self.trees(&snapshot, Scope::Workspaces, Some(&repo.name), Quotes::Withheld).await.into_iter().find(is_it)
    }
}
