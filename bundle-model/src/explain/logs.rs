//! Which pods are a bundle's, which of their logs can be read, and where a line begins.

use std::collections::BTreeMap;

use kube_core::ResourceExt;
use serde_json::Value;

use super::{owners::Lineage, pods::may_have_pods};
use crate::{
    api::{BundleDeployment, ResourceRef, Time},
    object::{Lookup, ObjectId, container_statuses},
};

/// The namespaces in which a bundle may have pods. `true` marks one that has a workload of the bundle. The others are
/// there for its hooks, or for what an operator makes.
pub fn pod_namespaces(deployment: &BundleDeployment) -> BTreeMap<String, bool> {
    let mut namespaces = BTreeMap::from([(deployment.spec.options.release_namespace().to_owned(), false)]);
    for id in listed_objects(deployment).map(ObjectId::from).filter(may_have_pods) {
        let is_workload = id.is_built_in() || id.group == "ballast.dev";
        *namespaces.entry(id.namespace).or_default() |= is_workload;
    }
    namespaces
}

fn listed_objects(deployment: &BundleDeployment) -> impl Iterator<Item = &ResourceRef> {
    deployment.status.iter().flat_map(|status| &status.resources).map(|resource| &resource.object)
}

/// Whether a pod is a bundle's. `line` is the pod and its owners, nearest first, as far as they could be read. An owner
/// that could not be read counts if the bundle's status lists it.
pub fn belongs_to(deployment: &BundleDeployment, line: &[Lineage]) -> bool {
    if let Some(bundle) = line.iter().find_map(|it| it.bundle.as_ref()) {
        return *bundle == deployment.name_any();
    }
    let unread = line.last().and_then(|top| top.owner.as_ref()).map(|link| ObjectId::from(&link.object));
    unread.is_some_and(|id| listed_objects(deployment).any(|it| it.name == id.name && ObjectId::from(it) == id))
}

/// One run of a container, which has one log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerRun {
    pub container: String,
    /// Tells it from the container's other runs.
    pub restarts: i64,
    pub is_running: bool,
}

impl ContainerRun {
    /// The latest run of each container that has started, init containers first. With `previous`, those that have an
    /// earlier run.
    pub fn all_of(pod: &Value, previous: bool) -> Vec<Self> {
        let run = |status: &Value| {
            let has = |state: &str| status.pointer(state).is_some();
            let is_running = !previous && has("/state/running");
            let has_log = is_running || has("/lastState/terminated") || !previous && has("/state/terminated");
            let restarts = status.integer("/restartCount").unwrap_or_default();
            has_log.then(|| Self { container: status.text("/name").into(), restarts, is_running })
        };
        container_statuses(pod).filter_map(run).collect()
    }
}

/// Splits off the time that the kubelet puts before a line.
pub fn split_timestamp(line: &str) -> (Option<Time>, &str) {
    let stamped = line.split_once(' ').and_then(|(stamp, text)| Some((Time::parse(stamp)?, text)));
    stamped.map_or((None, line), |(time, text)| (Some(time), text))
}
