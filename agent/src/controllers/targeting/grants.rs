//! Keeps the Role and RoleBinding by which joined clusters read a bundle's files.

use bundle_model::{
    api::{Bundle, keys},
    digest::Digest,
    hub::Grant,
};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::{
    runtime::client::{ApiError, Key, Kube},
    storage::collection::Collection,
};

/// What is cached of a Role or a RoleBinding.
#[derive(PartialEq)]
pub struct GrantObject {
    pub bundle: String,
    terms: Digest,
}

/// Roles, and then their bindings.
pub struct Grants(pub [Collection<GrantObject>; 2]);

fn terms(object: &Value) -> Digest {
    Digest::of(&json!([object["rules"], object["subjects"]]))
}

impl Grants {
    pub fn watch(kube: &Kube) -> Self {
        let reduce = |object: DynamicObject| {
            let bundle = object.labels().get(keys::BUNDLE_NAME).cloned().unwrap_or_default();
            Ok(GrantObject { bundle, terms: terms(&object.data) })
        };
        let endpoints = [kube.endpoint::<Role>(), kube.endpoint::<RoleBinding>()];
        Self(endpoints.map(|endpoint| Collection::watch("grants", endpoint, None, Grant::STORE, reduce)))
    }

    pub async fn set(&self, bundle: &Bundle, grant: &Grant) -> Result<(), ApiError> {
        let is_void = grant.readers.is_empty() || grant.secrets.is_empty();
        for (stored, object) in self.0.iter().zip(grant.objects(bundle)) {
            let key = Key::of_json(&object);
            if is_void {
                stored.remove(&key).await?;
            } else if stored.get(&key).is_none_or(|old| old.terms != terms(&object)) {
                stored.apply(&object).await?;
            }
        }
        Ok(())
    }
}
