//! The fields in which a kustomization, or the configuration of a built-in plugin, names files and folders.

use serde_json::Value;

use crate::{
    object::Lookup,
    yaml::{self, Document},
};

/// What kustomize does with what a field names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// A file of manifests, or a folder with a kustomization.
    Resource,
    /// The configuration of generators: a file, a folder with a kustomization, or the text itself.
    Generator,
    /// The same for transformers and validators.
    Transformer,
    /// A file that it parses.
    Parsed,
    /// The same, or the text of a patch.
    Patch,
    /// A file that it copies into an object, as `path` or `key=path`.
    Payload,
    /// A chart's values, which it passes on to Helm.
    Values,
    /// A chart's values, which Helm reads itself.
    MoreValues,
}

/// Paths of fields, in lower case and without the indexes of lists.
pub(super) type Fields = &'static [(&'static str, Role)];

pub(super) const OF_KUSTOMIZATION: Fields = &[
    ("/bases", Role::Resource),
    ("/components", Role::Resource),
    ("/configmapgenerator/env", Role::Parsed),
    ("/configmapgenerator/envs", Role::Parsed),
    ("/configmapgenerator/files", Role::Payload),
    ("/configurations", Role::Parsed),
    ("/crds", Role::Parsed),
    ("/generators", Role::Generator),
    ("/helmcharts/additionalvaluesfiles", Role::MoreValues),
    ("/helmcharts/valuesfile", Role::Values),
    ("/openapi/path", Role::Parsed),
    ("/patches/path", Role::Parsed),
    ("/patchesjson6902/path", Role::Parsed),
    ("/patchesstrategicmerge", Role::Patch),
    ("/replacements/path", Role::Parsed),
    ("/resources", Role::Resource),
    ("/secretgenerator/env", Role::Parsed),
    ("/secretgenerator/envs", Role::Parsed),
    ("/secretgenerator/files", Role::Payload),
    ("/transformers", Role::Transformer),
    ("/validators", Role::Transformer),
];

/// These paths are from the folder of the kustomization that uses the plugin.
pub(super) const OF_PLUGIN: Fields = &[
    ("/additionalvaluesfiles", Role::MoreValues),
    ("/env", Role::Parsed),
    ("/envs", Role::Parsed),
    ("/files", Role::Payload),
    ("/path", Role::Parsed),
    ("/paths", Role::Patch),
    ("/replacements/path", Role::Parsed),
    ("/targetfilepath", Role::Parsed),
    ("/valuesfile", Role::Values),
];

pub(super) struct Reference<'a> {
    pub role: Role,
    pub text: &'a mut String,
}

impl Reference<'_> {
    pub fn path(&self) -> &str {
        let keyed = self.text.split_once('=').filter(|_| self.role == Role::Payload);
        keyed.map_or(self.text.as_str(), |(_, path)| path)
    }

    pub fn set_path(&mut self, path: &str) {
        let start = self.text.len() - self.path().len();
        self.text.replace_range(start.., path);
    }

    /// Whether it is a patch or a plugin's configuration itself, and no path.
    pub fn is_inline(&self) -> bool {
        let documents = || yaml::documents(self.text.as_bytes()).unwrap_or_default();
        matches!(self.role, Role::Generator | Role::Transformer | Role::Patch)
            && documents().first().is_some_and(|first| first.value.is_object())
    }
}

pub(super) fn references(document: &mut Value, fields: Fields) -> Vec<Reference<'_>> {
    let mut found = Vec::new();
    collect(document, "", fields, &mut found);
    found
}

/// The files and folders that a kustomization names, as it spells them.
pub(crate) fn paths_named_by(kustomization: &[u8]) -> Vec<String> {
    let mut document =
        yaml::documents(kustomization).unwrap_or_default().into_iter().next().map(|it| it.value).unwrap_or_default();
    references(&mut document, OF_KUSTOMIZATION).iter().filter(|it| !it.is_inline()).map(|it| it.path().into()).collect()
}

fn collect<'a>(value: &'a mut Value, field: &str, fields: Fields, found: &mut Vec<Reference<'a>>) {
    match value {
        Value::String(text) if !text.is_empty() => {
            found.extend(fields.iter().find(|(known, _)| *known == field).map(|&(_, role)| Reference { role, text }));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| collect(item, field, fields, found)),
        Value::Object(map) => {
            for (key, item) in map {
                let inner = format!("{field}/{}", folded(key));
                if fields.iter().any(|(known, _)| known.starts_with(&inner)) {
                    collect(item, &inner, fields, found);
                }
            }
        }
        _ => {}
    }
}

/// Go matches the keys of a struct whatever their case, and counts two more letters as cases of `s` and `k`.
pub(super) fn folded(key: &str) -> String {
    key.replace('\u{17f}', "s").replace('\u{212a}', "k").to_ascii_lowercase()
}

/// The configurations in a file of plugins, with lists opened up as kustomize does.
pub(super) fn plugins(documents: Vec<Document>) -> Vec<Value> {
    documents.into_iter().flat_map(|document| items_of(document.value)).collect()
}

fn items_of(mut document: Value) -> Vec<Value> {
    let items = if document.text("/kind").ends_with("List") { document.remove("", "items") } else { None };
    match items {
        Some(Value::Array(items)) => items.into_iter().flat_map(items_of).collect(),
        _ => vec![document],
    }
}
