//! The Secrets in which values travel beside BundleDeployments.

use bundle_model::{
    api::{BundleDeployment, keys},
    target::Parcel,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
};

use super::{
    api::{ApiError, BOOKKEEPER, Effect, Endpoint, Key, Kube},
    cache::Cache,
};

#[derive(PartialEq)]
pub struct Label {
    uid: String,
    hash: String,
}

pub struct Parcels {
    secrets: Endpoint,
    pub labels: Cache<Label>,
}

impl Parcels {
    pub fn watch(kube: &Kube, namespace: Option<&str>) -> Self {
        let secrets = kube.endpoint::<Secret>();
        let reduce = |secret: PartialObjectMeta<DynamicObject>| {
            Ok(Label {
                uid: secret.uid().unwrap_or_default(),
                hash: secret.annotations().get(Parcel::HASH).cloned().unwrap_or_default(),
            })
        };
        let labels =
            Cache::watch("values", secrets.api(namespace), &format!("{}={}", keys::STORE, Parcel::STORE), reduce);
        Self { secrets, labels }
    }

    /// Whether the BundleDeployment needs a parcel that is not there.
    pub fn lacks(&self, deployment: &BundleDeployment) -> bool {
        let hash = &deployment.spec.values_hash;
        !hash.is_empty() && self.labels.get(&Key::of(deployment)).is_none_or(|label| label.hash != *hash)
    }

    pub async fn put(&self, deployment: &BundleDeployment, parcel: &Parcel) -> Result<(), ApiError> {
        self.labels.catch_up(&self.secrets.apply(&parcel.secret(deployment), BOOKKEEPER, Effect::Real).await?).await
    }

    pub async fn remove(&self, key: &Key) -> Result<(), ApiError> {
        let Some(label) = self.labels.get(key) else { return Ok(()) };
        self.secrets.delete(key, &label.uid, None).await?;
        self.labels.catch_up_entry(key, |cached| cached.uid != label.uid).await
    }
}

/// `None` while the Secret is not that of this BundleDeployment: one of the two is about to be written.
pub async fn read(kube: &Kube, deployment: &BundleDeployment) -> Result<Option<Parcel>, ApiError> {
    if deployment.spec.values_hash.is_empty() {
        return Ok(Some(Parcel::default()));
    }
    let secret = kube.endpoint::<Secret>().get(&Key::of(deployment)).await?;
    Ok(secret.and_then(|secret| Parcel::open(&secret, &deployment.spec.values_hash)))
}
