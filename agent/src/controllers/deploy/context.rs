//! What the reconciles of all bundles share: connections, caches and stores.

use std::sync::Arc;

use bundle_model::{
    api::BundleDeployment,
    deploy::{Agent, Autoscaler, Neighbours},
    index::Index,
    status::Event,
};
use kube::ResourceExt;

use super::{
    discovery::Discovery, impact::ImpactReader, lookups::Lookups, namespace::NamespaceState, watches::Watches,
};
use crate::{
    render::Renderer,
    runtime::{
        cache::Cache,
        client::{Key, Kube},
        debounce::StatusDebouncer,
        store::Store,
    },
    storage::{blobs::Blobs, inputs::InputWatches, inventories::Inventories, records::Records, uploads::Uploads},
};

/// The cluster's BundleDeployments: the originals, or in a downstream cluster their mirror.
pub struct Upstream {
    /// Their files are then beside them, and not beside their Bundles.
    pub is_mirror: bool,
    pub deployments: Arc<Store<BundleDeployment>>,
    pub indexes: Arc<Records<Index>>,
    /// Empty for a mirror.
    pub uploads: Arc<Uploads>,
    pub cluster_namespace: String,
}

pub struct Context {
    pub upstream: Upstream,
    pub kube: Kube,
    pub agent: Agent,
    pub discovery: Discovery,
    pub watches: Arc<Watches>,
    pub inventories: Inventories,
    pub renders: Blobs,
    pub lookups: Lookups,
    pub autoscalers: Cache<Autoscaler>,
    pub namespaces: Cache<NamespaceState>,
    /// The ServiceAccounts of the agent's namespace.
    pub accounts: Cache<()>,
    /// Whether each StorageClass binds a claim only once a pod uses it.
    pub storage_classes: Cache<bool>,
    pub inputs: InputWatches<String>,
    pub renderer: Renderer,
    pub debouncer: StatusDebouncer,
}

impl Context {
    pub fn deployment(&self, bundle: &str) -> Option<Arc<BundleDeployment>> {
        self.upstream.deployments.get(&Key::new(&self.upstream.cluster_namespace, bundle))
    }

    /// Not to be kept across a wait.
    pub fn neighbours_of(&self, bundle: &str) -> Neighbours {
        Neighbours::new(bundle, self.lookups.inventories.snapshot())
    }

    /// Names one of the agent's own objects.
    pub fn own_key(&self, name: &str) -> Key {
        Key::new(&self.agent.namespace, name)
    }

    pub fn impact_reader(&self) -> ImpactReader<'_> {
        ImpactReader::new(&self.kube, &self.discovery)
    }

    pub fn record_event(&self, deployment: &BundleDeployment, event: &Event) {
        let stored = self.inventories.cache.get(&self.inventories.key(&deployment.name_any()));
        let words = stored.map(|stored| stored.secret_words()).unwrap_or_default();
        self.upstream.deployments.events.record(deployment, &Event::new(event.reason, words.mask(&event.note)));
    }
}
