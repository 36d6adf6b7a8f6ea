//! What a name on the command line stands for, where it may be that of a GitRepo or of a bundle.

use itertools::Itertools;
use kube_core::ResourceExt;

use crate::api::{Cluster, RetainingBundle, SourceKind, keys};

/// Where a bundle comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BundleOrigin<'a> {
    pub workspace: &'a str,
    pub repo: &'a str,
    pub bundle: &'a str,
}

impl<'a> BundleOrigin<'a> {
    /// Of a Bundle or a BundleDeployment.
    pub fn of(object: &'a impl ResourceExt) -> Self {
        let (meta, label) = (object.meta(), |key| object.labels().get(key).map(String::as_str));
        Self {
            workspace: label(keys::BUNDLE_NAMESPACE).or(meta.namespace.as_deref()).unwrap_or_default(),
            repo: label(keys::REPO_NAME).unwrap_or_default(),
            bundle: meta.name.as_deref().unwrap_or_default(),
        }
    }

    /// Of a bundle that has been removed from a cluster, and retains objects there.
    pub fn of_removed(cluster: &'a Cluster, removed: &'a RetainingBundle) -> Self {
        let workspace = cluster.metadata.namespace.as_deref().unwrap_or_default();
        Self { workspace, repo: &removed.repo, bundle: &removed.name }
    }
}

/// One source or one bundle.
#[derive(Debug, PartialEq, Eq)]
pub struct Selection {
    pub workspace: String,
    pub name: String,
    /// `None` for a bundle, whatever it comes from.
    pub kind: Option<SourceKind>,
}

impl Selection {
    /// Each selection that the name may stand for. A GitRepo hides a bundle of its name in its namespace.
    pub fn named<'a>(name: &str, known: impl Iterator<Item = BundleOrigin<'a>>) -> Vec<Self> {
        let matches = known.filter(|it| it.repo == name || it.bundle == name).map(|it| (it.workspace, it.repo == name));
        let by_workspace = matches.sorted().rev().dedup_by(|a, b| a.0 == b.0);
        let select = |(workspace, is_repo): (&str, bool)| Self {
            workspace: workspace.into(),
            name: name.into(),
            kind: is_repo.then_some(SourceKind::GitRepo),
        };
        by_workspace.map(select).collect()
    }

    pub fn covers(&self, bundle: BundleOrigin<'_>) -> bool {
        bundle.workspace == self.workspace
            && match self.kind {
                Some(SourceKind::GitRepo) => self.name == bundle.repo,
                Some(SourceKind::HelmOp) => self.name == bundle.bundle && bundle.repo.is_empty(),
                None => self.name == bundle.bundle,
            }
    }

    /// How a command takes it.
    pub fn argument(&self) -> String {
        self.kind.map_or_else(|| self.name.clone(), |kind| kind.qualify(&self.name))
    }
}
