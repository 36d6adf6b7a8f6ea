//! `ballast pause` and `resume`.

use std::time::Duration;

use bundle_model::{
    api::{Bundle, GitJobStatus, Hold, InterventionAction, InterventionSpec, Time, attributed},
    explain::namespace_flag,
    object::Lookup,
    text::some_of,
};
use clap::Args;
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::json;

use super::{
    CliError,
    connection::Session,
    follow::{Follower, Timeout},
    intervention::{Reason, Target},
    terminal::{self, Output, PLAIN},
};
use crate::{
    flags::{self, TargetName},
    query::{Scope, SourceKey},
    runtime::{client::Key, time},
};

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Targets {
    /// A GitRepo, a HelmOp or a bundle. If the name is shared, write helmop/NAME or bundle/NAME
    #[arg(value_parser = flags::target)]
    name: Option<TargetName>,
    /// Everything in the namespace, with what is added later
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    targets: Targets,
    /// End the pause by itself after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = flags::long_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    limit: Timeout,
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    targets: Targets,
    /// Wait until it is Ready
    #[arg(long, conflicts_with = "all")]
    wait: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    limit: Timeout,
}

impl Targets {
    /// `--all` is one target for each namespace that has Bundles or a pause.
    async fn find(&self, session: &Session) -> Result<Vec<Target>, CliError> {
        if let Some(name) = &self.name {
            return Ok(vec![Target::find(session, name).await?]);
        }
        let bundles: Vec<Bundle> = session.list_in_workspaces(Scope::Workspaces).await?;
        let pauses: Vec<bundle_model::api::Intervention> = session.list_in_workspaces(Scope::Workspaces).await?;
        let in_use = bundles.iter().map(Key::of).chain(pauses.iter().map(Key::of)).map(|key| key.namespace);
        let namespaces = in_use.chain(session.flags.namespace.clone()).sorted().dedup().collect_vec();
        if namespaces.is_empty() {
            let cause = format!("there is no bundle in {}", session.describe_scope(Scope::Workspaces));
            return Err(CliError::failed(cause, "Name a namespace with -n."));
        }
        Ok(namespaces.into_iter().map(|namespace| Target { namespace, source: None, bundle: None }).collect())
    }
}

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

impl Pause {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        for target in self.targets.find(session).await? {
            let until = self.duration.map(|it| Time::from_unix_seconds((time() + it).unix_seconds() + 1));
            let state = match (self.pause(session, &target, until).await?, until) {
                (false, _) => "was already paused".into(),
                (true, Some(end)) => format!("is paused until {}", end.to_seconds()),
                (true, None) => "is paused".into(),
            };
            let resume = format!("ballast resume {}{}", target.argument(), namespace_flag(&target.namespace));
            let meaning =
                format!("New commits and drift correction wait for `{resume}`. A canary that has begun goes on.");
            terminal::say(PLAIN, &format!("{} {state}. {meaning}", target.title()))?;
        }
        Ok(())
    }

    /// Returns whether that was a change. A whole source with no expiry gets `spec.paused`, if the caller may set that.
    async fn pause(&self, session: &Session, target: &Target, until: Option<Time>) -> Result<bool, CliError> {
        let (spec, what) = (InterventionSpec { until, ..target.spec() }, format!("that {} is paused", target.title()));
        if let Some(source) = target.whole_source().filter(|_| until.is_none())
            && may_edit(session, &source).await?
        {
            let is_change = !target.is_paused_in_spec();
            if is_change || !self.reason.reason.is_empty() {
                tell(session, target, InterventionSpec { in_spec: true, ..spec }, &self.reason).await;
            }
            return set_paused(session, target, &source, true, self.limit).await.map(|()| is_change);
        }
        let name = session.intervene(&target.namespace, spec, &self.reason).await?;
        let is_over = || until.is_some_and(|end| end <= time());
        target
            .confirm(session, &what, self.limit, |it| is_over() || it.holds.iter().any(|hold| hold.name == name))
            .await?;
        Ok(true)
    }
}

