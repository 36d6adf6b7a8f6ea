//! Keeps pairs of a Role and its RoleBinding: those by which joined clusters read a bundle's files, and those of teams.

use bundle_model::digest::Digest;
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
    /// The Bundle, or the team's namespace.
    pub owner: String,
    terms: Digest,
}

/// Roles, and then their bindings.
pub struct Grants(pub [Collection<GrantObject>; 2]);

fn terms(object: &Value) -> Digest {
    Digest::of(&json!([object["rules"], object["subjects"]]))
}

impl Grants {
    pub fn watch(kube: &Kube, store: &str, owner_label: &'static str) -> Self {
        let reduce = move |object: DynamicObject| {
            let owner = object.labels().get(owner_label).cloned().unwrap_or_default();
            Ok(GrantObject { owner, terms: terms(&object.data) })
        };
        let endpoints = [kube.endpoint::<Role>(), kube.endpoint::<RoleBinding>()];
        Self(endpoints.map(|endpoint| Collection::watch("grants", endpoint, None, store, reduce)))
    }

    /// Writes the pair or, if it `is_void`, deletes it.
    pub async fn set(&self, objects: [Value; 2], is_void: bool) -> Result<(), ApiError> {
        for (stored, object) in self.0.iter().zip(objects) {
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
