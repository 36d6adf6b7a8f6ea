//! Parses what Helm and kustomize print: their objects, and their errors.

use super::{Plan, RawRender, RenderError};
use crate::{
    cause::{Cause, Place},
    content::Files,
    manifest::Manifest,
    path,
    yaml::{self, Document, MemoryBudget, YamlError},
};

/// Kustomize says this after an error of Helm, and then names temporary folders.
const HELM_RUN: &str = ": unable to run: '";

/// Reads `helm template`, which heads the output of each file with a comment that names it.
pub fn from_helm(output: &str) -> Result<RawRender, RenderError> {
    let (mut raw, mut budget) = (RawRender::default(), MemoryBudget::default());
    for section in format!("\n{output}").split("\n---\n# Source: ").skip(1) {
        let (source, text) = section.split_once('\n').unwrap_or((section, ""));
        let in_chart = source.split_once('/').map_or(source, |(_, rest)| rest);
        let chart_crd = path::ancestors(in_chart).any(|folder| path::split(folder).1 == "crds")
            && !path::ancestors(in_chart).any(|folder| path::split(folder).1 == "templates");
        // The separator took the section's last line break, which a block scalar may need.
        let text = if output.ends_with(section) { text.to_owned() } else { format!("{text}\n") };
        for document in documents(in_chart, &text, &mut budget)? {
            let manifests = Manifest::from_document(document.value, in_chart)?;
            raw.manifests.extend(manifests.into_iter().map(|manifest| Manifest { chart_crd, ..manifest }));
        }
    }
    Ok(raw)
}

/// Reads `helm show crds`.
pub fn from_helm_crds(output: &str) -> Result<RawRender, RenderError> {
    from_helm(&format!("---\n# Source: chart/crds/*\n{output}"))
}

fn documents(file: &str, output: &str, budget: &mut MemoryBudget) -> Result<Vec<Document>, RenderError> {
    let fault = |YamlError { line, problem }| RenderError::Output { file: file.into(), line, problem };
    yaml::documents_within(output.as_bytes(), budget).map_err(fault)
}

impl RawRender {
    /// Adds what only a chart's own files can tell.
    pub fn review_chart(&mut self, files: &Files, folder: &str) {
        let below = |inner| {
            let prefix = path::join(folder, inner);
            files.iter().filter(move |(name, _)| name.starts_with(&prefix))
        };
        self.found_nothing = self.manifests.is_empty() && below("templates/").chain(below("charts/")).next().is_none();
        if let Some((name, _)) =
            below("templates/").find(|(_, bytes)| String::from_utf8_lossy(bytes).contains(".Release.Revision"))
        {
            self.notes.push(Cause::warning(".Release.Revision is always 1").at(name));
        }
    }
}

/// The cause of a renderer's failure: the same on every run, and cut short where the program starts
/// to print the input itself, which may be a Secret.
pub fn tool_failure(stderr: &str, work_folder: &str) -> String {
    const DUMPS: [&str; 8] = [
        "literal source",
        "map[string]",
        " in object {",
        "map[",
        " from [",
        "\napiVersion:",
        "Use --debug flag",
        HELM_RUN,
    ];
    let error = stderr.split_once("Error: ").map_or(stderr, |(_, error)| error);
    // Helm's own error says all, and what kustomize puts before it may have Helm's warnings.
    let error = error.split_once("Error: ").filter(|_| error.contains(HELM_RUN)).map_or(error, |(_, error)| error);
    if error.contains("invalid literal source") {
        return "kustomization.yaml: each of a generator's literals must be key=value".into();
    }
    let end = DUMPS.iter().filter_map(|dump| error.find(dump)).min().unwrap_or(error.len());
    let cause = error[..end].replace(&format!("{work_folder}/"), "").replace(work_folder, ".");
    cause.trim().trim_end_matches(':').to_owned()
}

/// The failures of Helm that Ballast acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolFault {
    /// A template, or the YAML that it gave, does not parse.
    Syntax,
    /// The cluster does not serve a kind that the chart rendered.
    MissingKind {
        is_argo: bool,
    },
    Other,
}

impl ToolFault {
    pub fn of(error: &str) -> Self {
        if error.contains("unable to build kubernetes objects") {
            Self::MissingKind { is_argo: error.contains("argoproj.io") }
        } else if error.contains("parse error") {
            Self::Syntax
        } else {
            Self::Other
        }
    }
}

/// The first file of the chart or kustomization that a renderer's error names, and its line. It can be shown where
/// the error itself may quote a Secret, since it has only the name of a file that exists and a small number.
pub fn failure_place(error: &str, plan: &Plan) -> Option<Place> {
    let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u16>().ok();
    let folders = || plan.chart.iter().chain(plan.kustomization.iter().map(|it| &it.folder));
    let exists = |file: &String| folders().any(|folder| plan.files.contains(&path::join(folder, file)));
    error.split(|c: char| c.is_whitespace() || "\"'(),;".contains(c)).find_map(|word| {
        let (name, line) = word.split_once(':').unwrap_or((word, ""));
        // Helm puts the chart's name first.
        let spellings = name.split_once('/').map(|(_, rest)| rest).into_iter().chain([name]);
        let file = spellings.filter_map(|name| path::resolve("", name)).find(exists)?;
        // YAML parsers give the line apart from the file.
        let line = number(line).or_else(|| number(error.split_once("yaml: line ")?.1));
        Some(Place::new(&file, line.unwrap_or(0).into()))
    })
}
