//! The requests that apply one object.

use bundle_model::{
    api::keys::FIELD_MANAGER,
    deploy::{Duplicates, managers_after_apply},
    object::{Lookup, merge, set},
};
use serde_json::{Value, json};

use crate::runtime::client::{ApiError, Effect, Endpoint, Key};

pub fn version_of(object: &Value) -> &str {
    object.text("/metadata/resourceVersion")
}

/// Applies over one version of an object, or over any if that is empty.
pub async fn apply(endpoint: &Endpoint, mut body: Value, version: &str, effect: Effect) -> Result<Value, ApiError> {
    if !version.is_empty() {
        set(&mut body, &["metadata", "resourceVersion"], version);
    }
    let result = server_side(endpoint, &body, effect).await;
    match result.as_ref().err().and_then(|error| Duplicates::of_refusal(&error.to_string())) {
        Some(duplicates) => Box::pin(write_whole(endpoint, body, &duplicates, effect)).await,
        None => result,
    }
}

async fn server_side(endpoint: &Endpoint, body: &Value, effect: Effect) -> Result<Value, ApiError> {
    let result = endpoint.apply(body, FIELD_MANAGER, effect).await;
    match result.as_ref().err().and_then(|error| error.rejection()?.without_nulls(body)) {
        Some(pruned) => endpoint.apply(&pruned, FIELD_MANAGER, effect).await,
        None => result,
    }
}

/// Has the effect of an apply, for an object with repeated keys. Its pods see a single change.
async fn write_whole(
    endpoint: &Endpoint,
    mut body: Value,
    duplicates: &Duplicates,
    effect: Effect,
) -> Result<Value, ApiError> {
    let (key, mut unique) = (Key::of_json(&body), body.clone());
    duplicates.remove(&mut unique);
    let (object, merged) = match (server_side(endpoint, &unique, Effect::DryRun).await, endpoint.get(&key).await?) {
        // The dry run's result has values that the server made up for it, such as a Job's selector.
        (Ok(merged), None) => {
            body.remove("/metadata", "resourceVersion");
            (body, merged)
        }
        (Ok(mut merged), Some(_)) => {
            duplicates.restore(&mut merged, &body);
            (merged.clone(), merged)
        }
        // Leaving the repeated items out is itself a change, which a Job's template refuses.
        (Err(error), Some(mut live)) if error.rejection().is_some_and(|it| it.is_for_immutable_fields()) => {
            merge(&mut live, &body);
            (live.clone(), live)
        }
        (Err(error), _) => return Err(error),
    };
    let mut written = endpoint.write_whole(&object, FIELD_MANAGER, effect).await?;
    let managers = managers_after_apply(&written, &merged);
    if effect == Effect::DryRun {
        set(&mut written, &["metadata", "managedFields"], managers);
        return Ok(written);
    }
    // The object's controller writes its status at this very moment, so a condition on the version would keep failing.
    let metadata = json!({"uid": written["metadata"]["uid"], "managedFields": managers});
    endpoint.merge_patch(&key, &json!({"metadata": metadata})).await
}
