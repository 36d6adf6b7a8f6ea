//! What `pause`, `resume`, `approve` and `rollback` share. Each writes an Intervention, and waits until the agent has acted on it.

use bundle_model::{
    api::{Bundle, Intervention, InterventionSpec, SourceKind, SourceStatus},
    interventions::Interventions,
    object::Lookup,
};
use clap::Args;
use kube::ResourceExt;
use serde_json::json;

use super::{
    CliError,
    connection::{Session, only_one},
    follow::Timeout,
};
use crate::{
    flags::TargetName,
    query::{AnySource, Scope, SourceKey},
    runtime::{client::Key, time},
};

#[derive(Args)]
pub struct Reason {
    /// Why, for `status`, `history` and notifications
    #[arg(long, short = 'm', value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
}

/// What a command acts on: a source, or one bundle. Only a Bundle that was written by hand has no source.
pub struct Target {
    pub namespace: String,
    pub source: Option<AnySource>,
    pub bundle: Option<Bundle>,
}

impl Target {
    /// A source comes before a bundle of the same name.
    pub async fn find(session: &Session, wanted: &TargetName) -> Result<Self, CliError> {
        let name = match wanted {
            TargetName::Bundle(name) => name,
            TargetName::Any(source) => match session.source(source).await {
                Err(CliError::NotFound { .. }) if source.kind.is_none() => &source.name,
                found => {
                    return found.map(|it| Self { namespace: it.namespace().into(), source: Some(it), bundle: None });
                }
            },
        };
        let bundle: Option<Bundle> = only_one(session.list_in_workspaces(Scope::Workspaces).await?, name)?;
        let bundle = bundle.ok_or_else(|| session.not_found(Scope::Workspaces, name))?;
        let namespace = Key::of(&bundle).namespace;
        let source = match SourceKind::of(bundle.labels()) {
            Some((kind, name)) => session.read_source(&SourceKey { kind, key: Key::new(&namespace, name) }).await?,
            None => None,
        };
        Ok(Self { namespace, source, bundle: Some(bundle) })
    }

    /// How a command takes it.
    pub fn argument(&self) -> String {
        match (&self.bundle, &self.source) {
            (Some(bundle), _) => format!("bundle/{}", bundle.name_any()),
            (None, Some(source)) => SourceKey::of(&**source).argument(),
            (None, None) => "--all".into(),
        }
    }

    /// An Intervention's spec with only what it is for.
    pub fn spec(&self) -> InterventionSpec {
        InterventionSpec {
            source: self.source.as_ref().map(|it| SourceKey::of(&**it).argument()).unwrap_or_default(),
            bundle: self.bundle.as_ref().map(ResourceExt::name_any).unwrap_or_default(),
            ..InterventionSpec::default()
        }
    }

    /// Whether an Intervention is for exactly this, or for a bundle of this source.
    pub fn includes(&self, intervention: &Intervention) -> bool {
        let (own, other) = (self.spec(), &intervention.spec);
        own.source == other.source && (own.bundle == other.bundle || own.bundle.is_empty() && self.source.is_some())
    }

    /// Waits until the status of each source that it covers passes a test. A Bundle with no source has no such status, so
    /// a living agent must do.
    pub async fn confirm(
        &self,
        session: &Session,
        what: &str,
        limit: Timeout,
        test: impl Fn(&SourceStatus) -> bool,
    ) -> Result<(), CliError> {
        let passes = async |is_alive: bool| {
            let sources = match (&self.source, &self.bundle) {
                (Some(source), _) => Vec::from_iter(session.read_source(&SourceKey::of(&**source)).await?),
                (None, Some(_)) => Vec::new(),
                (None, None) => session.sources_in(&self.namespace).await?,
            };
            let has_passed = sources.iter().all(|source| source.status().is_some_and(&test));
            Ok((has_passed && (is_alive || !sources.is_empty())).then_some(()))
        };
        session.confirm(&format!("{what}; the request stays in the cluster"), limit.timeout, passes).await
    }
}

impl Session {
    /// The caller's name, as the API server knows it.
    pub async fn user(&self) -> Result<String, CliError> {
        let reviews = self.kube.endpoint_named("authentication.k8s.io/v1", "SelfSubjectReview");
        Ok(reviews.create(&json!({"metadata": {}})).await?.text("/status/userInfo/username").into())
    }

    /// Writes an Intervention in the caller's name, and returns its name.
    pub async fn intervene(
        &self,
        namespace: &str,
        spec: InterventionSpec,
        Reason { reason }: &Reason,
    ) -> Result<String, CliError> {
        let prefix = format!("{:?}-", spec.action).to_lowercase();
        let mut intervention =
            Intervention::new("", InterventionSpec { by: self.user().await?, reason: reason.clone(), ..spec });
        let metadata = &mut intervention.metadata;
        (metadata.namespace, metadata.name, metadata.generate_name) = (Some(namespace.into()), None, Some(prefix));
        Ok(self.kube.endpoint::<Intervention>().create(&json!(intervention)).await?.text("/metadata/name").into())
    }

    /// The pauses of a namespace that are in force.
    pub async fn pauses(&self, namespace: &str) -> Result<Vec<Intervention>, CliError> {
        let all: Vec<Intervention> = self.list(namespace, "").await?;
        Ok(Interventions::new(&all, time()).pauses().cloned().collect())
    }
}
