//! The errors of a render, each with its message and its place.

use std::fmt::Display;

use crate::{
    cause::{Cause, Place, Reason},
    chart::SourceError,
    content::ContentError,
    manifest::ManifestError,
    secret_words::SecretWords,
    values::InputError,
    yaml::Problem,
};

pub const MAX_OBJECTS: usize = 10_000;

pub(super) const PATH_HINT: &str = "paths are case-sensitive, and leave out what .fleetignore and .gitignore list";
const EMPTIED: &str = "the bundle no longer renders any object; to remove what it deployed, delete its folder or set allowEmpty: true in its fleet.yaml";

#[derive(Debug, thiserror::Error)]
#[error("{}", self.cause())]
pub enum RenderError {
    Values(String),
    ChartSource(#[from] SourceError),
    NotPulled,
    /// A fault in the bundle. Of what was rendered, its message may quote only names of objects.
    Source {
        cause: Cause,
        hint: &'static str,
    },
    Decryption(Cause),
    Content(#[from] ContentError),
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
    UnknownKind {
        origin: String,
        api_version: String,
        kind: String,
    },
    Rollout {
        origin: String,
        problem: String,
    },
    /// An entry of the `option` `canary` or `blueGreen`.
    Policy {
        option: &'static str,
        deployment: String,
        problem: String,
    },
    TooManyObjects,
    Emptied,
}

impl RenderError {
    pub(super) fn in_file(file: &str, message: impl Display, hint: &'static str) -> Self {
        Self::Source { cause: Cause::new(Reason::RenderFailed, message).at(file), hint }
    }

    /// For a message that names its place itself.
    pub(super) fn naming(place: Place, message: impl Display, hint: &'static str) -> Self {
        Self::Source { cause: Cause::new(Reason::RenderFailed, message).naming(place), hint }
    }

    pub(super) fn bad_option(option: &'static str, value: &str, rule: &str) -> Self {
        let message = format!("{option} {value:?} is not valid: it must be {rule}");
        Self::naming(Place::option(option), message, "set it in fleet.yaml")
    }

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
            Self::Source { cause, .. } | Self::Decryption(cause) => cause.clone(),
            Self::Content(cause) => say(cause),
            Self::Yaml { file, line, problem } => say(problem).in_place(Place::new(file, *line)),
            Self::Output { file, line, problem } => {
                say(&format!("the output of {file}:{line}: {problem}")).naming(Place::new(file, *line))
            }
            Self::Inputs { option, cause } => say(cause).naming(Place::option(option)),
            Self::Manifest(ManifestError { origin, problem }) => at(origin, problem),
            Self::UnknownKind { origin, api_version, kind } => {
                at(origin, &format!("the cluster does not serve the kind {kind} in {api_version}"))
            }
            Self::Rollout { origin, problem } => at(origin, &format!("InvalidSpec: {problem}")),
            Self::Policy { option, deployment, problem } => {
                say(&format!("{option} of the Deployment {deployment:?}: {problem}")).in_place(Place::option(option))
            }
            Self::TooManyObjects => say(&format!("the bundle has more than {MAX_OBJECTS} objects")),
            Self::Emptied => say(&EMPTIED),
        }
    }

    pub(super) fn masked(mut self, words: &SecretWords) -> Self {
        if let Self::Source { cause, .. } = &mut self {
            cause.message = words.mask(&cause.message);
        }
        self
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
            Self::Policy { option, deployment, .. } => {
                format!("fleet.yaml: the {option} of the Deployment {deployment:?} is not valid")
            }
            // These quote at most the bundle's files and options, or the names of objects.
            Self::Values(_)
            | Self::ChartSource(_)
            | Self::NotPulled
            | Self::Source { .. }
            | Self::Decryption(_)
            | Self::Content(_)
            | Self::Yaml { .. }
            | Self::Output { .. }
            | Self::Inputs { .. }
            | Self::TooManyObjects
            | Self::Emptied => return None,
        })
    }
}
