//! One pass over one bundle: its order of steps, and what they share.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bundle_model::{
    api::{BundleDeployment, BundleState, ComparePatch, ConditionType, Time, keys},
    deploy::{
        Answer, Autoscalers, Entry, EntryState, Finding, IgnoreRules, Inventory, Neighbours, Progress, Report,
        ResourceStatus, TenantError, UsageCheck, dependency_cycle, deployment_status,
    },
    names,
    object::ObjectId,
    render::{HelmRelease, Rendered},
    status::{Event, EventReason, status_debounce},
};
use kube::ResourceExt;
use tokio::time::Instant;
use tracing::{info, warn};

use super::{
    DeployController,
    correct::Correction,
    discovery::Kind,
    error::{DeployError, LONGEST_RETRY},
    inputs::InputMemory,
    redactor::Redactor,
    watches::KindWatch,
};
use crate::{
    runtime::{
        backoff::Backoff,
        client::{Key, Kube},
        metrics::{ErrorSource, METRICS},
        now,
        queue::{ReconcileError, RequeueAfter},
        refs,
        store::is_deleted,
        time,
    },
    storage::inventories::Stored,
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// How often to look for what no watch of ours would show: a kind being installed, a foreign object going.
pub const RECHECK: Duration = Duration::from_secs(30);

/// What is remembered of a bundle between passes. Losing it costs requests, never correctness.
#[derive(Default)]
pub struct Memory {
    pub watches: BTreeMap<Kind, Arc<KindWatch>>,
    failure: Option<Failure>,
    pub answers: BTreeMap<ObjectId, Answer>,
    /// The rules under which the answers were given.
    pub compare_patches: Vec<ComparePatch>,
    pub inputs: InputMemory,
    pub corrections: BTreeMap<ObjectId, Correction>,
    /// Pending objects that exist and are not ours to take, with who made them.
    pub foreign: BTreeMap<ObjectId, String>,
    pub usage_check: Option<UsageCheck>,
}

/// Keeps the events that a failing bundle causes from turning into retries.
struct Failure {
    progress: Progress,
    attempts: u32,
    /// The spec that failed.
    generation: (Option<String>, Option<i64>),
    foundations: u64,
    retry_at: Instant,
    backoff: Backoff,
}

pub struct Outcome {
    /// Nothing is left to apply or prune.
    pub settled: bool,
    pub requeue_after: RequeueAfter,
}

pub struct Pass<'a> {
    pub deployer: &'a DeployController,
    pub deployment: Arc<BundleDeployment>,
    pub bundle: String,
    pub release: HelmRelease,
    pub memory: &'a mut Memory,
    pub inventory: Inventory,
    pub neighbours: Neighbours,
    /// The render that the inventory names, once it has been needed.
    pub rendered: Option<Arc<Rendered>>,
    pub namespace_prepared: bool,
    pub ignore_rules: IgnoreRules,
    /// For why a version cannot be deployed. What it withholds is kept in the inventory.
    pub redactor: Redactor,
    /// For why drift cannot be checked or corrected, which the command line can find out again.
    pub drift_redactor: Redactor,
    tenant: Result<Kube, TenantError>,
    stored: Option<Arc<Stored>>,
    wake_at: Option<Instant>,
}

impl<'a> Pass<'a> {
    /// For a bundle that `is_removed`, the BundleDeployment is a stand-in.
    pub async fn run(
        deployer: &'a DeployController,
        deployment: Arc<BundleDeployment>,
        is_removed: bool,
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
        let has_account = |name: &str| deployer.accounts.get(&Key::new(&deployer.agent.namespace, name)).is_some();
        let mut pass = Self {
            tenant: deployer
                .agent
                .user_for(&deployment.spec.options, has_account)
                .map(|user| deployer.kube.acting_as(user)),
            ignore_rules: IgnoreRules::new(&deployment.spec.options.diff.compare_patches),
            release: HelmRelease::of(&bundle, &deployment.spec.options),
            inventory: inventory.ok().flatten().unwrap_or_default(),
            neighbours: deployer.neighbours_of(&bundle),
            redactor: Redactor::new(Some(format!("ballast status {bundle} --reveal"))),
            drift_redactor: Redactor::new(Some(format!("ballast drift {bundle} --reveal"))),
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
            None if is_removed => pass.prune_after_removal().await?,
            None => pass.reconcile().await?,
        };
        Ok(Outcome { settled, requeue_after: pass.wake_at.map(|time| time.saturating_duration_since(Instant::now())) })
    }

