//! Keeps the Role and RoleBinding by which joined clusters read a bundle's files.

use bundle_model::{
    api::{Bundle, keys},
    digest::Digest,
    hub::Grant,
};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::runtime::{
    cache::Cache,
    client::{ApiError, BOOKKEEPER, Effect, Endpoint, Key, Kube},
};

#[derive(PartialEq)]
pub struct Written {
    pub bundle: String,
    uid: String,
    terms: Digest,
}

/// Roles, and then their bindings.
pub struct Grants(pub [(Endpoint, Cache<Written>); 2]);

fn terms(object: &Value) -> Digest {
    Digest::of(&json!([object["rules"], object["subjects"]]))
}

impl Grants {
    pub fn watch(kube: &Kube) -> Self {
        let reduce = |object: DynamicObject| {
            let bundle = object.labels().get(keys::BUNDLE_NAME).cloned().unwrap_or_default();
            Ok(Written { bundle, uid: object.uid().unwrap_or_default(), terms: terms(&object.data) })
        };
        Self([kube.endpoint::<Role>(), kube.endpoint::<RoleBinding>()].map(|endpoint| {
            let cache =
                Cache::watch("grants", endpoint.api(None), &format!("{}={}", keys::STORE, Grant::STORE), reduce);
            (endpoint, cache)
        }))
    }

    pub async fn set(&self, bundle: &Bundle, grant: &Grant) -> Result<(), ApiError> {
        let is_void = grant.readers.is_empty() || grant.secrets.is_empty();
        for ((endpoint, cache), object) in self.0.iter().zip(grant.objects(bundle)) {
            let key = Key::of_json(&object);
            match cache.get(&key) {
                None if is_void => {}
                Some(written) if is_void => {
                    endpoint.delete(&key, &written.uid, None).await?;
                    cache.catch_up_entry(&key, |cached| cached.uid != written.uid).await?;
                }
                Some(written) if written.terms == terms(&object) => {}
                _ => cache.catch_up(&endpoint.apply(&object, BOOKKEEPER, Effect::Real).await?).await?,
            }
        }
        Ok(())
    }
}
