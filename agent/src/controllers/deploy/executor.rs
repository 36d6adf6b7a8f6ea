//! Carries out the planner's actions for one bundle. It decides nothing about their order.

use std::{collections::BTreeSet, sync::Arc};

use bundle_model::{
    api::{BundleDeployment, ResourceRef, keys},
    cause::{Cause, Reason},
    deploy::{
        DeletionCause, Inventory, Live, Permit,
        planner::{Action, Batch, Observed, Purpose, Reply, Rights, State, Written},
    },
    manifest::Manifest,
    object::{Kind, ObjectId},
    status::{Event, EventReason},
};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use tracing::info;

use super::{
    apply::apply,
    batch::run_all,
    compare::compare,
    context::Context,
    delete::{delete, record_deletions, release},
    error::{DeployError, cause_of},
    namespace::{check_namespace, prepare_namespace},
    redactor::Redactor,
    render::read_excerpt,
    version::Version,
    watches::{WatchSet, key_of},
    writer::Writer,
};
use crate::{
    runtime::{
        client::{Effect, Endpoint, Key, Kube},
        printable,
    },
    storage::inventories::Stored,
};

pub struct Executor<'a> {
    pub context: &'a Context,
    pub deployment: &'a BundleDeployment,
    pub bundle: String,
    pub watches: &'a mut WatchSet,
    /// For why a version cannot be deployed. What it withholds is kept in the inventory.
    pub redactor: Redactor,
    /// For why drift cannot be checked or corrected, which the command line can find out again.
    drift_redactor: Redactor,
    /// The connection for every request on the bundle's behalf.
    tenant: Result<Kube, Cause>,
    is_tenant: bool,
    stored: Option<Arc<Stored>>,
}

impl<'a> Executor<'a> {
    pub fn new(context: &'a Context, deployment: &'a BundleDeployment, watches: &'a mut WatchSet) -> Self {
        let bundle = deployment.name_any();
        let has_account = |name: &str| context.accounts.get(&context.own_key(name)).is_some();
        let user = context.agent.user_for(&deployment.spec.options, has_account);
        watches.drop_broken(&context.discovery);
        Self {
            is_tenant: !matches!(user, Ok(None)),
            tenant: user
                .map(|user| context.kube.acting_as(user))
                .map_err(|error| Cause::new(Reason::InvalidSpec, error)),
            stored: context.inventories.cache.get(&context.inventories.key(&bundle)),
            redactor: Redactor::new(Some(format!("ballast status {bundle} --reveal"))),
            drift_redactor: Redactor::new(Some(format!("ballast drift {bundle} --reveal"))),
            context,
            deployment,
            bundle,
            watches,
        }
    }

    pub fn stored_inventory(&self) -> Result<Arc<Inventory>, Cause> {
        self.stored.as_ref().map_or_else(|| Ok(Arc::default()), |stored| stored.inventory.clone()).map_err(|cause| {
            let secret = self.context.inventories.key(&self.bundle);
            Cause::new(Reason::RecordInvalid, format!("cannot read the inventory in the Secret {secret}: {cause}"))
        })
    }

