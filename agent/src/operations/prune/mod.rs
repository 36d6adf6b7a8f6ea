//! Lists what Ballast will not delete unasked, asks, and deletes it.

mod blocked;
mod data;
mod slips;

use bundle_model::{
    api::{BundleDeployment, InterventionAction, RetainingBundle, keys},
    explain::{BundleOrigin, ResourceTree, Selection},
    text::{MAX_LISTED, counted, some_of},
};
use itertools::Itertools;
use kube::ResourceExt;

use self::{data::Retained, slips::Slip};
use super::{OperationError, Request, Tone};
use crate::query::{Scope, Snapshot};

impl Request<'_> {
    /// Takes the first of these that there is: removals that look like slips, prunes that are blocked, and retained data.
    pub async fn prune(
        &self,
        resource_tree: &ResourceTree<'_>,
        selection: &Selection,
        asks: bool,
    ) -> Result<(), OperationError> {
        let slips = slips::find(self, resource_tree, selection).await?;
        if !slips.is_empty() {
            self.console.list(&slips.iter().map(Slip::item).collect_vec())?;
            self.ask("Is that meant?", asks)?;
            self.record_prune(slips.iter().filter_map(|slip| slip.deployment(resource_tree))).await;
            slips::confirm(self, &slips, self.timeout).await?;
            return self.report_prune("Confirmed", selection, slips.len());
        }
        let selected = resource_tree.deployments.iter().copied().filter(|it| selection.covers(BundleOrigin::of(*it)));
        let (blocked, items): (Vec<_>, Vec<_>) = selected.filter_map(|it| Some((it, blocked::item(it)?))).unzip();
        if !blocked.is_empty() {
            self.console.list(&items)?;
            self.ask("An object that is moving to another bundle would be deleted, and made anew. Prune?", asks)?;
            self.record_prune(blocked.iter().copied()).await;
            blocked::release(self, &blocked, self.timeout).await?;
            return self.report_prune("Pruning goes on", selection, blocked.len());
        }
        if !self.delete_data(selection, asks).await? {
            self.console.say(Tone::Plain, &format!("{} retains nothing.", selection.argument()))?;
        }
        Ok(())
    }

    /// Lists the retained data, asks, and deletes it. Returns whether there was any.
    pub async fn delete_data(&self, selection: &Selection, asks: bool) -> Result<bool, OperationError> {
        let snapshot = Snapshot::read(self, Scope::Everywhere).await?;
        let (mut examiner, mut retained) = data::find(self, &snapshot.resource_tree(), selection).await?;
        self.console.list(&retained.iter().map(Retained::item).collect_vec())?;
        let shown: Vec<String> = retained.iter().filter_map(|it| Some(it.permit.as_ref().ok()?.uid.clone())).collect();
        let mut left = retained.len() - shown.len();
        if !shown.is_empty() {
            self.ask(&format!("Delete {}? Git cannot bring the data back.", counted(shown.len(), "object")), asks)?;
            if asks {
                // The answer may take any time, in which a revert may have brought some of it back.
                let snapshot = Snapshot::read(self, Scope::Everywhere).await?;
                (examiner, retained) = data::find(self, &snapshot.resource_tree(), selection).await?;
            }
            retained.retain(|it| it.permit.as_ref().is_ok_and(|permit| shown.contains(&permit.uid)));
            left += shown.len() - retained.len();
            self.record_prune(retained.iter().map(|it| &it.deployment)).await;
            data::delete(self, &examiner, &retained).await?;
            self.console.say(Tone::Plain, &format!("Deleted {}.", counted(retained.len(), "object")))?;
        }
        if left > 0 {
            let cause =
                format!("{} could not be deleted, being in use, protected or back in Git", counted(left, "object"));
            return Err(OperationError::failed(cause, "Run this again once that has ended."));
        }
        match some_of(other_clusters(&snapshot.resource_tree(), selection), ", ") {
            clusters if clusters.is_empty() => Ok(!shown.is_empty()),
            clusters => Err(OperationError::failed(
                format!("{} retains data in other clusters: {clusters}", selection.name),
                "Run `ballast prune` in each, with --context.",
            )),
        }
    }

    async fn record_prune(&self, deployments: impl Iterator<Item = &BundleDeployment>) {
        for deployment in deployments.unique_by(|it| it.name_any()).take(MAX_LISTED) {
            self.record_for(deployment, InterventionAction::Prune).await;
        }
    }

    fn ask(&self, question: &str, asks: bool) -> Result<(), OperationError> {
        if asks { self.console.confirm(question, "nothing was deleted") } else { Ok(()) }
    }

    /// Data that those actions retain is left to another run, which can list it first.
    fn report_prune(&self, what: &str, selection: &Selection, bundles: usize) -> Result<(), OperationError> {
        let next = format!("`ballast prune {}` lists any data that is retained.", selection.argument());
        Ok(self.console.say(Tone::Plain, &format!("{what} for {}. {next}", counted(bundles, "bundle")))?)
    }
}

/// The joined clusters in which a selection retains data. A hub holds no credential for them.
fn other_clusters(resource_tree: &ResourceTree<'_>, selection: &Selection) -> Vec<String> {
    let living = resource_tree.deployments.iter().filter(|it| {
        !resource_tree.is_local(it)
            && selection.covers(BundleOrigin::of(**it))
            && RetainingBundle::of(it).is_some_and(|it| it.has_data())
    });
    let removed = resource_tree.clusters.iter().filter(|cluster| {
        let is_selected =
            |it: &RetainingBundle| it.has_data() && selection.covers(BundleOrigin::of_removed(cluster, it));
        cluster.is_joined() && cluster.removed_bundles().iter().any(is_selected)
    });
    let names = living.map(|it| it.label(keys::CLUSTER).into()).chain(removed.map(|it| it.name_any()));
    names.sorted().dedup().collect()
}
