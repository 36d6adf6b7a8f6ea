//! Fills a run's arguments into its metrics, and tracks which of them came from a Secret.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::api::Metric;

/// The values of a run's arguments.
#[derive(Default)]
pub struct Arguments(BTreeMap<String, Filled>);

/// A text with its origin.
#[derive(Default)]
struct Filled {
    text: String,
    is_secret: bool,
}

impl Arguments {
    pub fn insert(&mut self, name: &str, text: String, is_secret: bool) {
        self.0.insert(name.into(), Filled { text, is_secret });
    }

    /// Whether any string in a part of a metric uses an argument that came from a Secret.
    pub(super) fn uses_secret(&self, part: &impl Serialize) -> bool {
        self.fill_value(&mut json!(part)).unwrap_or(true)
    }

    /// Replaces `{{args.name}}` inside each string, so a value cannot change the metric's structure.
    pub(super) fn fill(&self, metric: &Metric) -> Result<Metric, String> {
        let mut json = json!(metric);
        self.fill_value(&mut json)?;
        serde_json::from_value(json).map_err(|_| "its arguments do not fit".into())
    }

    /// Returns whether it used a Secret.
    fn fill_value(&self, value: &mut Value) -> Result<bool, String> {
        let fill = |so_far: bool, item| Ok(self.fill_value(item)? || so_far);
        match value {
            Value::String(text) => {
                let filled = self.fill_text(text)?;
                *text = filled.text;
                Ok(filled.is_secret)
            }
            Value::Array(items) => items.iter_mut().try_fold(false, fill),
            Value::Object(map) => map.values_mut().try_fold(false, fill),
            _ => Ok(false),
        }
    }

    fn fill_text(&self, mut text: &str) -> Result<Filled, String> {
        let mut filled = Filled::default();
        while let Some((inside, after)) = text.split_once("}}") {
            match inside.rsplit_once("{{").and_then(|(before, name)| Some((before, name.trim().strip_prefix("args.")?)))
            {
                Some((before, name)) => {
                    let value =
                        self.0.get(name).ok_or_else(|| format!("uses the argument {name}, which has no value"))?;
                    filled.text.extend([before, &value.text]);
                    filled.is_secret |= value.is_secret;
                }
                None => filled.text.extend([inside, "}}"]),
            }
            text = after;
        }
        filled.text.push_str(text);
        Ok(filled)
    }
}
