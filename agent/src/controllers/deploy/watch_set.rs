//! The watches that one bundle holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::object::Kind;

use super::{
    discovery::Discovery,
    error::DeployError,
    watches::{KindWatch, Watches},
};

/// Each has been listed. It is of another API version than its kind's if only that is served.
#[derive(Default)]
pub struct WatchSet(BTreeMap<Kind, Arc<KindWatch>>);

impl WatchSet {
    pub fn get(&self, kind: &Kind) -> Option<&KindWatch> {
        self.0.get(kind).map(Arc::as_ref)
    }

    pub fn versions(&self) -> BTreeMap<Kind, String> {
        self.0.iter().map(|(kind, watch)| (kind.clone(), watch.api_version().into())).collect()
    }

    /// Starts watches, and waits for their lists. A kind that is not served gets none.
    pub async fn watch(
        &mut self,
        kinds: &BTreeSet<Kind>,
        discovery: &Discovery,
        all: &Watches,
    ) -> Result<(), DeployError> {
        let mut started = Vec::new();
        for kind in kinds {
            started.extend(discovery.find_any_version(kind).await?.map(|(endpoint, _)| (kind, all.of(endpoint))));
        }
        let mut result = Ok(());
        for (kind, watch) in started {
            match watch.cache.listed().await {
                Ok(()) => drop(self.0.insert(kind.clone(), watch)),
                Err(cause) => {
                    discovery.forget(&kind.0);
                    result = result.and(Err(DeployError::Watch { kind: kind.1.clone(), cause }));
                }
            }
        }
        result
    }

    /// The kind of a broken watch may be served in another version now, or not at all.
    pub fn drop_broken(&mut self, discovery: &Discovery) {
        self.0.extract_if(.., |_, watch| watch.cache.is_broken()).for_each(|(kind, _)| discovery.forget(&kind.0));
    }

    pub fn retain(&mut self, used: &BTreeSet<Kind>) {
        self.0.retain(|kind, _| used.contains(kind));
    }
}
