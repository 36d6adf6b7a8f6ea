//! Partitions and customizations that used to select something, and no longer do.
//!
//! One that never selected anything is normal in a repository that serves several installations. One that stops
//! would silently remove a gate, or deploy to its clusters without their options. To tell the two apart, the Bundle
//! has an annotation that lists those which have selected something.

use std::collections::BTreeSet;

use itertools::Itertools;
use kube_core::ResourceExt;
use serde_json::{Value, json};

use super::{Choice, choice, matches};
use crate::{
    api::{Bundle, Cluster, ClusterGroup, ClusterMatch},
    digest::sha256_hex,
};

const RESOLVED: &str = "ballast.dev/resolved";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LostReference {
    #[error(
        "the partition {0} no longer matches any targeted Cluster, so it would gate nothing; nothing is released until it \
         matches one, is taken out of rolloutStrategy, or `ballast prune` confirms that"
    )]
    Partition(String),
    #[error(
        "the ClusterGroup of the target customization {0} is gone; nothing is released until it is back, the \
         customization is taken out, or `ballast prune` confirms that"
    )]
    Group(String),
}

pub struct References {
    /// The first that is lost. No cluster may take a new version meanwhile.
    pub lost: Option<LostReference>,
    /// The merge patch of the Bundle's metadata that brings the annotation up to date.
    pub patch: Option<Value>,
    /// The one that accepts every loss, and so lets the release go on.
    pub confirmation: Value,
}

impl References {
    /// `clusters` and `groups` are all those of the Bundle's namespace.
    pub fn of(bundle: &Bundle, clusters: &[&Cluster], groups: &[&ClusterGroup]) -> Self {
        let spec = &bundle.spec;
        // A cluster that the targets have lost gates nothing, though it is still there. `doNotDeploy` says that this is meant.
        let is_targeted =
            |cluster: &Cluster| !cluster.is_draining() && !matches!(choice(spec, cluster, groups), Choice::Unmatched);
        let gating: Vec<&Cluster> = clusters.iter().copied().filter(|cluster| is_targeted(cluster)).collect();
        let partitions = bundle.partitions().iter().enumerate().map(|(index, partition)| {
            let name = if partition.name.is_empty() { index.to_string() } else { partition.name.clone() };
            let selects = gating.iter().any(|cluster| matches(&partition.clusters, cluster, groups));
            (key(&json!(["partition", name])), selects, LostReference::Partition(name))
        });
        let customizations = spec.targets.iter().filter(|target| {
            let ClusterMatch { cluster_group, cluster_group_selector, .. } = &target.clusters;
            (!cluster_group.is_empty() || cluster_group_selector.is_some())
                && !super::choosing(spec).contains(&&target.clusters)
        });
        let customizations = customizations.map(|target| {
            let selects = groups.iter().any(|group| super::chooses_group(&target.clusters, group));
            (key(&json!(target.clusters)), selects, LostReference::Group(target.name.clone()))
        });

        let recorded = bundle.annotations().get(RESOLVED);
        let before: BTreeSet<&str> = recorded.iter().flat_map(|keys| keys.split(',')).collect();
        let (mut resolved, mut selecting, mut lost) = (BTreeSet::new(), BTreeSet::new(), None);
        for (key, selects, loss) in partitions.chain(customizations) {
            if selects || before.contains(key.as_str()) {
                lost = lost.or((!selects).then_some(loss));
                selecting.extend(selects.then(|| key.clone()));
                resolved.insert(key);
            }
        }
        let [resolved, selecting] =
            [resolved, selecting].map(|keys| Some(keys.iter().join(",")).filter(|keys| !keys.is_empty()));
        let patch_to = |keys: &Option<String>| json!({"annotations": {RESOLVED: keys}});
        let patch = (resolved.as_ref() != recorded).then(|| patch_to(&resolved));
        Self { lost, patch, confirmation: patch_to(&selecting) }
    }
}

fn key(reference: &Value) -> String {
    format!("{:.12}", sha256_hex(reference.to_string()))
}
