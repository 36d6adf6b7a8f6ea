//! What applying one manifest would do, as the server's dry run tells it.

use bundle_model::{
    api::keys,
    deploy::{BundleContext, Claimant, IgnoreRule, Inventory, inherit_fields, planner::Batch, without_inherited},
    explain::{
        DryRun,
        preview::{Action, Overwrite, Step},
    },
    manifest::Manifest,
    object::{Lookup, ObjectId},
    sops::has_stand_in,
};
use serde_json::Value;

use super::refusals::Refusal;
use crate::{cli::OperationError, operations::examiner::Examiner};

const NOT_COMPARED: &str = "it may change; without the key, its encrypted values cannot be compared";
pub const UNSEEN: &str = "you may not read it, so it is not compared";

pub struct DryRunner<'a> {
    pub examiner: &'a Examiner,
    pub context: &'a BundleContext<'a>,
    pub inventory: &'a Inventory,
    pub batch: &'a Batch,
    /// Whether the push creates a Namespace.
    pub creates: &'a dyn Fn(&ObjectId) -> bool,
}

/// What comes of one apply.
#[derive(Default)]
pub struct Judgement {
    /// `None` if nothing would change.
    pub step: Option<Step>,
    /// The object before and after, if the server takes a change to one that exists.
    pub change: Option<(Value, Value)>,
    pub refusal: Option<Refusal>,
}

impl From<Step> for Judgement {
    fn from(step: Step) -> Self {
        Self { step: Some(step), ..Self::default() }
    }
}

impl DryRunner<'_> {
    pub async fn judge(&self, manifest: &Manifest, kept: &IgnoreRule) -> Result<Judgement, OperationError> {
        let (id, BundleContext { bundle, deployment, neighbours, .. }) = (&manifest.id, self.context);
        let Some(live) = &self.examiner.live_or(id, manifest.api_version(), Value::Null).await? else {
            return self.create(manifest).await;
        };
        if live.is_null() {
            return Ok(Step::on(Action::Change, manifest).because(UNSEEN).into());
        }
        if manifest.leaves_alone(live) {
            return Ok(Judgement::default());
        }
        match Claimant::new(bundle, &deployment.spec.options, neighbours).claim(manifest, live) {
            Ok(()) => {}
            // A chart's definition that another has installed serves as well.
            Err(_) if manifest.chart_crd => return Ok(Judgement::default()),
            Err(denial) => return Ok(Step::fail(manifest, &denial.to_string()).into()),
        }
        if has_stand_in(&manifest.body) {
            return Ok(Step::on(Action::Change, manifest).because(NOT_COMPARED).into());
        }
        // The live object has the values of the version that is deployed, which may be of another bundle.
        let former = live.label(keys::OWNER).and_then(|bundle| self.examiner.inventories.get(bundle));
        let was_sensitive = former.is_some_and(|inventory| inventory.as_ref().map_or(true, |it| it.is_sensitive()));
        let former = former.and_then(|it| it.as_deref().ok()).unwrap_or(self.inventory);
        let keys = former.generated_keys.union(&self.inventory.generated_keys);
        let mask = self.examiner.mask(id, self.inventory.is_sensitive() || was_sensitive, &keys);

        let desired = &self.batch.autoscalers.desired(manifest, live, kept);
        let (mut dry_run, mut live) = (self.examiner.predict(manifest, desired, mask).await?, live.clone());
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
        let step_after =
            |dry_run| Overwrite { manifest, mask, live, desired, dry_run, is_unchanged, force, can_clear }.step();
        let after = dry_run.prediction().unwrap_or(desired).clone();
        Ok(match step_after(dry_run) {
            Some(failure) if failure.action == Action::Fail => {
                let manifest = Manifest { body: after, ..manifest.clone() };
                self.refused(manifest, live.clone(), failure, step_after(DryRun::Unknown))
            }
            // Without the records, every object seems to have changed in Git.
            Some(step) if !self.examiner.has_records && step.action == Action::Change && step.fields.is_empty() => {
                Judgement::default()
            }
            step => Judgement { change: step.is_some().then(|| (live.clone(), after)), step, refusal: None },
        })
    }

    async fn create(&self, manifest: &Manifest) -> Result<Judgement, OperationError> {
        let (id, namespace) = (&manifest.id, &ObjectId::namespace(&manifest.id.namespace));
        if !id.namespace.is_empty()
            && !(self.creates)(namespace)
            && self.examiner.live_or(namespace, "v1", Value::Null).await?.is_none()
        {
            let cause = format!("the namespace {} does not exist, and nothing creates it", id.namespace);
            return Ok(Step::fail(manifest, &cause).into());
        }
        let mask = self.examiner.mask(id, self.inventory.is_sensitive(), &self.inventory.generated_keys);
        let untried = || Step::create(manifest, mask).because("there was no dry run, so the server may yet refuse it");
        if has_stand_in(&manifest.body) {
            return Ok(untried().into());
        }
        Ok(match self.examiner.predict(manifest, &manifest.body, mask).await? {
            DryRun::Refused { cause, .. } => {
                self.refused(manifest.clone(), Value::Null, Step::fail(manifest, &cause), Some(untried()))
            }
            DryRun::Unknown => untried().into(),
            DryRun::Predicted(_) => Step::create(manifest, mask).into(),
        })
    }

    fn refused(&self, manifest: Manifest, live: Value, failure: Step, otherwise: Option<Step>) -> Judgement {
        let bundle = self.context.bundle.into();
        Judgement {
            refusal: Some(Refusal { bundle, manifest, live, failure: failure.clone(), otherwise }),
            ..failure.into()
        }
    }

    /// What the server would store if it were given this whole object. `None` if it refuses.
    async fn try_replace(&self, manifest: &Manifest, object: &Value) -> Result<Option<Value>, OperationError> {
        let Some((endpoint, _)) = self.examiner.discovery.find(&manifest.kind()).await? else { return Ok(None) };
        Ok(endpoint.try_replace(object).await.ok())
    }
}
