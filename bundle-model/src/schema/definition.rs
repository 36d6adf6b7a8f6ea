//! Reads the schemas of a CustomResourceDefinition.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::{
    built_in::{OBJECT_META, POD_TEMPLATE},
    node::{Schema, Type},
};
use crate::{
    api,
    manifest::Manifest,
    object::Lookup,
    path,
    render::Scope,
    source::{Node, SourceReader, Tree},
    yaml,
};

/// No one else defines kinds in it. Fleet has more kinds in its group than Ballast serves.
pub(super) const OUR_GROUP: &str = "ballast.dev";

/// A larger file is not searched for CRDs.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// What one CRD says of its kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub(super) group: String,
    pub(super) kind: String,
    /// `None` if the CRD does not say, as in a patch.
    pub(super) scope: Option<Scope>,
    /// The served versions, by API version. `None` stands for a schema that cannot be read.
    pub(super) versions: BTreeMap<String, Option<Schema>>,
    /// Where it was found. `None` for Ballast's own.
    pub(super) file: Option<String>,
}

impl Definition {
    /// Returns `None` for any other object, and for a part of a CRD, as a patch has.
    pub fn of(manifest: &Manifest, file: impl FnOnce() -> String) -> Option<Self> {
        let is_current = manifest.id.is_crd() && manifest.api_version() == "apiextensions.k8s.io/v1";
        Some(Self { file: Some(is_current.then(file)?), ..Self::read(&manifest.body)? })
    }

    pub(super) fn ours() -> Vec<Self> {
        api::crds().iter().filter_map(|crd| Self::read(&serde_json::json!(crd))).collect()
    }

    fn read(crd: &Value) -> Option<Self> {
        let (group, kind) = (crd.text("/spec/group"), crd.text("/spec/names/kind"));
        let served = crd.items("/spec/versions").iter().filter(|version| version["served"] == true);
        let versions = served.map(|version| {
            let mut schema = Schema::deserialize(&version["schema"]["openAPIV3Schema"]).ok();
            if let Some(root) = &mut schema {
                root.is_embedded_resource = true;
                // A render has no status.
                root.required.remove("status");
                root.change_each(add_object_fields);
                if group == OUR_GROUP {
                    add_agents_rules(kind, root);
                }
            }
            (format!("{group}/{}", version.text("/name")), schema)
        });
        let scope = match crd.text("/spec/scope") {
            "Cluster" => Some(Scope::Cluster),
            "Namespaced" => Some(Scope::Namespaced),
            _ => None,
        };
        let definition =
            Self { group: group.into(), kind: kind.into(), scope, versions: versions.collect(), file: None };
        (!group.is_empty() && !kind.is_empty() && !definition.versions.is_empty()).then_some(definition)
    }
}

/// Gives an embedded resource the fields of every object, as the server does whatever the CRD says of them.
fn add_object_fields(schema: &mut Schema) {
    if schema.is_embedded_resource {
        for key in ["apiVersion", "kind"] {
            schema.properties.entry(key.into()).or_insert_with(|| Schema::of_type(Type::String));
            schema.required.insert(key.into());
        }
        let default = schema.properties.remove("metadata").and_then(|own| own.default);
        schema.properties.insert("metadata".into(), Schema { default, ..Schema::referring_to(OBJECT_META) });
    }
}

/// Ballast's CRDs accept more than the agent can use. A Rollout's takes any pod template, but a ReplicaSet does not.
fn add_agents_rules(kind: &str, root: &mut Schema) {
    root.change_each(|schema| schema.is_checked_by_agent = schema.preserves_unknown_fields);
    if let Some(spec) = root.properties.get_mut("spec").filter(|_| kind == "Rollout") {
        spec.properties.insert("template".into(), Schema::referring_to(POD_TEMPLATE));
    }
}

/// The CRDs of some kinds, given by group and name, that are written out in the files of a tree, whether or not a bundle has those files.
pub fn definitions_in(tree: &Tree, reader: &dyn SourceReader, kinds: &BTreeSet<(&str, &str)>) -> Vec<Definition> {
    let may_hold_one = |(file, node): &(&String, &Node)| {
        !kinds.is_empty()
            && path::has_extension(file, &["yaml", "yml", "json"])
            && matches!(node, Node::File { size } if *size <= MAX_FILE_BYTES)
    };
    let mut found = Vec::new();
    for (file, _) in tree.0.iter().filter(may_hold_one) {
        let bytes = reader.read(file).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let is_named = |(group, kind): &(&str, &str)| text.contains(group) && text.contains(kind);
        if !text.contains("CustomResourceDefinition") || !kinds.iter().any(is_named) {
            continue;
        }
        for document in yaml::documents(&bytes).unwrap_or_default() {
            let manifests = Manifest::from_document(document.value, file).unwrap_or_default();
            found.extend(manifests.iter().filter_map(|manifest| Definition::of(manifest, || file.clone())));
        }
    }
    found.retain(|definition| kinds.contains(&(definition.group.as_str(), definition.kind.as_str())));
    found
}
