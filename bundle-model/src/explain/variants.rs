//! The ways in which a bundle can be rendered, for a check with no cluster.

use std::collections::BTreeMap;

use kube_core::ResourceExt;

use crate::{
    api::{BundleDeployment, BundleSpec, BundleTarget, Cluster, LabelOperator, LabelSelector, Options, customize},
    cause::{Cause, Place, Reason},
    deploy::dependency_cycle,
    source::ScannedBundle,
    values,
    values::ExpandError,
};

/// A bundle's options under one of its `targetCustomizations`, or under none.
pub struct Variant {
    /// The name of the customization. It is empty for a cluster that matches none.
    pub target: String,
    pub options: Result<Options, ExpandError>,
}

/// Returns one variant for no customization, and one for each customization. The values of each are expanded for
/// `cluster`, with the name and labels that the customization selects.
pub fn variants(bundle: &ScannedBundle, spec: &BundleSpec, cluster: &Cluster) -> Vec<Variant> {
    let count = bundle.config.targets.len() + bundle.config.target_customizations.len();
    let customizations = || spec.targets.iter().take(count);
    let takes_all = |target: &BundleTarget| target.clusters.cluster_selector == Some(LabelSelector::default());
    let plain = (!customizations().any(takes_all)).then(BundleTarget::default);
    let variant = |target: &BundleTarget| {
        let mut options = customize(spec.options.clone(), &target.options);
        let expanded = values::expand(&mut options.helm, &chosen_by(target, cluster.clone()));
        Variant { target: target.name.clone(), options: expanded.map(|()| options) }
    };
    plain.iter().chain(customizations().filter(|target| !target.do_not_deploy)).map(variant).collect()
}

fn chosen_by(target: &BundleTarget, mut cluster: Cluster) -> Cluster {
    if !target.clusters.cluster_name.is_empty() {
        cluster.metadata.name = Some(target.clusters.cluster_name.clone());
    }
    let LabelSelector { match_labels, match_expressions } =
        target.clusters.cluster_selector.clone().unwrap_or_default();
    let listed = match_expressions.into_iter().filter(|requirement| requirement.operator == LabelOperator::In);
    let listed = listed.filter_map(|requirement| Some((requirement.key, requirement.values.into_iter().next()?)));
    cluster.labels_mut().extend(listed.chain(match_labels));
    cluster
}

/// The faults in `dependsOn`, by bundle. A cycle is an error. A name that none of these bundles has is a warning,
/// since another repository may provide it.
pub fn dependency_faults(bundles: &[&ScannedBundle]) -> BTreeMap<String, Cause> {
    let stand_in = |bundle: &&ScannedBundle| {
        let mut deployment = BundleDeployment::blank("", &bundle.name);
        deployment.metadata.labels = Some(bundle.config.labels.clone());
        deployment.spec.depends_on.clone_from(&bundle.config.depends_on);
        deployment
    };
    let all: Vec<BundleDeployment> = bundles.iter().map(stand_in).collect();
    let all: Vec<&BundleDeployment> = all.iter().collect();
    let fault = |own: &&BundleDeployment| {
        let mut names = own.spec.depends_on.iter().map(|wanted| &wanted.name).filter(|name| !name.is_empty());
        let absent = names.find(|name| bundles.iter().all(|bundle| bundle.name != **name));
        let absent =
            absent.map(|name| Cause::warning(format!("dependsOn names {name}, which is not among these bundles")));
        let cycle = dependency_cycle(own, &all).map(|cycle| Cause::new(Reason::InvalidSpec, cycle));
        Some((own.name_any(), cycle.or(absent)?.naming(Place::option("dependsOn"))))
    };
    all.iter().filter_map(fault).collect()
}
