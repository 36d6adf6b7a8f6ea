//! Keeps kustomize inside the bundle's files. Left alone, it follows a base to any folder and fetches any URL.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{RawRender, RenderError, documents, error::PATH_HINT};
use crate::{
    content::Files,
    object::{Lookup, set},
    path,
    yaml::to_yaml_safe_json,
};

pub(crate) const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// Lists whose entries may be folders with a kustomization of their own.
const FOLDER_LISTS: [&str; 6] = ["resources", "bases", "components", "generators", "transformers", "validators"];
/// Keys, at any depth of a kustomization or a built-in plugin's configuration, that name files.
const FILE_KEYS: [&str; 9] =
    ["path", "paths", "files", "env", "envs", "crds", "configurations", "patchesStrategicMerge", "targetFilePath"];

const REMOTE_REFERENCE: &str =
    "it refers to a URL, and only files in the repository can be used; a submodule can bring others in";

/// Where a chart's output goes when a kustomization follows it.
const CHART_OUTPUT: &str = "fleet-manifests.yaml";

/// Hands what Helm rendered, if it ran, to the kustomization in `folder`, and checks that. As under Helm,
/// a chart's `crds/` do not go through kustomize, and stay in `chart`.
pub fn prepare(files: &mut Files, folder: &str, chart: Option<&mut RawRender>) -> Result<(), RenderError> {
    if let Some(chart) = chart {
        let passed_on = chart.manifests.extract_if(.., |manifest| !manifest.chart_crd);
        let output: Vec<String> = passed_on.map(|manifest| to_yaml_safe_json(&manifest.body)).collect();
        files.insert(path::join(folder, CHART_OUTPUT), format!("---\n{}", output.join("\n---\n")).into())?;

        let file = path::join(folder, FILE_NAMES[0]);
        let first = documents(&file, files.get(&file).unwrap_or_default())?.into_iter().next();
        let mut kustomization = first.map(|document| document.value).unwrap_or_default();
        let listed = kustomization.items("/resources");
        if !listed.iter().any(|entry| path::resolve("", entry.text("")).as_deref() == Some(CHART_OUTPUT)) {
            let resources = [&[CHART_OUTPUT.into()], listed].concat();
            set(&mut kustomization, &["resources"], resources);
            files.insert(file, to_yaml_safe_json(&kustomization).into())?;
        }
    }
    check(files, folder)
}

/// The paths that a kustomization or a plugin's configuration names, each with whether a file there may name more.
pub(crate) fn references(bytes: &[u8]) -> Vec<(String, bool)> {
    let mut found = Vec::new();
    for document in crate::yaml::documents(bytes).unwrap_or_default() {
        found.extend(named_files(&document.value, false).into_iter().map(|file| {
            // A generator's entry may be `key=path`.
            (file.split_once('=').map_or(file, |(_, path)| path).to_owned(), false)
        }));
        for (list, entry) in entries(&document.value) {
            if is_inline(list, entry) {
                found.extend(references(entry.as_bytes()));
            } else {
                found.push((entry.into(), list != "resources"));
            }
        }
    }
    found
}

/// The files that kustomize parses: kustomizations, and what they name other than as a generator's `files`.
pub(super) fn sources(files: &Files) -> BTreeSet<String> {
    let names = files.iter().map(|(name, _)| name).filter(|name| FILE_NAMES.contains(&path::split(name).1));
    let mut open: Vec<String> = names.map(Into::into).collect();
    let mut found: BTreeSet<String> = open.iter().cloned().collect();
    while let Some(file) = open.pop() {
        for mut document in crate::yaml::documents(files.get(&file).unwrap_or_default()).unwrap_or_default() {
            drop_payloads(&mut document.value);
            for (named, may_name_more) in references(to_yaml_safe_json(&document.value).as_bytes()) {
                let new = path::resolve(path::split(&file).0, &named).filter(|named| found.insert(named.clone()));
                open.extend(new.filter(|_| may_name_more));
            }
        }
    }
    found
}

fn drop_payloads(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|key, _| !is_key(key, "files"));
            map.values_mut().for_each(drop_payloads);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_payloads),
        _ => {}
    }
}

