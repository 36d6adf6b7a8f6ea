//! The Secrets that hold each BundleDeployment's values.

use bundle_model::{api::BundleDeployment, object::set, targeting::ValuesSecret};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
};

use super::collection::Collection;
use crate::runtime::client::{ApiError, Key, Kube};

pub struct ValuesSecrets {
    /// The hash of the values in each Secret.
    pub hashes: Collection<String>,
}

impl ValuesSecrets {
    pub fn watch(kube: &Kube, namespace: Option<&str>) -> Self {
        let hash_of = |secret: PartialObjectMeta<DynamicObject>| {
            Ok(secret.annotations().get(ValuesSecret::HASH).cloned().unwrap_or_default())
        };
        Self { hashes: Collection::watch("values", kube.endpoint::<Secret>(), namespace, ValuesSecret::STORE, hash_of) }
    }

    /// Whether the BundleDeployment needs a values Secret that is not there.
    pub fn lacks(&self, deployment: &BundleDeployment) -> bool {
        let hash = &deployment.spec.values_hash;
        !hash.is_empty() && self.hashes.get(&Key::of(deployment)).is_none_or(|stored| stored.value != *hash)
    }

    pub async fn put(&self, deployment: &BundleDeployment, values_secret: &ValuesSecret) -> Result<(), ApiError> {
        self.hashes.apply(&values_secret.secret(deployment)).await
    }

    /// Stores what `wanted` needs, before `wanted` itself is written. `newest` are the values of the Bundle's
    /// newest version.
    ///
    /// That write may fail, and the cluster may then have to stay at the `current` version, whose values the Bundle
    /// no longer has. They are therefore kept in a backup until [`Self::settle`], and put back from there.
    pub async fn prepare(
        &self,
        current: Option<&BundleDeployment>,
        wanted: &BundleDeployment,
        newest: &ValuesSecret,
    ) -> Result<(), ApiError> {
        if !self.lacks(wanted) {
            return Ok(());
        }
        let (kube, backup) = (&self.hashes.endpoint.kube, backup_of(&Key::of(wanted)));
        if wanted.spec.values_hash != newest.hash() {
            let kept = if self.hashes.get(&backup).is_some() { read(kube, wanted).await? } else { None };
            return if let Some(kept) = kept { self.put(wanted, &kept).await } else { Ok(()) };
        }
        if let Some(current) = current.filter(|current| !current.spec.values_hash.is_empty() && !self.lacks(current))
            && let Some(running) = read(kube, current).await?
        {
            let mut secret = running.secret(current);
            set(&mut secret, &["metadata", "name"], backup.name);
            self.hashes.apply(&secret).await?;
        }
        self.put(wanted, newest).await
    }

    /// Deletes what a BundleDeployment that has been written no longer needs.
    pub async fn settle(&self, written: &BundleDeployment) -> Result<(), ApiError> {
        let key = Key::of(written);
        if written.spec.deployment_id.is_empty() {
            // It may stand in for one that was lost, whose version the cluster still runs.
            Ok(())
        } else if written.spec.values_hash.is_empty() {
            self.remove(&key).await
        } else if self.lacks(written) {
            Ok(())
        } else {
            self.hashes.remove(&backup_of(&key)).await
        }
    }

    /// Deletes a values Secret and its backup.
    pub async fn remove(&self, key: &Key) -> Result<(), ApiError> {
        self.hashes.remove(&backup_of(key)).await?;
        self.hashes.remove(key).await
    }
}

fn backup_of(key: &Key) -> Key {
    Key::new(&key.namespace, ValuesSecret::backup_name(&key.name))
}

/// `None` while no Secret has the values of this BundleDeployment: one of the two is about to be written.
pub async fn read(kube: &Kube, deployment: &BundleDeployment) -> Result<Option<ValuesSecret>, ApiError> {
    let hash = &deployment.spec.values_hash;
    if hash.is_empty() {
        return Ok(Some(ValuesSecret::default()));
    }
    let key = Key::of(deployment);
    for key in [key.clone(), backup_of(&key)] {
        let secret = kube.endpoint::<Secret>().get(&key).await?;
        if let Some(values_secret) = secret.and_then(|secret| ValuesSecret::open(&secret, hash)) {
            return Ok(Some(values_secret));
        }
    }
    Ok(None)
}
