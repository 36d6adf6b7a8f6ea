//! Pauses and resumes a source, a bundle or a whole namespace.

use std::time::Duration;

use bundle_model::{
    api::{Bundle, GitJobStatus, Hold, InterventionAction, InterventionSpec, Time, attributed},
    explain::namespace_flag,
    object::Lookup,
    text::some_of,
};
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::json;

use super::{Caller, OperationError, Request, Target, Tone};
use crate::{query::SourceKey, runtime::time};

impl Target {
    fn title(&self) -> String {
        if self.source.is_none() && self.bundle.is_none() {
            format!("Everything in {}", self.namespace)
        } else {
            self.argument()
        }
    }

    /// Its source, if it is that as a whole.
    fn whole_source(&self) -> Option<SourceKey> {
        self.source.as_deref().filter(|_| self.bundle.is_none()).map(SourceKey::of)
    }

    fn is_paused_in_spec(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.settings().paused)
    }
}

impl Request<'_> {
    pub async fn pause(&self, target: &Target, duration: Option<Duration>) -> Result<(), OperationError> {
        let until = duration.map(|it| Time::from_unix_seconds((time() + it).unix_seconds() + 1));
        let state = match (self.start_pause(target, until).await?, until) {
            (false, _) => "was already paused".into(),
            (true, Some(end)) => format!("is paused until {}", end.to_seconds()),
            (true, None) => "is paused".into(),
        };
        let resume = format!("ballast resume {}{}", target.argument(), namespace_flag(&target.namespace));
        let meaning = format!("New commits and drift correction wait for `{resume}`. A canary that has begun goes on.");
        Ok(self.console.say(Tone::Plain, &format!("{} {state}. {meaning}", target.title()))?)
    }

    pub async fn resume(&self, target: &Target) -> Result<(), OperationError> {
        let state = if self.end_pauses(target).await? { "is resumed" } else { "was not paused" };
        require_resumed(self, target).await?;
        Ok(self.console.say(Tone::Plain, &format!("{} {state}.", target.title()))?)
    }

    /// Returns whether that was a change. A whole source with no expiry gets `spec.paused`, if the caller may set that.
    async fn start_pause(&self, target: &Target, until: Option<Time>) -> Result<bool, OperationError> {
        let (spec, what) = (InterventionSpec { until, ..target.spec() }, format!("that {} is paused", target.title()));
        if let Some(source) = target.whole_source().filter(|_| until.is_none())
            && source.endpoint(&self.kube).may("patch", &source).await?
        {
            let is_change = !target.is_paused_in_spec();
            if is_change || !self.reason.is_empty() {
                self.record(&target.namespace, InterventionSpec { in_spec: true, ..spec }).await;
            }
            return set_paused(self, target, &source, true, self.timeout).await.map(|()| is_change);
        }
        let name = self.intervene(&target.namespace, spec).await?;
        let is_over = || until.is_some_and(|end| end <= time());
        self.await_statuses(target, &what, |it| is_over() || it.holds.iter().any(|hold| hold.name == name)).await?;
        Ok(true)
    }

    /// Returns whether there was a pause to end.
    async fn end_pauses(&self, target: &Target) -> Result<bool, OperationError> {
        // A role may allow editing the source, and nothing about Interventions.
        let pauses = self
            .pauses(&target.namespace)
            .await
            .or_else(|error| target.whole_source().map(|_| Vec::new()).ok_or(error))?;
        let own =
            pauses.iter().filter(|it| target.includes(it) && it.spec.bundle == target.spec().bundle).collect_vec();
        let ends = own.iter().map(|it| it.name_any()).collect_vec();
        let spec = |ends| InterventionSpec { action: InterventionAction::Resume, ends, ..target.spec() };
        let has_others = own.iter().any(|it| !it.spec.in_spec);
        let in_spec = target.whole_source().filter(|_| target.is_paused_in_spec());
        if let Some(source) = &in_spec {
            if !source.endpoint(&self.kube).may("patch", source).await? {
                return Err(OperationError::failed(
                    format!("the {source} has spec.paused, and you may not edit it"),
                    "Ask someone who may.",
                ));
            }
            self.record(&target.namespace, spec([ends.clone(), vec![Hold::IN_SPEC.into()]].concat())).await;
            set_paused(self, target, source, false, self.timeout).await?;
        } else if has_others {
            self.intervene(&target.namespace, spec(ends.clone())).await?;
        } else {
            self.require_agent(&format!("that {} is resumed", target.title()), self.timeout).await?;
        }
        let what = format!("that {} is resumed", target.title());
        self.await_statuses(target, &what, |it| it.holds.iter().all(|hold| !ends.contains(&hold.name))).await?;
        Ok(in_spec.is_some() || has_others)
    }
}

