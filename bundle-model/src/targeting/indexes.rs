//! The [`Index`] that each of a GitRepo's clusters should have.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::ResourceExt;
use serde_json::json;

use super::namespace_of;
use crate::{
    api::{Bundle, BundleDeployment, Cluster, ClusterGroup, GitRepo, keys},
    digest::Digest,
    index::{Index, StagedVersion},
};

/// The versions that the target controller made of a Bundle, and what it made them from.
#[derive(Debug, PartialEq, Eq)]
pub struct Staging {
    source: (Option<String>, Option<i64>, Digest),
    /// The ID for each targeted cluster, by its namespace. `None` if they could not be computed.
    ids: Option<BTreeMap<String, String>>,
}

impl Staging {
    /// `clusters` is the [`clusters_digest`] of the Bundle's namespace.
    pub fn new(bundle: &Bundle, clusters: Digest, ids: Option<BTreeMap<String, String>>) -> Self {
        Self { source: (bundle.uid(), bundle.metadata.generation, clusters), ids }
    }
}

/// A digest of all that decides a Bundle's targets and options, besides the Bundle.
pub fn clusters_digest(clusters: &[&Cluster], groups: &[&ClusterGroup]) -> Digest {
    let clusters = clusters.iter().map(|it| json!([it.name_any(), it.labels(), it.annotations(), it.spec]));
    Digest::of(&clusters.chain(groups.iter().map(|it| json!([it.name_any(), it.labels(), it.spec]))).collect())
}

/// Returns an index for each namespace that has one of the GitRepo's `deployments`, or that has a `stored` index and may
/// get one of them again. Returns `None` while the `bundles` are not as the last sync left them, or one of them has yet
/// to be staged for the `clusters` as they are.
pub fn plan_indexes(
    repo: Option<&GitRepo>,
    bundles: &[(&Bundle, Option<&Staging>)],
    clusters: &[&Cluster],
    groups: &[&ClusterGroup],
    deployments: &[&BundleDeployment],
    stored: &BTreeMap<String, Index>,
) -> Option<BTreeMap<String, Index>> {
    let mut indexes = BTreeMap::new();
    if repo.is_some_and(|repo| repo.metadata.deletion_timestamp.is_some()) {
        return Some(indexes);
    }
    let (mut staged, digest) = (Vec::new(), clusters_digest(clusters, groups));
    for (bundle, staging) in bundles.iter().filter(|(bundle, _)| !bundle.is_deleted()) {
        let staging = staging.filter(|it| it.source == Staging::new(bundle, digest, None).source)?;
        staged.push((bundle.name_any(), staging.ids.as_ref()));
    }
    let mut partial = staged.iter().any(|(_, ids)| ids.is_none());
    if let Some(repo) = repo {
        let digest = Bundle::digest_of(bundles.iter().map(|(bundle, _)| *bundle));
        partial |= repo.status.as_ref().filter(|status| status.bundles_digest == digest)?.partial_sync;
    }
    // A cluster that is being emptied wants nothing, whatever Git says.
    let draining: BTreeSet<String> = clusters.iter().filter(|it| it.is_draining()).map(|it| namespace_of(it)).collect();
    let index_for = |namespace: &String, [workspace, repo]: [&str; 2]| {
        let ids = staged.iter().filter_map(|(name, ids)| Some((name.clone(), (*ids)?.get(namespace)?.clone())));
        let bundles = ids.map(|(name, id)| (name, StagedVersion { id, stamp: String::new() })).collect();
        Index {
            workspace: workspace.into(),
            repo: repo.into(),
            bundles,
            partial: partial && !draining.contains(namespace),
        }
    };
    // A silent cluster may have yet to carry out its last removal, and without an index it would wait for nothing.
    let kept =
        stored.iter().map(|(namespace, old)| (namespace.clone(), index_for(namespace, [&old.workspace, &old.repo])));
    indexes.extend(kept.filter(|(_, index)| index.partial || !index.bundles.is_empty()));
    for deployment in deployments {
        let owner = [keys::BUNDLE_NAMESPACE, keys::REPO_NAME].map(|key| deployment.label(key));
        let index = indexes.entry(deployment.namespace()?).or_insert_with_key(|namespace| index_for(namespace, owner));
        if let Some(version) = index.bundles.get_mut(&deployment.name_any()) {
            version.stamp = deployment.staged_version().stamp;
        }
    }
    Some(indexes)
}
