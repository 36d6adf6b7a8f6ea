//! A field of a live object: its path, its JSON pointer, and the managers that own it by `managedFields`.

use serde::Serialize;
use serde_json::Value;

use crate::{
    api::{is_zero, keys::FIELD_MANAGER},
    deploy::fields,
    mask::Mask,
    object::Lookup,
};

/// The field set that owns all below it.
static WHOLE: Value = Value::Null;

/// A field manager, and when it last wrote any of its fields. Kubernetes keeps no time for each field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Author {
    pub manager: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub time: String,
}

#[derive(Clone)]
pub(super) struct Field<'a> {
    /// For people: `spec.containers[name=web].image`.
    pub path: String,
    /// Into the live object.
    pub pointer: String,
    /// Set if an ignore rule must name an enclosing field: a list in which an index does not name the same item in
    /// Git and in the cluster, or a map whose key is masked.
    pub rule_pointer: Option<String>,
    /// Our field sets here.
    pub ours: Vec<&'a Value>,
    /// The other managers' entries, each with its field set here.
    pub others: Vec<(&'a Value, &'a Value)>,
    pub mask: Mask<'a>,
}

impl<'a> Field<'a> {
    /// `ours` are the versions of the object whose fields count as ours. With none, all do.
    pub fn root(live: &'a Value, ours: &[&'a Value], mask: Mask<'a>) -> Self {
        let is_other = |entry: &&Value| {
            !entry.text("/manager").starts_with(FIELD_MANAGER) && entry.text("/subresource") != "status"
        };
        let others = live.items("/metadata/managedFields").iter().filter(is_other);
        Self {
            path: String::new(),
            pointer: String::new(),
            rule_pointer: None,
            ours: if ours.is_empty() { vec![&WHOLE] } else { ours.iter().filter_map(|it| fields::ours(it)).collect() },
            others: others.map(|entry| (entry, &entry["fieldsV1"])).collect(),
            mask,
        }
    }

    pub fn key(&self, key: &str) -> Self {
        let shown = self.mask.key(key);
        let is_plain = !shown.is_empty() && shown.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let segment = match (is_plain, self.path.is_empty()) {
            (true, true) => shown.into(),
            (true, false) => format!(".{shown}"),
            (false, _) => format!("[{}]", Value::from(shown)),
        };
        let field = self.below(&segment, &key.replace('~', "~0").replace('/', "~1"), |set| set.get(format!("f:{key}")));
        if shown == key { field } else { field.ignored_as_whole(self) }
    }

    /// The item at `index` of the live list, or that is missing from it.
    pub fn item(&self, index: usize, item: &Value) -> Self {
        let selector = self.selector_of(item);
        let label = match &selector {
            Some(Value::Object(keys)) => {
                let plain =
                    |value: &Value| value.as_str().map_or_else(|| value.to_string(), |it| self.mask.key(it).into());
                keys.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect::<Vec<_>>().join(",")
            }
            _ => index.to_string(),
        };
        let inner = |set| fields::items(set).find(|(selector, _)| fields::selects(selector, item)).map(|(_, it)| it);
        self.below(&format!("[{label}]"), &index.to_string(), inner)
    }

    /// The item of this list that has a name, in an object with no `managedFields`.
    pub fn named(&self, index: usize, name: &str) -> Self {
        self.below(&format!("[name={}]", self.mask.key(name)), &index.to_string(), |_| None)
    }

    /// What identifies an item of this list, unless the list is owned as a whole.
    pub fn selector_of(&self, item: &Value) -> Option<Value> {
        let sets = self.ours.iter().chain(self.others.iter().map(|(_, set)| set));
        sets.flat_map(|set| fields::items(set)).map(|(selector, _)| selector).find(|it| fields::selects(it, item))
    }

    pub fn ignored_as_whole(self, list: &Self) -> Self {
        Self { rule_pointer: list.rule_pointer.clone().or_else(|| Some(list.pointer.clone())), ..self }
    }

    fn below(&self, segment: &str, token: &str, inner: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        let descend =
            |set: &'a Value| if set.as_object().is_none_or(serde_json::Map::is_empty) { Some(set) } else { inner(set) };
        Self {
            path: format!("{}{segment}", self.path),
            pointer: format!("{}/{token}", self.pointer),
            rule_pointer: self.rule_pointer.clone(),
            ours: self.ours.iter().filter_map(|set| descend(set)).collect(),
            others: self.others.iter().filter_map(|(entry, set)| Some((*entry, descend(set)?))).collect(),
            mask: self.mask,
        }
    }

    /// The latest of the other managers that own this field.
    pub fn author(&self) -> Option<Author> {
        let (entry, _) = self.others.iter().max_by_key(|(entry, _)| entry.text("/time"))?;
        let manager = match (entry.text("/manager"), entry.text("/subresource")) {
            (manager, "") => manager.into(),
            (manager, subresource) => format!("{manager} {subresource}"),
        };
        Some(Author { manager, time: entry.text("/time").into() })
    }
}
