//! Tells a misspelt or wrongly indented key of fleet.yaml from one that is merely unknown.
//!
//! An ignored key deploys the bundle without that option, perhaps to another namespace. A near miss is therefore an
//! error. Other unknown keys are only reported, since Fleet ignores them and repositories have them.

use itertools::Itertools;
use serde_json::{Map, Value};

/// Fleet's keys that Ballast does not act on, one that only Ballast sets, and a common word that is close to `decryption`.
const NEVER_MEANT: [&str; 9] = [
    "allowedTargetNamespaceSelector",
    "contentsId",
    "description",
    "helmOpOptions",
    "imageScans",
    "overwrites",
    "resources",
    "valuesError",
    "valuesHash",
];

/// Whether a key is unknown on purpose: an extension, a holder of YAML anchors, or one of Fleet's.
pub(super) fn is_deliberate(key: &str) -> bool {
    key.starts_with("x-") || NEVER_MEANT.contains(&key)
}

#[derive(Debug, PartialEq, Eq, derive_more::Display)]
pub(super) enum NearMiss {
    /// The known key, as a path from the same mapping.
    #[display("the nearest is {_0}")]
    Nearest(String),
    /// It is known in a mapping that encloses this one.
    #[display("{_0} belongs further out, so check its indentation")]
    TooDeep(String),
    /// It is in a label selector, which would select everything without it.
    #[display("a selector has only matchLabels and matchExpressions")]
    InSelector,
    /// It follows this known key, which was left empty.
    #[display("{_0} is empty, so check whether this belongs under it")]
    Outdented(String),
}

impl NearMiss {
    /// `key` is unknown in `mapping`, which has `schema`. `enclosing` are the schemas of the mappings around that.
    pub fn of(key: &str, mapping: &Map<String, Value>, schema: &Value, enclosing: &[&Value]) -> Option<Self> {
        if is_deliberate(key) {
            return None;
        }
        let (misspelt, key) = (Self::of_spelling(key, schema), normalized(key));
        // If its parent key is absent, a common word such as `kind` is unlikely to be wrongly indented.
        let inner = || {
            fields(schema).sorted_by_key(|(parent, _)| !mapping.contains_key(*parent)).find_map(|(parent, inner)| {
                let depth = if mapping.contains_key(parent) { 3 } else { u8::from(inner["items"].is_null()) };
                Some(format!("{parent}.{}", find_below(&key, inner, depth)?))
            })
        };
        let outer = || enclosing.iter().flat_map(|outer| fields(outer)).find(|(known, _)| is_same_word(&key, known));
        let shortened = || fields(schema).find(|(known, _)| shares_an_end(&key, known));
        let emptied = || {
            fields(schema).find(|(known, inner)| {
                mapping.get(*known).is_some_and(Value::is_null) && inner["properties"].is_null() && is_mapping(inner)
            })
        };
        misspelt
            .or_else(|| schema["properties"].get("matchLabels").map(|_| Self::InSelector))
            .or_else(|| outer().map(|(known, _)| Self::TooDeep(known.clone())))
            .or_else(|| inner().map(Self::Nearest))
            .or_else(|| shortened().map(|(known, _)| Self::Nearest(known.clone())))
            .or_else(|| emptied().map(|(known, _)| Self::Outdented(known.clone())))
    }

    pub fn of_spelling(key: &str, schema: &Value) -> Option<Self> {
        let key = normalized(key);
        let known = fields(schema).map(|(known, _)| known).filter(|known| is_misspelling(&key, known));
        known.min_by_key(|known| strsim::damerau_levenshtein(&key, &normalized(known))).cloned().map(Self::Nearest)
    }
}

/// The known key that an unknown one is most like, however little.
pub(super) fn nearest(key: &str, schema: &Value) -> Option<String> {
    let own = fields(schema).map(|(name, _)| (name, name.clone()));
    let nested =
        fields(schema).flat_map(|(outer, inner)| fields(inner).map(move |(name, _)| (name, format!("{outer}.{name}"))));
    let key = normalized(key);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        (1.0 - strsim::normalized_damerau_levenshtein(&key, &name)) * (1.0 - strsim::jaro_winkler(&key, &name))
    };
    own.chain(nested).min_by(|(a, _), (b, _)| distance(a).total_cmp(&distance(b))).map(|(_, path)| path)
}

fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten().filter(|(name, _)| !is_deliberate(name))
}

fn is_mapping(schema: &Value) -> bool {
    schema["type"] == "object" || schema["type"][0] == "object"
}

/// The path of the key among the fields of a mapping, or of a list's items, down to `depth` levels.
fn find_below(key: &str, schema: &Value, depth: u8) -> Option<String> {
    let (schema, deeper) = (schema.get("items").unwrap_or(schema), depth.checked_sub(1)?);
    let own = fields(schema).find(|(known, _)| is_same_word(key, known)).map(|(known, _)| known.clone());
    own.or_else(|| fields(schema).find_map(|(name, inner)| Some(format!("{name}.{}", find_below(key, inner, deeper)?))))
}

/// Without case or punctuation, and short enough to compare cheaply.
pub(crate) fn normalized(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).take(64).flat_map(char::to_lowercase).collect()
}

/// One edit for every four letters, from one to three.
pub(crate) fn is_misspelling(key: &str, known: &str) -> bool {
    strsim::damerau_levenshtein(key, &normalized(known)) <= (known.len() / 4).clamp(1, 3)
}

/// For a key at another level. Short words resemble too many others, so they must match exactly.
fn is_same_word(key: &str, known: &str) -> bool {
    if known.len() < 8 { key == normalized(known) } else { is_misspelling(key, known) }
}

/// As `timeout` for `timeoutSeconds`, or `targetNamespace` for `namespace`.
pub(crate) fn shares_an_end(key: &str, known: &str) -> bool {
    let known = normalized(known);
    let (short, long) = if key.len() < known.len() { (key, known.as_str()) } else { (known.as_str(), key) };
    short.len() >= 3 && long.starts_with(short) || short.len() >= 5 && long.ends_with(short)
}
