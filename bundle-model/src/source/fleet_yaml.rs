//! fleet.yaml.

use std::{collections::BTreeMap, sync::LazyLock};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ScanError;
use crate::{
    api::{BundleRef, BundleTarget, ClusterTarget, CustomizationMode, Options, RolloutStrategy, is_zero},
    names,
    object::Lookup,
    support,
    yaml::{self, Step},
};

/// How the files of one folder are deployed.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "fleet.yaml")]
pub struct FleetYaml {
    /// The bundle's name. Derived from the GitRepo's name and the folder if unset.
    pub name: String,
    /// Labels for the Bundle.
    pub labels: BTreeMap<String, String>,
    /// Annotations for the Bundle.
    pub annotations: BTreeMap<String, String>,
    /// Stage new versions without deploying them.
    pub paused: bool,
    /// Bundles to wait for.
    pub depends_on: Vec<BundleRef>,
    /// The older spelling of targetCustomizations.
    pub targets: Vec<BundleTarget>,
    /// Options for some clusters.
    pub target_customizations: Vec<BundleTarget>,
    /// Whether a cluster takes the first matching customization or all of them.
    pub target_customization_mode: CustomizationMode,
    /// The clusters to deploy to, in place of the GitRepo's targets.
    pub override_targets: Option<Vec<ClusterTarget>>,
    /// How a new version spreads across clusters.
    pub rollout_strategy: Option<RolloutStrategy>,
    #[serde(flatten)]
    #[serde_with(skip_apply)]
    pub options: Options,
}

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<FleetYaml>().to_value()
});

impl FleetYaml {
    /// A JSON Schema for editors. It takes the types that [`Self::parse`] takes, and rejects the keys that it reports.
    pub fn schema() -> Value {
        let mut schema = SCHEMA.clone();
        for_editors(&mut schema);
        schema.remove("/properties", "valuesError");
        schema["patternProperties"] = json!({"^x-": {}});
        schema
    }

    /// The options, and a note for each key that has no effect.
    pub fn parse(path: &str, bytes: &[u8]) -> Result<(Self, Vec<String>), ScanError> {
        let bad = |line, cause| ScanError::BadFile { path: path.into(), line, cause };
        let bad_at = |place: &[Step], cause| bad(yaml::line_of(bytes, place), cause);

        let mut documents =
            yaml::documents(bytes).map_err(|error| bad(error.line, error.problem.to_string()))?.into_iter();
        let Some(yaml::Document { mut value, .. }) = documents.next() else { return Ok(Default::default()) };
        let mut check = Conformance::default();
        if let Err(expected) = check.conform(&mut value, &SCHEMA) {
            let field = if check.place.is_empty() { "the file".into() } else { yaml::dotted(&check.place) };
            return Err(bad_at(&check.place, format!("{field} must be {expected}")));
        }
        let config: Self = serde_json::from_value(value).map_err(|error| bad(1, error.to_string()))?;
        if !config.name.is_empty() && !names::is_short_name(&config.name) {
            let cause = "name must be at most 63 lower-case letters, digits, dashes and dots";
            return Err(bad_at(&[Step::Key("name".into())], cause.into()));
        }

        let is_a_gate = |place: &[Step]| matches!(place.first(), Some(Step::Key(key)) if key == "rolloutStrategy");
        if let Some((place, nearest)) = check.unknown.iter().find(|(place, _)| is_a_gate(place)) {
            let hint = nearest.as_ref().map(|nearest| format!("; the nearest is {nearest}")).unwrap_or_default();
            return Err(bad_at(
                place,
                format!("{} is not a known key, and might be a gate{hint}", yaml::dotted(place)),
            ));
        }

        let unknown = check.unknown.iter().take(20).map(|(place, nearest)| {
            let key = yaml::dotted(place);
            let note = match nearest
                .as_ref()
                .filter(|_| !support::UNSUPPORTED_KEYS.contains(&key.as_str()) && !key.starts_with("x-"))
            {
                Some(nearest) => format!("{key} is not a known key; the nearest is {nearest}"),
                None => support::no_effect(&key),
            };
            (yaml::line_of(bytes, place), note)
        });
        let later = documents.next().map(|document| (document.line, support::no_effect("a second document")));
        let repeated = yaml::repeated_keys(bytes).into_iter().take(20);
        let repeated =
            repeated.map(|(key, line)| (line, format!("{key} is given twice, and only the last counts; join the two")));
        let notes = unknown.chain(repeated).chain(later).map(|(line, note)| format!("{path}:{line}: {note}"));
        Ok((config, notes.collect()))
    }
}

