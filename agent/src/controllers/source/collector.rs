//! Deletes the stored files that no Bundle or BundleDeployment refers to any more.

use std::{sync::Arc, time::Duration};

use bundle_model::api::keys;

use crate::{
    runtime::{client::ApiError, queue::Queue},
    storage::hub::Hub,
};

const DELAY: Duration = Duration::from_secs(1);
const WORKERS: usize = 4;

#[derive(Clone)]
pub struct Collector {
    hub: Arc<Hub>,
    namespaces: Arc<Queue<String>>,
}

impl Collector {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, namespaces: Queue::new() }
    }

    pub fn collect_soon(&self, namespace: &str) {
        self.namespaces.add_after(namespace.into(), DELAY);
    }

    pub async fn run(&self) {
        let this = self.clone();
        self.hub.bundles.on_change(move |change| {
            if change.alters(|bundle| (&bundle.spec.contents_id, &bundle.spec.values_hash)) {
                this.collect_soon(&change.key.namespace);
            }
        });
        let this = self.clone();
        self.hub.deployments.on_change(move |change| {
            if change.alters(|deployment| deployment.metadata.generation) {
                change.sides().for_each(|deployment| this.collect_soon(deployment.label(keys::BUNDLE_NAMESPACE)));
            }
        });
        self.hub.contents.parts.entries().into_iter().for_each(|(key, _)| self.collect_soon(&key.namespace));
        let collect = |namespace| collect(self.hub.clone(), namespace);
        self.namespaces.run("source", WORKERS, collect).await;
    }
}

async fn collect(hub: Arc<Hub>, namespace: String) -> Result<Option<Duration>, ApiError> {
    let is_in_use = |content: &str| {
        hub.bundles.any(|_, bundle| bundle.needs_content(&namespace, content))
            || hub.deployments.any(|_, deployment| deployment.needs_content(&namespace, content))
    };
    hub.contents.collect(&namespace, |part| is_in_use(&part.blob)).await.map(|()| None)
}