    /// Returns whether the bundle is settled.
    async fn reconcile(&mut self) -> Result<bool, DeployError> {
        if self.deployment.is_being_replaced() {
            return Ok(true);
        }
        self.note_expired_jobs();
        self.infer_sensitivity().await;
        self.forget_retained().await;
        let progress = self.advance().await?;
        if matches!(progress, Progress::Failed(_)) {
            self.save().await?;
        }
        if is_deleted(&*self.deployment) && progress == Progress::Complete {
            return self.depart().await.map(|()| true);
        }
        let statuses = self.inspect_and_correct().await;
        let is_dispossessed =
            statuses.iter().flatten().any(|resource_status| resource_status.finding == Finding::NotOurs);
        let settled = progress == Progress::Complete && self.inventory.is_settled() && !is_dispossessed;
        self.release_unused_watches();
        match statuses {
            Ok(statuses) => self.report(progress, Ok(statuses)).await.map(|()| settled),
            Err(error) if error.is_stale() => Err(error),
            Err(error) => self.report(progress, Err(error.to_string())).await.and(Err(error)),
        }
    }

    fn note_expired_jobs(&mut self) {
        for id in self.deployer.triggers.finished_jobs.lock().remove(&self.bundle).unwrap_or_default() {
            let is_gone = |entry: &Entry| entry.expires && entry.is_applied() && self.live(&id, entry).is_none();
            if self.inventory.entries.get(&id).is_some_and(is_gone) {
                self.inventory.entries.entry(id).and_modify(|entry| entry.state = EntryState::Expired);
            }
        }
    }

    /// Takes the bundle as far towards its spec as it can go now.
    async fn advance(&mut self) -> Result<Progress, DeployError> {
        let generation = (self.deployment.uid(), self.deployment.metadata.generation);
        let foundations = self.deployer.triggers.foundations.load(Ordering::Relaxed);
        let is_prompted = self.deployer.triggers.prompted.lock().remove(&self.bundle);
        let earlier = self.memory.failure.take().filter(|failure| failure.generation == generation);
        let failure = match earlier {
            Some(failure)
                if !is_prompted && failure.foundations == foundations && Instant::now() < failure.retry_at =>
            {
                failure
            }
            earlier => {
                let result = self.work().await;
                // A run that has stopped goes on giving its old error, and so keeps that one's text.
                let withheld = self.redactor.take_withheld();
                if !withheld.is_empty() || matches!(result, Ok(Progress::Complete) | Err(_)) {
                    self.inventory.withheld = withheld;
                }
                self.inventory.was_sensitive &= !matches!(result, Ok(Progress::Complete));
                // Whatever was applied before a failure need not be applied again.
                let saved = self.save().await;
                let error = match (result, saved) {
                    (Ok(progress), Ok(())) => return Ok(progress),
                    (Err(error), _) | (_, Err(error)) => error,
                };
                if error.is_stale() {
                    return Err(error);
                }
                METRICS.count_error(ErrorSource::Deploy);
                let attempts = earlier.as_ref().map_or(1, |failure| failure.attempts.saturating_add(1));
                let mut backoff =
                    earlier.map_or_else(|| Backoff::new(FIRST_RETRY, LONGEST_RETRY), |failure| failure.backoff);
                let delay = backoff.next_delay().min(error.longest_retry());
                Failure {
                    progress: Progress::after_failure(&error.to_string(), error.is_outage(), attempts),
                    attempts,
                    generation,
                    foundations,
                    retry_at: Instant::now() + delay,
                    backoff,
                }
            }
        };
        self.wake_at(failure.retry_at);
        Ok(self.memory.failure.insert(failure).progress.clone())
    }

