//! The Cluster that a preview is for, and what is deployed there, as far as the caller may see.

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, ClusterGroup, GitRepo, Source},
    targeting::namespace_of,
};
use itertools::Itertools;
use kube::ResourceExt;

use super::DiffError;
use crate::{
    cli::{OperationError, connection::Session},
    query::unless_forbidden,
    runtime::client::Key,
};

pub struct Place {
    pub cluster: Cluster,
    /// It and the others that the GitRepo can reach.
    pub clusters: Vec<Cluster>,
    pub groups: Vec<ClusterGroup>,
    /// Those of the GitRepo's namespace.
    pub bundles: Vec<Bundle>,
    /// Those of the cluster. A team gets only the GitRepo's own.
    pub deployments: Vec<BundleDeployment>,
}

impl Place {
    /// With no `name`, it is the cluster that the agent runs in.
    pub async fn of(session: &Session, repo: &GitRepo, name: Option<&str>) -> Result<Self, OperationError> {
        let (source, namespace): (&dyn Source, _) = (repo, Key::of(repo).namespace);
        let deployed_to = source.status().into_iter().flat_map(|status| status.per_cluster_resource_counts.keys());
        let workspaces = deployed_to.filter_map(|id| Some(id.split_once('/')?.0)).chain([namespace.as_str()]).unique();
        let (mut clusters, mut groups, mut is_hidden) = (Vec::<Cluster>::new(), Vec::new(), false);
        for workspace in workspaces {
            match session.list(workspace, "").await {
                Err(error) if error.is_forbidden() && workspace != namespace => is_hidden = true,
                listed => clusters.extend(listed?.into_iter().filter(|it: &Cluster| name.is_some() || it.has_agent())),
            }
            groups.extend(unless_forbidden(session.list(workspace, "").await)?);
        }
        for view in if is_hidden { session.cluster_views(source).await? } else { Vec::new() } {
            clusters.push(view.cluster);
            groups.extend(view.groups);
        }
        let cluster = match name {
            Some(name) => clusters
                .iter()
                .find(|it| it.name_any() == name)
                .ok_or(DiffError::NoSuchCluster(Key::new(&namespace, name))),
            None => clusters.iter().find(|it| !it.is_joined()).ok_or(DiffError::NoLocalCluster(namespace.clone())),
        };
        let (cluster, bundles) = (cluster?.clone(), session.list(&namespace, "").await?);
        let mut deployments = match session.list(&namespace_of(&cluster), "").await {
            Err(error) if error.is_forbidden() => {
                session.own_deployments(&[source], &bundles.iter().collect_vec()).await?
            }
            listed => listed?,
        };
        deployments.retain(|it: &BundleDeployment| it.namespace() == Some(namespace_of(&cluster)));
        Ok(Self { cluster, clusters, groups, bundles, deployments })
    }
}
