//! Drift correction. Only the drifted object is written, and ever more rarely while it keeps drifting.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bundle_model::{
    api::keys,
    deploy::{Finding, ResourceStatus},
    manifest::Manifest,
    object::ObjectId,
    status::{Event, EventReason},
};
use kube::ResourceExt;
use tokio::time::Instant;
use tracing::info;

use super::{error::DeployError, pass::Pass, writer::Purpose};
use crate::runtime::{backoff::Backoff, printable, store::is_deleted};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// Longer than the longest pause: a writer that answers each correction at leisure is still fighting.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);

pub struct Correction {
    backoff: Backoff,
    not_before: Instant,
    /// Why the last attempt wrote nothing.
    hindrance: Option<String>,
}

impl Pass<'_> {
    pub async fn inspect_and_correct(&mut self) -> Result<Vec<ResourceStatus>, DeployError> {
        let mut statuses = self.inspect().await?;
        if let Some(request) =
            self.deployment.annotations().get(keys::REPAIR).filter(|it| **it != self.inventory.last_repair).cloned()
        {
            statuses = self.repair(statuses).await?;
            self.inventory.last_repair = request;
            self.save().await?;
        }
        if !self.deployment.corrects_drift() || is_deleted(&*self.deployment) || self.inventory.render.is_empty() {
            self.memory.corrections.clear();
            return Ok(statuses.into_iter().map(|(_, resource_status)| resource_status).collect());
        }
        let now = Instant::now();
        self.memory.corrections.retain(|_, correction| now < correction.not_before + FORGOTTEN_AFTER);
        let is_due =
            |id: &ObjectId| self.memory.corrections.get(id).is_none_or(|correction| correction.not_before <= now);
        let due = self.drifted(&statuses, is_due);
        if !due.is_empty() {
            self.correct(&due).await?;
            statuses = self.inspect().await?;
        }

        for (id, resource_status) in &mut statuses {
            if self.has_drifted(id, resource_status) {
                let Some(correction) = self.memory.corrections.get(id) else { continue };
                let fought = || "correction is backing off, since the change keeps coming back".into();
                resource_status.obstacle = Some(correction.hindrance.clone().unwrap_or_else(fought));
                self.wake_at(correction.not_before);
            }
        }
        Ok(statuses.into_iter().map(|(_, resource_status)| resource_status).collect())
    }

    /// Corrects every drifted object once, also in a paused bundle, and says what kept any from being written.
    async fn repair(
        &mut self,
        statuses: Vec<(ObjectId, ResourceStatus)>,
    ) -> Result<Vec<(ObjectId, ResourceStatus)>, DeployError> {
        let drifted = self.drifted(&statuses, |_| true);
        if drifted.is_empty() || is_deleted(&*self.deployment) || self.inventory.render.is_empty() {
            return Ok(statuses);
        }
        self.correct(&drifted).await?;
        let mut statuses = self.inspect().await?;
        for (id, resource_status) in &mut statuses {
            let hindrance = self.memory.corrections.get(id).and_then(|correction| correction.hindrance.clone());
            resource_status.obstacle = hindrance.or(resource_status.obstacle.take());
        }
        Ok(statuses)
    }

    fn drifted(
        &self,
        statuses: &[(ObjectId, ResourceStatus)],
        chosen: impl Fn(&ObjectId) -> bool,
    ) -> BTreeMap<ObjectId, Finding> {
        let drifted =
            statuses.iter().filter(|(id, resource_status)| self.has_drifted(id, resource_status) && chosen(id));
        drifted.map(|(id, resource_status)| (id.clone(), resource_status.finding.clone())).collect()
    }

    fn has_drifted(&self, id: &ObjectId, resource_status: &ResourceStatus) -> bool {
        self.inventory.entries.get(id).is_some_and(|entry| entry.needs_correction(&resource_status.finding))
    }

    async fn correct(&mut self, drifted: &BTreeMap<ObjectId, Finding>) -> Result<(), DeployError> {
        let rendered = self.load_render().await?;
        let is_current = self.inventory.records(&self.deployment.spec.deployment_id);
        if is_current && drifted.values().any(|finding| *finding == Finding::Missing) {
            self.prepare_namespace(&rendered).await?;
        }
        let mut hindrances = BTreeMap::new();
        let mut manifests: Vec<&Manifest> = Vec::new();
        for id in drifted.keys() {
            let desired = self.inventory.entries.get(id).map(|entry| entry.desired);
            let hindrance = match rendered.get(id).filter(|manifest| Some(manifest.digest()) == desired) {
                None => "its version has yet to render",
                Some(manifest) if !self.is_served(manifest) => "the cluster does not serve its kind",
                Some(manifest) => {
                    manifests.push(manifest);
                    continue;
                }
            };
            hindrances.insert(id, hindrance.to_owned());
        }

        let autoscalers = self.autoscalers();
        let stages: BTreeSet<_> = manifests.iter().map(|manifest| self.deployer.agent.stage_of(&manifest.id)).collect();
        for stage in stages {
            let stage = manifests
                .iter()
                .copied()
                .filter(|manifest| self.deployer.agent.stage_of(&manifest.id) == stage)
                .collect();
            for (manifest, hindrance) in self.write_all(stage, &autoscalers, Purpose::Correct).await? {
                hindrances.insert(&manifest.id, hindrance.describe());
            }
        }
        for id in drifted.keys() {
            let earlier = self.memory.corrections.remove(id);
            let mut backoff =
                earlier.map_or_else(|| Backoff::new(FIRST_PAUSE, LONGEST_PAUSE), |earlier| earlier.backoff);
            let correction = Correction {
                not_before: Instant::now() + backoff.next_delay(),
                hindrance: hindrances.remove(id),
                backoff,
            };
            if correction.hindrance.is_none() {
                info!(bundle = self.bundle, "corrected {}", printable(id));
                let event = Event::new(EventReason::DriftCorrected, format!("{id} was rewritten from Git"));
                self.deployer.upstream.deployments.events.record(&*self.deployment, &event);
            }
            self.memory.corrections.insert(id.clone(), correction);
        }
        self.save().await
    }
}
