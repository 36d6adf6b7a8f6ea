//! Compares the cluster with the inventory. An object whose digest is as recorded costs nothing. Any
//! other is put to the server once, and its verdict is kept until the object changes again.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    deploy::{Autoscalers, Drift, Entry, EntryState, Exemption, Live},
    digest::Digest,
    manifest::Manifest,
    object::{Lookup, ObjectId},
    status::{Finding, Sighting},
};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    REQUESTS_PER_BUNDLE,
    error::DeployError,
    pass::{Pass, RECHECK},
    watches::{KindWatch, key_of},
    writer::{WriteError, apply, version_of},
};
use crate::shared::api::{Effect, Endpoint};

const ATTEMPTS: usize = 3;

/// What the server said of an object that was not as recorded.
pub enum Verdict {
    Compared {
        desired: Digest,
        live: Digest,
        drift: Drift,
    },
    Missing,
    /// It exists without our label, so no watch will tell when that changes.
    Unmarked {
        recheck_at: Instant,
    },
}

impl Verdict {
    fn holds_for(&self, entry: &Entry, live: Option<&Live>) -> bool {
        match (self, live) {
            (Self::Compared { desired, live: judged, .. }, Some(live)) => {
                *desired == entry.desired && *judged == live.whole
            }
            (Self::Missing, None) => true,
            (Self::Unmarked { recheck_at }, None) => Instant::now() < *recheck_at,
            _ => false,
        }
    }
}

/// One entry of the inventory, and what the watch showed of it.
struct Subject {
    id: ObjectId,
    entry: Entry,
    watch: Option<Arc<KindWatch>>,
    live: Option<Arc<Live>>,
    exemption: Exemption,
}

impl Pass<'_> {
    pub async fn inspect(&mut self) -> Result<Vec<(ObjectId, Sighting)>, DeployError> {
        self.watch(|_, _| true).await?;
        let subjects: Vec<Subject> = (self.inventory.entries.iter())
            .map(|(id, entry)| Subject {
                id: id.clone(),
                entry: entry.clone(),
                watch: self.watch_of(id, entry).cloned(),
                live: self.live(id, entry),
                exemption: self.exemptions.of(id),
            })
            .collect();
        if subjects
            .iter()
            .any(|subject| subject.watch.is_none() && matches!(subject.entry.state, EntryState::Applied(_)))
        {
            self.wake_at(Instant::now() + RECHECK);
        }
        let autoscalers = self.autoscalers();
        self.judge(&subjects, &autoscalers).await?;
        Ok(subjects
            .into_iter()
            .filter_map(|subject| Some((subject.id.clone(), self.sight(subject, &autoscalers)?)))
            .collect())
    }

    /// Leaves a verdict in memory for every suspect, and for nothing else.
    async fn judge(&mut self, subjects: &[Subject], autoscalers: &Autoscalers) -> Result<(), DeployError> {
        let mut earlier = std::mem::take(&mut self.memory.verdicts);
        let rules = &self.deployment.spec.options.diff.compare_patches;
        if self.memory.compare_patches != *rules {
            (earlier, self.memory.compare_patches) = (BTreeMap::new(), rules.clone());
        }
        let mut unjudged = Vec::new();
        for subject @ Subject { id, entry, watch, live, exemption } in subjects {
            let is_suspect = !exemption.is_total
                && matches!(entry.state, EntryState::Applied(_))
                && live.as_ref().is_none_or(|live| live.is_owned_by(&self.bundle) && !entry.matches(live));
            let Some(watch) = watch.as_ref().filter(|_| is_suspect) else { continue };
            match earlier.remove(id).filter(|verdict| verdict.holds_for(entry, live.as_deref())) {
                Some(verdict) => drop(self.memory.verdicts.insert(id.clone(), verdict)),
                None => unjudged.push((subject, watch)),
            }
        }

        let needs_manifests =
            unjudged.iter().any(|(subject, _)| subject.live.is_some()) && !self.inventory.render.is_empty();
        let rendered = if needs_manifests { Some(self.load_render().await?) } else { None };
        let mut questions = Vec::new();
        for (subject, watch) in unjudged {
            let manifest = rendered.as_ref().and_then(|rendered| rendered.get(&subject.id));
            // A definition installed ahead of its chart is in no stored render, and waits for that to be judged.
            let manifest = manifest.filter(|manifest| manifest.digest() == subject.entry.desired);
            if subject.live.is_none() || manifest.is_some() {
                let endpoint = watch.endpoint(self.tenant()?);
                questions.push(async move { (subject, ask(subject, &endpoint, manifest, autoscalers).await) });
            }
        }
        let mut result = Ok(());
        for (Subject { id, .. }, answer) in
            stream::iter(questions).buffered(REQUESTS_PER_BUNDLE).collect::<Vec<_>>().await
        {
            match answer {
                Ok(verdict) => drop(self.memory.verdicts.insert(id.clone(), verdict)),
                Err(error) => result = result.and(Err(error)),
            }
        }
        let rechecks = self.memory.verdicts.values().filter_map(|verdict| match verdict {
            Verdict::Unmarked { recheck_at } => Some(*recheck_at),
            _ => None,
        });
        if let Some(time) = rechecks.min() {
            self.wake_at(time);
        }
        result
    }

    fn sight(
        &self,
        Subject { id, entry, watch, live, exemption }: Subject,
        autoscalers: &Autoscalers,
    ) -> Option<Sighting> {
        let verdict = self.memory.verdicts.get(&id);
        let (finding, obstacle) = match (entry.state, live) {
            (EntryState::Borrowed | EntryState::Expired, _) => return None,
            (EntryState::Applied(_), None) if exemption.is_total => return None,
            (EntryState::Leaving, live) => {
                (live.filter(|live| live.is_owned_by(&self.bundle)).map(|_| Finding::Extra)?, None)
            }
            (_, Some(live)) if !live.is_owned_by(&self.bundle) => {
                (Finding::NotOurs, live.owner.as_ref().map(|owner| format!("it belongs to bundle {owner}")))
            }
            (EntryState::Pending, Some(live)) => (Finding::Present(live, Drift::default()), None),
            (EntryState::Applied(_), Some(live)) => {
                let drift =
                    if let Some(Verdict::Compared { drift, .. }) = verdict { drift.clone() } else { Drift::default() };
                let drift = drift.with_replicas(
                    autoscalers.replica_drift(&id, &entry, &live).filter(|_| !exemption.covers_replicas()),
                );
                (Finding::Present(live, drift), None)
            }
            (_, None) => match (verdict, self.memory.foreign.get(&id)) {
                (Some(Verdict::Unmarked { .. }), cause) | (_, cause @ Some(_)) => (Finding::NotOurs, cause.cloned()),
                _ if entry.expires && entry.state != EntryState::Pending => {
                    (Finding::Missing, Some("it was not seen to succeed, and is not run again until it changes".into()))
                }
                _ => (Finding::Missing, watch.is_none().then(|| "the cluster does not serve its kind".into())),
            },
        };
        Some(Sighting { object: id.reference(&entry.api_version), finding, obstacle })
    }
}

