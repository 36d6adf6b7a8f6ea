//! From a Bundle to a BundleDeployment for each cluster that it targets.

mod clearance;
mod gates;
mod held;
mod indexes;
mod mapping;
mod placement;
mod references;
mod registration;
mod release;
mod schedule;
mod undeploy;

pub use clearance::Clearance;
pub use gates::Gates;
pub use held::HeldRemoval;
pub use indexes::{Staging, clusters_digest, plan_indexes};
use kube_core::ResourceExt;
pub use mapping::Mappings;
pub use placement::{Placement, deployment_id};
pub use references::{LostReference, References};
pub use registration::{ClusterRecord, Registration};
pub use release::{
    ClusterHealth, Member, PartitionPlan, StagedRollout, StrategyError, check_partitions, max_new, plan_release,
};
pub use schedule::Window;
pub use undeploy::{BundleDeletion, Leaving, Undeploy, is_being_removed_by_agent};

pub use crate::{api::content_name, values::ValuesSecret};
use crate::{
    api::{
        Bundle, BundleSpec, BundleTarget, Cluster, ClusterGroup, ClusterMatch, CustomizationMode, Options, customize,
        keys,
    },
    names,
    policy::Violation,
    values,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("the Bundle's name labels its objects, so it must be at most 63 characters")]
    LongName,
    #[error("the targets name the ClusterGroup {0:?}, which does not exist in this namespace")]
    NoSuchGroup(String),
    #[error("no BundleNamespaceMapping lets it reach the Cluster {0} any more, where it keeps running as it is")]
    Unmapped(String),
    #[error(
        "another namespace already deploys a bundle or GitRepo of this name to the Cluster {0}; choose another name"
    )]
    NameTaken(String),
    #[error("{0}; the version that runs stays")]
    Violation(#[from] Violation),
}

/// Why a Bundle's targets are invalid. Nothing is removed from a cluster meanwhile.
pub fn target_error(bundle: &Bundle, groups: &[&ClusterGroup]) -> Option<TargetError> {
    if !names::is_short_name(&bundle.name_any()) {
        return Some(TargetError::LongName);
    }
    missing_group(choosing(&bundle.spec), groups).map(TargetError::NoSuchGroup)
}

/// The targets that choose clusters, as opposed to those that only customize them.
fn choosing(spec: &BundleSpec) -> Vec<&ClusterMatch> {
    if spec.target_restrictions.is_empty() {
        spec.targets.iter().map(|target| &target.clusters).collect()
    } else {
        spec.target_restrictions.iter().map(|target| &target.clusters).collect()
    }
}

fn missing_group<'a>(choosing: impl IntoIterator<Item = &'a ClusterMatch>, groups: &[&ClusterGroup]) -> Option<String> {
    let mut named = choosing.into_iter().map(|clusters| &clusters.cluster_group).filter(|name| !name.is_empty());
    named.find(|name| groups.iter().all(|group| group.name_any() != **name)).cloned()
}

/// What a Bundle's targets say of one cluster.
enum Choice<'a> {
    /// With these targets' options, in order.
    Deploy(Vec<&'a BundleTarget>),
    /// Left out on purpose: by `doNotDeploy`, or because the cluster is being removed with its workloads.
    Excluded,
    Unmatched,
}

fn choice<'a>(spec: &'a BundleSpec, cluster: &Cluster, groups: &[&ClusterGroup]) -> Choice<'a> {
    let chooses = |clusters: &ClusterMatch| matches(clusters, cluster, groups);
    let wanted = match spec.target_customization_mode {
        CustomizationMode::FirstMatch => 1,
        CustomizationMode::AllMatches => usize::MAX,
    };
    let matching: Vec<_> = spec.targets.iter().filter(|target| chooses(&target.clusters)).take(wanted).collect();
    if cluster.is_draining() || matching.iter().any(|target| target.do_not_deploy) {
        Choice::Excluded
    } else if matching.is_empty() || !choosing(spec).into_iter().any(chooses) {
        Choice::Unmatched
    } else {
        Choice::Deploy(matching)
    }
}

/// The options with which a bundle deploys to a cluster, or `None` if it does not.
///
/// If its values cannot be expanded, `valuesError` says where and why, and quotes none of them.
pub fn options_for(spec: &BundleSpec, cluster: &Cluster, groups: &[&ClusterGroup]) -> Option<Options> {
    let Choice::Deploy(matching) = choice(spec, cluster, groups) else { return None };
    let mut options = matching.iter().fold(spec.options.clone(), |base, target| customize(base, &target.options));
    // The fault travels with the options, so that it stops this cluster alone, as a failed render does.
    if let Err(error) = values::expand(&mut options.helm, cluster) {
        options.helm.template_values.clear();
        options.values_error = crate::text::clip(&error.redacted(), crate::text::MAX_MESSAGE);
    }
    Some(options)
}

fn matches(wanted: &ClusterMatch, cluster: &Cluster, groups: &[&ClusterGroup]) -> bool {
    let labels = cluster.labels();
    let is_named = || {
        cluster.name_any() == wanted.cluster_name
            || labels.get(keys::CLUSTER_DISPLAY_NAME) == Some(&wanted.cluster_name)
    };
    let is_in_group = || groups.iter().any(|group| group.contains(cluster) && chooses_group(wanted, group));
    *wanted != ClusterMatch::default()
        && (wanted.cluster_name.is_empty() || is_named())
        && wanted.cluster_selector.as_ref().is_none_or(|selector| selector.matches(labels))
        && (wanted.cluster_group.is_empty() && wanted.cluster_group_selector.is_none() || is_in_group())
}

fn chooses_group(wanted: &ClusterMatch, group: &ClusterGroup) -> bool {
    (wanted.cluster_group.is_empty() || group.name_any() == wanted.cluster_group)
        && wanted.cluster_group_selector.as_ref().is_none_or(|selector| selector.matches(group.labels()))
}

/// The namespace of a cluster's BundleDeployments.
pub fn namespace_of(cluster: &Cluster) -> String {
    names::cluster_namespace(&cluster.namespace().unwrap_or_default(), &cluster.name_any())
}
