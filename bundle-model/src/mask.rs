//! Keeps secrets out of the values that are shown.
//!
//! A chart may turn a secret into anything, so values are masked by where they come from and never by searching
//! for known text. A render is *sensitive* if it read a Secret, and then none of its values is shown.

use serde_json::Value;

use crate::object::ObjectId;

const MASK: &str = "***";
/// kubectl's copy of a whole manifest, whatever that held.
const LAST_APPLIED: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";
/// What names an object is shown in every list of objects anyway.
const IDENTITY: [&str; 5] =
    ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", "/metadata/labels/ballast.dev~1bundle"];
/// Tools copy a Secret's values into its annotations.
const IN_SECRET: [&str; 3] = ["/data", "/stringData", "/metadata/annotations"];

/// What may be shown of one object.
#[derive(Clone, Copy, Debug)]
pub struct Mask {
    is_secret: bool,
    is_sensitive: bool,
}

impl Mask {
    /// `is_sensitive` is true of the render that the object is from.
    pub fn of(id: &ObjectId, is_sensitive: bool) -> Self {
        Self { is_secret: id.is_secret(), is_sensitive }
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
                map.iter().map(|(key, value)| (key, self.value(&inner(key), value))).collect()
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
