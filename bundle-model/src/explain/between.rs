//! What differs between the renders of two commits, with no cluster to ask.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::Value;

use super::{
    Comparison, FieldChange,
    field::Field,
    preview::{Action, Step},
};
use crate::{
    api::Options,
    deploy::{IgnoreRule, is_protected},
    manifest::Manifest,
    mask::Mask,
    object::ObjectId,
    render::{HookEvent, Rendered},
    sops::has_stand_in,
};

/// One bundle at one commit.
pub struct Version {
    /// See [`crate::targeting::deployment_id`].
    pub id: String,
    pub options: Options,
    pub rendered: Rendered,
}

/// By the name of each bundle.
pub type Versions = BTreeMap<String, Version>;

/// The steps from `base` to `head` for one bundle. An object that only moves to another bundle is not pruned.
pub fn steps(bundle: &str, base: &Versions, head: &Versions) -> Vec<Step> {
    let (old, new) = (base.get(bundle), head.get(bundle));
    let find = |versions: &'_ Versions, id: &ObjectId| versions.values().any(|it| it.rendered.get(id).is_some());
    let mut steps = Vec::new();
    if let Some(Version { rendered, .. }) = new {
        for manifest in &rendered.manifests {
            let earlier = old
                .into_iter()
                .chain(base.values())
                .find_map(|it| Some((&it.rendered, it.rendered.get(&manifest.id)?)));
            let renders = || earlier.map(|(rendered, _)| rendered).into_iter().chain([rendered]);
            let generated = renders().fold(rendered.generated_keys.clone(), |all, it| all.union(&it.generated_keys));
            let mask = Mask::of(&manifest.id, renders().any(|it| it.is_sensitive == Some(true)), &generated);
            steps.extend(match earlier {
                None => Some(Step::create(manifest, mask)),
                Some(_) if has_stand_in(&manifest.body) => Some(
                    Step::on(Action::Change, manifest).because("it may change; its encrypted values are not compared"),
                ),
                Some((_, earlier)) => Step::change(manifest, changes(&earlier.body, &manifest.body, mask)),
            });
        }
    }
    if let Some(old) = old {
        let options = new.map_or(&old.options, |it| &it.options);
        let dropped = old.rendered.manifests.iter().filter(|it| !find(head, &it.id));
        steps.extend(dropped.map(|it| removal(it, options, new.is_none())));
    }
    let (events, version) = match (old, new) {
        (None, _) => ([HookEvent::PreInstall, HookEvent::PostInstall], new),
        (_, None) => ([HookEvent::PreDelete, HookEvent::PostDelete], old),
        _ => ([HookEvent::PreUpgrade, HookEvent::PostUpgrade], new),
    };
    for (event, version) in events.into_iter().cartesian_product(version) {
        let hooks = version.rendered.hooks_for(event).into_iter();
        steps.extend(hooks.map(|hook| Step::on(Action::RunHook, &hook.manifest).because(format!("a {event} hook"))));
    }
    steps
}

fn removal(manifest: &Manifest, options: &Options, is_bundle_removed: bool) -> Step {
    let (id, step) = (&manifest.id, |action| Step::on(action, manifest));
    if is_protected(&manifest.body)
        || is_bundle_removed && options.keep_resources
        || id.is_crd() && !options.delete_crd_resources
    {
        step(Action::Keep)
    } else if id.is_storage() && !options.delete_data {
        step(Action::Retain).because("it is data; `ballast prune` or deleteData deletes it")
    } else if id.is_namespace() && !options.delete_data {
        step(Action::Prune).because("it stays if it holds data, which only the cluster can tell")
    } else {
        step(Action::Prune)
    }
}

fn changes(old: &Value, new: &Value, mask: Mask<'_>) -> Vec<FieldChange> {
    let comparison =
        Comparison { live: old, desired: new, prediction: None, ignore_rule: &IgnoreRule::default(), mask };
    let mut found = Vec::new();
    compare(&comparison, &Field::root(old, &[], mask), [old, new], &mut found);
    found
}

fn compare(comparison: &Comparison<'_>, field: &Field<'_>, [old, new]: [&Value; 2], found: &mut Vec<FieldChange>) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                compare(comparison, &field.key(key), [&old[key], &new[key]], found);
            }
        }
        (Value::Array(before), Value::Array(after)) => match paired_names(before, after) {
            Some(names) => {
                for (index, name) in names.into_iter().enumerate() {
                    let items =
                        [before, after].map(|items| items.iter().find(|it| it["name"] == name).unwrap_or(&Value::Null));
                    compare(comparison, &field.named(index, name), items, found);
                }
            }
            None if before.len() == after.len() => {
                for (index, items) in before.iter().zip(after).enumerate() {
                    compare(comparison, &field.item(index, items.0), items.into(), found);
                }
            }
            None => found.push(comparison.change(field, old, new)),
        },
        _ => found.push(comparison.change(field, old, new)),
    }
}

/// The names in two lists, if each item has one of its own and those in both are in the same order.
fn paired_names<'a>(before: &'a [Value], after: &'a [Value]) -> Option<Vec<&'a str>> {
    let names = |items: &'a [Value]| {
        items.iter().map(|it| it["name"].as_str()).collect::<Option<Vec<_>>>().filter(|it| it.iter().all_unique())
    };
    let (before, after) = (names(before)?, names(after)?);
    let is_in_order = before.iter().filter(|it| after.contains(it)).eq(after.iter().filter(|it| before.contains(it)));
    is_in_order.then(|| after.into_iter().chain(before).unique().collect())
}