/// Returns once the agent has acted on it.
async fn set_paused(
    caller: &Caller,
    target: &Target,
    source: &SourceKey,
    paused: bool,
    timeout: Duration,
) -> Result<(), OperationError> {
    let (endpoint, is_change) = (source.endpoint(&caller.kube), target.is_paused_in_spec() != paused);
    let written = endpoint.merge_patch(source, &json!({"spec": {"paused": paused.then_some(true)}})).await?;
    let what = format!(
        "that {} is {}; the request stays in its spec",
        target.title(),
        if paused { "paused" } else { "resumed" }
    );
    let is_observed = async |is_alive| {
        let observed = endpoint.get(source).await?.and_then(|live| live.integer("/status/observedGeneration"));
        Ok((observed >= written.integer("/metadata/generation") && (is_change || is_alive)).then_some(()))
    };
    caller.confirm(&what, timeout, is_observed).await
}

/// Fails if a wider pause still holds it, and warns of narrower ones. A Bundle is resumed only when its fleet.yaml has been read.
async fn require_resumed(caller: &Caller, target: &Target) -> Result<(), OperationError> {
    let (own, flag) = (target.spec(), namespace_flag(&target.namespace));
    let mut pauses = caller.pauses(&target.namespace).await.unwrap_or_default();
    pauses.retain(|it| !it.spec.in_spec || target.bundle.is_some() && target.is_paused_in_spec());
    for pause in pauses {
        let (InterventionSpec { source, bundle, .. }, told) =
            (&pause.spec, attributed("paused", &pause.by(), &pause.reason()));
        let argument = match (source.as_str(), bundle.as_str()) {
            ("", "") => "--all".into(),
            (source, "") => source.into(),
            (_, bundle) => format!("bundle/{bundle}"),
        };
        let command = format!("`ballast resume {argument}{flag}`");
        if bundle.is_empty() && (source.is_empty() || *source == own.source) {
            return Err(OperationError::failed(
                format!("{} is still {told}", target.title()),
                format!("{command} ends that pause."),
            ));
        } else if target.bundle.is_none() && (own.source.is_empty() || *source == own.source) {
            caller.console.warn(&format!("{argument} stays {told}, until {command}"));
        }
    }
    if target.bundle.as_ref().is_some_and(|bundle| bundle.spec.paused) {
        let cause = format!("{} is paused by its fleet.yaml, or by the spec of its source", target.title());
        return Err(OperationError::failed(cause, "Change that file, or resume the source."));
    }
    let Some(key) = target.whole_source() else { return Ok(()) };
    if caller.read_source(&key).await?.and_then(|it| it.status()?.git_job_status) != Some(GitJobStatus::Failed) {
        return Ok(());
    }
    let bundles: Vec<Bundle> = caller.list(&key.namespace, &key.selector()).await?;
    match some_of(bundles.iter().filter(|bundle| bundle.spec.paused).map(ResourceExt::name_any), ", ") {
        paused if paused.is_empty() => Ok(()),
        paused => Err(OperationError::failed(
            format!("these bundles stay paused until the repository can be read: {paused}"),
            format!("They resume by themselves then. `ballast status {}` shows the fault.", key.name),
        )),
    }
}