impl Resume {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        for target in self.targets.find(session).await? {
            let was_paused = self.resume(session, &target).await?;
            require_resumed(session, &target).await?;
            terminal::say(
                PLAIN,
                &format!("{} {}.", target.title(), if was_paused { "is resumed" } else { "was not paused" }),
            )?;
            if let Some(source) = target.source.as_deref().filter(|_| self.wait).map(SourceKey::of) {
                Follower { session, source: &source, limit: self.limit, output: Output::default() }
                    .until_ready(None)
                    .await?;
            }
        }
        Ok(())
    }

    /// Returns whether there was a pause to end.
    async fn resume(&self, session: &Session, target: &Target) -> Result<bool, CliError> {
        // A role may allow editing the source, and nothing about Interventions.
        let pauses = session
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
            if !may_edit(session, source).await? {
                return Err(CliError::failed(
                    format!("the {source} has spec.paused, and you may not edit it"),
                    "Ask someone who may.",
                ));
            }
            tell(session, target, spec([ends.clone(), vec![Hold::IN_SPEC.into()]].concat()), &self.reason).await;
            set_paused(session, target, source, false, self.limit).await?;
        } else if has_others {
            session.intervene(&target.namespace, spec(ends.clone()), &self.reason).await?;
        } else {
            session.require_agent(&format!("that {} is resumed", target.title()), self.limit.timeout).await?;
        }
        let what = format!("that {} is resumed", target.title());
        target.confirm(session, &what, self.limit, |it| it.holds.iter().all(|hold| !ends.contains(&hold.name))).await?;
        Ok(in_spec.is_some() || has_others)
    }
}

async fn may_edit(session: &Session, source: &SourceKey) -> Result<bool, CliError> {
    let resource = source.endpoint(&session.kube).resource;
    let attributes = json!({"verb": "patch", "group": resource.group, "resource": resource.plural, "namespace": source.namespace, "name": source.name});
    let reviews = session.kube.endpoint_named("authorization.k8s.io/v1", "SelfSubjectAccessReview");
    Ok(reviews.create(&json!({"metadata": {}, "spec": {"resourceAttributes": attributes}})).await?["status"]["allowed"]
        == true)
}

/// Records who is about to change `spec.paused`. That works without the record too.
async fn tell(session: &Session, target: &Target, spec: InterventionSpec, reason: &Reason) {
    if let Err(error) = session.intervene(&target.namespace, spec, reason).await {
        terminal::warn(&format!(
            "your name and reason are not recorded: {}",
            error.to_string().lines().next().unwrap_or_default()
        ));
    }
}

/// Returns once the agent has acted on it.
async fn set_paused(
    session: &Session,
    target: &Target,
    source: &SourceKey,
    paused: bool,
    limit: Timeout,
) -> Result<(), CliError> {
    let (endpoint, is_change) = (source.endpoint(&session.kube), target.is_paused_in_spec() != paused);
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
    session.confirm(&what, limit.timeout, is_observed).await
}

/// Fails if a wider pause still holds it, and warns of narrower ones. A Bundle is resumed only when its fleet.yaml has been read.
async fn require_resumed(session: &Session, target: &Target) -> Result<(), CliError> {
    let (own, flag) = (target.spec(), namespace_flag(&target.namespace));
    let mut pauses = session.pauses(&target.namespace).await.unwrap_or_default();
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
            return Err(CliError::failed(
                format!("{} is still {told}", target.title()),
                format!("{command} ends that pause."),
            ));
        } else if target.bundle.is_none() && (own.source.is_empty() || *source == own.source) {
            terminal::warn(&format!("{argument} stays {told}, until {command}"));
        }
    }
    if target.bundle.as_ref().is_some_and(|bundle| bundle.spec.paused) {
        let cause = format!("{} is paused by its fleet.yaml, or by the spec of its source", target.title());
        return Err(CliError::failed(cause, "Change that file, or resume the source."));
    }
    let Some(key) = target.whole_source() else { return Ok(()) };
    if session.read_source(&key).await?.and_then(|it| it.status()?.git_job_status) != Some(GitJobStatus::Failed) {
        return Ok(());
    }
    let bundles: Vec<Bundle> = session.list(&key.namespace, &key.selector()).await?;
    match some_of(bundles.iter().filter(|bundle| bundle.spec.paused).map(ResourceExt::name_any), ", ") {
        paused if paused.is_empty() => Ok(()),
        paused => Err(CliError::failed(
            format!("these bundles stay paused until the repository can be read: {paused}"),
            format!("They resume by themselves then. `ballast status {}` shows the fault.", key.name),
        )),
    }
}
