//! A cluster's records as they would be after a push, against which each object's fate is foretold.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube_core::ResourceExt;
use serde_json::Value;

use crate::{
    api::BundleDeployment,
    deploy::{Autoscalers, Claimant, EntryState, IgnoreRule, IgnoreRules, Inventory, Neighbours},
    manifest::Manifest,
    object::ObjectId,
    render::{HelmRelease, Rendered},
};

/// Every bundle is taken forward before any is judged, so that an object which moves between two is not taken for pruned.
pub struct PredictedCluster {
    deployments: BTreeMap<String, BundleDeployment>,
    inventories: Neighbours,
    /// Those that the push sees to.
    namespaces: BTreeSet<String>,
}

impl PredictedCluster {
    /// The cluster as it is. An inventory is `None` if it cannot be read.
    pub fn new(deployments: Vec<BundleDeployment>, mut inventories: BTreeMap<String, Option<Arc<Inventory>>>) -> Self {
        let deployments: BTreeMap<_, _> = deployments.into_iter().map(|it| (it.name_any(), it)).collect();
        inventories.retain(|bundle, _| deployments.contains_key(bundle));
        Self { deployments, inventories: Neighbours(inventories), namespaces: BTreeSet::new() }
    }

    /// Takes a bundle to its `next` version, or out of the cluster.
    pub fn advance(
        &mut self,
        deployment: &BundleDeployment,
        mut inventory: Inventory,
        next: Option<&Rendered>,
        autoscalers: &Autoscalers,
    ) -> PredictedBundle {
        match next {
            Some(rendered) => inventory.want(rendered, autoscalers, |_, _| None),
            None => inventory.want_nothing(),
        }
        inventory.reconsider(|entry| entry.used_by.is_none() && deployment.deletes_data());
        let prospect = PredictedBundle { deployment: deployment.clone(), inventory: Arc::new(inventory) };
        if let Some(rendered) = next {
            let declared = rendered.manifests.iter().map(|manifest| &manifest.id).filter(|id| id.is_namespace());
            self.namespaces.extend(declared.chain(&prospect.release_namespace()).map(|id| id.name.clone()));
        }
        self.inventories.0.insert(deployment.name_any(), Some(prospect.inventory.clone()));
        self.deployments.insert(deployment.name_any(), deployment.clone());
        prospect
    }

    pub fn deployments(&self) -> Vec<&BundleDeployment> {
        self.deployments.values().collect()
    }

    pub fn neighbours_of(&self, bundle: &str) -> Neighbours {
        let mut neighbours = Neighbours(self.inventories.0.clone());
        neighbours.0.remove(bundle);
        neighbours
    }

    /// The Namespace that must exist already for a new object, since the push does not see to it.
    pub fn namespace_needed_by(&self, id: &ObjectId) -> Option<ObjectId> {
        (!id.namespace.is_empty() && !self.namespaces.contains(&id.namespace)).then(|| namespace(&id.namespace))
    }
}

/// One bundle as it would be.
pub struct PredictedBundle {
    pub deployment: BundleDeployment,
    pub inventory: Arc<Inventory>,
}

impl PredictedBundle {
    /// The Namespace that the agent creates if it is absent, though no manifest asks for it.
    pub fn implied_namespace(&self, rendered: &Rendered) -> Option<ObjectId> {
        self.release_namespace().filter(|id| rendered.get(id).is_none())
    }

    fn release_namespace(&self) -> Option<ObjectId> {
        let options = &self.deployment.spec.options;
        (options.create_namespace != Some(false)).then(|| namespace(options.release_namespace()))
    }

    /// Whether the push applies an object that is absent. A Job that has run and gone is not run again.
    pub fn would_create(&self, id: &ObjectId) -> bool {
        self.inventory.entries.get(id).is_none_or(|entry| entry.state == EntryState::Pending)
    }

    /// Git has not changed the object.
    pub fn is_unchanged(&self, id: &ObjectId) -> bool {
        self.inventory.entries.get(id).is_some_and(|entry| entry.is_repair)
    }

    pub fn kept_fields(&self, id: &ObjectId) -> IgnoreRule {
        IgnoreRules::new(&self.deployment.spec.options.diff.compare_patches).kept(id, self.is_unchanged(id))
    }

    pub fn claim(&self, manifest: &Manifest, live: &Value, neighbours: &Neighbours) -> Claim {
        let (bundle, options) = (&self.deployment.name_any(), &self.deployment.spec.options);
        let (release, take_ownership) = (&HelmRelease::of(bundle, options), options.helm.take_ownership);
        match (Claimant { bundle, release, take_ownership, neighbours }).claim(manifest, live) {
            Ok(()) => Claim::Granted,
            Err(_) if manifest.chart_crd => Claim::Waived,
            Err(denial) => Claim::Denied(denial.to_string()),
        }
    }
}

/// Whether a bundle may write an object that exists.
pub enum Claim {
    Granted,
    /// A chart's definition that another has installed serves as well.
    Waived,
    Denied(String),
}

fn namespace(name: &str) -> ObjectId {
    ObjectId::new("", "Namespace", "", name)
}
