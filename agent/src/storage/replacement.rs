//! Puts back a BundleDeployment that was deleted by hand.

use bundle_model::api::{BundleDeployment, keys};
use tracing::info;

use crate::runtime::{
    client::{ApiError, Key},
    store::Store,
};

/// Releases the deleted BundleDeployment, and creates one with the same versions. Otherwise a cluster that is
/// paused, or waits at a gate, would lose the record of what it runs.
pub async fn replace(store: &Store<BundleDeployment>, deleted: &BundleDeployment) -> Result<(), ApiError> {
    store.remove_finalizer(deleted, keys::BUNDLE_DEPLOYMENT_FINALIZER).await?;
    let key = Key::of(deleted);
    if store.get(&key).is_none() {
        info!("BundleDeployment {key} was deleted, but no removal was ordered; its objects stay");
        let created = async {
            let created = store.create(&deleted.replacement()).await?;
            match deleted.status_for_replacement() {
                Some(status) => store.set_status(&created, &status).await,
                None => Ok(()),
            }
        };
        unless_terminating(created.await)?;
    }
    Ok(())
}

/// Disregards the failure to create an object whose namespace or CRD is being deleted, or has gone.
pub fn unless_terminating<T>(created: Result<T, ApiError>) -> Result<(), ApiError> {
    match created {
        Err(error) if error.is_unauthorized() || !matches!(error.code(), Some(403..=405)) => Err(error),
        _ => Ok(()),
    }
}