    async fn work(&mut self) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        if is_deleted(&*deployment) {
            return self.uninstall().await;
        }
        if !names::is_short_name(&self.bundle) {
            return Err(DeployError::LongName);
        }
        if let Some(progress) = self.inventory.stand_still(&deployment.spec) {
            return Ok(progress);
        }
        let recorded = self.record().await;
        if matches!(recorded, Ok(Progress::Complete)) {
            return self.install().await;
        }
        // While the new version is held up, the one before must still run its hooks or be rolled back.
        if self.inventory.run.is_some()
            && !self.inventory.is_deleting()
            && self.finish_run().await.is_ok_and(|end| end == Progress::Complete)
        {
            self.wake_at(Instant::now());
        }
        recorded
    }

    /// Everything is gone, handed over or retained, so the finalizer can go, and all records but those of what is retained.
    async fn depart(&mut self) -> Result<(), DeployError> {
        self.collect_renders(&[]).await?;
        match self.inventory.after_removal(&self.deployment) {
            Some(rest) => {
                self.inventory = rest;
                self.save().await?;
            }
            None => self.delete_inventory().await?,
        }
        self.deployer
            .upstream
            .deployments
            .remove_finalizer(&self.deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER)
            .await?;
        info!(bundle = self.bundle, "removed");
        let kept = if self.deployment.keeps_resources() { ", and its objects keep running" } else { "" };
        let event = Event::new(EventReason::Removed, format!("the bundle was removed from the cluster{kept}"));
        self.deployer.upstream.deployments.events.record(&*self.deployment, &event);
        Ok(())
    }

    pub async fn delete_inventory(&self) -> Result<(), DeployError> {
        if let Some(stored) = &self.stored {
            self.deployer.inventories.delete(stored).await?;
        }
        Ok(())
    }

    async fn report(
        &mut self,
        progress: Progress,
        statuses: Result<Vec<ResourceStatus>, String>,
    ) -> Result<(), DeployError> {
        let rival_claims = self.neighbours.rival_claims(&self.inventory);
        let mut notes = self.ignore_rules.notes(&self.inventory);
        if !self.deployment.spec.depends_on.is_empty() {
            notes.extend(dependency_cycle(&self.deployment, &refs(&self.deployer.deployments())));
        }
        let report = Report { inventory: &self.inventory, progress, statuses, rival_claims, notes };
        let status = deployment_status(&self.deployment, report, &now());
        if let Some(left) =
            self.deployer.debouncer.left(&Key::of(&*self.deployment), status_debounce(&self.deployment, &status))
        {
            self.wake_after(left);
            return Ok(());
        }
        self.deployer.upstream.deployments.update_status(&self.deployment, &status).await?;

        let previous = self.deployment.status.as_ref();
        let is_news = previous.is_none_or(|old| old.display != status.display || old.release != status.release);
        let cause = ConditionType::Ready.false_message(&status.conditions).unwrap_or_default();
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
            Ok(saved) => {
                self.record_retained(&stored);
                self.stored = Some(saved);
            }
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

    pub fn wake_after(&mut self, delay: Duration) {
        self.wake_at(Instant::now() + delay);
    }

    pub fn wake_by(&mut self, deadline: Time) {
        const LONGEST_SLEEP: Duration = Duration::from_hours(24);
        self.wake_after(time().until(deadline).min(LONGEST_SLEEP));
    }

    /// The connection for every request on the bundle's behalf.
    pub fn tenant(&self) -> Result<&Kube, DeployError> {
        self.tenant.as_ref().map_err(|error| error.clone().into())
    }

    /// Where the bundle's files are stored.
    pub fn bundle_namespace(&self) -> &str {
        Some(self.deployment.label(keys::BUNDLE_NAMESPACE))
            .filter(|namespace| !namespace.is_empty() && !self.deployer.upstream.is_mirror)
            .unwrap_or(&self.deployer.upstream.cluster_namespace)
    }

    pub fn autoscalers(&self) -> Autoscalers {
        Autoscalers(self.deployer.autoscalers.all())
    }
}
