//! Carries out a [`Permit`]. Nothing else deletes an object that a bundle deployed.

use bundle_model::{
    api::BundleDeployment,
    deploy::{DeletionCause, OwnedData, Permit},
    object::{Lookup, ObjectId},
    status::{Event, EventReason},
};
use kube::ResourceExt;
use tracing::info;

use super::{context::Context, discovery::api_resource, watches::key_of};
use crate::runtime::{
    client::{ApiError, Endpoint, Kube},
    printable,
};

/// Releases the data that the object owns, with the rights of `kube`, and then deletes it through `endpoint`.
/// `label_for` names the bundle that is to keep track of some released data.
pub async fn delete<'a>(
    kube: &Kube,
    endpoint: &Endpoint,
    permit: &Permit,
    label_for: impl Fn(&ObjectId) -> Option<&'a str>,
) -> Result<(), ApiError> {
    for data in &permit.owned_data {
        release(kube, data, Some(&permit.uid), label_for(&data.id)).await?;
    }
    endpoint.delete(&key_of(&permit.id), &permit.uid, Some(&permit.resource_version)).await
}

/// See [`OwnedData::release`].
pub async fn release(kube: &Kube, data: &OwnedData, from: Option<&str>, bundle: Option<&str>) -> Result<(), ApiError> {
    let namespace: serde_json::Value = kube.get(&format!("/api/v1/namespaces/{}", data.lasting_owner())).await?;
    let resource = api_resource("v1", &data.id.kind, &format!("{}s", data.id.kind.to_lowercase()));
    let patch = data.release(from, namespace.text("/metadata/uid"), bundle);
    let endpoint = Endpoint { kube: kube.clone(), resource };
    endpoint.patch_metadata(&key_of(&data.id), &data.resource_version, patch).await.map(drop)
}

/// Logs deletions, and leaves Events for them.
pub fn record_deletions<'a>(
    context: &Context,
    deployment: &BundleDeployment,
    cause: DeletionCause,
    ids: impl IntoIterator<Item = &'a ObjectId>,
) {
    let lead = match cause {
        DeletionCause::Prune { .. } | DeletionCause::DeleteNamespace => "deleted",
        DeletionCause::Replace => "deleted, to be created again:",
        DeletionCause::Hook { .. } => "deleted the hook",
    };
    let ids = ids.into_iter().inspect(|id| info!(bundle = deployment.name_any(), "{lead} {}", printable(id)));
    for event in Event::listing(EventReason::Deleted, lead, ids) {
        context.record_event(deployment, &event);
    }
}
