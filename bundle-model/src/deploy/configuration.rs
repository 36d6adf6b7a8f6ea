//! Makes the ConfigMaps and Secrets of a bundle part of the revisions of its Rollouts.
//!
//! Pods know the first content of such an object by its own name. Any other content gets a copy, named after a hash of
//! it, and the pod template names the copy. So a change of content is a change of template, and the rollout planner
//! needs to know nothing of it. The first change of the object itself waits for the promotion, since stable pods read
//! it, and so does the pruning of an old copy. See [`super::superseded`].
//!
//! All that is remembered is the salt of that hash, on the object and in the inventory. It is made from the object's UID and
//! first content. So it tells which content is the first, and a copy's name tells nothing about a Secret.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    Entry, IgnoreRules, Inventory, fields, flux,
    pod_reads::{read_by, rename_references},
    scale_target::referenced_workload,
};
use crate::{
    api::{Options, keys},
    digest::sha256_hex,
    manifest::Manifest,
    object::{Lookup, ObjectId, set},
    render::Rendered,
    rollout::lint::is_rollout,
};

const DATA: [&str; 2] = ["data", "binaryData"];
const HASH_LENGTH: usize = 10;
const MAX_PREFIX: usize = 253 - 1 - HASH_LENGTH;

type LiveObjects = BTreeMap<ObjectId, Value>;

/// The ConfigMaps and Secrets that go with a revision, each with its users.
pub struct Configuration(BTreeMap<ObjectId, Users>);

struct Users {
    rollouts: BTreeSet<ObjectId>,
    /// The bundle's other workloads that read it.
    others: BTreeSet<ObjectId>,
}

impl Configuration {
    pub fn of(rendered: &Rendered, options: &Options) -> Self {
        let ignore_rules = IgnoreRules::new(&options.diff.compare_patches);
        let is_included = |it: &Manifest| {
            let is_excluded = flux::says(&it.body, keys::EXCLUDE_FROM_REVISION, "true")
                || options.excluded_from_revision().contains(&it.id.name);
            !is_excluded && has_content_from_git(it) && !ignore_rules.of(&it.id).covers_any(&DATA)
        };
        let (rollouts, others): (Vec<_>, Vec<_>) =
            rendered.manifests.iter().filter(|it| !it.is_left_out).partition(|it| is_rollout(&it.id));
        let mut all = BTreeMap::new();
        for rollout in &rollouts {
            for id in read_by(&rollout.body).into_iter().filter(|id| rendered.get(id).is_some_and(is_included)) {
                let none = || Users { rollouts: BTreeSet::new(), others: BTreeSet::new() };
                all.entry(id).or_insert_with(none).rollouts.insert(rollout.id.clone());
            }
        }
        // One that only lends a Rollout its template has no pods to speak of.
        let is_lent = |id: &ObjectId| rollouts.iter().any(|it| referenced_workload(&it.body).as_ref() == Some(id));
        for workload in others.into_iter().filter(|it| !rollouts.is_empty() && !is_lent(&it.id)) {
            for id in read_by(&workload.body) {
                all.entry(id).and_modify(|users| _ = users.others.insert(workload.id.clone()));
            }
        }
        Self(all)
    }

    /// The objects that [`Self::apply`] must be shown, as far as they exist.
    pub fn objects(&self) -> BTreeSet<&ObjectId> {
        self.0.iter().flat_map(|(id, users)| users.rollouts.iter().chain(&users.others).chain([id])).collect()
    }

