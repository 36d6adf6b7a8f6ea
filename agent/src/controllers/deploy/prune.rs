//! Removes the objects that have left Git.

use std::collections::{BTreeMap, BTreeSet};

use bundle_model::{
    api::keys::{OWNER, PRUNE_PROTECTION},
    deploy::{
        BundleContext, Decision, Deletion, DeletionCause, EntryState, Live, Permit, Progress, Removal,
        await_dependents, plan_prune, prune_wait,
    },
    object::{Lookup, ObjectId},
};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;

use super::{REQUESTS_PER_BUNDLE, delete::delete, error::DeployError, pass::Pass, watches::key_of, writer::version_of};
use crate::runtime::{client::Key, refs, store::is_deleted};

impl Pass<'_> {
    /// Each round shelters, retains or deletes something, or is the last.
    pub async fn prune(&mut self) -> Result<Progress, DeployError> {
        self.reconsider_retained();
        while self.inventory.in_state(EntryState::Leaving).next().is_some() {
            self.neighbours = self.deployer.neighbours_of(&self.bundle);
            let hold = self.hold();
            let live = self.read_leaving().await?;
            let plan = self.with_prune_context(|context| plan_prune(&self.inventory, &live, context));
            if self.shelter(&plan).await? {
                continue;
            }
            self.inventory.entries.retain(|id, _| !matches!(plan.get(id), Some(Removal::Forget | Removal::Keep)));

            let mut due: Vec<_> = live.iter().filter(|(id, _)| plan.get(id) == Some(&Removal::Delete)).collect();
            if !due.is_empty() {
                if let Some(hold) = hold {
                    due.retain(|(id, _)| self.inventory.undone.is_some() && self.inventory.entries[*id].is_undone);
                    if due.is_empty() {
                        return Ok(Progress::Pruning(hold));
                    }
                }
                let permits = self.decide(&due).await?;
                self.delete(&permits).await?;
                continue;
            }
            if let Some(reason) = prune_wait(&plan, is_deleted(&*self.deployment)) {
                return Ok(Progress::Pruning(reason));
            }
            break;
        }
        Ok(self.finish_prune())
    }

    /// Why nothing may be deleted yet.
    pub fn hold(&self) -> Option<String> {
        self.with_prune_context(|context| context.await_siblings(&self.inventory).or_else(|| await_dependents(context)))
    }

    fn prune_cause(&self) -> DeletionCause {
        DeletionCause::Prune { deletes_data: self.deployment.deletes_data() }
    }

    /// Notes in the inventory the objects that stay, and returns the permits for the others.
    async fn decide(&mut self, due: &[(&ObjectId, &Live)]) -> Result<Vec<Permit>, DeployError> {
        let cause = self.prune_cause();
        let deletions: Vec<Deletion<'_>> = due.iter().map(|(id, live)| Deletion { id, live, cause }).collect();
        // Only custom workloads are not found by listing, and a render is costly to read.
        let has_custom = self.inventory.entries.iter().any(|(id, entry)| entry.is_wanted() && !id.is_built_in());
        let rendered = if has_custom { Some(self.load_render().await?) } else { None };
        let wanted = rendered.iter().flat_map(|rendered| &rendered.manifests).filter(|it| self.inventory.wants(&it.id));
        let impact = self.deployer.impact_reader().wanting(wanted).of_bundle(&self.inventory).read(&deletions).await?;
        let mut permits = Vec::new();
        for deletion in deletions {
            match deletion.decide(&impact) {
                Decision::Delete(permit) => permits.push(permit),
                Decision::Keep => drop(self.inventory.entries.remove(deletion.id)),
                Decision::RetainData => self.inventory.retain(deletion.id, None),
                Decision::RetainInUse(user) => self.inventory.retain(deletion.id, Some(user)),
            }
        }
        Ok(permits)
    }

    /// Marks the Namespaces of kept objects, which no inventory will know of any longer. Returns whether it marked any.
    async fn shelter(&self, plan: &BTreeMap<ObjectId, Removal>) -> Result<bool, DeployError> {
        let kept = plan.iter().filter(|(id, removal)| **removal == Removal::Keep && !id.namespace.is_empty());
        let namespaces = self.deployer.kube.endpoint::<Namespace>();
        let options = &self.deployment.spec.options;
        let may_be_deleted = |live: &serde_json::Value| {
            options.delete_namespace && live.text("/metadata/name") == options.release_namespace()
        };
        let mut marked = false;
        for key in kept.map(|(id, _)| Key::new("", &id.namespace)).collect::<BTreeSet<_>>() {
            let exposed = namespaces.get(&key).await?.filter(|live| {
                (live.label(OWNER).is_some() || may_be_deleted(live)) && live.annotation(PRUNE_PROTECTION).is_none()
            });
            if let Some(live) = exposed {
                namespaces
                    .patch_metadata(&key, version_of(&live), json!({"annotations": {PRUNE_PROTECTION: "kept objects"}}))
                    .await?;
                marked = true;
            }
        }
        Ok(marked)
    }

    /// The leaving objects that still exist, and the workloads that take over from them.
    async fn read_leaving(&mut self) -> Result<BTreeMap<ObjectId, Live>, DeployError> {
        self.watch(|_, entry| entry.state == EntryState::Leaving).await?;
        let (mut live, mut reads) = (BTreeMap::new(), Vec::new());
        for (id, entry) in self.inventory.in_state(EntryState::Leaving) {
            let Some(watch) = self.watch_of(id, entry) else { continue };
            if let Some(cached) = watch.get(id) {
                live.insert(id.clone(), (*cached).clone());
                continue;
            }
            // A cache cannot prove that an object is gone, and forgetting one that is not would orphan it.
            let endpoint = watch.endpoint(self.tenant()?);
            reads.push(async move {
                let found = match endpoint.get(&key_of(id)).await {
                    // It was refused to this account all along, or the watch would show it.
                    Err(error) if error.code() == Some(403) => Ok(None),
                    found => found,
                };
                (id.clone(), found.map(|found| found.map(|object| Live::of(id, object))))
            });
        }
        for (id, read) in stream::iter(reads).buffered(REQUESTS_PER_BUNDLE).collect::<Vec<_>>().await {
            let found = read.map_err(|error| DeployError::of_request(&format!("cannot read {id}"), &error))?;
            live.extend(found.map(|found| (id, found)));
        }
        let successors: Vec<ObjectId> =
            live.keys().filter_map(ObjectId::counterpart).filter(|id| self.inventory.wants(id)).collect();
        for id in successors {
            let found = self.inventory.entries.get(&id).and_then(|entry| self.live(&id, entry));
            live.extend(found.map(|found| (id, (*found).clone())));
        }
        Ok(live)
    }

    pub fn with_prune_context<T>(&self, decide: impl FnOnce(&BundleContext<'_>) -> T) -> T {
        let (others, upstream) = (self.deployer.deployments(), &self.deployer.upstream);
        let index = upstream
            .indexes
            .get(&upstream.cluster_namespace, self.deployment.label(bundle_model::api::keys::REPO_NAME));
        decide(&BundleContext {
            bundle: &self.bundle,
            deployment: &self.deployment,
            agent: &self.deployer.agent,
            neighbours: &self.neighbours,
            others: &refs(&others),
            index: index.as_deref(),
        })
    }

    /// Names the data that these deletions release in the inventory, before it is labelled.
    async fn adopt_released(&mut self, permits: &[Permit]) -> Result<BTreeSet<ObjectId>, DeployError> {
        let owned = permits.iter().flat_map(|permit| permit.owned_data.iter().map(|data| (&data.id, &permit.id)));
        let adopted = owned.filter(|(id, owner)| self.inventory.adopt_released(id, owner, &self.neighbours));
        let released: BTreeSet<ObjectId> = adopted.map(|(id, _)| id.clone()).collect();
        if !released.is_empty() {
            self.save().await?;
        }
        Ok(released)
    }

    /// Succeeds only once the watches show every deletion, so the next round cannot repeat one.
    async fn delete(&mut self, permits: &[Permit]) -> Result<(), DeployError> {
        let released = self.adopt_released(permits).await?;
        let (this, tenant, mut deletions) = (&*self, self.tenant()?, Vec::new());
        let label_for = |id: &ObjectId| released.contains(id).then_some(this.bundle.as_str());
        for permit @ Permit { id, uid, .. } in permits {
            let Some(watch) = this.inventory.entries.get(id).and_then(|entry| this.watch_of(id, entry)) else {
                continue;
            };
            deletions.push(async move {
                (id, watch, uid, delete(&this.deployer.kube, &watch.endpoint(tenant), permit, label_for).await)
            });
        }
        let (mut failures, mut is_refused, mut moved, mut unseen) = (Vec::new(), false, None, Vec::new());
        let results: Vec<_> = stream::iter(deletions).buffered(REQUESTS_PER_BUNDLE).collect().await;
        let deleted = results.iter().filter(|(.., result)| result.is_ok()).map(|(id, ..)| *id);
        self.deployer.record_deletions(&self.deployment, self.prune_cause(), deleted);
        for (id, watch, uid, result) in results {
            match result {
                Ok(()) => unseen.push(async move {
                    let shows_it = |live: &Live| live.is_terminating() || live.uid != *uid;
                    let seen = watch.cache.catch_up_entry(&key_of(id), shows_it).await;
                    (seen.is_err() || watch.get(id).is_some_and(|live| !shows_it(&live))).then_some(id)
                }),
                Err(error) if error.is_conflict() => moved = Some(id),
                Err(error) => {
                    is_refused |= error.is_refusal();
                    failures.push(format!(
                        "cannot delete {id}: {}",
                        self.redactor.request_error(self.inventory.mask(id), id, error)
                    ));
                }
            }
        }
        match futures::future::join_all(unseen).await.into_iter().flatten().next().or(moved) {
            _ if !failures.is_empty() => Err(DeployError::of_objects(failures, is_refused)),
            Some(id) => Err(DeployError::Moved(id.clone().into())),
            None => Ok(()),
        }
    }
}
