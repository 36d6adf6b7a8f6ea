//! Follows the ConfigMaps and Secrets that bundles name. Only their versions are watched; their content
//! is for the bundle's account to read.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::values::{Input, InputKind, Origin, Versions};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;

use crate::runtime::{
    client::{ApiError, Endpoint, Key, Kube},
    named::{Followed, Named},
};

/// Keeps one bundle's watches going.
pub type Following<Bundle> = Vec<Arc<Followed<String, Bundle>>>;

pub struct InputWatches<Bundle> {
    config_maps: Named<String, Bundle>,
    secrets: Named<String, Bundle>,
}

fn endpoint(kube: &Kube, kind: InputKind) -> Endpoint {
    match kind {
        InputKind::ConfigMap => kube.endpoint::<ConfigMap>(),
        InputKind::Secret => kube.endpoint::<Secret>(),
    }
}

fn key_of(input: &Input, bundle_namespace: &str) -> Key {
    Key::new(if let Origin::Namespace(namespace) = &input.origin { namespace } else { bundle_namespace }, &input.name)
}

/// Reads those of the inputs that exist. The error names the one that could not be read.
pub async fn read(
    kube: &Kube,
    inputs: Vec<Input>,
    namespace: &str,
) -> Result<BTreeMap<Input, Value>, (Input, ApiError)> {
    let mut objects = BTreeMap::new();
    for input in inputs {
        let object = endpoint(kube, input.kind).get(&key_of(&input, namespace)).await;
        objects.extend(object.map_err(|error| (input.clone(), error))?.map(|object| (input, object)));
    }
    Ok(objects)
}

impl<Bundle: Clone + Ord + Send + 'static> InputWatches<Bundle> {
    pub fn new(kube: &Kube, wake: impl Fn(&Bundle) + Clone + Send + Sync + 'static) -> Self {
        Self {
            config_maps: Named::versions(endpoint(kube, InputKind::ConfigMap), wake.clone()),
            secrets: Named::versions(endpoint(kube, InputKind::Secret), wake),
        }
    }

    pub async fn follow(
        &self,
        inputs: BTreeSet<Input>,
        bundle_namespace: &str,
        bundle: &Bundle,
        following: &mut Following<Bundle>,
    ) -> Result<Versions, String> {
        let named = |input: &Input| if input.kind == InputKind::Secret { &self.secrets } else { &self.config_maps };
        *following =
            inputs.iter().map(|input| named(input).follow(key_of(input, bundle_namespace), bundle.clone())).collect();
        let mut versions = Versions::new();
        for (input, followed) in inputs.into_iter().zip(following) {
            versions.insert(input, followed.current().await?);
        }
        Ok(versions)
    }
}
