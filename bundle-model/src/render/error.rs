//! The errors of a render, each with its message and its place.

use std::fmt::Display;

use crate::{
    cause::{Cause, Place, Reason},
    chart::{ArchiveError, SourceError},
    content::ContentError,
    manifest::ManifestError,
    object::ObjectId,
    values::InputError,
    yaml::Problem,
};

pub const MAX_OBJECTS: usize = 10_000;

const LOST_CHART: &str =
    "the bundle has templates/ and values.yaml but no Chart.yaml; add one, or list values.yaml in helm.valuesFiles";
const REMOTE_REFERENCE: &str =
    "it refers to a URL, and only files in the repository can be used; a submodule can bring others in";
const CLUSTER_SCOPED: &str = "is cluster-scoped, which `namespace` and `targetNamespace` forbid; use defaultNamespace";
const EMPTIED: &str = "the bundle no longer renders any object; to remove what it deployed, delete its folder or set allowEmpty: true in its fleet.yaml";

#[derive(Debug, thiserror::Error)]
#[error("{}", self.cause())]
pub enum RenderError {
    Values(String),
    ChartSource(#[from] SourceError),
    NotPulled,
    LostChart,
    Content(#[from] ContentError),
    Archive {
        file: String,
        cause: ArchiveError,
    },
    Patch {
        file: String,
        problem: String,
    },
    BadOption {
        option: &'static str,
        value: String,
        rule: &'static str,
    },
    NotFound {
        option: &'static str,
        folder: String,
        file: &'static str,
    },
    Yaml {
        file: String,
        line: usize,
        problem: Problem,
    },
    /// The same in what Helm or kustomize made of the file. The line is one of that output.
    Output {
        file: String,
        line: usize,
        problem: Problem,
    },
    /// `helm.valuesFrom` or `downstreamResources` is malformed.
    Inputs {
        option: &'static str,
        cause: Box<InputError>,
    },
    Manifest(#[from] ManifestError),
    OutsideBundle {
        file: String,
        reference: String,
    },
    Misspelt {
        file: String,
        meant: &'static str,
    },
    Extension {
        file: String,
    },
    NoSuchFile {
        file: String,
        reference: String,
    },
    RemoteReference {
        file: String,
    },
    UnknownKind {
        origin: String,
        api_version: String,
        kind: String,
    },
    ClusterScoped {
        origin: String,
        object: Box<ObjectId>,
    },
    Duplicate {
        object: Box<ObjectId>,
        first: String,
        second: String,
    },
    Rollout {
        origin: String,
        problem: String,
    },
    Canary {
        deployment: String,
        problem: String,
    },
    TooManyObjects,
    Emptied,
}

impl RenderError {
    pub fn cause(&self) -> Cause {
        let reason =
            if matches!(self, Self::UnknownKind { .. }) { Reason::KindNotServed } else { Reason::RenderFailed };
        let say = |message: &dyn Display| Cause::new(reason, message);
        let at = |origin, message: &dyn Display| say(message).at(origin);
        match self {
            Self::Values(message) => say(message),
            Self::ChartSource(cause) => say(cause).in_place(Place::option("helm.chart")),
            Self::NotPulled => {
                say(&"the chart is not among the bundle's files; only a GitRepo downloads and unpacks charts")
            }
            Self::LostChart => say(&LOST_CHART).naming(Place::new("values.yaml", 0)),
            Self::Content(cause) => say(cause),
            Self::Archive { file, cause } => at(file, cause),
            Self::Patch { file, problem } => at(file, problem),
            Self::BadOption { option, value, rule } => {
                say(&format!("{option} {value:?} is not valid: it must be {rule}")).naming(Place::option(option))
            }
            Self::NotFound { option, folder, file } => {
                say(&format!("{option} is {folder:?}, but the bundle has no {file} there"))
                    .naming(Place::option(option))
            }
            Self::Yaml { file, line, problem } => say(problem).in_place(Place::new(file, *line)),
            Self::Output { file, line, problem } => {
                say(&format!("the output of {file}:{line}: {problem}")).naming(Place::new(file, *line))
            }
            Self::Inputs { option, cause } => say(cause).naming(Place::option(option)),
            Self::Manifest(ManifestError { origin, problem }) => at(origin, problem),
            Self::OutsideBundle { file, reference } => {
                at(file, &format!("{reference:?} is outside the repository, and only files inside it can be used"))
            }
            Self::Misspelt { file, meant } => {
                at(file, &format!("this is not a manifest; name it {meant}, or list it in .fleetignore"))
            }
            Self::Extension { file } => {
                at(file, &"this manifest is not read, for its extension; name it .yaml, or list it in .fleetignore")
            }
            Self::NoSuchFile { file, reference } => at(file, &format!("it lists {reference:?}, which does not exist")),
            Self::RemoteReference { file } => at(file, &REMOTE_REFERENCE),
            Self::UnknownKind { origin, api_version, kind } => {
                at(origin, &format!("the cluster does not serve the kind {kind} in {api_version}"))
            }
            Self::ClusterScoped { origin, object } => at(origin, &format!("{object} {CLUSTER_SCOPED}")),
            Self::Duplicate { object, first, second } => {
                say(&format!("{object} is defined twice, differently: in {first} and in {second}"))
                    .naming(Place::of_origin(first))
            }
            Self::Rollout { origin, problem } => at(origin, &format!("InvalidSpec: {problem}")),
            Self::Canary { deployment, problem } => {
                say(&format!("canary of the Deployment {deployment:?}: {problem}")).in_place(Place::option("canary"))
            }
            Self::TooManyObjects => say(&format!("the bundle has more than {MAX_OBJECTS} objects")),
            Self::Emptied => say(&EMPTIED),
        }
    }

    /// The message without what it quotes of the rendered text, if it may quote any.
    pub fn without_quotes(&self) -> Option<String> {
        use crate::manifest::Problem::{Encrypted, Invalid, Missing, NotAMap, NotAString, NotAnObject, NotBase64};
        Some(match self {
            Self::Yaml { file, line, problem: Problem::Syntax(_) } => format!("{file}:{line}: invalid YAML"),
            Self::Output { file, line, problem: Problem::Syntax(_) } => {
                format!("the output of {file}:{line}: invalid YAML")
            }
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
            | Self::Output { .. }
            | Self::Inputs { .. }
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
