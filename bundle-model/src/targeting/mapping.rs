//! Which Clusters in other namespaces the Bundles of one namespace may target.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::ResourceExt;

use crate::api::{Bundle, BundleNamespaceMapping, Cluster, LabelSelector};

pub struct Mappings {
    own: String,
    /// Each selector of Bundles, with the namespaces that it opens to them.
    opened: Vec<(LabelSelector, BTreeSet<String>)>,
}

impl Mappings {
    /// `mappings` are those of the namespace `own`. `namespaces` has the name and labels of each that there is.
    pub fn of(
        own: &str,
        mappings: &[&BundleNamespaceMapping],
        namespaces: &[(&str, &BTreeMap<String, String>)],
    ) -> Self {
        let opened = mappings.iter().filter_map(|BundleNamespaceMapping { rules, .. }| {
            let selector = rules.namespace_selector.as_ref()?;
            let chosen = namespaces.iter().filter(|(_, labels)| selector.matches(labels));
            Some((rules.bundle_selector.clone()?, chosen.map(|(name, _)| (*name).to_owned()).collect()))
        });
        Self { own: own.into(), opened: opened.collect() }
    }

    /// The namespaces whose Clusters some Bundle may target, its own among them.
    pub fn workspaces(&self) -> BTreeSet<&str> {
        self.opened.iter().flat_map(|(_, namespaces)| namespaces).chain([&self.own]).map(String::as_str).collect()
    }

    pub fn allow(&self, bundle: &Bundle, cluster: &Cluster) -> bool {
        let namespace = cluster.namespace().unwrap_or_default();
        namespace == self.own
            || self
                .opened
                .iter()
                .any(|(selector, opened)| opened.contains(&namespace) && selector.matches(bundle.labels()))
    }
}
