//! The requests that apply one object.

use bundle_model::{
    api::keys::FIELD_MANAGER,
    object::{Lookup, set},
};
use serde_json::Value;

use crate::runtime::client::{ApiError, Effect, Endpoint};

pub fn version_of(object: &Value) -> &str {
    object.text("/metadata/resourceVersion")
}

/// Applies over one version of an object, or over any if that is empty.
pub async fn apply(endpoint: &Endpoint, mut body: Value, version: &str, effect: Effect) -> Result<Value, ApiError> {
    if !version.is_empty() {
        set(&mut body, &["metadata", "resourceVersion"], version);
    }
    let result = endpoint.apply(&body, FIELD_MANAGER, effect).await;
    match result.as_ref().err().and_then(|error| error.rejection()?.without_nulls(&body)) {
        Some(pruned) => endpoint.apply(&pruned, FIELD_MANAGER, effect).await,
        None => result,
    }
}
