//! From a bundle's files to the objects that it deploys.
//!
//! [`Plan::of`] chooses the renderers. Raw manifests are read here; for Helm and kustomize the agent
//! runs the real program and hands back its output. [`RawRender::finish`] then gives each object its
//! namespace and marks, and the result is stored as a [`Rendered`].

mod canary;
mod discovery;
mod finish;
mod hook;
pub(crate) mod kustomization;
mod offline;
mod output;
mod overlay;
mod plan;
mod raw;
mod strategic;

pub use discovery::{AddedKinds, version_document};
pub use finish::{Rendered, Scope, Scopes};
pub use hook::{DeletePolicy, Hook, HookEvent};
pub use kustomization::prepare as prepare_kustomization;
pub use output::{from_helm, from_helm_crds, from_kustomize, tool_failure};
pub use plan::Plan;
pub use raw::from_raw;

use crate::{
    api::Options,
    chart::{ArchiveError, SourceError},
    content::ContentError,
    deploy::Inventory,
    manifest::{Manifest, ManifestError},
    mask::GeneratedKeys,
    names,
    object::ObjectId,
    yaml::{self, Problem},
};

pub const MAX_OBJECTS: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error("{0}")]
    Values(String),
    #[error("fleet.yaml: {0}")]
    ChartSource(#[from] SourceError),
    #[error("the chart is not among the bundle's files; only a GitRepo downloads and unpacks charts")]
    NotPulled,
    #[error(
        "the bundle has templates/ and values.yaml but no Chart.yaml; add one, or list values.yaml in helm.valuesFiles"
    )]
    LostChart,
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error("{file}: {cause}")]
    Archive { file: String, cause: ArchiveError },
    #[error("{file}: {problem}")]
    Patch { file: String, problem: String },
    #[error("{option} {value:?} is not valid: it must be {rule}")]
    BadOption { option: &'static str, value: String, rule: &'static str },
    #[error("{option} is {folder:?}, but the bundle has no {file} there")]
    NotFound { option: &'static str, folder: String, file: &'static str },
    #[error("{file}:{line}: {problem}")]
    Yaml { file: String, line: usize, problem: Problem },
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error("{file}: {reference:?} is outside the repository, and only files inside it can be used")]
    OutsideBundle { file: String, reference: String },
    #[error("{file}: this is not a manifest; name it {meant}, or list it in .fleetignore")]
    Misspelt { file: String, meant: &'static str },
    #[error("{file}: this manifest is not read, for its extension; name it .yaml, or list it in .fleetignore")]
    Extension { file: String },
    #[error("{file}: it lists {reference:?}, which does not exist")]
    NoSuchFile { file: String, reference: String },
    #[error(
        "{file}: it refers to a URL, and only files in the repository can be used; a submodule can bring others in"
    )]
    RemoteReference { file: String },
    #[error("{origin}: the cluster does not serve the kind {kind} in {api_version}")]
    UnknownKind { origin: String, api_version: String, kind: String },
    #[error(
        "{origin}: {object} is cluster-scoped, which `namespace` and `targetNamespace` forbid; use defaultNamespace"
    )]
    ClusterScoped { origin: String, object: Box<ObjectId> },
    #[error("{object} is defined twice, differently: in {first} and in {second}")]
    Duplicate { object: Box<ObjectId>, first: String, second: String },
    #[error("{origin}: InvalidSpec: {problem}")]
    Rollout { origin: String, problem: String },
    #[error("fleet.yaml: canary of the Deployment {deployment:?}: {problem}")]
    Canary { deployment: String, problem: String },
    #[error("the bundle has more than {MAX_OBJECTS} objects")]
    TooManyObjects,
    #[error(
        "the bundle no longer renders any object; to remove what it deployed, delete its folder or set allowEmpty: true in its fleet.yaml"
    )]
    Emptied,
}

