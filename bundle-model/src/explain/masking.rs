//! Keeps secrets out of values that are shown.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::Value;

use crate::{manifest::Manifest, text::mask};

const MASK: &str = "***";
/// kubectl's copy of a whole manifest, whatever that held.
const LAST_APPLIED: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

pub struct Mask {
    is_secret: bool,
    /// Text that came from a Secret through `valuesFrom`.
    secrets: Vec<String>,
}

impl Mask {
    /// `earlier` is the version that is deployed, whose secrets the live object still has.
    pub fn of(manifest: &Manifest, earlier: Option<&Manifest>) -> Self {
        let secrets = manifest.secrets.iter().chain(earlier.into_iter().flat_map(|earlier| &earlier.secrets));
        Self { is_secret: manifest.id.is_secret(), secrets: secrets.cloned().collect() }
    }

    /// The value at a JSON pointer, as it may be shown.
    pub fn value(&self, pointer: &str, value: &Value) -> Value {
        match value {
            Value::Null => Value::Null,
            Value::Object(map) => {
                let inner = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                map.iter().map(|(key, value)| (key, self.value(&inner(key), value))).collect()
            }
            Value::Array(items) => items.iter().map(|item| self.value(pointer, item)).collect(),
            _ if self.hides(pointer) => MASK.into(),
            Value::String(text) => mask(text, self.secrets.clone()).into(),
            _ if self.secrets.contains(&value.to_string()) => MASK.into(),
            _ => value.clone(),
        }
    }

    /// A live value beside Git's. What stands in the place of a secret is most likely another.
    pub(super) fn live_value(&self, pointer: &str, live: &Value, git: &Value) -> Value {
        let (shown, shown_git) = (self.value(pointer, live), self.value(pointer, git));
        match (shown.as_str(), shown_git.as_str()) {
            _ if shown_git == *git || live.is_null() => shown,
            (Some(text), Some(wanted)) => {
                let (have, want): (BTreeSet<&str>, BTreeSet<&str>) =
                    (text.split('\n').collect(), wanted.split('\n').collect());
                let is_displaced = want.difference(&have).any(|line| line.contains(MASK));
                text.split('\n')
                    .map(|line| if is_displaced && !want.contains(line) { MASK } else { line })
                    .join("\n")
                    .into()
            }
            _ => MASK.into(),
        }
    }

    pub fn text(&self, text: &str) -> String {
        mask(text, self.secrets.clone())
    }

    /// Tools copy a Secret's values into its annotations.
    fn hides(&self, pointer: &str) -> bool {
        let is_in_secret =
            ["/data", "/stringData", "/metadata/annotations"].iter().any(|part| pointer.starts_with(part));
        pointer == LAST_APPLIED || self.is_secret && is_in_secret
    }
}
