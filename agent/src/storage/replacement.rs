//! Puts back a BundleDeployment that was deleted by hand.

use bundle_model::{
    api::{BundleDeployment, keys},
    replacement::Replacement,
};
use tracing::info;

use super::records::Records;
use crate::runtime::{
    client::{ApiError, Key},
    store::{Store, is_deleted},
};

impl Records<Replacement> {
    /// Releases the deleted BundleDeployment, and creates one with the same versions.
    pub async fn replace(&self, store: &Store<BundleDeployment>, deleted: &BundleDeployment) -> Result<(), ApiError> {
        let key = Key::of(deleted);
        unless_terminating(self.put(&key.namespace, &Replacement::of(deleted)).await)?;
        store.remove_finalizer(deleted, keys::BUNDLE_DEPLOYMENT_FINALIZER).await?;
        self.finish(store, |it| Key::of(it) == key).await
    }

    /// Carries out the chosen replacements that have been recorded, as far as their predecessors have gone.
    pub async fn finish(
        &self,
        store: &Store<BundleDeployment>,
        chosen: impl Fn(&BundleDeployment) -> bool,
    ) -> Result<(), ApiError> {
        for replacement in self.all().into_iter().filter(|it| chosen(&it.deployment)).collect::<Vec<_>>() {
            let key = Key::of(&replacement.deployment);
            let existing = store.get(&key);
            if existing.as_deref().is_some_and(is_deleted) {
                continue;
            }
            let put_back = async {
                let created = match existing {
                    Some(created) => (*created).clone(),
                    None => store.create(&replacement.deployment).await?,
                };
                info!("BundleDeployment {key} was deleted, but no removal was ordered; its objects stay");
                match replacement.status_for(&created) {
                    Some(status) => store.set_status(&created, status).await,
                    None => Ok(()),
                }
            };
            unless_terminating(put_back.await)?;
            self.remove(&key.namespace, &key.name).await?;
        }
        Ok(())
    }
}

/// Disregards the failure to create an object whose namespace or CRD is being deleted, or has gone.
pub fn unless_terminating<T>(created: Result<T, ApiError>) -> Result<(), ApiError> {
    match created {
        Err(error) if !error.is_terminating() && !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