impl RenderError {
    /// The message without what it quotes of the rendered text, if it may quote any.
    pub fn without_quotes(&self) -> Option<String> {
        use crate::manifest::Problem::{Encrypted, Invalid, Missing, NotAMap, NotAString, NotAnObject, NotBase64};
        Some(match self {
            Self::Yaml { file, line, problem: Problem::Syntax(_) } => format!("{file}:{line}: invalid YAML"),
            Self::Manifest(ManifestError { origin, problem }) => match problem {
                Invalid { field, .. } => format!("{origin}: {field} is not valid"),
                NotAString { field, .. } => format!("{origin}: a value of {field} must be a string"),
                NotBase64(_) => format!("{origin}: a value of data is not base64"),
                NotAnObject | Missing(_) | NotAMap(_) | Encrypted(_) => return None,
            },
            Self::UnknownKind { origin, .. } => format!("{origin}: the cluster does not serve an object's kind"),
            Self::Rollout { origin, .. } => format!("{origin}: InvalidSpec"),
            Self::Canary { deployment, .. } => {
                format!("fleet.yaml: the canary of the Deployment {deployment:?} is not valid")
            }
            // These quote at most the bundle's files and options, or the names of objects.
            Self::Values(_)
            | Self::ChartSource(_)
            | Self::NotPulled
            | Self::LostChart
            | Self::Content(_)
            | Self::Archive { .. }
            | Self::Patch { .. }
            | Self::BadOption { .. }
            | Self::NotFound { .. }
            | Self::Yaml { .. }
            | Self::OutsideBundle { .. }
            | Self::Misspelt { .. }
            | Self::Extension { .. }
            | Self::NoSuchFile { .. }
            | Self::RemoteReference { .. }
            | Self::ClusterScoped { .. }
            | Self::Duplicate { .. }
            | Self::TooManyObjects
            | Self::Emptied => return None,
        })
    }
}

/// The Helm release that a bundle stands for. No release record is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HelmRelease {
    pub namespace: String,
    pub name: String,
}

impl std::fmt::Display for HelmRelease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl HelmRelease {
    pub fn of(bundle: &str, options: &Options) -> Self {
        let named = &options.helm.release_name;
        let name = if named.is_empty() { names::release_name(bundle) } else { named.clone() };
        Self { namespace: options.release_namespace().into(), name }
    }

    fn check(&self) -> Result<(), RenderError> {
        let bad = |option, value: &str, rule| Err(RenderError::BadOption { option, value: value.into(), rule });
        if !names::is_dns_label(&self.namespace) {
            return bad("the namespace", &self.namespace, "at most 63 lower-case letters, digits and dashes");
        }
        if self.name.len() > names::MAX_RELEASE_NAME || !names::is_dns_subdomain(&self.name) {
            return bad("helm.releaseName", &self.name, "at most 53 lower-case letters, digits, dashes and dots");
        }
        Ok(())
    }
}

/// Objects as their renderer gave them.
#[derive(Clone, Debug, Default)]
pub struct RawRender {
    pub manifests: Vec<Manifest>,
    /// What was left out, and why.
    pub notes: Vec<String>,
    /// Nothing was found to render, as opposed to a chart that chose to render nothing.
    pub found_nothing: bool,
    /// It read a Secret, so any of its values may be secret.
    pub is_sensitive: bool,
    pub generated_keys: GeneratedKeys,
}

impl RawRender {
    /// Whether it has no objects where the version before has some, which is most often a slip such as a lost value.
    /// Hooks, copies and a chart's `crds/` do not count, since they are there whatever the templates give.
    pub fn would_empty(&self, inventory: &Inventory, options: &Options) -> bool {
        let is_constant = |it: &Manifest| it.chart_crd || it.origin == Manifest::COPIED || Hook::is_one(it);
        let is_kept = |id: &ObjectId| self.manifests.iter().any(|it| it.id.kind == id.kind && it.id.name == id.name);
        !options.allow_empty
            && self.manifests.iter().all(is_constant)
            && inventory.entries.iter().any(|(id, entry)| entry.is_wanted() && !entry.chart_crd && !is_kept(id))
    }

    /// Adds what the next renderer gave.
    pub fn absorb(&mut self, next: Self) {
        self.manifests.extend(next.manifests);
        self.notes.extend(next.notes);
        self.found_nothing = next.found_nothing && self.manifests.is_empty();
    }
}

fn documents(file: &str, bytes: &[u8]) -> Result<Vec<yaml::Document>, RenderError> {
    documents_within(file, bytes, &mut yaml::MemoryBudget::default())
}

fn documents_within(
    file: &str,
    bytes: &[u8],
    budget: &mut yaml::MemoryBudget,
) -> Result<Vec<yaml::Document>, RenderError> {
    yaml::documents_within(bytes, budget).map_err(|error| RenderError::Yaml {
        file: file.into(),
        line: error.line,
        problem: error.problem,
    })
}