    pub async fn execute(&mut self, action: &Action, state: &State, observed: &Observed) -> Result<Reply, Cause> {
        let (context, inventory) = (self.context, &state.inventory);
        let done = |()| Reply::Done;
        Ok(match action {
            Action::Watch(kinds) => done(self.watches.watch(kinds, &context.discovery, &context.watches).await?),
            Action::Read(rights, objects) => {
                let kube = if *rights == Rights::Agent { &context.kube } else { self.tenant()? };
                Reply::Objects(run_all(objects.iter().map(|object| self.read(kube, object))).await)
            }
            Action::ReadHookPods { namespace, job_uid } => {
                let selector = format!("batch.kubernetes.io/controller-uid={job_uid}");
                Reply::HookPods(self.tenant()?.endpoint::<Pod>().list(namespace, &selector).await.map_err(cause_of)?)
            }
            Action::ReadInputs => Reply::Inputs(self.version().read_inputs(self.tenant()?).await?),
            Action::Render => Reply::NewRender(self.version().render(self.tenant()?, state, &self.redactor).await?),
            Action::ResolveScopes(rendered) => {
                let served = context.discovery.scopes(rendered.unscoped.iter().cloned().collect()).await?;
                let scoped = (**rendered).clone().with_scopes(&served, &self.deployment.spec.options);
                let scoped = Arc::new(scoped.map_err(DeployError::from)?);
                Reply::ScopedRender(scoped.clone(), self.version().store_render(scoped, inventory).await?)
            }
            Action::ReadRender(name) => Reply::StoredRender(self.version().read_render(name).await?),
            Action::ReadExcerpt(name, objects) => {
                Reply::StoredRender(read_excerpt(&context.kube, context.own_key(name), objects.clone()).await?)
            }
            Action::CollectRenders(except) => done(self.version().collect_renders(except).await.map_err(cause_of)?),
            Action::SaveInventory => done(self.save(inventory, &state.stored).await?),
            Action::DeleteInventory => match &self.stored {
                Some(stored) => done(context.inventories.delete(stored).await.map_err(cause_of)?),
                None => Reply::Done,
            },
            Action::PrepareNamespace { is_declared } => {
                check_namespace(&context.kube, &self.deployment.spec, *is_declared).await?;
                done(
                    prepare_namespace(
                        self.tenant()?,
                        &context.namespaces,
                        &self.bundle,
                        &self.deployment.spec.options,
                        *is_declared,
                    )
                    .await?,
                )
            }
            Action::ProtectNamespace { name, version } => {
                let (namespaces, key) = (context.kube.endpoint::<Namespace>(), Key::new("", name));
                let patch = json!({"annotations": {keys::PRUNE_PROTECTION: "kept objects"}});
                namespaces.patch_metadata(&key, version, patch).await.map(|_| Reply::Done).map_err(cause_of)?
            }
            Action::Apply(batch) => self.apply(batch, inventory).await?,
            Action::DryRun(manifest) => {
                let endpoint = self.endpoint(&manifest.kind()).await?;
                // The planner asks only why it fails. The server's words may quote a Secret, and are dropped.
                let refused = |error| {
                    let Cause { reason, message, .. } = cause_of(error);
                    Cause::new(reason, "the dry run failed").refused_with(&message)
                };
                apply(&endpoint, manifest.body.clone(), "", Effect::DryRun)
                    .await
                    .map(|_| Reply::Done)
                    .map_err(refused)?
            }
            Action::ApplyHook { manifest, version } => {
                Reply::Hook(self.apply_hook(manifest, version, inventory).await?)
            }
            Action::ReadImpact { candidates, cause, rendered } => {
                let wanted = rendered.iter().flat_map(|it| &it.manifests).filter(|it| inventory.wants(&it.id));
                let deletions: Vec<_> = candidates.iter().map(|it| it.deletion(*cause)).collect();
                Reply::Impact(
                    context.impact_reader().wanting(wanted).of_bundle(inventory).read(&deletions).await?.into(),
                )
            }
            Action::Delete { permits, cause, adopted } => {
                Reply::Deleted(self.delete(permits, *cause, adopted, inventory).await)
            }
            Action::Release { claims, adopted } => {
                let label_for = |id| adopted.contains(id).then_some(self.bundle.as_str());
                let releases = claims.iter().map(|claim| release(&context.kube, claim, None, label_for(&claim.id)));
                done(run_all(releases).await.into_iter().try_for_each(|it| it.map_err(cause_of))?)
            }
            Action::Compare { subjects, rendered } => {
                let this = &*self;
                let questions = subjects.iter().map(async |subject| {
                    let endpoint = this.endpoint(&subject.id.kind_in(&subject.entry.api_version)).await?;
                    let manifest = rendered.as_ref().and_then(|rendered| subject.manifest_in(rendered));
                    let mask = inventory.mask(&subject.id);
                    compare(&endpoint, subject, manifest, &observed.autoscalers, mask, &this.drift_redactor).await
                });
                Reply::Compared(run_all(questions).await)
            }
            Action::RemoveFinalizer => done(self.remove_finalizer().await?),
        })
    }

    fn tenant(&self) -> Result<&Kube, Cause> {
        self.tenant.as_ref().map_err(Cause::clone)
    }

