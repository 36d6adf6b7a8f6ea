//! What a reconcile needs of all the cluster's bundles, kept up with the caches.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{api::BundleDeployment, deploy::ClusterInventories};

use super::context::Upstream;
use crate::{
    runtime::cache::{Derived, Grouping},
    storage::{
        blobs::{Blobs, Part},
        collection::Stored,
        inventories::Inventories,
    },
};

type Deployments = BTreeMap<String, Arc<BundleDeployment>>;

pub struct Lookups {
    /// By bundle.
    pub deployments: Derived<Deployments>,
    pub inventories: Derived<ClusterInventories>,
    /// The parts of each bundle's stored renders.
    pub renders: Grouping<String, Stored<Part>>,
}

impl Lookups {
    pub fn new(upstream: &Upstream, inventories: &Inventories, renders: &Blobs) -> Self {
        let namespace = upstream.cluster_namespace.clone();
        let deployments = Derived::default().following(&upstream.deployments, move |all: &mut Deployments, change| {
            match change.new {
                _ if change.key.namespace != namespace => {}
                Some(new) => drop(all.insert(change.key.name.clone(), new.clone())),
                None => drop(all.remove(&change.key.name)),
            }
        });
        let namespace = upstream.cluster_namespace.clone();
        let inventories = Derived::default()
            .following(&upstream.deployments, move |all: &mut ClusterInventories, change| {
                if change.key.namespace == namespace {
                    all.set_deployed(&change.key.name, change.new.is_some());
                }
            })
            .following(&inventories.cache, |all, change| {
                let Some(bundle) = Inventories::bundle_of(change.key) else { return };
                match change.new {
                    Some(new) => all.insert(bundle, new.inventory.clone().ok()),
                    None => all.remove(bundle),
                }
            });
        Self { deployments, inventories, renders: Grouping::new(&renders.parts, |_, part| [part.stored_for.clone()]) }
    }
}
