//! One pass over one bundle: its order of steps, and what they share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bundle_model::{
    api::{BundleDeployment, BundleState, ConditionType, Departure, keys},
    deploy::{Autoscalers, Entry, EntryState, Inventory, Live, Neighbours},
    names,
    object::ObjectId,
    render::{Release, Rendered},
    status::{Finding, Progress, Report, Sighting, deployment_status},
};
use kube::ResourceExt;
use tokio::time::Instant;
use tracing::{info, warn};

use super::{
    Deployer, correct::Correction, discovery::Kind, error::DeployError, inspect::Verdict, inventories::Stored,
    watches::KindWatch,
};
use crate::shared::{
    backoff::Backoff,
    now,
    queue::{Revisit, Setback},
    store::is_deleted,
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_mins(5);
/// How often to look for what no watch of ours would show: a kind being installed, a foreign object going.
pub const RECHECK: Duration = Duration::from_secs(30);

/// What is remembered of a bundle between passes. Losing it costs requests, never correctness.
#[derive(Default)]
pub struct Memory {
    watches: BTreeMap<Kind, Arc<KindWatch>>,
    failure: Option<Failure>,
    pub verdicts: BTreeMap<ObjectId, Verdict>,
    pub corrections: BTreeMap<ObjectId, Correction>,
    /// Pending objects that exist and are not ours to take, with who made them.
    pub foreign: BTreeMap<ObjectId, String>,
}

/// Keeps the events that a failing bundle causes from turning into retries.
struct Failure {
    message: String,
    /// The spec that failed.
    generation: (Option<String>, Option<i64>),
    foundations: u64,
    retry_at: Instant,
    backoff: Backoff,
}

pub struct Outcome {
    /// Nothing is left to apply or prune.
    pub settled: bool,
    pub revisit: Revisit,
}

pub struct Pass<'a> {
    pub deployer: &'a Deployer,
    pub deployment: Arc<BundleDeployment>,
    pub bundle: String,
    pub release: Release,
    pub memory: &'a mut Memory,
    pub inventory: Inventory,
    pub neighbours: Neighbours,
    /// The render that the inventory names, once it has been needed.
    pub rendered: Option<Arc<Rendered>>,
    pub namespace_prepared: bool,
    stored: Option<Arc<Stored>>,
    wake_at: Option<Instant>,
}

impl<'a> Pass<'a> {
    pub async fn run(
        deployer: &'a Deployer,
        deployment: Arc<BundleDeployment>,
        memory: &'a mut Memory,
    ) -> Result<Outcome, DeployError> {
        let deployment =
            deployer.upstream.deployments.add_finalizer(deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER).await?;
        let bundle = deployment.name_any();
        let key = deployer.inventories.key(&bundle);
        let stored = deployer.inventories.cache.get(&key);
        let inventory = stored.as_ref().map(|stored| stored.inventory.as_deref().cloned()).transpose();
        let unreadable = inventory
            .as_ref()
            .err()
            .map(|cause| DeployError::ReadInventory { secret: key.to_string(), cause: (*cause).clone() }.to_string());
        let mut pass = Self {
            release: Release::of(&bundle, &deployment.spec.options),
            inventory: inventory.ok().flatten().unwrap_or_default(),
            neighbours: deployer.neighbours_of(&bundle),
            rendered: None,
            namespace_prepared: false,
            wake_at: None,
            deployer,
            deployment,
            bundle,
            memory,
            stored,
        };
        let settled = match unreadable {
            Some(cause) => pass.report(Progress::Failed(cause.clone()), Err(cause)).await.map(|()| false)?,
            None => pass.reconcile().await?,
        };
        Ok(Outcome { settled, revisit: pass.wake_at.map(|time| time.saturating_duration_since(Instant::now())) })
    }

