//! A removal that looks like a mistake, and so waits for `ballast prune`.

use std::collections::BTreeSet;

use kube_core::ResourceExt;
use serde_json::{Value, json};

use super::{Choice, choice, choosing, namespace_of, target_error};
use crate::{
    api::{Bundle, BundleDeployment, Cluster, ClusterGroup, SourceKind, keys},
    digest::sha256_hex,
    text::some_of,
};

/// A Bundle runs in clusters that its targets no longer match, and that may not be what was meant.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display(
    "{cause}, so it keeps running in {}; correct the targets or the labels, or confirm the removal with \
     `ballast prune {subject}`",
    some_of(clusters, ", ")
)]
pub struct HeldRemoval {
    /// The names of the Clusters in which it goes on running, sorted.
    pub clusters: BTreeSet<String>,
    cause: &'static str,
    /// The Bundle's GitRepo, or else the Bundle: what `ballast prune` takes.
    subject: String,
    targets: String,
}

impl HeldRemoval {
    /// `None` if nothing is held, or the removal has been confirmed.
    ///
    /// `clusters` and `groups` are those of the Bundle's namespace. `deployments` may include other Bundles'.
    pub fn of(
        bundle: &Bundle,
        deployments: &[&BundleDeployment],
        clusters: &[&Cluster],
        groups: &[&ClusterGroup],
    ) -> Option<Self> {
        Self::pending(bundle, deployments, clusters, groups).filter(|removal| !removal.is_confirmed(bundle))
    }

    /// The merge patch of the Bundle's metadata that lets this removal go ahead. Make it conditional on the
    /// resourceVersion that was read.
    pub fn confirmation(&self) -> Value {
        json!({"annotations": {keys::CONFIRMED_REMOVAL: self.targets}})
    }

    /// The patch that takes back a confirmation whose removal is over or called off, so that it covers no later one.
    pub fn revocation(
        bundle: &Bundle,
        deployments: &[&BundleDeployment],
        clusters: &[&Cluster],
        groups: &[&ClusterGroup],
    ) -> Option<Value> {
        let is_in_force =
            || Self::pending(bundle, deployments, clusters, groups).is_some_and(|removal| removal.is_confirmed(bundle));
        (bundle.annotations().contains_key(keys::CONFIRMED_REMOVAL) && !is_in_force())
            .then(|| json!({"annotations": {keys::CONFIRMED_REMOVAL: null}}))
    }

    fn is_confirmed(&self, bundle: &Bundle) -> bool {
        bundle.annotations().get(keys::CONFIRMED_REMOVAL) == Some(&self.targets)
    }

    fn pending(
        bundle: &Bundle,
        deployments: &[&BundleDeployment],
        clusters: &[&Cluster],
        groups: &[&ClusterGroup],
    ) -> Option<Self> {
        // Invalid targets remove nothing, so there is nothing to confirm.
        if bundle.is_deleted() || target_error(bundle, groups).is_some() {
            return None;
        }
        let (spec, name) = (&bundle.spec, bundle.name_any());
        let mut group_selectors = choosing(spec).into_iter().filter_map(|it| it.cluster_group_selector.as_ref());
        let cause = if !clusters.iter().any(|cluster| matches!(choice(spec, cluster, groups), Choice::Deploy(_))) {
            "its targets now match no cluster"
        } else if group_selectors.any(|selector| !groups.iter().any(|group| selector.matches(group.labels()))) {
            "a clusterGroupSelector of its targets matches no ClusterGroup"
        } else {
            return None;
        };
        let running = deployments.iter().filter(|it| it.name_any() == name && !it.is_being_removed());
        let running: BTreeSet<String> = running.filter_map(|deployment| deployment.namespace()).collect();
        let left = clusters.iter().filter(|cluster| {
            matches!(choice(spec, cluster, groups), Choice::Unmatched) && running.contains(&namespace_of(cluster))
        });
        let clusters: BTreeSet<String> = left.map(|cluster| cluster.name_any()).collect();
        (!clusters.is_empty()).then(|| Self {
            clusters,
            cause,
            subject: SourceKind::of(bundle.labels()).map_or(name, |(kind, source)| kind.qualify(source)),
            targets: sha256_hex(json!([bundle.uid(), choosing(spec)]).to_string()),
        })
    }
}
