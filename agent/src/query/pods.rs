//! Why a workload's pods are not ready. The agent watches no pod, so they are read on demand.

use bundle_model::{
    api::{BundleDeployment, ResourceRef, keys},
    explain::{Node, pod_selector, pod_trouble},
    object::Lookup,
};
use k8s_openapi::api::core::v1::Pod;

use crate::runtime::client::{Key, Kube};

/// Each costs three requests.
const MAX_WORKLOADS: usize = 20;

/// Adds what is wrong with its pods to the causes of each workload that is not ready.
pub(super) async fn add_pod_trouble(kube: &Kube, roots: &mut [Node]) {
    let workloads = roots.iter_mut().flat_map(Node::unready_workloads).take(MAX_WORKLOADS);
    futures::future::join_all(workloads.map(async |node| node.causes.extend(trouble_of(kube, &node.object).await)))
        .await;
}

/// What is wrong with a workload's newest failing pod. Returns `None` if nothing is, or this user may not read pods.
/// The pod's messages are left out if its bundle read a Secret, or if this user cannot tell whether it did.
pub async fn trouble_of(kube: &Kube, workload: &ResourceRef) -> Option<String> {
    // No workload of the core group is looked at.
    let api_version = Some(&workload.api_version).filter(|api_version| api_version.contains('/'))?;
    let key = Key::new(&workload.namespace, &workload.name);
    let live = kube.endpoint_named(api_version, &workload.kind).get(&key).await.ok()??;
    let pods = kube.endpoint::<Pod>().list(&workload.namespace, &pod_selector(&live)?).await.ok()?;
    let is_sensitive = match live.label(keys::OWNER) {
        Some(bundle) => {
            let selector = format!("{}={bundle}", keys::BUNDLE_NAME);
            let deployments = kube.endpoint::<BundleDeployment>().list("", &selector).await;
            deployments.map_or(true, |all| all.iter().any(|it| it["status"]["sensitive"] == true))
        }
        None => false,
    };
    pod_trouble(&pods, is_sensitive)
}
