//! A GitRepo's list of objects, gathered from its BundleDeployments.

use std::collections::{BTreeMap, BTreeSet};

use super::{MAX_LISTED, MAX_ROLLUP_BYTES, repo::is_in, state_of};
use crate::{
    api::{
        BundleDeployment, BundleDeploymentStatus, BundleState, HealthSummary, RepoResource, ResourceRef, ResourceState,
    },
    object::{group_of, qualified_name},
    text::{count, within_budget},
};

/// The list within its budget, and how many objects that left out. `deployments` must be sorted.
pub(super) fn repo_resources(deployments: &[&BundleDeployment], silent: &BTreeSet<String>) -> (Vec<RepoResource>, i64) {
    let mut by_key: BTreeMap<String, RepoResource> = BTreeMap::new();
    let mut omitted_below = 0;
    for (deployment, status) in deployments.iter().filter_map(|d| Some((d, d.status.as_ref()?))) {
        omitted_below = status.omitted_resources.saturating_add(omitted_below);
        for (object, (state, health)) in states(status, state_of(deployment)) {
            let state = if is_in(deployment, silent) { ResourceState::Unknown } else { state };
            let fresh = describe(object);
            let resource = by_key.entry(format!("{}/{}", fresh.type_name, fresh.id)).or_insert(fresh);
            resource.state = resource.state.max(Some(state));
            resource.incomplete_state |= status.incomplete_state;
            let clusters = resource.per_cluster_state.entry(key_of(state)).or_default();
            resource.incomplete_state |= clusters.len() == MAX_LISTED;
            clusters.extend((clusters.len() < MAX_LISTED).then(|| deployment.cluster_id()));
            if let Some(health) = health.filter(|_| resource.message.is_empty()) {
                resource.message = health.message.join(", ");
                (resource.error, resource.transitioning) = (health.error, health.transitioning);
            }
        }
    }
    let total = by_key.len();
    let listed = within_budget(by_key.into_values(), MAX_ROLLUP_BYTES);
    let omitted = omitted_below.saturating_add(count(total - listed.len()));
    (listed, omitted)
}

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

fn describe(object: &ResourceRef) -> RepoResource {
    let ResourceRef { api_version, kind, namespace, name } = object.clone();
    let type_name = format!("{}.{}", group_of(&api_version), kind.to_lowercase()).trim_start_matches('.').to_owned();
    let id = qualified_name(&namespace, &name);
    RepoResource { api_version, kind, namespace, name, type_name, id, ..RepoResource::default() }
}

/// `NotReady` is listed under `notReady`.
fn key_of(state: ResourceState) -> String {
    let mut key = format!("{state:?}");
    key[..1].make_ascii_lowercase();
    key
}
