//! What Helm and kustomize print.

use super::{RawRender, RenderError, documents, documents_within};
use crate::{content::Files, manifest::Manifest, path, yaml::MemoryBudget};

/// Reads `helm template`, which heads the output of each file with a comment that names it.
pub fn from_helm(output: &str) -> Result<RawRender, RenderError> {
    let (mut draft, mut budget) = (RawRender::default(), MemoryBudget::default());
    for section in format!("\n{output}").split("\n---\n# Source: ").skip(1) {
        let (source, text) = section.split_once('\n').unwrap_or((section, ""));
        let in_chart = source.split_once('/').map_or(source, |(_, rest)| rest);
        let chart_crd = path::ancestors(in_chart).any(|folder| path::split(folder).1 == "crds")
            && !path::ancestors(in_chart).any(|folder| path::split(folder).1 == "templates");
        // The separator took the section's last line break, which a block scalar may need.
        let text = if output.ends_with(section) { text.to_owned() } else { format!("{text}\n") };
        for document in documents_within(&format!("the output of {in_chart}"), text.as_bytes(), &mut budget)? {
            let manifests = Manifest::from_document(document.value, in_chart)?;
            draft.manifests.extend(manifests.into_iter().map(|manifest| Manifest { chart_crd, ..manifest }));
        }
    }
    Ok(draft)
}

/// Reads `helm show crds`.
pub fn from_helm_crds(output: &str) -> Result<RawRender, RenderError> {
    from_helm(&format!("---\n# Source: chart/crds/*\n{output}"))
}

pub fn from_kustomize(output: &str, folder: &str) -> Result<RawRender, RenderError> {
    let origin = path::join(folder, "kustomization.yaml");
    let mut draft = RawRender::default();
    for document in documents(&format!("the output of {origin}"), output.as_bytes())? {
        draft.manifests.extend(Manifest::from_document(document.value, &origin)?);
    }
    draft.found_nothing = draft.manifests.is_empty();
    Ok(draft)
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
            self.notes.push(format!("{name}: .Release.Revision is always 1"));
        }
    }
}

/// The cause of a renderer's failure: the same on every run, and cut short where the program starts
/// to print the input itself, which may be a Secret.
pub fn tool_failure(stderr: &str, work_folder: &str) -> String {
    const DUMPS: [&str; 7] =
        ["literal source", "map[string]", " in object {", "map[", " from [", "\napiVersion:", "Use --debug flag"];
    let error = stderr.split_once("Error: ").map_or(stderr, |(_, error)| error);
    if error.contains("invalid literal source") {
        return "kustomization.yaml: each of a generator's literals must be key=value".into();
    }
    let end = DUMPS.iter().filter_map(|dump| error.find(dump)).min().unwrap_or(error.len());
    error[..end]
        .replace(&format!("{work_folder}/"), "")
        .replace(work_folder, ".")
        .trim()
        .trim_end_matches(':')
        .to_owned()
}