    /// Adds the copies to a render.
    pub fn apply(&self, rendered: &mut Rendered, inventory: &Inventory, live: &LiveObjects) {
        let is_changed =
            |it: &&Manifest| inventory.entries.get(&it.id).is_none_or(|entry| entry.desired != it.digest());
        let others = self.0.values().flat_map(|users| &users.others).filter_map(|id| rendered.get(id));
        let changed: BTreeSet<ObjectId> = others.filter(is_changed).map(|it| it.id.clone()).collect();
        let mut copies = Vec::new();
        for (id, users) in &self.0 {
            let Some(original) = rendered.get(id) else { continue };
            let salt = match users.salt(original, inventory.entries.get(id), live) {
                Ok(salt) => salt,
                Err(NoCopy::FirstContent) => continue,
                Err(NoCopy::ForeignKeys) => {
                    let note = format!("{id} has keys that Git does not set, so a change to it is no new revision");
                    rendered.notes.extend(has_data(&original.body).then_some(note));
                    continue;
                }
            };
            let (copy, awaited) = (copy_of(original, &salt), users.reading_in_place(id, inventory, live));
            // While the object waits, a new version of another workload gets the new content from the copy. It then stays
            // on that copy, so that the next push does not restart it.
            let takes_copy = |user: &ObjectId| {
                let has_it = || live.get(user).is_some_and(|it| read_by(it).contains(&copy.id));
                users.rollouts.contains(user)
                    || users.others.contains(user) && (!awaited.is_empty() && changed.contains(user) || has_it())
            };
            let hooks = rendered.hooks.iter_mut().filter(|hook| !awaited.is_empty() && hook.runs_only_after_writes());
            let workloads = rendered.manifests.iter_mut().filter(|it| takes_copy(&it.id));
            for user in workloads.chain(hooks.map(|hook| &mut hook.manifest)) {
                rename_references(&mut user.body, id, &copy.id.name);
            }
            for original in rendered.manifests.iter_mut().filter(|it| it.id == *id) {
                set(&mut original.body, &["metadata", "annotations", keys::COPY_SALT], salt.as_str());
                original.after_promotion_of.clone_from(&awaited);
            }
            copies.push(copy);
        }
        rendered.manifests.extend(copies);
        rendered.manifests.sort_by(|one, other| one.id.cmp(&other.id));
    }
}

/// Why pods read an object under its own name.
enum NoCopy {
    FirstContent,
    /// A copy would lack what another writer has added.
    ForeignKeys,
}

impl Users {
    /// The inventory's `entry` keeps an edit of the live object from passing for a change in Git.
    fn salt(&self, original: &Manifest, entry: Option<&Entry>, live: &LiveObjects) -> Result<String, NoCopy> {
        let (body, stored) = (&original.body, live.get(&original.id));
        let known =
            stored.and_then(|it| it.annotation(keys::COPY_SALT)).or(entry.and_then(|it| it.copy_salt.as_deref()));
        let is_unchanged = entry.is_some_and(|it| it.is_applied() && it.desired == original.digest());
        let has_rollout = self.rollouts.iter().any(|it| live.contains_key(it));
        let salt = match (stored, known) {
            (_, None) if is_unchanged || !has_rollout => return Err(NoCopy::FirstContent),
            (Some(stored), _) if has_foreign_keys(stored, body) => return Err(NoCopy::ForeignKeys),
            (_, Some(salt)) => salt.into(),
            (Some(stored), None) => first_salt(stored, stored),
            (None, None) => return Err(NoCopy::FirstContent),
        };
        if stored.is_some_and(|stored| first_salt(stored, body) == salt) { Err(NoCopy::FirstContent) } else { Ok(salt) }
    }

    /// The Rollouts whose stable pods may read an object under its own name. None does once it has a salt.
    fn reading_in_place(&self, id: &ObjectId, inventory: &Inventory, live: &LiveObjects) -> BTreeSet<ObjectId> {
        let is_in_place = live.get(id).is_some_and(|it| it.annotation(keys::COPY_SALT).is_none())
            || inventory.entries.get(id).is_some_and(|entry| entry.superseded.is_some());
        let has_served = |id: &&ObjectId| live.get(*id).is_some_and(|it| !it.items("/status/stableHistory").is_empty());
        self.rollouts.iter().filter(|id| is_in_place && has_served(id)).cloned().collect()
    }
}

/// Whether what pods read is what Git says, and not what a controller, a person or the hub fills in.
fn has_content_from_git(manifest: &Manifest) -> bool {
    let is_token = manifest.body.text("/type") == "kubernetes.io/service-account-token";
    let is_kept = manifest.is_left_out || manifest.is_create_only() || flux::is_unmanaged(&manifest.body);
    !is_token && !is_kept && manifest.origin != Manifest::COPIED
}

fn has_data(object: &Value) -> bool {
    DATA.iter().any(|field| object[field].as_object().is_some_and(|data| !data.is_empty()))
}

fn has_foreign_keys(live: &Value, desired: &Value) -> bool {
    let mut others = fields::managers(live).filter(|entry| entry.text("/manager") != keys::FIELD_MANAGER);
    others.any(|entry| {
        DATA.iter().any(|field| {
            fields::named(&entry["fieldsV1"][format!("f:{field}")]).any(|(key, _)| desired[field].get(key).is_none())
        })
    })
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
