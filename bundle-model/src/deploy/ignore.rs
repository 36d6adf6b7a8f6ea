//! `diff.comparePatches`: differences that are not drift.
//!
//! An operation that is applied to both sides makes them agree at its path, whichever operation it is.
//! So each rule comes down to paths, and a path that an object lacks does not spoil the others.

use glob::Pattern;
use regex::Regex;
use serde_json::Value;

use super::Inventory;
use crate::{
    api::ComparePatch,
    object::{ObjectId, group_of},
};

/// What is disregarded in one object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IgnoreRule {
    /// The object may differ in any way, or be missing.
    pub is_total: bool,
    pointers: Vec<String>,
}

impl IgnoreRule {
    /// Whether something in one of these top-level fields is disregarded.
    pub(super) fn covers_any(&self, fields: &[&str]) -> bool {
        self.is_total || self.pointers.iter().filter_map(|it| it.split('/').nth(1)).any(|field| fields.contains(&field))
    }
}

pub struct IgnoreRules(Vec<Rule>);

struct Rule {
    given: ComparePatch,
    ignored: IgnoreRule,
    /// Only a rule that ignores whole objects reads its name as a regular expression.
    name: Option<Regex>,
}

impl IgnoreRules {
    pub fn new(rules: &[ComparePatch]) -> Self {
        let rules = rules.iter().map(|given| {
            let (ignoring, operations): (Vec<_>, Vec<_>) =
                given.operations.iter().partition(|step| step.op == "ignore");
            let pointers = given.json_pointers.iter().chain(operations.into_iter().map(|step| &step.path));
            let ignored = IgnoreRule { is_total: !ignoring.is_empty(), pointers: pointers.cloned().collect() };
            let name = ignored.is_total.then(|| Regex::new(&given.name).ok()).flatten();
            Rule { given: given.clone(), ignored, name }
        });
        Self(rules.collect())
    }

    pub fn of(&self, id: &ObjectId) -> IgnoreRule {
        self.0.iter().filter(|rule| rule.matches(id)).fold(IgnoreRule::default(), |mut all, rule| {
            all.is_total |= rule.ignored.is_total;
            all.pointers.extend_from_slice(&rule.ignored.pointers);
            all
        })
    }

    /// What an apply leaves as it is. Fields that are not drift are not reset either, unless Git has changed the object.
    pub fn kept(&self, id: &ObjectId, is_repair: bool) -> IgnoreRule {
        if is_repair { self.of(id) } else { IgnoreRule::default() }
    }

    /// A note for each rule that cannot do what its author meant.
    pub fn notes(&self, inventory: &Inventory) -> Vec<String> {
        let faults = self.0.iter().enumerate().filter_map(|(index, rule)| {
            let is_used = inventory.entries.is_empty() || inventory.entries.keys().any(|id| rule.matches(id));
            let fault = match rule.ignored.pointers.iter().find(|pointer| !pointer.starts_with('/')) {
                Some(pointer) => format!("has the path {pointer:?}, which must start with /"),
                None if is_used => return None,
                None => "matches no object of the bundle".into(),
            };
            Some(format!("diff.comparePatches[{index}] {fault}"))
        });
        faults.collect()
    }
}

impl Rule {
    /// What a rule leaves empty matches anything, and a group matches in any version.
    fn matches(&self, id: &ObjectId) -> bool {
        let ComparePatch { api_version, kind, namespace, name, .. } = &self.given;
        let fits = |glob: &str, text: &str| glob == text || Pattern::new(glob).is_ok_and(|glob| glob.matches(text));
        (kind.is_empty() || fits(kind, &id.kind))
            && (matches!(api_version.as_str(), "" | "*") || fits(group_of(api_version), &id.group))
            && (namespace.is_empty() || id.namespace.is_empty() || *namespace == id.namespace)
            && (name.is_empty() || *name == id.name || self.name.as_ref().is_some_and(|name| name.is_match(&id.name)))
    }
}

impl IgnoreRule {
    pub fn has_paths(&self) -> bool {
        !self.pointers.is_empty()
    }

    /// Whether the field at a JSON pointer is disregarded.
    pub fn covers(&self, pointer: &str) -> bool {
        let is_within =
            |rule: &String| pointer.strip_prefix(rule).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        self.is_total || self.pointers.iter().filter(|rule| !rule.is_empty()).any(is_within)
    }

    /// Gives a manifest the live values at the disregarded paths, so that applying it leaves them alone.
    pub fn keep_live_values(&self, desired: &mut Value, live: &Value) {
        let pointers = self.pointers.iter().flat_map(|pointer| match pointer.as_str() {
            // The rest of it is the object's identity, or the server's own.
            "/metadata" => vec!["/metadata/labels", "/metadata/annotations"],
            pointer => vec![pointer],
        });
        for pointer in pointers.filter(|pointer| pointer.starts_with('/')) {
            match (desired.pointer_mut(pointer), live.pointer(pointer)) {
                (Some(ours), Some(theirs)) => ours.clone_from(theirs),
                (Some(_), None) => remove(desired, pointer),
                (None, _) => {}
            }
        }
    }

    /// An object without the disregarded paths.
    pub(super) fn strip(&self, object: &Value) -> Value {
        let mut rest = object.clone();
        self.pointers.iter().for_each(|pointer| remove(&mut rest, pointer));
        rest
    }
}

fn remove(object: &mut Value, pointer: &str) {
    let Some((parent, last)) = pointer.rsplit_once('/') else { return };
    match (object.pointer_mut(parent), last.parse::<usize>()) {
        (Some(Value::Object(map)), _) => drop(map.remove(&last.replace("~1", "/").replace("~0", "~"))),
        (Some(Value::Array(items)), Ok(index)) if index < items.len() => drop(items.remove(index)),
        _ => {}
    }
}
