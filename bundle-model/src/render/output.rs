//! What Helm and kustomize print.

use super::{Draft, RenderError, documents};
use crate::{manifest::Manifest, path};

/// Reads `helm template`, which heads the output of each file with a comment that names it.
pub fn from_helm(output: &str) -> Result<Draft, RenderError> {
    let mut draft = Draft::default();
    for section in format!("\n{output}").split("\n---\n# Source: ").skip(1) {
        let (source, text) = section.split_once('\n').unwrap_or((section, ""));
        let in_chart = source.split_once('/').map_or(source, |(_, rest)| rest);
        let chart_crd = path::ancestors(in_chart).any(|folder| path::split(folder).1 == "crds")
            && !path::ancestors(in_chart).any(|folder| path::split(folder).1 == "templates");
        // The separator took the section's last line break, which a block scalar may need.
        let text = if output.ends_with(section) { text.to_owned() } else { format!("{text}\n") };
        for document in documents(&format!("the output of {in_chart}"), text.as_bytes())? {
            let manifests = Manifest::from_document(document.value, in_chart)?;
            draft.manifests.extend(manifests.into_iter().map(|manifest| Manifest { chart_crd, ..manifest }));
        }
    }
    Ok(draft)
}

/// Reads `helm show crds`.
pub fn from_helm_crds(output: &str) -> Result<Draft, RenderError> {
    from_helm(&format!("---\n# Source: chart/crds/*\n{output}"))
}

pub fn from_kustomize(output: &str, folder: &str) -> Result<Draft, RenderError> {
    let origin = path::join(folder, "kustomization.yaml");
    let mut draft = Draft::default();
    for document in documents(&format!("the output of {origin}"), output.as_bytes())? {
        draft.manifests.extend(Manifest::from_document(document.value, &origin)?);
    }
    Ok(draft)
}

/// The cause of a renderer's failure: the same on every run, and cut short where the program starts
/// to print the input itself, which may be a Secret.
pub fn tool_failure(stderr: &str, work_folder: &str) -> String {
    const DUMPS: [&str; 7] =
        ["literal source", "map[string]", " in object {", "map[", " from [", "\napiVersion:", "Use --debug flag"];
    let error = stderr.split_once("Error: ").map_or(stderr, |(_, error)| error);
    let end = DUMPS.iter().filter_map(|dump| error.find(dump)).min().unwrap_or(error.len());
    error[..end]
        .replace(&format!("{work_folder}/"), "")
        .replace(work_folder, ".")
        .trim()
        .trim_end_matches(':')
        .to_owned()
}
