//! What applying one manifest would do, as the server's dry run tells it.

use std::collections::BTreeSet;

use bundle_model::{
    api::keys,
    cause::Reason,
    deploy::{
        BundleContext, Claimant, EntryState, Exclusive, IgnoreRule, Inventory, inherit_fields, planner::Batch,
        without_inherited,
    },
    explain::{
        DryRun,
        preview::{Overwrite, Step},
    },
    manifest::Manifest,
    mask::Mask,
    object::{Lookup, ObjectId},
};
use serde_json::Value;

use crate::{
    cli::{CliError, examiner::Examiner},
    controllers::deploy::{DeployError, apply},
    runtime::client::Effect,
};

pub struct DryRunner<'a> {
    pub examiner: &'a Examiner,
    pub context: &'a BundleContext<'a>,
    pub inventory: &'a Inventory,
    pub batch: &'a Batch,
    /// Whether the push creates a Namespace.
    pub creates: &'a dyn Fn(&ObjectId) -> bool,
}

impl DryRunner<'_> {
    /// `None` if nothing would change.
    pub async fn step(&self, manifest: &Manifest, kept: &IgnoreRule) -> Result<Option<Step>, CliError> {
        let (id, BundleContext { bundle, deployment, neighbours, .. }) = (&manifest.id, self.context);
        let Some(live) = &self.examiner.live(id, manifest.api_version()).await? else {
            return self.create(manifest).await.map(Some);
        };
        if manifest.leaves_alone(live) {
            return Ok(None);
        }
        if let Err(denial) = Claimant::new(bundle, &deployment.spec.options, neighbours).claim(manifest, live) {
            // A chart's definition that another has installed serves as well.
            return Ok((!manifest.chart_crd).then(|| Step::fail(manifest, &denial.to_string())));
        }
        // The live object has the values of the version that is deployed, which may be of another bundle.
        let former = live.label(keys::OWNER).and_then(|bundle| self.examiner.inventories.get(bundle));
        let was_sensitive = former.is_some_and(|inventory| inventory.as_ref().map_or(true, |it| it.is_sensitive()));
        let former = former.and_then(|it| it.as_deref().ok()).unwrap_or(self.inventory);
        let keys = former.generated_keys.union(&self.inventory.generated_keys);
        let mask = self.examiner.mask(id, self.inventory.is_sensitive() || was_sensitive, &keys);

        let desired = &self.batch.autoscalers.desired(manifest, live, kept);
        let (mut dry_run, mut live) = (self.predict(manifest, desired, mask).await?, live.clone());
        if let Some(managers) = inherit_fields(manifest, &live, deployment.spec.options.helm.take_ownership) {
            if let DryRun::Predicted(prediction) = &mut dry_run {
                let rest = without_inherited(prediction, &managers);
                // The server fills in the defaults among the removed fields again.
                let mut defaulted = self.try_replace(manifest, &rest).await?.unwrap_or(rest);
                defaulted["metadata"]["managedFields"] = prediction["metadata"]["managedFields"].take();
                *prediction = defaulted;
            }
            live["metadata"]["managedFields"] = managers.into();
        }
        let live = &live;
        let repaired = dry_run.rejection().and_then(|rejection| rejection.without_leftovers(desired, live));
        let can_clear = match repaired {
            Some(repaired) => self.try_replace(manifest, &repaired).await?.is_some(),
            None => false,
        };
        let (is_unchanged, force) =
            (self.inventory.entries.get(id).is_some_and(|it| it.is_repair), self.batch.forces(manifest));
        Ok(Overwrite { manifest, mask, live, desired, dry_run, is_unchanged, force, can_clear }.step())
    }

    async fn create(&self, manifest: &Manifest) -> Result<Step, CliError> {
        let (id, namespace) = (&manifest.id, &ObjectId::namespace(&manifest.id.namespace));
        if !id.namespace.is_empty()
            && !(self.creates)(namespace)
            && self.examiner.live(namespace, "v1").await?.is_none()
        {
            return Ok(Step::fail(
                manifest,
                &format!("the namespace {} does not exist, and nothing creates it", id.namespace),
            ));
        }
        let mask = self.examiner.mask(id, self.inventory.is_sensitive(), &self.inventory.generated_keys);
        Ok(match self.predict(manifest, &manifest.body, mask).await? {
            DryRun::Refused { cause, .. } => Step::fail(manifest, &cause),
            DryRun::Unknown => {
                Step::create(manifest, mask).because("there was no dry run, so the server may yet refuse it")
            }
            DryRun::Predicted(_) => Step::create(manifest, mask),
        })
    }

    /// The server's answer, or none if the push itself removes the reason for a refusal.
    async fn predict(&self, manifest: &Manifest, desired: &Value, mask: Mask<'_>) -> Result<DryRun, CliError> {
        let dry_run = self.examiner.predict(manifest, desired, mask).await;
        if matches!(dry_run, Ok(DryRun::Predicted(_) | DryRun::Unknown)) || !self.is_cured(manifest, desired).await? {
            return dry_run;
        }
        Ok(DryRun::Unknown)
    }

    async fn is_cured(&self, manifest: &Manifest, desired: &Value) -> Result<bool, CliError> {
        let Some((endpoint, _)) = self.examiner.discovery.find(&manifest.kind()).await? else { return Ok(false) };
        let (mut held, mut changes_policy, mut frees_quota) = (BTreeSet::new(), false, false);
        for (id, entry) in &self.inventory.entries {
            let is_leaving = entry.state == EntryState::Leaving;
            let is_policy = id.is_admission_policy() && (is_leaving || entry.state == EntryState::Pending);
            frees_quota |= is_leaving && id.kind == manifest.id.kind && id.namespace == manifest.id.namespace;
            if (is_policy || is_leaving && Exclusive::can_be_held_by(id))
                && let Some(live) = self.examiner.live(id, &entry.api_version).await?
            {
                changes_policy |= is_policy;
                held.extend(Exclusive::all_of(id, &live));
            }
        }
        let rest = Exclusive::without(&Manifest { body: desired.clone(), ..manifest.clone() }, &held);
        Ok(match apply(&endpoint, rest.body, "", Effect::DryRun).await.map_err(|it| DeployError::from(it).reason()) {
            Ok(_) => true,
            Err(reason) => reason.is_of_admission() && changes_policy || reason == Reason::QuotaFull && frees_quota,
        })
    }

    /// What the server would store if it were given this whole object. `None` if it refuses.
    async fn try_replace(&self, manifest: &Manifest, object: &Value) -> Result<Option<Value>, CliError> {
        let Some((endpoint, _)) = self.examiner.discovery.find(&manifest.kind()).await? else { return Ok(None) };
        Ok(endpoint.try_replace(object).await.ok())
    }
}
