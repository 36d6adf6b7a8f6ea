//! The Secrets in which values travel beside BundleDeployments.

use bundle_model::{
    api::{BundleDeployment, keys},
    object::set,
    targeting::ValuesSecret,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
};

use crate::runtime::{
    cache::Cache,
    client::{ApiError, BOOKKEEPER, Effect, Endpoint, Key, Kube},
};

#[derive(PartialEq)]
pub struct Label {
    uid: String,
    hash: String,
}

pub struct ValuesSecrets {
    secrets: Endpoint,
    pub labels: Cache<Label>,
}

impl ValuesSecrets {
    pub fn watch(kube: &Kube, namespace: Option<&str>) -> Self {
        let secrets = kube.endpoint::<Secret>();
        let reduce = |secret: PartialObjectMeta<DynamicObject>| {
            Ok(Label {
                uid: secret.uid().unwrap_or_default(),
                hash: secret.annotations().get(ValuesSecret::HASH).cloned().unwrap_or_default(),
            })
        };
        let labels =
            Cache::watch("values", secrets.api(namespace), &format!("{}={}", keys::STORE, ValuesSecret::STORE), reduce);
        Self { secrets, labels }
    }

    /// Whether the BundleDeployment needs a values Secret that is not there.
    pub fn lacks(&self, deployment: &BundleDeployment) -> bool {
        let hash = &deployment.spec.values_hash;
        !hash.is_empty() && self.labels.get(&Key::of(deployment)).is_none_or(|label| label.hash != *hash)
    }

    pub async fn put(&self, deployment: &BundleDeployment, values_secret: &ValuesSecret) -> Result<(), ApiError> {
        self.labels
            .catch_up(&self.secrets.apply(&values_secret.secret(deployment), BOOKKEEPER, Effect::Real).await?)
            .await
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
        let (kube, backup) = (&self.secrets.kube, backup_of(&Key::of(wanted)));
        if wanted.spec.values_hash != newest.hash() {
            let kept = if self.labels.get(&backup).is_some() { read(kube, wanted).await? } else { None };
            return if let Some(kept) = kept { self.put(wanted, &kept).await } else { Ok(()) };
        }
        if let Some(current) = current.filter(|current| !current.spec.values_hash.is_empty() && !self.lacks(current))
            && let Some(running) = read(kube, current).await?
        {
            let mut secret = running.secret(current);
            set(&mut secret, &["metadata", "name"], backup.name);
            self.labels.catch_up(&self.secrets.apply(&secret, BOOKKEEPER, Effect::Real).await?).await?;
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
            self.delete(&backup_of(&key)).await
        }
    }

    /// With its backup.
    pub async fn remove(&self, key: &Key) -> Result<(), ApiError> {
        self.delete(&backup_of(key)).await?;
        self.delete(key).await
    }

    async fn delete(&self, key: &Key) -> Result<(), ApiError> {
        let Some(label) = self.labels.get(key) else { return Ok(()) };
        self.secrets.delete(key, &label.uid, None).await?;
        self.labels.catch_up_entry(key, |cached| cached.uid != label.uid).await
    }
}

fn backup_of(key: &Key) -> Key {
    Key::new(&key.namespace, ValuesSecret::backup_name(&key.name))
}

/// `None` while no Secret has the values of this BundleDeployment: one of the two is about to be written.
pub async fn read(kube: &Kube, deployment: &BundleDeployment) -> Result<Option<ValuesSecret>, ApiError> {
    if deployment.spec.values_hash.is_empty() {
        return Ok(Some(ValuesSecret::default()));
    }
    let key = Key::of(deployment);
    for key in [key.clone(), backup_of(&key)] {
        let secret = kube.endpoint::<Secret>().get(&key).await?;
        if let Some(values_secret) = secret.and_then(|secret| ValuesSecret::open(&secret, &deployment.spec.values_hash))
        {
            return Ok(Some(values_secret));
        }
    }
    Ok(None)
}
