//! Keeps secrets out of the values that are shown.
//!
//! A chart may turn a secret into anything, so values are masked by where they come from and never by searching
//! for known text. A render is *sensitive* if it read a Secret, and then none of its values is shown. Nor is
//! any key that does not appear in Git, since a template may use a secret as a key.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{content::Files, manifest::Manifest, object::ObjectId};

pub(crate) const MASK: &str = "***";
/// kubectl's copy of a whole manifest, whatever that held.
const LAST_APPLIED: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";
/// What names an object is masked word by word. See [`crate::secret_words`].
const IDENTITY: [&str; 5] =
    ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", "/metadata/labels/ballast.dev~1bundle"];
/// Tools copy a Secret's values into its annotations.
const IN_SECRET: [&str; 3] = ["/data", "/stringData", "/metadata/annotations"];

/// The map keys, and the names of list items, that a sensitive render has and its sources in Git do not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GeneratedKeys(BTreeSet<String>);

impl GeneratedKeys {
    pub const NONE: Self = Self(BTreeSet::new());

    /// `files` and `values` are what the `manifests` were rendered from, without anything read from the cluster.
    pub fn of(manifests: &[Manifest], files: &Files, values: &Map<String, Value>) -> Self {
        let mut keys = BTreeSet::new();
        let mut open: Vec<&Value> = manifests.iter().map(|it| &it.body).collect();
        while let Some(value) = open.pop() {
            match value {
                Value::Object(map) => {
                    keys.extend(map.keys().map(String::as_str));
                    open.extend(map.values());
                }
                Value::Array(items) => {
                    keys.extend(items.iter().filter_map(|item| item["name"].as_str()));
                    open.extend(items);
                }
                _ => {}
            }
        }
        let mut strike_out = |text: &str| {
            for word in text.split(|c: char| !c.is_alphanumeric() && !"._/-".contains(c)) {
                keys.remove(word);
            }
        };
        for (name, bytes) in files.iter() {
            strike_out(crate::path::split(name).1);
            strike_out(&String::from_utf8_lossy(bytes));
        }
        strike_out(&Value::from(values.clone()).to_string());
        Self(keys.into_iter().map(Into::into).collect())
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }
}

/// What may be shown of one object.
#[derive(Clone, Copy, Debug)]
pub struct Mask<'a> {
    is_secret: bool,
    is_sensitive: bool,
    generated: &'a GeneratedKeys,
}

impl<'a> Mask<'a> {
    /// `is_sensitive` and `generated` are those of the render that the object is from.
    pub fn of(id: &ObjectId, is_sensitive: bool, generated: &'a GeneratedKeys) -> Self {
        Self { is_secret: id.is_secret(), is_sensitive, generated }
    }

    /// A map key, or the name of a list item, as it may be shown.
    pub fn key(self, key: &str) -> &str {
        if self.is_sensitive && self.generated.0.contains(key) { MASK } else { key }
    }

    /// A dotted field path from the API server, up to its first key that may not be shown.
    pub fn field(self, path: &str) -> &str {
        let hidden = self.generated.0.iter().filter(|_| self.is_sensitive);
        hidden.filter_map(|key| path.find(&format!(".{key}"))).min().map_or(path, |end| &path[..end])
    }

    /// Whether text from Helm, the API server or a webhook must be withheld too. They quote what they refuse.
    pub fn hides_quotes(self) -> bool {
        self.is_secret || self.is_sensitive
    }

    /// The value at a JSON pointer, as it may be shown.
    pub fn value(self, pointer: &str, value: &Value) -> Value {
        match value {
            Value::Null => Value::Null,
            Value::Object(map) => {
                let inner = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                map.iter().map(|(key, value)| (self.key(key), self.value(&inner(key), value))).collect()
            }
            Value::Array(items) => items.iter().map(|item| self.value(pointer, item)).collect(),
            _ if self.hides(pointer) => MASK.into(),
            _ => value.clone(),
        }
    }

    fn hides(self, pointer: &str) -> bool {
        pointer == LAST_APPLIED
            || self.is_sensitive && !IDENTITY.contains(&pointer)
            || self.is_secret && IN_SECRET.iter().any(|part| pointer.starts_with(part))
    }
}
