//! Makes the ConfigMaps and Secrets of a bundle part of the revisions of its Rollouts.
//!
//! Pods know the first content of such an object by its own name. Any other content gets a copy, named after a hash of
//! it, and the pod template names the copy. So a change of content is a change of template, and the rollout planner
//! needs to know nothing of it. An old copy is pruned like anything else, once no revision uses it.
//!
//! All that is remembered is the salt of that hash, in an annotation on the object. It is made from the object's UID and
//! first content. So it tells which content is the first, and a copy's name tells nothing about a Secret.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::{Value, json};

use super::{IgnoreRules, fields, flux, pod_needs::needs_of};
use crate::{
    api::{Options, keys},
    digest::sha256_hex,
    manifest::Manifest,
    object::{Lookup, ObjectId, set},
    render::Rendered,
    rollout::lint::is_rollout,
};

/// Where a pod spec names what its containers read. Credentials for images and volume drivers are not among these.
const REFERENCES: [(&str, &str); 8] = [
    ("ConfigMap", "volumes/*/configMap/name"),
    ("ConfigMap", "volumes/*/projected/sources/*/configMap/name"),
    ("ConfigMap", "containers|initContainers/*/env/*/valueFrom/configMapKeyRef/name"),
    ("ConfigMap", "containers|initContainers/*/envFrom/*/configMapRef/name"),
    ("Secret", "volumes/*/secret/secretName"),
    ("Secret", "volumes/*/projected/sources/*/secret/name"),
    ("Secret", "containers|initContainers/*/env/*/valueFrom/secretKeyRef/name"),
    ("Secret", "containers|initContainers/*/envFrom/*/secretRef/name"),
];
const DATA: [&str; 2] = ["data", "binaryData"];
const HASH_LENGTH: usize = 10;
const MAX_PREFIX: usize = 253 - 1 - HASH_LENGTH;

/// The ConfigMaps and Secrets that go with a revision, each with the Rollouts that read it.
pub struct Configuration(BTreeMap<ObjectId, BTreeSet<ObjectId>>);

impl Configuration {
    pub fn of(rendered: &Rendered, options: &Options) -> Self {
        let ignore_rules = IgnoreRules::new(&options.diff.compare_patches);
        let named = options.canary.iter().map(|it| &it.exclude_from_revision);
        let named = named.chain(options.blue_green.iter().map(|it| &it.exclude_from_revision)).flatten().collect_vec();
        let is_included = |it: &Manifest| {
            let is_excluded = it.body.annotation(keys::EXCLUDE_FROM_REVISION).is_some_and(|it| it != "false")
                || named.contains(&&it.id.name);
            !is_excluded && has_content_from_git(it) && !ignore_rules.of(&it.id).covers_any(&DATA)
        };
        let mut readers = BTreeMap::<_, BTreeSet<_>>::new();
        for rollout in rendered.manifests.iter().filter(|it| is_rollout(&it.id) && !it.is_left_out) {
            for (id, _) in references(rollout).into_iter().filter(|(id, _)| rendered.get(id).is_some_and(is_included)) {
                readers.entry(id).or_default().insert(rollout.id.clone());
            }
        }
        Self(readers)
    }

    /// The objects that [`Self::apply`] must be shown, as far as they exist.
    pub fn objects(&self) -> BTreeSet<&ObjectId> {
        self.0.keys().chain(self.0.values().flatten()).collect()
    }

    /// Adds the copies to a render. `random` is the salt of an object that has no first content to keep.
    pub fn apply(&self, rendered: &mut Rendered, live: &BTreeMap<ObjectId, Value>, random: &str) {
        let mut copies = Vec::new();
        for (id, rollouts) in &self.0 {
            let Some(original) = rendered.get(id) else { continue };
            let (others, stored) = (other_users(rendered, id), live.get(id));
            let mark = stored.and_then(|it| it.annotation(keys::COPY_SALT));
            if mark.is_none() && stored.is_some_and(|it| has_foreign_keys(it, &original.body)) {
                rendered
                    .notes
                    .push(format!("{id} has keys that Git does not set, so a change to it is no new revision"));
                continue;
            }
            let salt = match (mark, stored) {
                (Some(salt), _) => salt.into(),
                (None, Some(stored)) if rollouts.iter().any(|it| live.contains_key(it)) => first_salt(stored, stored),
                // Its other users would have to wait for the first change to be promoted.
                _ if !others.is_empty() => sha256_hex(format!("{random}/{id}")),
                _ => continue,
            };
            if stored.is_some_and(|stored| first_salt(stored, &original.body) == salt) {
                continue;
            }
            let copy = copy_of(original, &salt);
            let is_changed = stored.is_some_and(|stored| content(stored) != content(&original.body));
            // Without the mark, stable pods read the object itself. With it, only other workloads do.
            let must_wait = is_changed && (mark.is_none() || others.is_empty());
            let has_served =
                |id: &&ObjectId| live.get(*id).is_some_and(|it| !it.items("/status/stableHistory").is_empty());
            let awaited = rollouts.iter().filter(|id| must_wait && has_served(id)).filter_map(|id| rendered.get(id));
            let awaited = awaited.map(|it| (it.id.clone(), it.wave)).collect_vec();
            for manifest in &mut rendered.manifests {
                if manifest.id == *id {
                    set(&mut manifest.body, &["metadata", "annotations", keys::COPY_SALT], salt.as_str());
                }
                if manifest.id == *id || others.contains(&manifest.id) {
                    manifest.after_promotion_of.extend(awaited.iter().map(|(id, _)| id.clone()));
                    manifest.wave = awaited.iter().fold(manifest.wave, |wave, (_, other)| wave.max(*other));
                } else if rollouts.contains(&manifest.id) {
                    rename_references(manifest, id, &copy.id.name);
                }
            }
            copies.push(copy);
        }
        rendered.manifests.extend(copies);
        rendered.manifests.sort_by(|one, other| one.id.cmp(&other.id));
    }
}