    /// Returns whether the bundle is settled.
    async fn reconcile(&mut self) -> Result<bool, DeployError> {
        if is_deleted(&*self.deployment) && Departure::of(&*self.deployment) == Some(Departure::Returning) {
            self.deployer
                .upstream
                .deployments
                .remove_finalizer(&self.deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER)
                .await?;
            return Ok(true);
        }
        self.note_expired_jobs();
        let progress = self.advance().await?;
        if matches!(progress, Progress::Failed(_)) {
            self.note_heirs();
            self.save().await?;
        }
        if is_deleted(&*self.deployment) && progress == Progress::Complete {
            return self.depart().await.map(|()| true);
        }
        let sightings = self.inspect_and_correct().await;
        let is_dispossessed = sightings.iter().flatten().any(|sighting| sighting.finding == Finding::NotOurs);
        let settled = progress == Progress::Complete && self.inventory.is_settled() && !is_dispossessed;
        self.release_unused_watches();
        match sightings {
            Ok(sightings) => self.report(progress, Ok(sightings)).await.map(|()| settled),
            Err(error) if error.is_stale() => Err(error),
            Err(error) => self.report(progress, Err(error.to_string())).await.and(Err(error)),
        }
    }

    fn note_expired_jobs(&mut self) {
        for id in self.deployer.triggers.finished_jobs.lock().remove(&self.bundle).unwrap_or_default() {
            let is_gone = |entry: &Entry| {
                entry.expires && matches!(entry.state, EntryState::Applied(_)) && self.live(&id, entry).is_none()
            };
            if self.inventory.entries.get(&id).is_some_and(is_gone) {
                self.inventory.entries.entry(id).and_modify(|entry| entry.state = EntryState::Expired);
            }
        }
    }

    /// Takes the bundle as far towards its spec as it can go now.
    async fn advance(&mut self) -> Result<Progress, DeployError> {
        let generation = (self.deployment.uid(), self.deployment.metadata.generation);
        let foundations = self.deployer.triggers.foundations.load(Ordering::Relaxed);
        let earlier = self.memory.failure.take().filter(|failure| failure.generation == generation);
        let failure = match earlier {
            Some(failure) if failure.foundations == foundations && Instant::now() < failure.retry_at => failure,
            earlier => {
                let result = self.work().await;
                // Whatever was applied before a failure need not be applied again.
                let saved = self.save().await;
                let error = match (result, saved) {
                    (Ok(progress), Ok(())) => return Ok(progress),
                    (Err(error), _) | (_, Err(error)) => error,
                };
                if error.is_stale() {
                    return Err(error);
                }
                let mut backoff =
                    earlier.map_or_else(|| Backoff::new(FIRST_RETRY, LONGEST_RETRY), |failure| failure.backoff);
                let delay = backoff.next_delay().min(if error.awaits_a_kind() { RECHECK } else { LONGEST_RETRY });
                Failure {
                    message: error.to_string(),
                    generation,
                    foundations,
                    retry_at: Instant::now() + delay,
                    backoff,
                }
            }
        };
        self.wake_at(failure.retry_at);
        Ok(Progress::Failed(self.memory.failure.insert(failure).message.clone()))
    }

