//! A GitRepo's list of objects, gathered from its BundleDeployments.

use std::collections::{BTreeMap, BTreeSet};

use super::{MAX_LISTED, MAX_ROLLUP_BYTES, state_of};
use crate::{
    api::{
        BundleDeployment, BundleDeploymentStatus, BundleState, HealthSummary, RepoResource, ResourceRef, ResourceState,
    },
    object::{group_of, qualified_name},
    text::{count, within_budget},
};

/// The list within its budget, and how many objects that left out. `deployments` must be sorted.
pub(super) fn repo_resources(deployments: &[&BundleDeployment], silent: &BTreeSet<String>) -> (Vec<RepoResource>, i64) {
    let mut by_key: BTreeMap<String, Vec<Occurrence<'_>>> = BTreeMap::new();
    let mut omitted_below = 0;
    for (deployment, status) in deployments.iter().filter_map(|d| Some((*d, d.status.as_ref()?))) {
        omitted_below = status.omitted_resources.saturating_add(omitted_below);
        for (object, (state, health)) in states(status, state_of(deployment)) {
            let state = if is_in(deployment, silent) { ResourceState::Unknown } else { state };
            let key = [type_name(object), qualified_name(&object.namespace, &object.name)].join("/");
            by_key.entry(key).or_default().push(Occurrence { deployment, object, state, health });
        }
    }
    // Most of a large repository does not fit, and is never described.
    let listed = within_budget(by_key.values().filter_map(|occurrences| describe(occurrences)), MAX_ROLLUP_BYTES);
    let omitted = omitted_below.saturating_add(count(by_key.len() - listed.len()));
    (listed, omitted)
}

/// One object in one cluster.
struct Occurrence<'a> {
    deployment: &'a BundleDeployment,
    object: &'a ResourceRef,
    state: ResourceState,
    health: Option<&'a HealthSummary>,
}

/// The state of each object that a status names, with its health if it is not ready.
pub(crate) fn states(
    status: &BundleDeploymentStatus,
    bundle_state: BundleState,
) -> BTreeMap<&ResourceRef, (ResourceState, Option<&HealthSummary>)> {
    let unlisted = match bundle_state {
        BundleState::WaitApplied | BundleState::ErrApplied => ResourceState::WaitApplied,
        _ if status.incomplete_state => ResourceState::Unknown,
        _ => ResourceState::Ready,
    };
    let mut states: BTreeMap<_, _> =
        status.resources.iter().map(|resource| (&resource.object, (unlisted, None))).collect();
    states.extend(
        status.non_ready_status.iter().map(|entry| (&entry.object, (ResourceState::NotReady, Some(&entry.summary)))),
    );
    for entry in &status.modified_status {
        states.entry(&entry.object).or_insert((unlisted, None)).0 = match (entry.missing, entry.delete) {
            (true, _) => ResourceState::Missing,
            (_, true) => ResourceState::Orphaned,
            _ => ResourceState::Modified,
        };
    }
    states
}

fn describe(occurrences: &[Occurrence<'_>]) -> Option<RepoResource> {
    let object = occurrences.first()?.object;
    let (type_name, id) = (type_name(object), qualified_name(&object.namespace, &object.name));
    let ResourceRef { api_version, kind, namespace, name } = object.clone();
    let mut resource = RepoResource { api_version, kind, namespace, name, type_name, id, ..RepoResource::default() };
    for &Occurrence { deployment, state, health, .. } in occurrences {
        resource.state = resource.state.max(Some(state));
        let clusters = resource.per_cluster_state.entry(key_of(state)).or_default();
        let is_incomplete = deployment.status.as_ref().is_some_and(|status| status.incomplete_state);
        resource.incomplete_state |= is_incomplete || clusters.len() == MAX_LISTED;
        clusters.extend((clusters.len() < MAX_LISTED).then(|| deployment.cluster_id()));
        if let Some(health) = health.filter(|_| resource.message.is_empty()) {
            resource.message = health.message.join(", ");
            (resource.error, resource.transitioning) = (health.error, health.transitioning);
        }
    }
    Some(resource)
}

fn type_name(object: &ResourceRef) -> String {
    match (group_of(&object.api_version), object.kind.to_lowercase()) {
        ("", kind) => kind,
        (group, kind) => format!("{group}.{kind}"),
    }
}

/// `NotReady` is listed under `notReady`.
fn key_of(state: ResourceState) -> String {
    let mut key = format!("{state:?}");
    key[..1].make_ascii_lowercase();
    key
}

pub(super) fn is_in(deployment: &BundleDeployment, namespaces: &BTreeSet<String>) -> bool {
    deployment.metadata.namespace.as_ref().is_some_and(|namespace| namespaces.contains(namespace))
}
