//! Compares the cluster with the inventory. An object whose digest is as recorded costs nothing. Any
//! other is put to the server once, and its answer is kept until the object changes again.

use std::collections::BTreeMap;

use bundle_model::{
    deploy::{Answer, Autoscalers, Drift, Live, ResourceStatus, Subject},
    manifest::Manifest,
    object::{Lookup, ObjectId},
};
use futures::{StreamExt, stream};

use super::{
    REQUESTS_PER_BUNDLE,
    error::DeployError,
    pass::{Pass, RECHECK},
    watches::key_of,
    writer::{apply, version_of},
};
use crate::runtime::{
    client::{Effect, Endpoint},
    time,
};

const ATTEMPTS: usize = 3;

impl Pass<'_> {
    pub async fn inspect(&mut self) -> Result<Vec<(ObjectId, ResourceStatus)>, DeployError> {
        self.watch(|_, _| true).await?;
        let subjects: Vec<Subject> = (self.inventory.entries.iter())
            .map(|(id, entry)| Subject {
                id: id.clone(),
                entry: entry.clone(),
                is_served: self.watch_of(id, entry).is_some(),
                live: self.live(id, entry),
                ignore_rule: self.ignore_rules.of(id),
            })
            .collect();
        if subjects.iter().any(|subject| !subject.is_served && subject.entry.is_applied()) {
            self.wake_after(RECHECK);
        }
        let autoscalers = self.autoscalers();
        self.question_suspects(&subjects, &autoscalers).await?;
        let sight = |subject: Subject| {
            let id = subject.id.clone();
            let (answer, denial) = (self.memory.answers.get(&id), self.memory.foreign.get(&id));
            Some((id, subject.resource_status(&self.bundle, answer, denial, &autoscalers)?))
        };
        Ok(subjects.into_iter().filter_map(sight).collect())
    }

    /// Leaves an answer in memory for every suspect, and for nothing else.
    async fn question_suspects(&mut self, subjects: &[Subject], autoscalers: &Autoscalers) -> Result<(), DeployError> {
        let mut earlier = std::mem::take(&mut self.memory.answers);
        let rules = &self.deployment.spec.options.diff.compare_patches;
        if self.memory.compare_patches != *rules {
            (earlier, self.memory.compare_patches) = (BTreeMap::new(), rules.clone());
        }
        let mut open = Vec::new();
        for subject in subjects.iter().filter(|subject| subject.is_served && subject.is_suspect(&self.bundle)) {
            match earlier.remove(&subject.id).filter(|answer| subject.is_answered_by(answer, time())) {
                Some(answer) => drop(self.memory.answers.insert(subject.id.clone(), answer)),
                None => open.push(subject),
            }
        }

        let needs_manifests = open.iter().any(|subject| subject.live.is_some()) && !self.inventory.render.is_empty();
        let rendered = if needs_manifests { Some(self.load_render().await?) } else { None };
        let mut questions = Vec::new();
        for subject in open {
            let manifest = rendered.as_ref().and_then(|rendered| rendered.get(&subject.id));
            // A definition installed ahead of its chart is in no stored render, and waits for that to be judged.
            let manifest = manifest.filter(|manifest| manifest.digest() == subject.entry.desired);
            let watch = self.watch_of(&subject.id, &subject.entry);
            if let Some(watch) = watch.filter(|_| subject.live.is_none() || manifest.is_some()) {
                let endpoint = watch.endpoint(self.tenant()?);
                let this = &*self;
                questions.push(async move { (&subject.id, this.ask(subject, &endpoint, manifest, autoscalers).await) });
            }
        }
        let mut result = Ok(());
        for (id, answer) in stream::iter(questions).buffered(REQUESTS_PER_BUNDLE).collect::<Vec<_>>().await {
            match answer {
                Ok(answer) => drop(self.memory.answers.insert(id.clone(), answer)),
                Err(error) => result = result.and(Err(error)),
            }
        }
        if let Some(time) = self.memory.answers.values().filter_map(Answer::expiry).min() {
            self.wake_by(time);
        }
        result
    }

    /// One read, and one dry run if there is a manifest to compare with.
    async fn ask(
        &self,
        subject: &Subject,
        endpoint: &Endpoint,
        manifest: Option<&Manifest>,
        autoscalers: &Autoscalers,
    ) -> Result<Answer, DeployError> {
        let (id, mask) = (&subject.id, self.inventory.mask(&subject.id));
        let describe = |error| self.drift_redactor.request_error(mask, id, error);
        let failed = |cause: String| DeployError::Objects(vec![format!("cannot check {id}: {cause}")]);
        for _ in 0..ATTEMPTS {
            let object = endpoint.get(&key_of(id)).await.map_err(|error| failed(error.to_string()))?;
            let (object, manifest) = match (object, manifest.filter(|_| subject.live.is_some())) {
                (None, None) => return Ok(Answer::Missing),
                (Some(object), None) if object.label(bundle_model::api::keys::OWNER).is_none() => {
                    return Ok(Answer::Unmarked { recheck_at: time() + RECHECK });
                }
                (Some(object), Some(manifest)) => (object, manifest),
                // The watch is behind.
                _ => break,
            };
            let mut desired = autoscalers.overlay(manifest, &object);
            subject.ignore_rule.concede(&mut desired, &object);
            let drift = match apply(endpoint, desired.clone(), version_of(&object), Effect::DryRun).await {
                Ok(prediction) => Drift::predicted(mask, &object, &prediction, &subject.ignore_rule),
                Err(error) if error.is_conflict() => continue,
                Err(error) if error.is_refusal() && !error.is_not_found() => {
                    Drift::refused(mask, &object, &desired, describe(error))
                }
                Err(error) => return Err(failed(describe(error))),
            };
            return Ok(Answer::Compared { desired: subject.entry.desired, live: Live::of(id, object).whole, drift });
        }
        Err(DeployError::Moved(id.clone().into()))
    }
}