fn for_editors(schema: &mut Value) {
    let named = schema["type"].as_str().unwrap_or_else(|| schema.text("/type/0")).to_owned();
    let Some(keywords) = schema.as_object_mut() else { return };
    let types = match named.as_str() {
        _ if keywords.contains_key("x-kubernetes-int-or-string") => json!(["integer", "string", "null"]),
        "string" => json!(["string", "number", "boolean", "null"]),
        "" => return,
        other => json!([other, "null"]),
    };
    let is_open = keywords.contains_key("x-kubernetes-preserve-unknown-fields");
    keywords.retain(|keyword, _| !keyword.starts_with("x-") && !matches!(keyword.as_str(), "default" | "format"));
    keywords.insert("type".into(), types);
    for (keyword, inner) in keywords.iter_mut() {
        match keyword.as_str() {
            "items" | "additionalProperties" => for_editors(inner),
            "properties" => inner.as_object_mut().into_iter().flatten().for_each(|(_, field)| for_editors(field)),
            _ => {}
        }
    }
    if keywords.contains_key("properties") && !is_open {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
}

/// Checks a value against the schema of its type. Serde alone could not say where a fault is, since
/// flattened structs lose the path.
#[derive(Default)]
struct Conformance {
    /// Where the check is; after a failure, where it failed.
    place: Vec<Step>,
    /// Each with the known key that it is most like.
    unknown: Vec<(Vec<Step>, Option<String>)>,
}

impl Conformance {
    /// As in Go, keys match in any case, a null is an absent key, and a number or boolean will do for a string.
    fn conform(&mut self, value: &mut Value, schema: &Value) -> Result<(), String> {
        // An optional field's type is a list, with null last.
        let expected = schema["type"].as_str().unwrap_or_else(|| schema.text("/type/0"));
        match (expected, &mut *value) {
            ("object", Value::Object(_)) if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
            ("object", Value::Object(map)) => {
                map.retain(|_, field| !field.is_null());
                for known in schema["properties"].as_object().into_iter().flat_map(serde_json::Map::keys) {
                    let variant = map.keys().find(|key| *key != known && key.eq_ignore_ascii_case(known)).cloned();
                    if let Some(field) = variant.and_then(|key| map.remove(&key)) {
                        map.entry(known).or_insert(field);
                    }
                }
                if let Some(absent) = schema.items("/required").iter().find(|key| !map.contains_key(key.text(""))) {
                    return Err(format!("a mapping with the key {absent}"));
                }
                for (key, field) in map {
                    let step = Step::Key(key.clone());
                    match schema["properties"].get(key).or(schema.get("additionalProperties")) {
                        Some(field_schema) => self.step(step, field, field_schema)?,
                        None => self.unknown.push(([self.place.as_slice(), &[step]].concat(), nearest(key, schema))),
                    }
                }
            }
            ("array", Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.step(Step::Index(index), item, &schema["items"])?;
                }
            }
            ("string", word) if schema["enum"].is_array() && !schema.items("/enum").contains(word) => {
                return Err(format!("one of {}", schema["enum"]));
            }
            ("string", Value::Number(_) | Value::Bool(_)) => *value = value.to_string().into(),
            ("integer", Value::Number(number)) if number.is_i64() => {}
            ("string", Value::String(_)) | ("boolean", Value::Bool(_)) | ("", _) => {}
            ("object", _) => return Err("a mapping".into()),
            ("array", _) => return Err("a list".into()),
            ("integer", _) => return Err("a whole number".into()),
            ("boolean", _) => return Err("true or false".into()),
            _ => return Err("a string".into()),
        }
        Ok(())
    }

    fn step(&mut self, step: Step, value: &mut Value, schema: &Value) -> Result<(), String> {
        self.place.push(step);
        self.conform(value, schema)?;
        self.place.pop();
        Ok(())
    }
}

/// Keys one level down count too, since a slip of indentation is as common as one of spelling.
fn nearest(key: &str, schema: &Value) -> Option<String> {
    fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
        schema["properties"].as_object().into_iter().flatten()
    }
    let own = fields(schema).map(|(name, _)| (name, name.clone()));
    let nested =
        fields(schema).flat_map(|(outer, inner)| fields(inner).map(move |(name, _)| (name, format!("{outer}.{name}"))));
    let key = crate::text::clip(key, 64).to_lowercase();
    let distance = |name: &str| {
        let name = name.to_lowercase();
        (1.0 - strsim::normalized_damerau_levenshtein(&key, &name)) * (1.0 - strsim::jaro_winkler(&key, &name))
    };
    own.chain(nested).min_by(|(a, _), (b, _)| distance(a).total_cmp(&distance(b))).map(|(_, path)| path)
}
