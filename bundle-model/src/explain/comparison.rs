//! How a live object differs from what applying Git would make of it, field by field.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::field::{Author, Field};
use crate::{
    api::{ComparePatch, ResourceRef},
    deploy::{IgnoreRule, Rejection, fields},
    mask::Mask,
    object::Lookup,
};

/// A value is null on the side that lacks the field.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldChange {
    pub path: String,
    pub git: Value,
    pub live: Value,
    /// Kubernetes does not record who removed a field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_by: Option<Author>,
    /// What a rule must name to disregard it.
    pub pointer: String,
}

/// A field that only others set. It is not drift.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Addition {
    pub path: String,
    pub live: Value,
    pub added_by: Option<Author>,
}

pub struct Comparison<'a> {
    pub live: &'a Value,
    /// What was applied in the dry run.
    pub desired: &'a Value,
    /// The server's answer to that. If it refused, the fields are compared as they are written.
    pub prediction: Option<&'a Value>,
    pub ignore_rule: &'a IgnoreRule,
    pub mask: Mask<'a>,
}

/// One field in the three versions of an object.
#[derive(Clone, Copy)]
struct Sides<'a> {
    live: &'a Value,
    predicted: &'a Value,
    desired: &'a Value,
}

impl Comparison<'_> {
    /// The fields that an apply would change, in the order of their paths.
    pub fn changes(&self) -> Vec<FieldChange> {
        let (guess, mut found) = (self.prediction.is_none().then(|| overlaid(self.live, self.desired)), Vec::new());
        let owners: Vec<&Value> = self.prediction.into_iter().flat_map(|prediction| [prediction, self.live]).collect();
        if let Some(predicted) = self.prediction.or(guess.as_ref()) {
            let sides = Sides { live: self.live, predicted, desired: self.desired };
            self.compare(&Field::root(self.live, &owners, self.mask), sides, &mut found);
        }
        found
    }

    fn compare(&self, field: &Field<'_>, sides: Sides<'_>, found: &mut Vec<FieldChange>) {
        let Sides { live, predicted, desired } = sides;
        if live == predicted || field.ours.is_empty() || self.ignore_rule.covers(&field.pointer) {
            return;
        }
        let keys: BTreeSet<&String> =
            [live, predicted].into_iter().filter_map(Value::as_object).flat_map(serde_json::Map::keys).collect();
        match (live, predicted) {
            (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) if !keys.is_empty() => {
                for key in keys {
                    let inner = Sides { live: &live[key], predicted: &predicted[key], desired: &desired[key] };
                    self.compare(&field.key(key), inner, found);
                }
            }
            (Value::Array(have), Value::Array(want))
                if self.prediction.is_some() && have.iter().chain(want).any(|it| field.selector_of(it).is_some()) =>
            {
                self.compare_keyed(field, sides, found);
            }
            (Value::Array(have), Value::Array(want)) if have.len() == want.len() => {
                for (index, (live, predicted)) in have.iter().zip(want).enumerate() {
                    self.compare(&field.item(index, live), Sides { live, predicted, desired: &desired[index] }, found);
                }
            }
            _ => found.push(self.change(field, live, predicted)),
        }
    }

    /// Items are paired by their keys, so that one changed among twenty is one change.
    fn compare_keyed(&self, list: &Field<'_>, sides: Sides<'_>, found: &mut Vec<FieldChange>) {
        let (have, want, before) = (sides.live.items(""), sides.predicted.items(""), found.len());
        let position = |items: &[Value], (selector, repeat): &(Value, usize)| {
            items.iter().positions(|it| fields::selects(selector, it)).nth(*repeat)
        };
        // A key may be repeated, so each goes with the number of earlier items that have it.
        let numbered = |items: &[Value]| {
            let all = items.iter().filter_map(|item| list.selector_of(item)).collect_vec();
            let number =
                |(at, it): (usize, &Value)| (it.clone(), all[..at].iter().filter(|earlier| *earlier == it).count());
            all.iter().enumerate().map(number).collect_vec()
        };
        for selector in
            numbered(want).into_iter().chain(numbered(have)).unique_by(|(it, repeat)| (it.to_string(), *repeat))
        {
            let (at, to) = (position(have, &selector), position(want, &selector));
            let [live, predicted] =
                [(have, at), (want, to)].map(|(items, at)| at.map_or(&Value::Null, |at| &items[at]));
            let mut field = list.item(at.unwrap_or(have.len()), if at.is_some() { live } else { predicted });
            let in_git = position(sides.desired.items(""), &selector);
            if at != to || at != in_git {
                field = field.ignored_as_whole(list);
            }
            if at.is_some() && to.is_some() {
                let desired = in_git.map_or(&Value::Null, |at| &sides.desired[at]);
                self.compare(&field, Sides { live, predicted, desired }, found);
            } else if !field.ours.is_empty() && !self.ignore_rule.covers(&field.pointer) {
                found.push(self.change(&field, live, predicted));
            }
        }
        let order = |items: &[Value]| items.iter().filter_map(|item| list.selector_of(item)).collect::<Value>();
        if found.len() == before && have.len() == want.len() && order(have) != order(want) {
            let change = self.change(list, &order(have), &order(want));
            found.push(FieldChange { path: format!("{} (order)", change.path), ..change });
        }
    }

    pub(super) fn change(&self, field: &Field<'_>, live: &Value, git: &Value) -> FieldChange {
        FieldChange {
            path: field.path.clone(),
            git: self.mask.value(&field.pointer, git),
            live: self.mask.value(&field.pointer, live),
            changed_by: field.author().filter(|_| !live.is_null()),
            pointer: field.rule_pointer.as_ref().unwrap_or(&field.pointer).clone(),
        }
    }

    pub fn additions(&self) -> Vec<Addition> {
        let mut found = Vec::new();
        let root = Field::root(self.live, &[self.prediction.unwrap_or(self.live)], self.mask);
        self.find_additions(&root, self.live, &mut found);
        let changes = self.changes();
        let overlap = |one: &str, other: &str| one.starts_with(other) || other.starts_with(one);
        found.retain(|addition| !changes.iter().any(|change| overlap(&change.path, &addition.path)));
        found
    }

    fn find_additions(&self, field: &Field<'_>, live: &Value, found: &mut Vec<Addition>) {
        let is_split = field.others.iter().any(|(_, set)| !fields::is_leaf(set));
        // Where we own an empty map, others own the keys that they have put in it.
        let within = |inner: Field<'_>, live, found: &mut _| {
            let ours = if field.ours.iter().all(|set| fields::is_leaf(set)) { Vec::new() } else { inner.ours.clone() };
            self.find_additions(&Field { ours, ..inner }, live, found);
        };
        match live {
            _ if field.others.is_empty() || field.pointer == "/status" => {}
            Value::Object(map) if is_split && !(field.ours.is_empty() && field.path.ends_with(']')) => {
                map.iter().for_each(|(key, inner)| within(field.key(key), inner, found));
            }
            Value::Array(items) if is_split => {
                items.iter().enumerate().for_each(|(index, item)| within(field.item(index, item), item, found));
            }
            _ if field.ours.is_empty() => found.push(Addition {
                path: field.path.clone(),
                live: self.mask.value(&field.pointer, live),
                added_by: field.author(),
            }),
            _ => {}
        }
    }
}