/// One read, and one dry run if there is a manifest to compare with.
async fn ask(
    subject: &Subject,
    endpoint: &Endpoint,
    manifest: Option<&Manifest>,
    autoscalers: &Autoscalers,
) -> Result<Verdict, DeployError> {
    let id = &subject.id;
    let failed = |cause: String| DeployError::Objects(vec![format!("cannot check {id}: {cause}")]);
    for _ in 0..ATTEMPTS {
        let object = endpoint.get(&key_of(id)).await.map_err(|error| failed(error.to_string()))?;
        let (object, manifest) = match (object, manifest.filter(|_| subject.live.is_some())) {
            (None, None) => return Ok(Verdict::Missing),
            (Some(object), None) if object.label(bundle_model::api::keys::OWNER).is_none() => {
                return Ok(Verdict::Unmarked { recheck_at: Instant::now() + RECHECK });
            }
            (Some(object), Some(manifest)) => (object, manifest),
            // The watch is behind.
            _ => break,
        };
        let mut desired = autoscalers.overlay(manifest, &object);
        subject.exemption.concede(&mut desired, &object);
        let drift = match apply(endpoint, desired.clone(), version_of(&object), Effect::DryRun).await {
            Ok(prediction) => Drift::predicted(manifest, &object, &prediction, &subject.exemption),
            Err(error) if error.is_conflict() => continue,
            Err(error) if error.is_refusal() && !error.is_not_found() => {
                Drift::refused(manifest, &object, &desired, manifest.redact(&WriteError::from(error).to_string()))
            }
            Err(error) => return Err(failed(manifest.redact(&error.to_string()))),
        };
        return Ok(Verdict::Compared { desired: subject.entry.desired, live: Live::of(id, object).whole, drift });
    }
    Err(DeployError::Moved(id.clone().into()))
}
