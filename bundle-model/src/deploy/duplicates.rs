//! Lists that repeat a key, such as two variables of one name in `env`.
//!
//! A create accepts them, and server-side apply does not. Dropping one would change the object: a variable may expand an
//! earlier value of itself, and each of two names of a port can be referred to. So the server is asked what applying the
//! rest would give, and the object is written whole with the repeated items put back.

use regex::Regex;
use serde_json::{Map, Value};

use super::fields::{self, selects};
use crate::object::Lookup;

/// The repeated keys of one object.
#[derive(Debug)]
pub struct Duplicates(Vec<RepeatedKey>);

#[derive(Debug)]
struct RepeatedKey {
    /// The name of the list's field.
    list: String,
    /// The key fields of the items, or the member of a set.
    key: Value,
}

impl Duplicates {
    /// Reads the server's refusal of an apply, since only the server knows the keys of every kind's lists.
    pub fn of_refusal(message: &str) -> Option<Self> {
        let repeat = Regex::new(r"(?m)\.([\w-]+): duplicate entries for key \[(.*)\]$").ok()?;
        let field = Regex::new(r#"(\w*)=("(?:[^"\\]|\\.)*"|[^,]+)"#).ok()?;
        let key_of = |text: &str| {
            let fields =
                field.captures_iter(text).map(|it| Some((it[1].to_owned(), serde_json::from_str(&it[2]).ok()?)));
            let mut fields: Map<String, Value> = fields.collect::<Option<_>>()?;
            Some(fields.remove("").unwrap_or_else(|| fields.into()))
        };
        let keys =
            repeat.captures_iter(message).map(|it| Some(RepeatedKey { list: it[1].into(), key: key_of(&it[2])? }));
        keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty()).map(Self)
    }

    /// Leaves only the last item of each repeated key.
    pub fn remove(&self, value: &mut Value) {
        match value {
            Value::Object(map) => {
                for (name, child) in map {
                    let keys = self.keys_in(name, child);
                    if let Value::Array(items) = child {
                        for key in keys {
                            let last = items.iter().rposition(|item| selects(key, item)).unwrap_or(0);
                            items.extract_if(..last, |item| selects(key, item)).for_each(drop);
                        }
                    }
                    self.remove(child);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.remove(item)),
            _ => {}
        }
    }

    /// Puts the repeated items of `desired` back into the server's result of applying it without them.
    pub fn restore(&self, merged: &mut Value, desired: &Value) {
        match (merged, desired) {
            (Value::Object(merged), Value::Object(_)) => {
                for (name, child) in merged {
                    match self.keys_in(name, &desired[name]).as_slice() {
                        [] => self.restore(child, &desired[name]),
                        keys => *child = restored(child.items(""), desired[name].items(""), keys).into(),
                    }
                }
            }
            (Value::Array(merged), Value::Array(desired)) => {
                for (index, item) in desired.iter().enumerate() {
                    // Others may have added items, such as a sidecar.
                    let twin =
                        item.get("name").map_or(Some(index), |name| merged.iter().position(|it| it["name"] == *name));
                    twin.and_then(|at| merged.get_mut(at)).into_iter().for_each(|twin| self.restore(twin, item));
                }
            }
            _ => {}
        }
    }

    /// The keys that the list in the field `name` repeats.
    fn keys_in(&self, name: &str, list: &Value) -> Vec<&Value> {
        let is_repeated = |key: &&Value| list.items("").iter().filter(|item| selects(key, item)).nth(1).is_some();
        self.0.iter().filter(|it| it.list == name).map(|it| &it.key).filter(is_repeated).collect()
    }
}

/// The desired items in their order, and then those that others have added.
fn restored(merged: &[Value], desired: &[Value], repeated: &[&Value]) -> Vec<Value> {
    let key_of = |item: &Value| match repeated.first().and_then(|key| key.as_object()) {
        Some(key) => key.keys().filter_map(|field| Some((field, item.get(field)?.clone()))).collect(),
        None => item.clone(),
    };
    let ours = desired.iter().map(|item| {
        let is_repeated = repeated.iter().any(|key| selects(key, item));
        // An item that leaves part of its key to a default also matches those that state another value for it.
        let is_ambiguous = merged.iter().filter(|twin| selects(&key_of(item), twin)).nth(1).is_some();
        merged.iter().find(|twin| !is_repeated && !is_ambiguous && selects(&key_of(item), twin)).unwrap_or(item)
    });
    let others = merged.iter().filter(|twin| !desired.iter().any(|item| selects(&key_of(item), twin)));
    ours.chain(others).cloned().collect()
}

/// The `managedFields` of an object that was written whole, as they would be after the apply that gave `merged`.
pub fn managers_after_apply(written: &Value, merged: &Value) -> Vec<Value> {
    let is_ours = |entry: &Value| fields::is_our_apply(entry) || fields::is_our_update(entry);
    let others = written.items("/metadata/managedFields").iter().filter(|entry| !is_ours(entry));
    others.chain(fields::managers(merged).filter(|entry| fields::is_our_apply(entry))).cloned().collect()
}