    pub fn version(&self) -> Version<'_> {
        Version { context: self.context, deployment: self.deployment, bundle: &self.bundle, is_tenant: self.is_tenant }
    }

    /// The bundle's endpoint for a kind, in any version that is served.
    async fn endpoint(&self, kind: &Kind) -> Result<Endpoint, Cause> {
        let found = self.context.discovery.find_any_version(kind).await?;
        Ok(found.ok_or_else(|| Cause::kind_not_served(kind))?.0.through(self.tenant()?))
    }

    async fn read(&self, kube: &Kube, object: &ResourceRef) -> Result<Option<Value>, Cause> {
        let id = &ObjectId::from(object);
        let read = self.context.discovery.get(kube, id, &object.api_version).await;
        read.map_err(|error| Cause::from(error).prefixed(format!("cannot read {id}")))
    }

    /// Also leaves an Event for the objects that were not retained, or not as data, in the inventory `before`.
    async fn save(&mut self, inventory: &Inventory, before: &Inventory) -> Result<(), DeployError> {
        let encoded = inventory.encode()?;
        self.stored = Some(self.context.inventories.save(&self.bundle, encoded, self.stored.as_deref()).await?);
        let known: BTreeSet<_> = before.retained().map(|it| (it.object, it.used_by.is_some())).collect();
        let new = inventory.retained().filter(|it| !known.contains(&(it.object.clone(), it.used_by.is_some())));
        let new = new.inspect(|it| info!(bundle = self.bundle, "retained {}", printable(it)));
        for event in Event::listing(EventReason::Retained, "retained:", new) {
            self.context.record_event(self.deployment, &event);
        }
        Ok(())
    }

    async fn apply(&self, batch: &Batch, inventory: &Inventory) -> Result<Reply, Cause> {
        let writer = &Writer { context: self.context, deployment: self.deployment, tenant: self.tenant()?, batch };
        let is_correction = batch.purpose == Purpose::CorrectDrift;
        let redactor = if is_correction { &self.drift_redactor } else { &self.redactor };
        let writes = batch.writes().map(async |(manifest, kept)| {
            let Some(watch) = self.watches.get(&manifest.kind()) else {
                return Written::Failed(Cause::kind_not_served(&manifest.kind()));
            };
            let failed =
                |error| Written::Failed(redactor.request_error(inventory.mask(&manifest.id), &manifest.id, error));
            writer.write(manifest, watch, kept).await.unwrap_or_else(failed)
        });
        let results = run_all(writes).await;
        let mut lag = None;
        // The next step must not judge an object by its version from before the write.
        for ((manifest, _), written) in batch.writes().zip(&results) {
            let (Some(version), Some(watch)) = (written.version(), self.watches.get(&manifest.kind())) else {
                continue;
            };
            if lag.is_none() {
                lag = watch.cache.catch_up_to(version).await.err().map(cause_of);
            }
            if is_correction {
                info!(bundle = self.bundle, "corrected {}", printable(&manifest.id));
                let event = Event::new(EventReason::DriftCorrected, format!("{} was rewritten from Git", manifest.id));
                self.context.record_event(self.deployment, &event);
            }
        }
        Ok(Reply::Written { results, lag })
    }

    async fn apply_hook(&self, manifest: &Manifest, version: &str, inventory: &Inventory) -> Result<Value, Cause> {
        let Manifest { id, origin, body, .. } = manifest;
        let found = self.context.discovery.find(&manifest.kind()).await?;
        let (endpoint, _) = found.ok_or_else(|| Cause::kind_not_served(&manifest.kind()))?;
        let applied = apply(&endpoint.through(self.tenant()?), body.clone(), version, Effect::Real).await;
        applied
            .inspect(|_| info!(bundle = self.bundle, "applied the hook {}", printable(id)))
            .map_err(|error| self.redactor.request_error(inventory.mask(id), id, error).about(id).at(origin))
    }

    async fn delete(
        &self,
        permits: &[(Permit, String)],
        cause: DeletionCause,
        adopted: &BTreeSet<ObjectId>,
        inventory: &Inventory,
    ) -> Vec<Result<(), Cause>> {
        let label_for = |id: &ObjectId| adopted.contains(id).then_some(self.bundle.as_str());
        let deletions = permits.iter().map(async |(permit @ Permit { id, .. }, api_version)| {
            let deleted =
                delete(&self.context.kube, &self.endpoint(&id.kind_in(api_version)).await?, permit, label_for).await;
            deleted.map_err(|error| {
                self.redactor.request_error(inventory.mask(id), id, error).prefixed(format!("cannot delete {id}"))
            })
        });
        let results = run_all(deletions).await;
        let deleted = permits.iter().zip(&results).filter(|(_, result)| result.is_ok());
        record_deletions(self.context, self.deployment, cause, deleted.map(|((permit, _), _)| &permit.id));

        // A deletion counts only once the watch shows it, so that the next step cannot repeat it.
        let seen = permits.iter().zip(results).map(async |((Permit { id, uid, .. }, api_version), result)| {
            let Some(watch) = self.watches.get(&id.kind_in(api_version)).filter(|_| result.is_ok()) else {
                return result;
            };
            let shows_it = |live: &Live| live.is_terminating() || live.uid != *uid;
            match watch.cache.catch_up_entry(&key_of(id), shows_it).await {
                Ok(()) if watch.get(id).is_none_or(|live| shows_it(&live)) => Ok(()),
                _ => Err(Cause::new(Reason::Conflict, "its deletion has yet to show").about(id)),
            }
        });
        futures::future::join_all(seen.collect::<Vec<_>>()).await
    }

    async fn remove_finalizer(&self) -> Result<(), DeployError> {
        self.context.upstream.deployments.remove_finalizer(self.deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER).await?;
        info!(bundle = self.bundle, "removed");
        let kept = if self.deployment.keeps_resources() { ", and its objects keep running" } else { "" };
        let event = Event::new(EventReason::Removed, format!("the bundle was removed from the cluster{kept}"));
        self.context.record_event(self.deployment, &event);
        Ok(())
    }
}
