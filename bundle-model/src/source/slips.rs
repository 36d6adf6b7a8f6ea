//! Detects likely mistakes that would remove a bundle or reset its options: a folder with nothing to deploy, and
//! a misnamed fleet.yaml.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    FleetYaml, ScanError,
    files::Loader,
    locate::{BundleRoot, OPTIONS_FILES, is_hidden},
};
use crate::{
    object::{Lookup, group_of},
    path,
    render::kustomization::FILE_NAMES,
    yaml,
};

/// A larger file is not parsed here.
const MAX_PARSED_BYTES: usize = 1 << 20;

/// The API groups of files that look like manifests, and configure a tool.
const TOOL_GROUPS: [&str; 8] =
    ["backstage.io", "ctlptl.dev", "eksctl.io", "k3d.io", "kind.x-k8s.io", "kpt.dev", "kuttl.dev", "skaffold"];

impl Loader<'_> {
    /// Whether a bundle has no options file and nothing to deploy, only such files as package.json or mkdocs.yml.
    pub(super) fn has_only_stray_files(&self, root: &BundleRoot) -> bool {
        let is_stray = |(name, file): &(String, _)| self.read(file).is_ok_and(|bytes| !is_deployable(name, &bytes));
        let files =
            || self.tree.select(&root.folder, &[String::new()], &BTreeSet::new(), &|path| self.reader.read(path));
        matches!(self.options_file(root), Ok(None)) && files().is_ok_and(|files| files.iter().all(is_stray))
    }

    /// The files below a folder that have options in them and nearly the name of a fleet.yaml, where there is none.
    pub(super) fn misnamed_options(&self, folder: &str) -> Vec<String> {
        let Ok(real) = self.tree.follow(folder) else { return Vec::new() };
        let is_misnamed = |name: &&str| {
            let (inner, base) = path::split(name);
            let beside = |base| path::join(&path::join(&real, inner), base);
            is_near_options_name(base)
                && !is_hidden(inner)
                && !OPTIONS_FILES.iter().any(|options| self.tree.0.contains_key(&beside(options)))
                && self.has_options(&beside(base))
        };
        let mut found: Vec<&str> = self.tree.below(&real).map(|(name, _)| name).filter(is_misnamed).collect();
        if !found.is_empty()
            && let Ok(unignored) = self.files(folder, &BTreeSet::new())
        {
            found.retain(|name| is_hidden(name) || unignored.contains(name));
        }
        found.into_iter().map(|name| path::join(folder, name)).collect()
    }

    fn has_options(&self, file: &str) -> bool {
        let read = || self.read_options(&self.tree.file(file).ok()??).ok();
        let documents = read().and_then(|bytes| yaml::documents(&bytes).ok()).unwrap_or_default();
        documents.first().is_some_and(|document| FleetYaml::resembles(&document.value))
    }
}

/// Takes out the bundle that a misnamed options file would be part of, which must not deploy without its options.
pub(super) fn reject_misnamed(file: String, roots: &mut BTreeSet<BundleRoot>) -> ScanError {
    let around = roots.iter().filter(|root| root.options.is_none() && path::below(&file, &root.folder).is_some());
    if let Some(nearest) = around.map(|root| root.folder.clone()).max_by_key(String::len) {
        roots.remove(&BundleRoot { folder: nearest, options: None });
    }
    ScanError::MisnamedOptions(file)
}

fn is_near_options_name(base: &str) -> bool {
    let base = base.to_lowercase();
    let has_the_stem = base.rsplit_once('.').map_or(base.as_str(), |(stem, _)| stem) == "fleet";
    has_the_stem || base.len() <= 12 && OPTIONS_FILES.iter().any(|name| strsim::damerau_levenshtein(&base, name) <= 2)
}

/// A manifest that cannot be parsed counts too, so that the render can say what is wrong with it.
pub(super) fn is_deployable(name: &str, bytes: &[u8]) -> bool {
    let stem = path::split(name).1.split('.').next().unwrap_or_default().to_lowercase();
    if !path::has_extension(name, &["yaml", "yml", "json"]) && !FILE_NAMES.contains(&path::split(name).1) {
        return false;
    } else if matches!(stem.as_str(), "chart" | "kustomization" | "kustomisation") {
        return true;
    }
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if name.starts_with("templates/") && text.contains("{{") && !text.contains("${{") {
        return true;
    }
    // A manifest that does not parse is the bundle's to report, with its line.
    let may_be_one = text.contains("apiVersion") || text.contains("kind:");
    (may_be_one || text.contains("metadata"))
        && match (bytes.len() <= MAX_PARSED_BYTES).then(|| yaml::documents(bytes)) {
            Some(Ok(documents)) => documents.iter().any(|document| is_manifest(&document.value)),
            _ => may_be_one,
        }
}

fn is_manifest(document: &Value) -> bool {
    let has_any = |keys: [&str; 2]| keys.iter().any(|key| document.get(key).is_some());
    has_any(["apiVersion", "kind"])
        && has_any(["metadata", "items"])
        && !TOOL_GROUPS.contains(&group_of(document.text("/apiVersion")))
}
