//! Makes a chart's files ready for Helm, whether Ballast runs it or kustomize does.

use super::RenderError;
use crate::{
    cause::Cause,
    chart,
    content::Files,
    manifest::{ManifestError, Problem},
    object::Lookup,
    path, sops, yaml,
};

/// Unpacks the dependencies of the chart in `folder`, and makes UTF-8 of the UTF-16 files that Helm parses. What it
/// only copies into an object stays byte for byte.
pub(super) fn prepare(files: &mut Files, folder: &str) -> Result<(), RenderError> {
    chart::unpack_dependencies(files, folder)
        .map_err(|(file, cause)| RenderError::in_file(&file, cause, "pack the chart again with `helm package`"))?;
    files.rewrite(|name, bytes| path::below(name, folder).is_some_and(is_source).then(|| yaml::from_utf16(bytes))?);
    refuse_encrypted_values(files, folder)
}

/// Refuses values files that are still encrypted before the render, since a template may transform a value past detection.
fn refuse_encrypted_values(files: &Files, folder: &str) -> Result<(), RenderError> {
    for (name, bytes) in files.below(folder).filter(|(name, _)| path::split(name).1 == "values.yaml" && is_source(name))
    {
        let may_be = String::from_utf8_lossy(bytes).contains("sops");
        let documents = if may_be { yaml::documents(bytes).unwrap_or_default() } else { Vec::new() };
        if let Some(encrypted) = documents.iter().find(|it| it.value.as_object().is_some_and(sops::is_encrypted)) {
            let problem = Problem::Encrypted(encrypted.value.text("/sops/mac").into());
            return Err(ManifestError { origin: name.into(), problem }.into());
        }
    }
    Ok(())
}

/// Whether the chart in `folder` names one of its files, or has a `.Files.Glob` whose start fits it.
pub(super) fn may_read(files: &Files, folder: &str, file: &str) -> bool {
    let Some(inner) = path::below(file, folder) else { return false };
    // A subchart names its files from its own folder.
    let inner = inner.rsplit_once("charts/").and_then(|(_, rest)| rest.split_once('/')).map_or(inner, |(_, rest)| rest);
    let fits = |rest: &str| {
        let pattern = rest.trim_start().strip_prefix('"').unwrap_or_default();
        inner.starts_with(pattern.split(['"', '*', '?', '[', '{']).next().unwrap_or_default())
    };
    let mut templates = files.below(folder).filter(|(name, _)| is_source(name) && name.contains("templates/"));
    templates.any(|(_, bytes)| {
        let text = String::from_utf8_lossy(bytes);
        text.contains(".Files") && text.contains(inner) || text.split(".Files.Glob").skip(1).any(fits)
    })
}

/// The note on a schema that is not used.
pub(super) fn unchecked_values(schema: &str) -> Cause {
    Cause::warning("values are not checked, since the schema refers to another file or a URL").at(schema)
}

/// Whether Helm parses the file at this path of a chart. Any other is data for `.Files`.
pub(super) fn is_source(name: &str) -> bool {
    match name.split_once('/') {
        Some(("charts", rest)) => rest.split_once('/').is_some_and(|(_, inner)| is_source(inner)),
        Some((folder, _)) => matches!(folder, "templates" | "crds"),
        None => matches!(name, chart::MANIFEST | "values.yaml" | "values.schema.json" | "requirements.yaml"),
    }
}
