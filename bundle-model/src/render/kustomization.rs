//! Keeps kustomize inside the bundle. Left alone, it follows a base to any folder and fetches any URL.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{RenderError, documents};
use crate::{content::Files, object::Lookup, path};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// Lists whose entries may be folders with a kustomization of their own.
const FOLDER_LISTS: [&str; 6] = ["resources", "bases", "components", "generators", "transformers", "validators"];
/// Keys, at any depth of a kustomization or a built-in plugin's configuration, that name files.
const FILE_KEYS: [&str; 9] =
    ["path", "paths", "files", "env", "envs", "crds", "configurations", "patchesStrategicMerge", "targetFilePath"];

pub(super) fn check(files: &Files, root: &str) -> Result<(), RenderError> {
    let mut seen = BTreeSet::from([root.to_owned()]);
    let mut open = vec![root.to_owned()];
    while let Some(folder) = open.pop() {
        for file in FILE_NAMES.map(|name| path::join(&folder, name)) {
            for document in documents(&file, files.get(&file).unwrap_or_default())? {
                refuse_urls(&file, &document.value, false)?;
                for reference in FOLDER_LISTS.iter().flat_map(|list| entries(&document.value, list)) {
                    let inner = follow(files, &file, reference)?;
                    open.extend(inner.filter(|inner| seen.insert(inner.clone())));
                }
            }
        }
    }
    Ok(())
}

/// Go matches the keys of a struct whatever their case.
fn entries<'a>(kustomization: &'a Value, list: &'a str) -> impl Iterator<Item = &'a str> {
    let lists = kustomization.as_object().into_iter().flatten().filter(move |(key, _)| key.eq_ignore_ascii_case(list));
    lists.flat_map(|(_, entries)| entries.items("")).filter_map(Value::as_str)
}

/// Checks one entry of a list, and returns it if it is a folder to check in turn.
fn follow(files: &Files, file: &str, reference: &str) -> Result<Option<String>, RenderError> {
    if reference.contains('\n') {
        return check_plugins(file, reference.as_bytes()).map(|()| None);
    }
    if reference.contains("://") || reference.starts_with("git@") || reference.starts_with("github.com") {
        return Err(RenderError::RemoteReference { file: file.into() });
    }
    let outside = || RenderError::OutsideBundle { file: file.into(), reference: reference.into() };
    let target = path::resolve(path::split(file).0, reference).ok_or_else(outside)?;
    match files.get(&target) {
        Some(bytes) => check_plugins(&target, bytes).map(|()| None),
        None if FILE_NAMES.iter().any(|name| files.contains(&path::join(&target, name))) => Ok(Some(target)),
        // It may be a plugin's configuration, written on one line.
        None if reference.starts_with('{') => check_plugins(file, reference.as_bytes()).map(|()| None),
        None => Err(RenderError::NoSuchFile { file: file.into(), reference: reference.into() }),
    }
}

fn check_plugins(file: &str, bytes: &[u8]) -> Result<(), RenderError> {
    let documents = documents(file, bytes)?;
    let mut plugins = documents.iter().filter(|document| document.value.text("/apiVersion") == "builtin");
    plugins.try_for_each(|plugin| refuse_urls(file, &plugin.value, false))
}

fn refuse_urls(file: &str, value: &Value, names_a_file: bool) -> Result<(), RenderError> {
    match value {
        Value::String(text) if names_a_file && text.contains("://") && !text.contains('\n') => {
            Err(RenderError::RemoteReference { file: file.into() })
        }
        Value::Array(items) => items.iter().try_for_each(|item| refuse_urls(file, item, names_a_file)),
        Value::Object(map) => map.iter().try_for_each(|(key, item)| {
            refuse_urls(file, item, FILE_KEYS.iter().any(|known| known.eq_ignore_ascii_case(key)))
        }),
        _ => Ok(()),
    }
}
