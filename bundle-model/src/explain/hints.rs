//! What to try about each fault. A hint is empty where the message already says that.

use crate::{
    manifest::{self, ManifestError},
    render::RenderError,
    source::ScanError,
    yaml::{Problem, YamlError},
};

impl ScanError {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::PathEscapes(_) | Self::LinkEscapes(_) => {
                "only files inside the repository can be used; --root says where that starts"
            }
            Self::BadGlob { .. } => "put brackets around a [, * or ? that is part of a name",
            Self::NothingAtPath(_) => "a bundle is a folder with a fleet.yaml, a chart, a kustomization or manifests",
            Self::LinkDangles(_) | Self::LinkLoop(_) => "point the link at a file that is committed, or remove it",
            Self::Submodule { .. } => "run `git submodule update --init`",
            Self::Pull { .. } | Self::AwaitsChart(_) => {
                "check helm.repo, helm.chart and helm.version; for a private chart use `ballast diff`, which has the GitRepo's credentials"
            }
            Self::TooManyCharts(_) | Self::TooLarge(_) | Self::TooManyFiles(_) => {
                "split the bundle, or list what it does not need in .fleetignore"
            }
            Self::OptionsTooLarge(_) => "put large data in a file of the chart",
            Self::NoSuchFile { .. } => "the path is taken from the bundle's folder; check it and .gitignore",
            Self::LfsPointer(_) => "commit the file itself, or list it in .fleetignore",
            Self::Unreadable { .. } => "check the file's permissions",
            Self::Yaml { error: YamlError { problem: Problem::Syntax(_), .. }, .. } => SYNTAX,
            Self::Yaml { error: YamlError { problem: Problem::TooManyAliases { .. }, .. }, .. } => ALIASES,
            Self::Yaml { .. } | Self::BadFile { .. } => "`ballast schema` gives an editor every key and its type",
            Self::NameClash { .. } | Self::MisnamedOptions(_) | Self::MayBeBase { .. } | Self::BecomesBase { .. } => "",
        }
    }
}

const SYNTAX: &str = "check the indentation, quotes and brackets on this line and the one before";
const ALIASES: &str = "split the file, or write out what its aliases repeat";

impl RenderError {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Output { .. } => "the line is one of the rendered text; `helm template --debug` shows it",
            Self::Yaml { problem: Problem::Syntax(_), .. } => SYNTAX,
            Self::Yaml { problem: Problem::TooManyAliases { .. }, .. } => ALIASES,
            Self::Yaml { .. } => "if the file is no manifest, list it in .fleetignore",
            Self::Manifest(ManifestError {
                problem: manifest::Problem::NotAnObject | manifest::Problem::Missing(_),
                ..
            }) => "every document needs an apiVersion, a kind and a metadata.name; list other files in .fleetignore",
            Self::Values(_) => "templates in values are Go's, between ${ and }",
            Self::ChartSource(_) | Self::NotPulled => {
                "give helm.chart a folder or a URL, or a name together with helm.repo"
            }
            Self::Source { hint, .. } => hint,
            Self::Content(_) | Self::TooManyObjects => "split the bundle",
            Self::UnknownKind { .. } => {
                "install its CustomResourceDefinition first, or in a bundle that dependsOn names"
            }
            Self::Rollout { .. } | Self::Policy { .. } => {
                "`kubectl explain rollouts.spec.strategy --recursive` lists each field"
            }
            Self::Manifest(_) | Self::Decryption(_) | Self::Inputs { .. } | Self::Emptied => "",
        }
    }
}