/// The live object with Git's values. What Git leaves out is taken for a default.
fn overlaid(live: &Value, desired: &Value) -> Value {
    match (live, desired) {
        (Value::Object(have), Value::Object(want)) => {
            let mut merged = have.clone();
            merged.extend(want.iter().map(|(key, value)| (key.clone(), overlaid(&live[key], value))));
            merged.into()
        }
        (Value::Array(have), Value::Array(want)) if have.len() == want.len() => {
            have.iter().zip(want).map(|(live, desired)| overlaid(live, desired)).collect()
        }
        _ => desired.clone(),
    }
}

/// The entry of `diff.comparePatches` that disregards these changes.
pub fn ignore_rule(object: &ResourceRef, changes: &[FieldChange]) -> Option<ComparePatch> {
    let ResourceRef { api_version, kind, namespace, name } = object.clone();
    let json_pointers: Vec<String> = changes.iter().map(|change| change.pointer.clone()).unique().collect();
    let rule = ComparePatch { api_version, kind, namespace, name, json_pointers, operations: Vec::new() };
    (!changes.is_empty()).then_some(rule)
}

/// The API server's answer to a dry-run apply.
pub enum DryRun {
    Predicted(Value),
    /// The cause has no secret in it.
    Refused {
        cause: String,
        rejection: Option<Rejection>,
    },
    /// The kind or the namespace is yet to be created, or this user may not write, which a dry run needs too.
    Unknown,
}

impl DryRun {
    pub fn prediction(&self) -> Option<&Value> {
        if let Self::Predicted(prediction) = self { Some(prediction) } else { None }
    }

    pub fn rejection(&self) -> Option<&Rejection> {
        if let Self::Refused { rejection, .. } = self { rejection.as_ref() } else { None }
    }
}
