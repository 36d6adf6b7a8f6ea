//! Finds and confirms what the agent holds because it looks like a slip: targets that no longer match, and partitions
//! or customizations that no longer select anything.

use std::time::Duration;

use bundle_model::{
    api::{Bundle, BundleDeployment, ClusterGroup, keys},
    explain::{BundleOrigin, ResourceTree, Selection},
    targeting::{HeldRemoval, LostReference, References, namespace_of},
    text::some_of,
};
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    operations::{Caller, Item, OperationError},
    query::Scope,
    runtime::client::Key,
};

pub struct Slip<'a> {
    bundle: &'a Bundle,
    /// What a confirmation does, and then why it is needed.
    action: String,
    cause: String,
    /// The patch of the Bundle's metadata.
    confirmation: Value,
    /// The BundleDeployments that would go.
    leaving: Vec<&'a BundleDeployment>,
}

impl Slip<'_> {
    /// One of its Bundle's.
    pub fn deployment<'d>(&self, resource_tree: &ResourceTree<'d>) -> Option<&'d BundleDeployment> {
        let own = BundleOrigin::of(self.bundle);
        resource_tree.deployments.iter().copied().find(|it| BundleOrigin::of(*it) == own)
    }

    pub fn item(&self) -> Item {
        let (action, detail) = (self.action.clone(), self.cause.clone());
        Item { action, detail, identity: self.confirmation.to_string(), ..Item::default() }
    }
}

pub async fn find<'a>(
    caller: &Caller,
    resource_tree: &ResourceTree<'a>,
    selection: &Selection,
) -> Result<Vec<Slip<'a>>, OperationError> {
    let groups: Vec<ClusterGroup> = caller.list_in_workspaces(Scope::Workspaces).await?;
    let selected = resource_tree.bundles.iter().copied().filter(|bundle| selection.covers(BundleOrigin::of(*bundle)));
    let slips = selected.filter_map(|bundle| {
        let clusters =
            resource_tree.clusters.iter().copied().filter(|it| it.namespace() == bundle.namespace()).collect_vec();
        let groups = groups.iter().filter(|it| it.namespace() == bundle.namespace()).collect_vec();
        let name = bundle.name_any();
        if let Some(held) = HeldRemoval::of(bundle, &resource_tree.deployments, &clusters, &groups) {
            let left = clusters.iter().filter(|cluster| held.clusters.contains(&cluster.name_any()));
            let keys = left.map(|cluster| Key::new(namespace_of(cluster), &name)).collect_vec();
            let leaving =
                resource_tree.deployments.iter().copied().filter(|it| keys.contains(&Key::of(*it))).collect_vec();
            let deletes_data = leaving.iter().any(|it| it.deletes_data());
            let fate = if deletes_data { "deleted, since deleteData is set" } else { "retained" };
            let action = format!("remove Bundle {name} from {}", some_of(&held.clusters, ", "));
            let cause = format!("its targets no longer match there; its data is {fate}");
            return Some(Slip { bundle, action, cause, confirmation: held.confirmation(), leaving });
        }
        let References { lost, confirmation, .. } = References::of(bundle, &clusters, &groups);
        let (what, cause) = match lost? {
            LostReference::Partition(name) => {
                (format!("partition {name}"), "it no longer matches any targeted Cluster")
            }
            LostReference::Group(name) => (format!("target customization {name}"), "its ClusterGroup is gone"),
        };
        let action = format!("release Bundle {name} without the {what}");
        Some(Slip { bundle, action, cause: cause.into(), confirmation, leaving: Vec::new() })
    });
    Ok(slips.collect())
}

/// Returns once the agent has carried out the removals, or has been seen alive if there are none.
pub async fn confirm(caller: &Caller, slips: &[Slip<'_>], timeout: Duration) -> Result<(), OperationError> {
    // The confirmation of a removal names the targets that were shown, so it covers no later change.
    for Slip { bundle, confirmation, .. } in slips {
        caller.kube.endpoint::<Bundle>().merge_patch(&Key::of(*bundle), &json!({"metadata": confirmation})).await?;
    }
    let endpoint = caller.kube.endpoint::<BundleDeployment>();
    let leaving = slips.iter().flat_map(|slip| &slip.leaving).collect_vec();
    if leaving.is_empty() {
        return caller.require_agent("that the release goes on", timeout).await;
    }
    for deployment in leaving {
        let what = format!("the removal of {} from {}", deployment.name_any(), deployment.label(keys::CLUSTER));
        let is_gone = async |_| Ok(endpoint.get(&Key::of(*deployment)).await?.is_none().then_some(()));
        caller.confirm(&what, timeout, is_gone).await?;
    }
    Ok(())
}
