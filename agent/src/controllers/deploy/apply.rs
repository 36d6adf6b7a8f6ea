//! Applies the pending objects of the inventory, stage by stage.

use std::{collections::BTreeSet, sync::Arc};

use bundle_model::{
    deploy::{Autoscalers, Claimant, Denial, EntryState, Live, Progress, Step, next_step},
    manifest::Manifest,
    object::ObjectId,
    readiness::Health,
    render::Rendered,
};
use futures::{StreamExt, stream};

use super::{
    REQUESTS_PER_BUNDLE,
    error::DeployError,
    pass::Pass,
    record::DISCOVERY_LAG,
    writer::{Purpose, Writer, Written},
};

/// Why one object was not written.
pub enum ApplyFailure {
    /// Only a change to another bundle can help, and that wakes this one.
    HeldBy(String),
    Terminating,
    /// The server, or whoever made the object, says no.
    Refused(String),
    Failed(String),
}

impl ApplyFailure {
    pub fn describe(&self) -> String {
        match self {
            Self::HeldBy(owner) => Denial::HeldBy(owner.clone()).to_string(),
            Self::Terminating => "its predecessor is still being deleted".into(),
            Self::Refused(cause) | Self::Failed(cause) => cause.clone(),
        }
    }
}

impl Pass<'_> {
    pub async fn apply_pending(&mut self) -> Result<Progress, DeployError> {
        self.reclaim().await;
        self.memory
            .foreign
            .retain(|id, _| self.inventory.entries.get(id).is_some_and(|e| e.state == EntryState::Pending));
        if self.inventory.in_state(EntryState::Pending).next().is_none() {
            return Ok(Progress::Complete);
        }
        // A bundle that only waits for others to let go is woken often, and must not read its render each time.
        let held = self.held_by_others();
        if self.inventory.in_state(EntryState::Pending).count() == held.len() {
            return Ok(self.contested(&held));
        }
        let rendered = self.load_render().await?;
        self.prepare_namespace(&rendered).await?;
        self.apply_from(&rendered, |_| true).await
    }

    /// Applies the chosen pending objects of this render. A failure ends it after its stage, since
    /// later stages may need what failed; an object that another bundle has does not.
    pub async fn apply_from(
        &mut self,
        rendered: &Rendered,
        chosen: impl Fn(&Manifest) -> bool,
    ) -> Result<Progress, DeployError> {
        let autoscalers = self.autoscalers().after(&self.inventory, rendered);
        let mut held = Vec::new();
        let mut set_aside: BTreeSet<ObjectId> =
            self.inventory.entries.keys().filter(|id| !rendered.get(id).is_some_and(&chosen)).cloned().collect();
        self.watch(|id, _| id.is_crd()).await?;
        loop {
            let health = |id: &ObjectId| Some(self.live(id, self.inventory.entries.get(id)?)?.health.clone());
            let ids = match next_step(&self.inventory, &self.deployer.agent, &set_aside, health) {
                Step::Done => return Ok(self.contested(&held)),
                Step::AwaitDefinition(definition) => {
                    self.require_accepted_definitions(rendered)?;
                    return Ok(Progress::Waiting(format!("waiting for {definition} to be established")));
                }
                Step::Apply(ids) => ids,
            };
            let stage: BTreeSet<&ObjectId> = ids.iter().collect();
            self.watch(|id, _| stage.contains(id) || id.counterpart().is_some_and(|other| stage.contains(&other)))
                .await?;
            let manifests: Vec<&Manifest> = ids.iter().filter_map(|id| rendered.get(id)).collect();
            if let Some(unserved) = manifests.iter().find(|manifest| !self.is_served(manifest)) {
                return self.await_kind(unserved, rendered);
            }

            let (mut failures, mut is_refused, mut terminating) = (Vec::new(), false, None);
            for (manifest, hindrance) in self.write_all(manifests, &autoscalers, Purpose::Deploy).await? {
                is_refused |= matches!(hindrance, ApplyFailure::Refused(_));
                match hindrance {
                    ApplyFailure::HeldBy(owner) => held.push((manifest.id.clone(), owner)),
                    ApplyFailure::Terminating => terminating = terminating.or(Some(&manifest.id)),
                    ApplyFailure::Refused(cause) | ApplyFailure::Failed(cause) => {
                        failures.push(format!("{} ({}): {cause}", manifest.id, manifest.origin));
                    }
                }
            }
            if !failures.is_empty() {
                return Err(DeployError::of_objects(failures, is_refused));
            }
            if let Some(id) = terminating {
                // It need not carry our label, so no watch may show it go.
                self.wake_after(std::time::Duration::from_secs(2));
                return Ok(Progress::Waiting(format!("waiting for the previous {id} to be deleted")));
            }
            set_aside.extend(ids);
        }
    }

    /// Writes objects concurrently, notes the replies in the inventory, and waits until the watches show them.
    pub async fn write_all<'m>(
        &mut self,
        manifests: Vec<&'m Manifest>,
        autoscalers: &Autoscalers,
        purpose: Purpose,
    ) -> Result<Vec<(&'m Manifest, ApplyFailure)>, DeployError> {
        let spec = &self.deployment.spec;
        let force = spec.options.helm.force
            || purpose == Purpose::Correct && spec.correct_drift.as_ref().is_some_and(|drift| drift.force);
        let writer = Writer {
            deployer: self.deployer,
            deployment: &self.deployment,
            tenant: self.tenant()?,
            claimant: self.claimant(),
            autoscalers,
            purpose,
            force,
        };
        let mut writes = Vec::new();
        for manifest in manifests {
            let watch = self.inventory.entries.get(&manifest.id).and_then(|entry| self.watch_of(&manifest.id, entry));
            let heir =
                self.predecessor_of(manifest).and_then(|predecessor| autoscalers.inherit_count(manifest, &predecessor));
            let is_repair = purpose == Purpose::Correct
                || self.inventory.entries.get(&manifest.id).is_some_and(|entry| entry.is_repair);
            let kept = self.ignore_rules.kept(&manifest.id, is_repair);
            writes.extend(watch.cloned().map(|watch| async move {
                (manifest, writer.write(heir.as_ref().unwrap_or(manifest), &watch, &kept).await, watch, kept)
            }));
        }
        let results: Vec<_> = stream::iter(writes).buffered(REQUESTS_PER_BUNDLE).collect().await;

        let (mut hindered, mut unseen) = (Vec::new(), Vec::new());
        for (manifest, result, watch, kept) in results {
            let Some(entry) = self.inventory.entries.get_mut(&manifest.id) else { continue };
            self.memory.foreign.remove(&manifest.id);
            match result {
                Ok(Written::Applied(reply)) => {
                    if kept.has_paths() {
                        entry.applied_in_part(&reply);
                    } else {
                        entry.applied(&reply, autoscalers.of(&manifest.id).is_some());
                    }
                    unseen.push((watch, reply.resource_version));
                }
                Ok(Written::Repaired(version)) => unseen.push((watch, version)),
                Ok(Written::Denied(_)) if manifest.chart_crd => entry.state = EntryState::Borrowed,
                Ok(Written::Denied(Denial::HeldBy(owner))) => hindered.push((manifest, ApplyFailure::HeldBy(owner))),
                Ok(Written::Denied(foreign)) => {
                    self.memory.foreign.insert(manifest.id.clone(), foreign.to_string());
                    hindered.push((manifest, ApplyFailure::Refused(foreign.to_string())));
                }
                Ok(Written::Terminating) => hindered.push((manifest, ApplyFailure::Terminating)),
                Err(error) => {
                    let hindrance = if error.is_refusal() { ApplyFailure::Refused } else { ApplyFailure::Failed };
                    let redactor = if purpose == Purpose::Correct { &self.drift_redactor } else { &self.redactor };
                    hindered.push((
                        manifest,
                        hindrance(redactor.request_error(self.inventory.mask(&manifest.id), &manifest.id, error)),
                    ));
                }
            }
        }
        self.neighbours = self.deployer.neighbours_of(&self.bundle);
        futures::future::try_join_all(unseen.iter().map(|(watch, version)| watch.cache.catch_up_to(version))).await?;
        Ok(hindered)
    }

    /// The Deployment that a new Rollout replaces, or the other way round.
    fn predecessor_of(&self, manifest: &Manifest) -> Option<Arc<Live>> {
        let (id, entry) = self.inventory.entries.get_key_value(&manifest.id.counterpart()?)?;
        let is_new = self.live(&manifest.id, self.inventory.entries.get(&manifest.id)?).is_none();
        self.live(id, entry).filter(|_| is_new && entry.state == EntryState::Leaving)
    }

    pub fn claimant(&self) -> Claimant<'_> {
        let take_ownership = self.deployment.spec.options.helm.take_ownership;
        Claimant { bundle: &self.bundle, release: &self.release, take_ownership, neighbours: &self.neighbours }
    }

    /// The pending objects that the watches show another bundle to have, each with that bundle.
    fn held_by_others(&self) -> Vec<(ObjectId, String)> {
        let pending = self.inventory.in_state(EntryState::Pending).filter(|(_, entry)| !entry.chart_crd);
        let owners = pending.filter_map(|(id, entry)| Some((id.clone(), self.live(id, entry)?.owner.clone()?)));
        owners.filter(|(id, owner)| self.claimant().is_held_by(id, owner)).collect()
    }

    fn contested(&self, held: &[(ObjectId, String)]) -> Progress {
        self.with_prune_context(|context| context.contested(held))
    }

    async fn reclaim(&mut self) {
        // A kind that cannot be watched is reported when the bundle is inspected.
        let _ = self.watch(|_, entry| entry.is_applied()).await;
        let mut inventory = std::mem::take(&mut self.inventory);
        inventory.reclaim(&self.neighbours, |id, entry| self.live(id, entry));
        self.inventory = inventory;
    }

    pub fn is_served(&self, manifest: &Manifest) -> bool {
        let watch = self.inventory.entries.get(&manifest.id).and_then(|entry| self.watch_of(&manifest.id, entry));
        watch.is_some_and(|watch| watch.api_version() == manifest.api_version())
    }

    fn await_kind(&mut self, manifest: &Manifest, rendered: &Rendered) -> Result<Progress, DeployError> {
        let (api_version, kind) = (manifest.api_version().to_owned(), manifest.id.kind.clone());
        self.forget_watch(&(api_version.clone(), kind.clone()));
        let is_established = |id: &ObjectId| {
            let entry = self.inventory.entries.get(id).filter(|entry| entry.is_applied());
            entry.is_some_and(|entry| self.live(id, entry).is_some_and(|live| entry.matches(&live)))
        };
        if !rendered.definition_of(manifest).is_some_and(is_established) {
            return Err(DeployError::Unserved { api_version, kind });
        }
        self.wake_after(DISCOVERY_LAG);
        Ok(Progress::Waiting(format!("waiting for the kind {kind} to be served")))
    }

    pub fn require_accepted_definitions(&self, rendered: &Rendered) -> Result<(), DeployError> {
        for (id, entry) in self.inventory.entries.iter().filter(|(id, _)| id.is_crd() && rendered.get(id).is_some()) {
            if let Some(Health::Failed(cause)) = self.live(id, entry).map(|live| live.health.clone()) {
                return Err(DeployError::Definition { definition: id.clone().into(), cause });
            }
        }
        Ok(())
    }
}
