//! Plain YAML and JSON manifests.

use std::collections::BTreeSet;

use super::{RawRender, RenderError, documents_within};
use crate::{
    cause::{Cause, Place},
    content::Files,
    manifest::{Manifest, ManifestError, Problem},
    object::{Lookup, group_of},
    origin, path, sops,
    text::some_of,
    yaml::{Document, MemoryBudget},
};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Reads every manifest file, except in `overlays/` and in folders that are bundles or charts of their own.
pub fn from_raw(files: &Files) -> Result<RawRender, RenderError> {
    let mut apart = separate_folders(files);
    apart.insert("overlays");

    let mut raw = RawRender::default();
    let (mut skipped, mut budget) = (Vec::new(), MemoryBudget::default());
    for (name, bytes) in files.iter() {
        if path::ancestors(name).any(|up| apart.contains(up)) {
            continue;
        }
        if !path::has_extension(name, &EXTENSIONS) {
            if has_mistyped_extension(name, bytes) {
                let message = "this manifest is not read, for its extension; name it .yaml, or list it in .fleetignore";
                return Err(RenderError::in_file(name, message, ""));
            }
            continue;
        }
        let documents = documents_within(name, bytes, &mut budget)?;
        let is_object = |document: &Document| document.value.pointer("/metadata/name").is_some();
        if let Some(meant) = misspelling(name).filter(|_| !documents.iter().any(is_object)) {
            let message = format!("this is not a manifest; name it {meant}, or list it in .fleetignore");
            return Err(RenderError::in_file(name, message, ""));
        }
        // Nothing tells whether a file that is encrypted as a whole is a manifest, and skipping one would prune it.
        if let Some(mac) = documents.first().and_then(|first| sops::mac_if_opaque(&first.value)) {
            return Err(ManifestError { origin: name.into(), problem: Problem::Encrypted(mac.into()) }.into());
        }
        // One such key anywhere makes it a manifest file, so that a mistake in one document cannot drop the others.
        let claims_to_be_one = |key: &&str| documents.iter().any(|document| document.value.get(key).is_some());
        if !["apiVersion", "kind"].iter().any(claims_to_be_one) {
            skipped.extend((!documents.is_empty()).then_some(name));
            continue;
        }
        for document in documents {
            if group_of(document.value.text("/apiVersion")) == "kustomize.config.k8s.io" {
                let message =
                    "this is a kustomization, not a manifest; name it kustomization.yaml, or list it in .fleetignore";
                return Err(RenderError::in_file(&origin::of_document(name, document.line), message, ""));
            }
            raw.manifests.extend(Manifest::from_document(document.value, &origin::of_document(name, document.line))?);
        }
    }
    if let Some(first) = skipped.first() {
        let note = format!("not deployed, having no apiVersion or kind: {}", some_of(&skipped, ", "));
        raw.notes.push(Cause::warning(note).naming(Place::new(first, 0)));
    }
    raw.found_nothing = raw.manifests.is_empty();
    Ok(raw)
}

/// The folders that are bundles or charts of their own.
pub(crate) fn separate_folders(files: &Files) -> BTreeSet<&str> {
    let marks_a_folder = |(_, base): &(&str, &str)| matches!(*base, "fleet.yaml" | "fleet.yml" | "Chart.yaml");
    files.iter().map(|(name, _)| path::split(name)).filter(marks_a_folder).map(|(folder, _)| folder).collect()
}

/// The special file name that this one misspells, if any. Such a file decides how the bundle is rendered, so
/// deploying the rest as raw manifests would deploy something else.
fn misspelling(name: &str) -> Option<&'static str> {
    let stem = name.rsplit_once('.')?.0.to_lowercase().replace("isation", "ization");
    ["kustomization.yaml", "Chart.yaml", "fleet.yaml"]
        .into_iter()
        .find(|meant| meant.to_lowercase().strip_suffix(".yaml") == Some(&stem))
}

/// Whether a manifest is one letter away from being read. Skipping it would prune its objects.
fn has_mistyped_extension(name: &str, bytes: &[u8]) -> bool {
    let extension =
        path::split(name).1.rsplit_once('.').map_or(String::new(), |(_, extension)| extension.to_lowercase());
    let is_manifest = |document: &Document| {
        ["/apiVersion", "/kind", "/metadata/name"].iter().all(|key| document.value.pointer(key).is_some())
    };
    extension.chars().all(|c| c.is_ascii_alphabetic())
        && EXTENSIONS.iter().any(|known| strsim::osa_distance(known, &extension) == 1)
        && crate::yaml::documents(bytes).is_ok_and(|documents| documents.iter().any(is_manifest))
}
