//! How a live object differs from Git, as a merge patch that is safe to show.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{IgnoreRule, fields};
use crate::{
    api::is_zero,
    mask::Mask,
    object::{Lookup, set},
    text::json_len,
};

/// The longest patch in a status.
pub const MAX_PATCH: usize = 4096;

/// Secret values are masked and long ones cut on the way in, so a `Drift` is always small and harmless.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    /// From the cluster to Git.
    patch: Map<String, Value>,
    /// Why the server would not even try to apply the Git version.
    #[serde(skip)]
    pub refusal: Option<String>,
}

impl Drift {
    /// From the server's prediction of what applying Git would give. Only fields that we would own count.
    pub fn predicted(mask: Mask<'_>, live: &Value, prediction: &Value, ignore_rule: &IgnoreRule) -> Self {
        let fields = fields::compared(prediction);
        let (live, prediction) = (ignore_rule.strip(live), ignore_rule.strip(prediction));
        let patch = if fields::is_leaf(&fields) { None } else { owned_patch(&live, &prediction, &fields) };
        Self { patch: presentable(mask, patch), refusal: None }
    }

    /// When the server refuses to predict, the object is modified for certain; the patch is our best guess.
    pub fn refused(mask: Mask<'_>, live: &Value, desired: &Value, refusal: String) -> Self {
        let mut desired = desired.clone();
        desired.remove("/spec", "replicas");
        Self { patch: presentable(mask, guessed_patch(live, &desired)), refusal: Some(refusal) }
    }

    /// Adds the replica count, which no prediction covers.
    pub fn with_replicas(mut self, wanted: Option<i64>) -> Self {
        if let Some(count) = wanted {
            set(self.patch.entry("spec").or_insert(Value::Null), &["replicas"], count);
        }
        self
    }

    pub fn is_clean(&self) -> bool {
        self.patch.is_empty() && self.refusal.is_none()
    }

    /// The patch as compact JSON of at most [`MAX_PATCH`] bytes.
    pub fn patch(&self) -> String {
        Value::Object(shrink(self.patch.clone())).to_string()
    }
}

fn owned_patch(live: &Value, wanted: &Value, fields: &Value) -> Option<Value> {
    if !(live.is_object() && wanted.is_object()) {
        return (fields::project(live, fields) != fields::project(wanted, fields)).then(|| wanted.clone());
    }
    if fields::is_leaf(fields) {
        return merge_patch(live, wanted);
    }
    changed(fields::named(fields).map(|(key, inner)| (key, owned_patch(&live[key], &wanted[key], inner))))
}

/// RFC 7386.
fn merge_patch(from: &Value, to: &Value) -> Option<Value> {
    match (from.as_object(), to.as_object()) {
        (Some(old), Some(new)) => {
            changed(old.keys().chain(new.keys()).map(|key| (key.as_str(), merge_patch(&from[key], &to[key]))))
        }
        _ => (from != to).then(|| to.clone()),
    }
}

fn guessed_patch(live: &Value, desired: &Value) -> Option<Value> {
    let agrees = match (live, desired) {
        (Value::Object(_), Value::Object(map)) => {
            return changed(map.iter().map(|(key, value)| (key.as_str(), guessed_patch(&live[key], value))));
        }
        (Value::Array(have), Value::Array(want)) => {
            have.len() == want.len() && have.iter().zip(want).all(|(have, want)| guessed_patch(have, want).is_none())
        }
        (Value::Null, Value::Array(items)) => items.is_empty(),
        (Value::Null, Value::Object(map)) => map.is_empty(),
        (Value::Null, _) => *desired == false || *desired == 0 || *desired == "" || is_zero(desired),
        _ => live == desired,
    };
    (!agrees).then(|| desired.clone())
}

fn changed<'a>(entries: impl Iterator<Item = (&'a str, Option<Value>)>) -> Option<Value> {
    let map: Map<_, _> = entries.filter_map(|(key, change)| Some((key.to_owned(), change?))).collect();
    (!map.is_empty()).then_some(map.into())
}

fn presentable(mask: Mask<'_>, patch: Option<Value>) -> Map<String, Value> {
    match patch.map(|patch| mask.value("", &patch)) {
        Some(Value::Object(patch)) => shrink(patch),
        _ => Map::new(),
    }
}

/// Cuts long strings, then the deepest levels, until the patch fits. It stays valid JSON.
fn shrink(patch: Map<String, Value>) -> Map<String, Value> {
    if json_len(&patch) <= MAX_PATCH {
        return patch;
    }
    let at_depth = |depth| patch.iter().map(|(key, value)| (key.clone(), abridge(value, depth))).collect::<Map<_, _>>();
    let fitting = (0..12).rev().map(at_depth).find(|short| json_len(short) <= MAX_PATCH);
    fitting.unwrap_or_else(|| Map::from_iter([("...".into(), format!("({} fields)", patch.len()).into())]))
}

fn abridge(value: &Value, depth: usize) -> Value {
    const KEPT: usize = 64;
    match (value, depth.checked_sub(1)) {
        (Value::String(text), _) if text.len() > 2 * KEPT => {
            format!("{}... ({} bytes)", &text[..text.floor_char_boundary(KEPT)], text.len()).into()
        }
        (Value::Object(map), None) => format!("... ({} fields)", map.len()).into(),
        (Value::Array(items), None) => format!("... ({} items)", items.len()).into(),
        (Value::Object(map), Some(below)) => map.iter().map(|(key, item)| (key, abridge(item, below))).collect(),
        (Value::Array(items), Some(below)) => items.iter().map(|item| abridge(item, below)).collect(),
        _ => value.clone(),
    }
}
