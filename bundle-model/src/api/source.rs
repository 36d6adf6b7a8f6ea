//! What GitRepos and HelmOps have in common. Each is a *source*: it makes Bundles, and sums up their statuses.

use std::{collections::BTreeMap, time::Duration};

use kube_core::ObjectMeta;

use super::{ConditionType, GitRepo, GitRepoSpec, HelmOp, HelmOpSpec, SourceStatus, Verify, keys};

pub trait Source: Send + Sync {
    fn metadata(&self) -> &ObjectMeta;
    fn spec(&self) -> SourceSpec<'_>;
    fn status(&self) -> Option<&SourceStatus>;
}

impl dyn Source + '_ {
    pub fn kind(&self) -> SourceKind {
        match self.spec() {
            SourceSpec::GitRepo(_) => SourceKind::GitRepo,
            SourceSpec::HelmOp(_) => SourceKind::HelmOp,
        }
    }

    pub fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata().namespace.as_deref().unwrap_or_default()
    }

    pub fn settings(&self) -> SourceSettings<'_> {
        self.spec().settings()
    }

    /// What to know beside the commit or version that its status names.
    pub fn note(&self) -> Option<String> {
        if let SourceSpec::HelmOp(spec) = self.spec() { spec.note_on_targets() } else { None }
    }

    pub fn generation(&self) -> Option<i64> {
        self.metadata().generation
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }

    /// Whether a Bundle of its namespace with these labels comes from it.
    pub fn owns(&self, labels: &BTreeMap<String, String>) -> bool {
        SourceKind::of(labels) == Some((self.kind(), self.name()))
    }
}

impl Source for GitRepo {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn spec(&self) -> SourceSpec<'_> {
        SourceSpec::GitRepo(&self.spec)
    }

    fn status(&self) -> Option<&SourceStatus> {
        self.status.as_ref()
    }
}

impl Source for HelmOp {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn spec(&self) -> SourceSpec<'_> {
        SourceSpec::HelmOp(&self.spec)
    }

    fn status(&self) -> Option<&SourceStatus> {
        self.status.as_ref()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum SourceKind {
    GitRepo,
    HelmOp,
}

impl SourceKind {
    pub const ALL: [Self; 2] = [Self::GitRepo, Self::HelmOp];

    /// The kind and name of the source of a Bundle or BundleDeployment. `None` for one that was written by hand.
    pub fn of(labels: &BTreeMap<String, String>) -> Option<(Self, &str)> {
        Self::ALL
            .into_iter()
            .find_map(|kind| Some((kind, labels.get(kind.label()).filter(|it| !it.is_empty())?.as_str())))
    }

    /// The label that names it on its Bundles and BundleDeployments.
    pub fn label(self) -> &'static str {
        match self {
            Self::GitRepo => keys::REPO_NAME,
            Self::HelmOp => keys::HELM_OP_NAME,
        }
    }

    pub fn finalizer(self) -> &'static str {
        match self {
            Self::GitRepo => keys::GIT_REPO_FINALIZER,
            Self::HelmOp => keys::HELM_OP_FINALIZER,
        }
    }

    /// The condition that says whether its server has answered.
    pub fn polling_condition(self) -> ConditionType {
        match self {
            Self::GitRepo => ConditionType::GitPolling,
            Self::HelmOp => ConditionType::Polled,
        }
    }

    /// How a command names one, so that a GitRepo of the same name is not taken for it.
    pub fn qualify(self, name: &str) -> String {
        match self {
            Self::GitRepo => name.into(),
            Self::HelmOp => format!("helmop/{name}"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum SourceSpec<'a> {
    GitRepo(&'a GitRepoSpec),
    HelmOp(&'a HelmOpSpec),
}

/// The settings that every kind of source has.
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct SourceSettings<'a> {
    pub paused: bool,
    /// It looks for news by itself.
    pub polls: bool,
    pub polling_interval: &'a str,
    /// The tag or commit that it stays at, if any.
    pub revision: &'a str,
    pub force_sync_generation: i64,
    pub verify: Option<&'a Verify>,
    pub service_account: &'a str,
    pub keep_resources: bool,
    pub delete_data: bool,
}

impl<'a> SourceSpec<'a> {
    fn settings(self) -> SourceSettings<'a> {
        match self {
            Self::GitRepo(spec) => SourceSettings {
                paused: spec.paused,
                polls: !spec.disable_polling,
                polling_interval: &spec.polling_interval,
                revision: &spec.revision,
                force_sync_generation: spec.force_sync_generation,
                verify: spec.verify.as_ref(),
                service_account: &spec.service_account,
                keep_resources: spec.keep_resources,
                delete_data: spec.delete_data,
            },
            Self::HelmOp(spec) => SourceSettings {
                paused: spec.paused,
                polls: humantime::parse_duration(&spec.polling_interval).is_ok_and(|it| it > Duration::ZERO)
                    && !crate::version::is_exact(&spec.options.helm.version),
                polling_interval: &spec.polling_interval,
                revision: "",
                force_sync_generation: spec.options.force_sync_generation,
                verify: spec.verify.as_ref(),
                service_account: &spec.options.service_account,
                keep_resources: spec.options.keep_resources,
                delete_data: spec.options.delete_data,
            },
        }
    }
}
