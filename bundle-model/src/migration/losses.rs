//! What a migration would lose.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Fate, Fleet};
use crate::{
    api::{
        Bundle, BundleNamespaceMapping, Cluster, ClusterGroup, GitRepo, GitRepoRestriction, HelmOp, Policy, Schedule,
        Time,
    },
    object::{Lookup, qualified_name},
    targeting::Window,
    text::some_of,
};

/// Kinds that only serve Fleet's own machinery.
const INTERNAL: [&str; 3] = ["Content", "ClusterRegistration", "ClusterRegistrationToken"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Assessment {
    /// What must be fixed first.
    pub blockers: Vec<String>,
    /// Rules that would stop applying. The user may accept that.
    pub losses: Vec<String>,
    pub notes: Vec<String>,
}

impl Assessment {
    pub fn of(fleet: &Fleet, now: Time) -> Self {
        let (mut all, definitions) = (Self::default(), fleet.definitions_to_replace());
        for (fate, object) in fleet.all() {
            let kind = object.text("/kind");
            let title =
                format!("{kind} {}", qualified_name(object.text("/metadata/namespace"), object.text("/metadata/name")));
            if fate == Fate::Left && !INTERNAL.contains(&kind) {
                all.losses.push(format!("{title} stops working, since Ballast has no such kind"));
            }
            if fate != Fate::CarriedOver {
                continue;
            }
            if !object.text("/metadata/deletionTimestamp").is_empty() {
                all.blockers.push(format!("{title} is being deleted; let Fleet finish that"));
            }
            all.blockers.extend(fault(object, now).map(|cause| format!("{title} cannot be read: {cause}")));
            if kind == "Bundle" && ["/spec/valuesHash", "/spec/contentsId"].iter().any(|it| !object.text(it).is_empty())
            {
                all.blockers.push(format!(
                    "{title} keeps its values or files outside itself; write them into it, or move it to a GitRepo"
                ));
            }
            if kind == "GitRepo" && fleet.deployed_commits(object).len() > 1 {
                all.losses.push(format!(
                    "{title} is deployed from several commits, so some of its charts would make new random values"
                ));
            }
            let mut unknown = Vec::new();
            for (_, ours) in definitions.iter().filter(|(_, ours)| ours["spec"]["names"]["kind"] == kind) {
                unknown_fields(
                    &ours["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
                    &written(object),
                    "",
                    &mut unknown,
                );
            }
            match some_of(unknown, ", ") {
                fields if fields.is_empty() => {}
                fields if kind == "Cluster" => {
                    all.notes.push(format!("{title} loses settings for Fleet's agent: {fields}"));
                }
                fields => all.losses.push(format!("{title} loses {fields}")),
            }
        }
        if !fleet.of_kind("ClusterRegistrationToken").is_empty() {
            all.notes.push("no cluster registers itself any more; `ballast cluster add` joins one".into());
        }
        all
    }
}

/// What its author wrote.
fn written(object: &Value) -> Value {
    let fields = object.as_object().into_iter().flatten();
    fields
        .filter(|(key, _)| !["apiVersion", "kind", "metadata", "status"].contains(&key.as_str()))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn fault(object: &Value, now: Time) -> Option<String> {
    fn read<K: DeserializeOwned>(object: &Value) -> Result<K, String> {
        let mut without_status = written(object);
        without_status["metadata"] = object["metadata"].clone();
        serde_json::from_value(without_status).map_err(|error| error.to_string())
    }
    match object.text("/kind") {
        "GitRepo" => read::<GitRepo>(object).err(),
        "HelmOp" => read::<HelmOp>(object).err(),
        "Bundle" => read::<Bundle>(object).err(),
        "Cluster" => read::<Cluster>(object).err(),
        "ClusterGroup" => read::<ClusterGroup>(object).err(),
        "Policy" => read::<Policy>(object).err(),
        "GitRepoRestriction" => read::<GitRepoRestriction>(object).err(),
        "BundleNamespaceMapping" => read::<BundleNamespaceMapping>(object).err(),
        _ => read::<Schedule>(object).map_or_else(Some, |schedule| Window::of(&schedule, now).fault()),
    }
}

/// Adds the paths of the fields that are set, and that the API server would drop under this schema.
fn unknown_fields(schema: &Value, value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        _ if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
        Value::Object(fields) => {
            for (key, inner) in fields {
                let path = format!("{path}.{key}");
                match schema["properties"].get(key).or(schema.get("additionalProperties")) {
                    Some(schema) => unknown_fields(schema, inner, &path, found),
                    None => found.extend(is_set(inner).then(|| path.trim_start_matches('.').into())),
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                unknown_fields(&schema["items"], item, &format!("{path}[{index}]"), found);
            }
        }
        _ => {}
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(is_set),
        Value::Array(items) => !items.is_empty(),
        scalar => !scalar.is_null() && *scalar != false && *scalar != 0 && *scalar != "",
    }
}
