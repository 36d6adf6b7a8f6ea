//! What `pause`, `resume`, `approve` and `rollback` share. Each writes an Intervention, and waits until the agent has acted on it.

use bundle_model::{
    api::{
        Bundle, BundleDeployment, Intervention, InterventionAction, InterventionSpec, SourceKind, SourceStatus, keys,
    },
    interventions::Interventions,
    object::Lookup,
};
use kube::ResourceExt;
use serde_json::json;

use super::{Caller, OperationError, Request};
use crate::{
    query::{AnySource, SourceKey},
    runtime::{client::Key, time},
};

/// What a command acts on: a source, or one bundle. Only a Bundle that was written by hand has no source.
pub struct Target {
    pub namespace: String,
    pub source: Option<AnySource>,
    pub bundle: Option<Bundle>,
}

impl Target {
    pub fn of_source(source: AnySource) -> Self {
        Self { namespace: source.namespace().into(), source: Some(source), bundle: None }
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
}

impl Caller {
    /// A bundle, with its source.
    pub async fn target_of(&self, bundle: Bundle) -> Result<Target, OperationError> {
        let namespace = Key::of(&bundle).namespace;
        let source = match SourceKind::of(bundle.labels()) {
            Some((kind, name)) => self.read_source(&SourceKey { kind, key: Key::new(&namespace, name) }).await?,
            None => None,
        };
        Ok(Target { namespace, source, bundle: Some(bundle) })
    }

    /// The pauses of a namespace that are in force.
    pub(super) async fn pauses(&self, namespace: &str) -> Result<Vec<Intervention>, OperationError> {
        let all: Vec<Intervention> = self.list(namespace, "").await?;
        Ok(Interventions::new(&all, time()).pauses().cloned().collect())
    }
}

impl Request<'_> {
    /// Writes an Intervention in the caller's name, and returns its name.
    pub(super) async fn intervene(&self, namespace: &str, spec: InterventionSpec) -> Result<String, OperationError> {
        let prefix = format!("{:?}-", spec.action).to_lowercase();
        let mut intervention =
            Intervention::new("", InterventionSpec { by: self.user().await?, reason: self.reason.into(), ..spec });
        let metadata = &mut intervention.metadata;
        (metadata.namespace, metadata.name, metadata.generate_name) = (Some(namespace.into()), None, Some(prefix));
        Ok(self.kube.endpoint::<Intervention>().create(&json!(intervention)).await?.text("/metadata/name").into())
    }

    /// Writes an Intervention that only says who did something, and why. The operation goes on without it.
    pub(super) async fn record(&self, namespace: &str, spec: InterventionSpec) {
        if let Err(error) = self.intervene(namespace, spec).await {
            let cause = error.to_string();
            self.console
                .warn(&format!("your name and reason are not recorded: {}", cause.lines().next().unwrap_or_default()));
        }
    }

    /// Records a request about a bundle in the history of its source. One that was written by hand has no history.
    pub(super) async fn record_for(&self, deployment: &BundleDeployment, action: InterventionAction) {
        let Some((kind, name)) = deployment.source() else { return };
        let spec = InterventionSpec {
            action,
            source: kind.qualify(name),
            bundle: deployment.name_any(),
            ..InterventionSpec::default()
        };
        let key = SourceKey { kind, key: Key::new(deployment.label(keys::BUNDLE_NAMESPACE), name) };
        // In a joined cluster, and after a removal, there is no source.
        if !matches!(self.read_source(&key).await, Ok(None)) {
            self.record(&key.namespace, spec).await;
        }
    }

    /// Waits until the status of each source that a target covers passes a test. A Bundle with no source has no such status,
    /// so a living agent must do.
    pub(super) async fn await_statuses(
        &self,
        target: &Target,
        what: &str,
        test: impl Fn(&SourceStatus) -> bool,
    ) -> Result<(), OperationError> {
        let passes = async |is_alive: bool| {
            let sources = match (&target.source, &target.bundle) {
                (Some(source), _) => Vec::from_iter(self.read_source(&SourceKey::of(&**source)).await?),
                (None, Some(_)) => Vec::new(),
                (None, None) => self.sources_in(&target.namespace).await?,
            };
            let has_passed = sources.iter().all(|source| source.status().is_some_and(&test));
            Ok((has_passed && (is_alive || !sources.is_empty())).then_some(()))
        };
        self.confirm(&format!("{what}; the request stays in the cluster"), self.timeout, passes).await
    }
}
