//! Removes the objects that have left Git.

use std::collections::BTreeMap;

use bundle_model::{
    deploy::{EntryState, Live, PruneContext, Removal, Sibling, plan_prune, prune_hold},
    object::ObjectId,
    status::Progress,
};
use futures::{StreamExt, stream};
use tracing::info;

use super::{REQUESTS_PER_BUNDLE, error::DeployError, pass::Pass, watches::key_of};
use crate::shared::{printable, store::is_deleted};

impl Pass<'_> {
    /// Each round forgets or deletes something, or is the last.
    pub async fn prune(&mut self) -> Result<Progress, DeployError> {
        while self.inventory.in_state(EntryState::Leaving).next().is_some() {
            self.neighbours = self.deployer.inventories.neighbours_of(&self.bundle);
            let hold = prune_hold(&self.deployment, &self.inventory.heirs, &self.siblings());
            let plan = self.plan_removals().await?;
            self.inventory.entries.retain(|id, _| plan.get(id) != Some(&Removal::Forget));

            if plan.values().any(|removal| matches!(removal, Removal::Delete { .. })) {
                if let Some(hold) = hold {
                    self.inventory.heirs = hold.heirs;
                    return Ok(Progress::Waiting(hold.reason));
                }
                self.delete(&plan).await?;
                continue;
            }
            let blocked = plan.values().any(|removal| *removal == Removal::AwaitTurn);
            let waiting = plan.iter().find_map(|(id, removal)| match removal {
                Removal::AwaitHandover(heir) => Some(format!("waiting for bundle {heir} to take over {id}")),
                Removal::AwaitDeletion if blocked || is_deleted(&*self.deployment) => {
                    Some(format!("waiting for {id} to be deleted"))
                }
                _ => None,
            });
            if let Some(reason) = waiting {
                return Ok(Progress::Waiting(reason));
            }
            break;
        }
        self.inventory.heirs.clear();
        Ok(Progress::Complete)
    }

    pub fn siblings(&self) -> Vec<Sibling> {
        let upstream = &self.deployer.upstream;
        let others = upstream.deployments.in_namespace(&upstream.cluster_namespace);
        others.iter().filter_map(|other| Sibling::of(&self.deployment, other, &self.neighbours)).collect()
    }

    async fn plan_removals(&mut self) -> Result<BTreeMap<ObjectId, Removal>, DeployError> {
        self.watch(|_, entry| entry.state == EntryState::Leaving).await?;
        let mut reads = Vec::new();
        for (id, entry) in self.inventory.in_state(EntryState::Leaving) {
            let Some(watch) = self.watch_of(id, entry) else { continue };
            // A cache cannot prove that an object is gone, and forgetting one that is not would orphan it.
            reads.push(async move {
                let live = match watch.get(id) {
                    Some(cached) => Ok(Some((*cached).clone())),
                    None => watch.endpoint.get(&key_of(id)).await.map(|found| found.map(|object| Live::of(id, object))),
                };
                (id.clone(), live)
            });
        }
        let mut live = BTreeMap::new();
        for (id, read) in stream::iter(reads).buffered(REQUESTS_PER_BUNDLE).collect::<Vec<_>>().await {
            let found = read.map_err(|error| DeployError::Objects(vec![format!("cannot read {id}: {error}")]))?;
            live.extend(found.map(|found| (id, found)));
        }
        let context = PruneContext {
            bundle: &self.bundle,
            options: &self.deployment.spec.options,
            agent: &self.deployer.agent,
            neighbours: &self.neighbours,
            uninstalling: is_deleted(&*self.deployment),
        };
        Ok(plan_prune(&self.inventory, &live, &context))
    }

    /// Succeeds only once the watches show every deletion, so the next round cannot repeat one.
    async fn delete(&self, plan: &BTreeMap<ObjectId, Removal>) -> Result<(), DeployError> {
        let mut deletions = Vec::new();
        for (id, removal) in plan {
            let watch = self.inventory.entries.get(id).and_then(|entry| self.watch_of(id, entry));
            let (Some(watch), Removal::Delete { uid, resource_version }) = (watch, removal) else { continue };
            deletions.push(async move {
                let key = key_of(id);
                let result = watch.endpoint.delete(&key, uid, Some(resource_version)).await;
                if result.is_ok() {
                    info!(bundle = self.bundle, "deleted {}", printable(id));
                }
                (id, watch, uid, result)
            });
        }
        let (mut failures, mut moved, mut unseen) = (Vec::new(), None, Vec::new());
        for (id, watch, uid, result) in stream::iter(deletions).buffered(REQUESTS_PER_BUNDLE).collect::<Vec<_>>().await
        {
            match result {
                Ok(()) => unseen.push(async move {
                    let shows_it = |live: &Live| live.is_terminating() || live.uid != *uid;
                    watch.cache.catch_up_entry(&key_of(id), shows_it).await;
                    watch.get(id).is_some_and(|live| !shows_it(&live)).then_some(id)
                }),
                Err(error) if error.is_conflict() => moved = Some(id),
                Err(error) => failures.push(format!("cannot delete {id}: {error}")),
            }
        }
        match futures::future::join_all(unseen).await.into_iter().flatten().next().or(moved) {
            _ if !failures.is_empty() => Err(DeployError::Objects(failures)),
            Some(id) => Err(DeployError::Moved(id.clone().into())),
            None => Ok(()),
        }
    }
}
