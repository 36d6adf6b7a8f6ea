//! From a Bundle to a BundleDeployment for each cluster that it targets.

mod options;

use std::collections::BTreeMap;

use kube_core::ResourceExt;

pub(crate) use options::customize;
pub use options::{content_name, deployment_id};

use crate::{
    api::{
        Bundle, BundleDeployment, BundleSpec, Cluster, ClusterGroup, ClusterMatch, CustomizationMode, Departure,
        GitJobStatus, GitRepo, Options, keys,
    },
    metadata, names, values,
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("the Bundle's name labels its objects, so it must be at most 63 characters")]
    LongName,
    #[error("the targets name the ClusterGroup {0:?}, which does not exist in this namespace")]
    NoSuchGroup(String),
}

/// Why a Bundle's targets cannot be taken at their word. Nothing is removed from a cluster meanwhile.
pub fn doubt(bundle: &Bundle, groups: &[&ClusterGroup]) -> Option<TargetError> {
    if !names::is_short_name(&bundle.name_any()) {
        return Some(TargetError::LongName);
    }
    let spec = &bundle.spec;
    let choosing: Vec<&ClusterMatch> = if spec.target_restrictions.is_empty() {
        spec.targets.iter().map(|target| &target.clusters).collect()
    } else {
        spec.target_restrictions.iter().map(|target| &target.clusters).collect()
    };
    let mut named = choosing.into_iter().map(|clusters| &clusters.cluster_group).filter(|name| !name.is_empty());
    named.find(|name| groups.iter().all(|group| group.name_any() != **name)).cloned().map(TargetError::NoSuchGroup)
}

/// The options with which a bundle deploys to a cluster, or `None` if it does not.
pub fn options_for(spec: &BundleSpec, cluster: &Cluster, groups: &[&ClusterGroup]) -> Option<Options> {
    let chooses = |clusters: &ClusterMatch| matches(clusters, cluster, groups);
    if !spec.target_restrictions.is_empty() && !spec.target_restrictions.iter().any(|target| chooses(&target.clusters))
    {
        return None;
    }
    let wanted = match spec.target_customization_mode {
        CustomizationMode::FirstMatch => 1,
        CustomizationMode::AllMatches => usize::MAX,
    };
    let matching: Vec<_> = spec.targets.iter().filter(|target| chooses(&target.clusters)).take(wanted).collect();
    if matching.is_empty() || matching.iter().any(|target| target.do_not_deploy) {
        return None;
    }
    let mut options = matching.iter().fold(spec.options.clone(), |base, target| customize(base, &target.options));
    // The fault travels with the options, so that it stops this cluster alone, as a failed render does.
    if let Err(error) = values::expand(&mut options.helm, cluster) {
        options.helm.template_values.clear();
        options.values_error = crate::text::clip(&error.to_string(), crate::text::MAX_MESSAGE);
    }
    Some(options)
}

fn matches(wanted: &ClusterMatch, cluster: &Cluster, groups: &[&ClusterGroup]) -> bool {
    let labels = cluster.labels();
    let is_named = || {
        cluster.name_any() == wanted.cluster_name
            || labels.get(keys::CLUSTER_DISPLAY_NAME) == Some(&wanted.cluster_name)
    };
    let is_in_group = || {
        groups.iter().any(|group| {
            group.spec.selector.as_ref().is_some_and(|members| members.matches(labels))
                && (wanted.cluster_group.is_empty() || group.name_any() == wanted.cluster_group)
                && wanted.cluster_group_selector.as_ref().is_none_or(|selector| selector.matches(group.labels()))
        })
    };
    *wanted != ClusterMatch::default()
        && (wanted.cluster_name.is_empty() || is_named())
        && wanted.cluster_selector.as_ref().is_none_or(|selector| selector.matches(labels))
        && (wanted.cluster_group.is_empty() && wanted.cluster_group_selector.is_none() || is_in_group())
}

/// The namespace of a cluster's BundleDeployments.
pub fn namespace_of(cluster: &Cluster) -> String {
    names::cluster_namespace(&cluster.namespace().unwrap_or_default(), &cluster.name_any())
}

/// How far a GitRepo's last push has got on its way to the BundleDeployments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Push {
    /// A bundle that still shows the old version may be about to change.
    Underway,
    /// Some bundle could not be read, and an object that another dropped may yet turn up in it.
    Partial,
    Arrived,
}