fn check(files: &Files, root: &str) -> Result<(), RenderError> {
    let mut seen = BTreeSet::from([root.to_owned()]);
    let mut open = vec![root.to_owned()];
    while let Some(folder) = open.pop() {
        for file in FILE_NAMES.map(|name| path::join(&folder, name)) {
            for document in documents(&file, files.get(&file).unwrap_or_default())? {
                refuse_urls(&file, &document.value)?;
                for (list, reference) in entries(&document.value) {
                    if is_inline(list, reference) {
                        check_plugins(&file, reference.as_bytes())?;
                        continue;
                    }
                    let inner = follow(files, &file, reference)?;
                    open.extend(inner.filter(|inner| seen.insert(inner.clone())));
                }
            }
        }
    }
    Ok(())
}

/// Go matches the keys of a struct whatever their case, and counts two more letters as cases of `s` and `k`.
fn is_key(key: &str, known: &str) -> bool {
    key.replace('\u{17f}', "s").replace('\u{212a}', "k").eq_ignore_ascii_case(known)
}

/// The entries of the lists that may name folders, each with its list.
fn entries(kustomization: &Value) -> impl Iterator<Item = (&'static str, &str)> {
    kustomization.as_object().into_iter().flatten().flat_map(|(key, entries)| {
        let list = FOLDER_LISTS.into_iter().find(|list| is_key(key, list));
        entries.items("").iter().filter_map(move |entry| list.zip(entry.as_str()))
    })
}

/// Whether an entry is a plugin's configuration itself. Kustomize takes one that it cannot read for a
/// path, so it must not be able to climb as one.
fn is_inline(list: &str, entry: &str) -> bool {
    let documents = || crate::yaml::documents(entry.as_bytes()).unwrap_or_default();
    matches!(list, "generators" | "transformers" | "validators")
        && !entry.contains("/..")
        && documents().first().is_some_and(|first| first.value.text("/apiVersion") == "builtin")
}

/// Checks one entry of a list, and returns it if it is a folder to check in turn.
fn follow(files: &Files, file: &str, reference: &str) -> Result<Option<String>, RenderError> {
    if reference.contains("://") || reference.starts_with("git@") || reference.starts_with("github.com") {
        return Err(RenderError::in_file(file, REMOTE_REFERENCE, ""));
    }
    let Some(target) = path::resolve(path::split(file).0, reference) else {
        let message = format!("{reference:?} is outside the repository, and only files inside it can be used");
        return Err(RenderError::in_file(file, message, "move it into the repository; --root says where that starts"));
    };
    match files.get(&target) {
        Some(bytes) => check_plugins(&target, bytes).map(|()| None),
        None if FILE_NAMES.iter().any(|name| files.contains(&path::join(&target, name))) => Ok(Some(target)),
        None => Err(RenderError::in_file(file, format!("it lists {reference:?}, which does not exist"), PATH_HINT)),
    }
}

fn check_plugins(file: &str, bytes: &[u8]) -> Result<(), RenderError> {
    let documents = documents(file, bytes)?;
    let mut plugins = documents.iter().filter(|document| document.value.text("/apiVersion") == "builtin");
    plugins.try_for_each(|plugin| refuse_urls(file, &plugin.value))
}

fn refuse_urls(file: &str, value: &Value) -> Result<(), RenderError> {
    let has_url = named_files(value, false).iter().any(|named| named.contains("://"));
    if has_url { Err(RenderError::in_file(file, REMOTE_REFERENCE, "")) } else { Ok(()) }
}

fn named_files(value: &Value, names_a_file: bool) -> Vec<&str> {
    let is_file_key = |key: &str| FILE_KEYS.iter().any(|known| is_key(key, known));
    match value {
        Value::String(text) if names_a_file && !text.contains('\n') => vec![text],
        Value::Array(items) => items.iter().flat_map(|item| named_files(item, names_a_file)).collect(),
        Value::Object(map) => map.iter().flat_map(|(key, item)| named_files(item, is_file_key(key))).collect(),
        _ => Vec::new(),
    }
}