    async fn work(&mut self) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        if is_deleted(&*deployment) {
            self.inventory.want_nothing();
            return self.prune().await;
        }
        if !names::is_short_name(&self.bundle) {
            return Err(DeployError::LongName);
        }
        if deployment.spec.paused || deployment.spec.deployment_id.is_empty() {
            let is_applied = self.inventory.records(&deployment.spec.deployment_id) && self.inventory.is_settled();
            let is_complete = is_applied && !deployment.spec.deployment_id.is_empty();
            return Ok(if is_complete { Progress::Complete } else { Progress::Waiting("the bundle is paused".into()) });
        }
        let mut progress = self.record().await?;
        if progress == Progress::Complete {
            progress = self.apply_pending().await?;
        }
        if progress == Progress::Complete {
            progress = self.prune().await?;
            self.collect_renders(&[&self.inventory.render]).await?;
        }
        Ok(progress)
    }

    /// Everything is gone or handed over, so the records and the finalizer can go too.
    async fn depart(&mut self) -> Result<(), DeployError> {
        self.collect_renders(&[]).await?;
        if let Some(stored) = &self.stored {
            self.deployer.inventories.delete(stored).await?;
        }
        self.deployer
            .upstream
            .deployments
            .remove_finalizer(&self.deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER)
            .await?;
        info!(bundle = self.bundle, "removed");
        Ok(())
    }

    async fn report(&self, progress: Progress, sightings: Result<Vec<Sighting>, String>) -> Result<(), DeployError> {
        let rival_claims = self.neighbours.rival_claims(&self.inventory);
        let report = Report { inventory: &self.inventory, progress, sightings, rival_claims };
        let status = deployment_status(&self.deployment, report, &now());
        self.deployer.upstream.deployments.set_status(&self.deployment, &status).await?;

        let previous = self.deployment.status.as_ref();
        let is_news = previous.is_none_or(|old| old.display != status.display || old.release != status.release);
        let cause = ConditionType::Ready.complaint(&status.conditions).unwrap_or_default();
        match status.display.state.filter(|_| is_news) {
            Some(state @ BundleState::ErrApplied) => warn!(bundle = self.bundle, %state, "{cause}"),
            Some(state) => {
                info!(bundle = self.bundle, %state, release = status.release, "{}", if cause.is_empty() { "in sync" } else { cause });
            }
            None => {}
        }
        Ok(())
    }

    /// Writes the inventory, if it has changed. If that fails, the pass carries on from the stored one.
    pub async fn save(&mut self) -> Result<(), DeployError> {
        let stored = self.stored.as_ref().and_then(|stored| stored.inventory.clone().ok()).unwrap_or_default();
        if *stored == self.inventory {
            return Ok(());
        }
        match self.deployer.inventories.save(&self.bundle, &self.inventory, self.stored.as_deref()).await {
            Ok(saved) => self.stored = Some(saved),
            Err(error) => {
                (self.inventory, self.rendered) = ((*stored).clone(), None);
                return Err(error);
            }
        }
        Ok(())
    }

    pub fn wake_at(&mut self, time: Instant) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn autoscalers(&self) -> Autoscalers {
        Autoscalers(self.deployer.autoscalers.select(|_, _| true))
    }

    /// Starts the watches of some entries, and waits for their lists. A kind that is not served gets none.
    pub async fn watch(&mut self, chosen: impl Fn(&ObjectId, &Entry) -> bool) -> Result<(), DeployError> {
        let entries = self
            .inventory
            .entries
            .iter()
            .filter(|(id, entry)| entry.state != EntryState::Borrowed && chosen(id, entry));
        let kinds: BTreeSet<Kind> = entries.map(|(id, entry)| kind_of(id, entry)).collect();
        for kind in &kinds {
            // The kind may be served in another version now, or not at all.
            if self.memory.watches.get(kind).is_some_and(|watch| watch.cache.is_broken()) {
                self.forget_watch(kind);
            }
            if !self.memory.watches.contains_key(kind)
                && let Some((endpoint, _)) = self.deployer.discovery.find_any_version(kind).await?
            {
                self.memory.watches.insert(kind.clone(), self.deployer.watches.of(endpoint));
            }
        }
        for kind in kinds {
            let Some(watch) = self.memory.watches.get(&kind) else { continue };
            if let Err(cause) = watch.cache.listed().await {
                self.forget_watch(&kind);
                return Err(DeployError::Watch { kind: kind.1, cause });
            }
        }
        Ok(())
    }

    /// Makes the next pass ask the server about a kind afresh.
    pub fn forget_watch(&mut self, kind: &Kind) {
        self.deployer.discovery.forget(&kind.0);
        self.memory.watches.remove(kind);
    }

    pub fn watch_of(&self, id: &ObjectId, entry: &Entry) -> Option<&Arc<KindWatch>> {
        self.memory.watches.get(&kind_of(id, entry))
    }

    pub fn live(&self, id: &ObjectId, entry: &Entry) -> Option<Arc<Live>> {
        self.watch_of(id, entry)?.get(id)
    }

    fn release_unused_watches(&mut self) {
        let used: BTreeSet<Kind> = self.inventory.entries.iter().map(|(id, entry)| kind_of(id, entry)).collect();
        self.memory.watches.retain(|kind, _| used.contains(kind));
    }
}

fn kind_of(id: &ObjectId, entry: &Entry) -> Kind {
    (entry.api_version.clone(), id.kind.clone())
}
