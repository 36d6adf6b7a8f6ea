//! The errors of a scan, each with its message and its place.

use std::fmt::Display;

use super::{MAX_BUNDLE_BYTES, MAX_CHARTS, MAX_FILES, MAX_OPTIONS_BYTES};
use crate::{
    cause::{Cause, Place, Reason},
    yaml::YamlError,
};

/// Why part of a repository gave no bundle. Paths are from the repository's root.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.cause())]
pub enum ScanError {
    PathEscapes(String),
    BadGlob { pattern: String, cause: &'static str },
    NothingAtPath(String),
    MisnamedOptions(String),
    LinkEscapes(String),
    LinkDangles(String),
    LinkLoop(String),
    Submodule { path: String, cause: String },
    Pull { folder: String, chart: String, cause: String },
    AwaitsChart(String),
    TooManyCharts(String),
    NoSuchFile { folder: String, option: &'static str, file: String },
    LfsPointer(String),
    TooLarge(String),
    TooManyFiles(String),
    OptionsTooLarge(String),
    Unreadable { path: String, cause: String },
    Yaml { path: String, error: YamlError },
    BadFile { path: String, line: usize, cause: String },
    NameClash { name: String, first: String, second: String },
    MayBeBase { folder: String, broken: String },
    BecomesBase { folder: String, user: String },
}

impl ScanError {
    pub fn cause(&self) -> Cause {
        let say = |message: &dyn Display| Cause::new(Reason::SyncFailed, message);
        let at = |path, line, message: &dyn Display| say(message).in_place(Place::new(path, line));
        match self {
            Self::PathEscapes(path) => say(&format!("path {path:?} leaves the repository")),
            Self::BadGlob { pattern, cause } => say(&format!("path {pattern:?} is not a valid glob: {cause}")),
            Self::NothingAtPath(path) => say(&format!(
                "no resource found at path {path:?}; correct it, or remove it or the GitRepo to remove what it deployed"
            )),
            Self::MisnamedOptions(path) => at(
                path,
                0,
                &"the file has a bundle's options but is not read; name it fleet.yaml, or list it in .fleetignore",
            ),
            Self::LinkEscapes(path) => at(path, 0, &"the symlink leaves the repository"),
            Self::LinkDangles(path) => at(path, 0, &"the symlink points at nothing"),
            Self::LinkLoop(path) => at(path, 0, &"the symlinks form a loop"),
            Self::Submodule { path, cause } => at(path, 0, &format!("cannot fetch the submodule: {cause}")),
            Self::Pull { folder, chart, cause } if folder.is_empty() => say(&format!("cannot fetch the chart {chart}: {cause}")),
            Self::Pull { folder, chart, cause } => say(&format!("{folder:?}: cannot fetch the chart {chart}: {cause}")),
            Self::AwaitsChart(chart) => Cause::new(Reason::Waiting, format!("the chart {chart} is being downloaded")),
            Self::TooManyCharts(folder) => say(&format!(
                "{folder:?}: the bundle needs more than {MAX_CHARTS} charts, or they depend on each other in a circle"
            )),
            Self::NoSuchFile { folder, option, file } => say(&format!(
                "{folder:?}: {option} names {file:?}, which is not in the repository, or is ignored by Git"
            )),
            Self::LfsPointer(path) => at(path, 0, &"the file is a Git LFS pointer, and LFS is not supported"),
            Self::TooLarge(path) => {
                let size = MAX_BUNDLE_BYTES >> 20;
                say(&format!("{path:?}: with this, the bundle's files take more than {size} MiB"))
                    .naming(Place::new(path, 0))
            }
            Self::TooManyFiles(folder) => say(&format!("{folder:?}: the bundle has more than {MAX_FILES} files")),
            Self::OptionsTooLarge(path) => {
                let size = MAX_OPTIONS_BYTES >> 20;
                at(path, 0, &format!("a file of options or values may not be larger than {size} MiB"))
            }
            Self::Unreadable { path, cause } => at(path, 0, cause),
            Self::Yaml { path, error } => at(path, error.line, &error.problem),
            Self::BadFile { path, line, cause } => at(path, *line, cause),
            Self::NameClash { name, first, second } => {
                say(&format!("{first:?} and {second:?} both give the bundle name {name}; set name in a fleet.yaml"))
            }
            Self::BecomesBase { folder, user } => say(&format!(
                "{folder:?} is deployed, and is now a base of {user:?}; give it a fleet.yaml to keep it, or list it in .fleetignore to remove it"
            )),
            Self::MayBeBase { folder, broken } => say(&format!(
                "{folder:?} may be the base that {broken} fails to name, and waits; fix that file, or give the folder a fleet.yaml"
            ))
            .naming(Place::new(broken, 0)),
        }
    }

    /// Whether the fault lies with another server, so that the same commit may scan well later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Submodule { .. } | Self::Pull { .. })
    }
}