impl Push {
    /// The Bundle `except` is disregarded.
    pub fn of(repo: Option<&GitRepo>, siblings: &[&Bundle], except: Option<&str>) -> Self {
        let Some(repo) = repo.filter(|repo| repo.metadata.deletion_timestamp.is_none()) else { return Self::Arrived };
        let is_handed_on = |bundle: &&Bundle| bundle.is_handed_on() || bundle.metadata.name.as_deref() == except;
        match &repo.status {
            _ if !siblings.iter().all(is_handed_on) => Self::Underway,
            Some(status) if status.git_job_status == Some(GitJobStatus::InProgress) => Self::Underway,
            Some(status) if status.partial_sync => Self::Partial,
            _ => Self::Arrived,
        }
    }

    /// The patch of a BundleDeployment's metadata that lifts the holds which this push no longer needs.
    pub fn release(self, deployment: &BundleDeployment, commit: Option<&str>) -> Option<serde_json::Value> {
        let annotations = match self {
            Self::Arrived if deployment.holds_prune() => {
                serde_json::json!({keys::HOLD_DEPLOY: null, keys::HOLD_PRUNE: null, keys::ARRIVED_WITH: commit})
            }
            Self::Arrived | Self::Partial if deployment.holds_deploy() => serde_json::json!({keys::HOLD_DEPLOY: null}),
            _ => return None,
        };
        Some(serde_json::json!({"annotations": annotations}))
    }
}

/// What a BundleDeployment must be told before it is deleted, as a patch of its metadata. Its own
/// options may be older than the Bundle's.
pub fn farewell(bundle: &Bundle, deployment: &BundleDeployment) -> Option<serde_json::Value> {
    let departure = match Departure::of(bundle) {
        Some(Departure::WholeRepo) | None if bundle.spec.options.keep_resources => Some(Departure::Keep),
        departure => departure,
    };
    let commit = bundle.labels().get(keys::COMMIT);
    (departure != Departure::of(deployment) || commit != deployment.labels().get(keys::COMMIT))
        .then(|| serde_json::json!({"labels": {keys::COMMIT: commit}, "annotations": {keys::DEPARTURE: departure}}))
}

/// One version of a bundle for one cluster.
pub struct Placement<'a> {
    pub bundle: &'a Bundle,
    pub cluster: &'a Cluster,
    pub content: &'a str,
    pub options: Options,
}

impl Placement<'_> {
    /// The BundleDeployment as it should be, given the one that exists.
    pub fn deployment(self, current: Option<&BundleDeployment>, push: Push) -> BundleDeployment {
        let Self { bundle, cluster, content, options } = self;
        let mut deployment = current.cloned().unwrap_or_else(|| {
            let mut blank = BundleDeployment::default();
            blank.metadata.name = Some(bundle.name_any());
            blank.metadata.namespace = Some(namespace_of(cluster));
            blank.metadata.finalizers = Some(vec![keys::BUNDLE_DEPLOYMENT_FINALIZER.into()]);
            blank
        });

        let spec = &mut deployment.spec;
        spec.paused = bundle.spec.paused || cluster.spec.paused;
        spec.depends_on.clone_from(&bundle.spec.depends_on);
        spec.correct_drift.clone_from(&options.correct_drift);
        spec.staged_deployment_id = deployment_id(content, &options);
        spec.staged_options = options;
        let moves_on = !spec.paused && spec.deployment_id != spec.staged_deployment_id;
        let replaces_a_version = moves_on && !spec.deployment_id.is_empty();
        if !spec.paused {
            spec.deployment_id.clone_from(&spec.staged_deployment_id);
            spec.options.clone_from(&spec.staged_options);
        }

        let own_labels = [
            (keys::BUNDLE_NAME, bundle.name_any()),
            (keys::BUNDLE_NAMESPACE, bundle.namespace().unwrap_or_default()),
            (keys::CLUSTER, cluster.name_any()),
            (keys::CLUSTER_NAMESPACE, cluster.namespace().unwrap_or_default()),
            (keys::CONTENT_NAME, content_name(&spec.deployment_id).into()),
            (keys::MANAGED, "true".into()),
        ];
        metadata::inherit(&mut deployment.metadata, bundle.labels(), &BTreeMap::new());
        deployment.labels_mut().extend(own_labels.map(|(key, value)| (key.into(), value)));
        if replaces_a_version && deployment.annotations().contains_key(keys::ARRIVED_WITH) {
            deployment.annotations_mut().remove(keys::ARRIVED_WITH);
        }
        if moves_on && push == Push::Underway && !bundle.spec.depends_on.is_empty() {
            deployment.annotations_mut().insert(keys::HOLD_DEPLOY.into(), "true".into());
        }
        if replaces_a_version && push != Push::Arrived {
            deployment.annotations_mut().insert(keys::HOLD_PRUNE.into(), "true".into());
        }
        deployment
    }
}