/// Whether what pods read is what Git says. A copy would lack what a controller or a person fills in.
fn has_content_from_git(manifest: &Manifest) -> bool {
    let body = &manifest.body;
    let has_data = DATA.iter().any(|field| body[field].as_object().is_some_and(|data| !data.is_empty()));
    let is_token = body.text("/type") == "kubernetes.io/service-account-token";
    has_data && !is_token && !manifest.is_left_out && !manifest.is_create_only() && !flux::is_unmanaged(body)
}

fn has_foreign_keys(live: &Value, desired: &Value) -> bool {
    let mut others = fields::managers(live).filter(|entry| entry.text("/manager") != keys::FIELD_MANAGER);
    others.any(|entry| {
        DATA.iter().any(|field| {
            fields::named(&entry["fieldsV1"][format!("f:{field}")]).any(|(key, _)| desired[field].get(key).is_none())
        })
    })
}

/// The workloads that use an object and are no Rollouts. One that only lends a Rollout its template is left out.
fn other_users(rendered: &Rendered, id: &ObjectId) -> BTreeSet<ObjectId> {
    let (rollouts, others): (Vec<_>, Vec<_>) = rendered.manifests.iter().partition(|it| is_rollout(&it.id));
    let is_lent = |workload: &ObjectId| {
        let mut references = rollouts.iter().map(|it| &it.body["spec"]["workloadRef"]);
        references.any(|it| it["kind"] == workload.kind && it["name"] == workload.name)
    };
    let uses_it = |it: &&Manifest| it.id.namespace == id.namespace && needs_of(&id.namespace, &it.body).contains(id);
    others.into_iter().filter(uses_it).map(|it| it.id.clone()).filter(|id| !is_lent(id)).collect()
}

/// The salt that a live object has if its first content is that of `object`.
fn first_salt(live: &Value, object: &Value) -> String {
    sha256_hex(format!("{}/{}", live.text("/metadata/uid"), content(object)))
}

/// The keys and values, as the API server would store them.
fn content(object: &Value) -> Value {
    let stored = |field: &str| -> Value {
        let is_base64 = field == "binaryData" || object["kind"] == "Secret";
        let text =
            |value: &Value| if is_base64 { value.text("").replace(['\r', '\n'], "") } else { value.text("").into() };
        object[field].as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), text(value))).collect()
    };
    json!(DATA.map(stored))
}

/// It has none of the original's labels and annotations, since other programs find objects by those.
fn copy_of(original: &Manifest, salt: &str) -> Manifest {
    let hash = sha256_hex(format!("{salt}/{}/{}", original.id, content(&original.body)));
    let prefix = format!("{:.MAX_PREFIX$}", original.id.name);
    let name = format!("{}-{hash:.HASH_LENGTH$}", prefix.trim_end_matches(['.', '-']));
    let (mut copy, own) = (original.clone(), &original.body["metadata"]);
    copy.body["metadata"] = json!({
        "name": name,
        "namespace": original.id.namespace,
        "labels": {keys::OWNER: own["labels"][keys::OWNER], keys::SET_HASH: own["labels"][keys::SET_HASH]},
        "annotations": {keys::COPY_OF: original.id.name, keys::SET_ID: own["annotations"][keys::SET_ID]},
    });
    // Some types ask for annotations, and pods see no difference.
    copy.body.remove("", "type");
    copy.id.name = name;
    copy
}

fn rename_references(rollout: &mut Manifest, id: &ObjectId, name: &str) {
    for (_, pointer) in references(rollout).into_iter().filter(|(other, _)| other == id) {
        if let Some(reference) = rollout.body.pointer_mut(&pointer) {
            *reference = name.into();
        }
    }
}

/// Each of the [`REFERENCES`] that a Rollout has: the object, and a pointer to its name.
fn references(Manifest { id, body, .. }: &Manifest) -> Vec<(ObjectId, String)> {
    let below = |pointer: String, step: &str| match step {
        "*" => (0..body.items(&pointer).len()).map(|index| format!("{pointer}/{index}")).collect_vec(),
        keys => keys.split('|').map(|key| format!("{pointer}/{key}")).collect(),
    };
    let of_path = |(kind, path): (&'static str, &str)| {
        let pointers = path.split('/').fold(vec!["/spec/template/spec".to_owned()], |pointers, step| {
            pointers.into_iter().flat_map(|pointer| below(pointer, step)).collect()
        });
        pointers.into_iter().map(move |pointer| (ObjectId::new("", kind, &id.namespace, body.text(&pointer)), pointer))
    };
    REFERENCES.into_iter().flat_map(of_path).collect()
}
