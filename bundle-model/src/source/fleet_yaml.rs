//! fleet.yaml.

use std::{collections::BTreeMap, sync::LazyLock};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ScanError,
    near_miss::{NearMiss, is_deliberate, nearest},
};
use crate::{
    api::{BundleRef, BundleTarget, ClusterTarget, CustomizationMode, Options, RolloutStrategy, is_zero},
    cause::{Cause, Place},
    names,
    object::Lookup,
    readiness::validate_checks,
    support,
    yaml::{self, Segment},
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

/// How many unknown keys of one file are compared with the known ones.
const MAX_UNKNOWN_KEYS: usize = 1000;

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

    /// The bundle's own options, then those of each target in order.
    pub fn options_mut(&mut self) -> impl Iterator<Item = &mut Options> {
        let targets = self.targets.iter_mut().chain(&mut self.target_customizations);
        [&mut self.options].into_iter().chain(targets.map(|target| &mut target.options))
    }

    /// The bundle's own options, then those of each target, each with its path in the file.
    pub fn placed_options(&self) -> impl Iterator<Item = (Vec<Segment>, &Options)> {
        let lists = [("targets", &self.targets), ("targetCustomizations", &self.target_customizations)];
        let of_targets = lists.into_iter().flat_map(|(key, targets)| {
            let place = move |index| vec![Segment::Key(key.into()), Segment::Index(index)];
            targets.iter().enumerate().map(move |(index, target)| (place(index), &target.options))
        });
        [(Vec::new(), &self.options)].into_iter().chain(of_targets)
    }

    /// The place and the cause of the first health check or dependency that is not valid.
    pub(super) fn validate(&self) -> Result<(), (Vec<Segment>, String)> {
        self.placed_options().try_for_each(|(place, options)| {
            validate_checks(&options.health_checks).map_err(|it| ([place, it.key_path()].concat(), it.to_string()))
        })?;
        let nameless = self.depends_on.iter().position(|it| it.name.is_empty() && it.selector.is_none());
        nameless.map_or(Ok(()), |index| {
            let key_path = vec![Segment::Key("dependsOn".into()), Segment::Index(index)];
            Err((key_path, format!("dependsOn[{index}] needs a name or a selector")))
        })
    }

    /// Whether most keys of a document are those of a fleet.yaml.
    pub(super) fn resembles(document: &Value) -> bool {
        let keys: Vec<&String> = document.as_object().into_iter().flat_map(serde_json::Map::keys).collect();
        2 * keys.iter().filter(|key| SCHEMA["properties"].get(key).is_some()).count() > keys.len()
    }

    /// The options, and a note for each key that has no effect. A key that looks like a typo is an error.
    pub fn parse(path: &str, bytes: &[u8]) -> Result<(Self, Vec<Cause>), ScanError> {
        let bad = |line, cause| ScanError::BadFile { path: path.into(), line, cause };
        let line_of = |key_path: &[Segment]| yaml::line_of(bytes, key_path).max(1);
        let bad_at = |key_path: &[Segment], cause| bad(line_of(key_path), cause);

        let mut documents =
            yaml::documents(bytes).map_err(|error| ScanError::Yaml { path: path.into(), error })?.into_iter();
        let Some(yaml::Document { mut value, .. }) = documents.next() else { return Ok(Default::default()) };
        let mut check = SchemaCheck::default();
        if let Err(expected) = check.conform(&mut value, &SCHEMA) {
            let field = if check.key_path.is_empty() { "the file".into() } else { yaml::dotted(&check.key_path) };
            return Err(bad_at(&check.key_path, format!("{field} must be {expected}")));
        }
        let config: Self = serde_json::from_value(value).map_err(|error| bad(1, error.to_string()))?;
        if !config.name.is_empty() && !names::is_short_name(&config.name) {
            let cause = "name must be at most 63 lower-case letters, digits, dashes and dots";
            return Err(bad_at(&[Segment::Key("name".into())], cause.into()));
        }

        let is_a_gate =
            |key_path: &[Segment]| matches!(key_path.first(), Some(Segment::Key(key)) if key == "rolloutStrategy");
        for UnknownKey { key_path, nearest, near_miss } in &check.unknown {
            let key = yaml::dotted(key_path);
            if is_a_gate(key_path) {
                let hint = nearest.as_ref().map(|nearest| format!("; the nearest is {nearest}")).unwrap_or_default();
                return Err(bad_at(key_path, format!("{key} is not a known key, and might be a gate{hint}")));
            } else if let Some(near_miss) = near_miss {
                return Err(bad_at(key_path, format!("{key} is not a known key; {near_miss}")));
            }
        }
        config.validate().map_err(|(key_path, cause)| bad_at(&key_path, cause))?;
        let later = documents.next();
        if let Some(document) = later.as_ref().filter(|document| Self::resembles(&document.value)) {
            return Err(bad(document.line, "these options are in a second document; remove the --- above them".into()));
        }

        let unknown = check.unknown.iter().take(20).map(|UnknownKey { key_path, nearest, .. }| {
            let key = yaml::dotted(key_path);
            let note = match nearest {
                Some(nearest) => format!("{key} is not a known key; the nearest is {nearest}"),
                None => support::no_effect(&key),
            };
            (line_of(key_path), note)
        });
        let later = later.map(|document| (document.line, support::no_effect("a second document")));
        let repeated = yaml::repeated_keys(bytes).into_iter().take(20);
        let repeated =
            repeated.map(|(key, line)| (line, format!("{key} is given twice, and only the last counts; join the two")));
        let notes = unknown.chain(repeated).chain(later);
        Ok((config, notes.map(|(line, note)| Cause::warning(note).in_place(Place::new(path, line))).collect()))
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
struct SchemaCheck {
    /// Where the check is; after a failure, where it failed.
    key_path: Vec<Segment>,
    /// The schemas of the mappings around that place, from the outermost.
    enclosing: Vec<&'static Value>,
    unknown: Vec<UnknownKey>,
}

struct UnknownKey {
    key_path: Vec<Segment>,
    /// The known key that it is most like.
    nearest: Option<String>,
    near_miss: Option<NearMiss>,
}

impl SchemaCheck {
    /// As in Go, keys match in any case, a null is an absent key, and a number or boolean will do for a string.
    fn conform(&mut self, value: &mut Value, schema: &'static Value) -> Result<(), String> {
        // An optional field's type is a list, with null last.
        let expected = schema["type"].as_str().unwrap_or_else(|| schema.text("/type/0"));
        match (expected, &mut *value) {
            ("object", Value::Object(_)) if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
            ("object", Value::Object(map)) => {
                for known in schema["properties"].as_object().into_iter().flat_map(serde_json::Map::keys) {
                    let variant = map.keys().find(|key| *key != known && key.eq_ignore_ascii_case(known)).cloned();
                    if let Some(field) = variant.and_then(|key| map.remove(&key)) {
                        map.entry(known).or_insert(field);
                    }
                }
                self.note_unknown_keys(map, schema);
                map.retain(|_, field| !field.is_null());
                if let Some(absent) = schema.items("/required").iter().find(|key| !map.contains_key(key.text(""))) {
                    return Err(format!("a mapping with the key {absent}"));
                }
                self.enclosing.push(schema);
                for (key, field) in map {
                    if let Some(field_schema) = schema["properties"].get(key).or(schema.get("additionalProperties")) {
                        self.descend(Segment::Key(key.clone()), field, field_schema)?;
                    }
                }
                self.enclosing.pop();
            }
            ("array", Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.descend(Segment::Index(index), item, &schema["items"])?;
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

    fn note_unknown_keys(&mut self, map: &serde_json::Map<String, Value>, schema: &Value) {
        // A mapping of Argo's is open to the keys that Ballast lacks, which its reader then refuses by name.
        let is_open_to =
            |key: &str| schema.get("additionalProperties").is_some() && NearMiss::of_spelling(key, schema).is_none();
        let is_known = |key: &str| schema["properties"].get(key).is_some() || is_open_to(key);
        let unknown = map.iter().filter(|(key, field)| !is_known(key) && !field.is_null());
        for (key, _) in unknown.take(MAX_UNKNOWN_KEYS.saturating_sub(self.unknown.len())) {
            self.unknown.push(UnknownKey {
                key_path: [self.key_path.as_slice(), &[Segment::Key(key.clone())]].concat(),
                nearest: if is_deliberate(key) { None } else { nearest(key, schema) },
                near_miss: NearMiss::of(key, map, schema, &self.enclosing),
            });
        }
    }

    fn descend(&mut self, segment: Segment, value: &mut Value, schema: &'static Value) -> Result<(), String> {
        self.key_path.push(segment);
        self.conform(value, schema)?;
        self.key_path.pop();
        Ok(())
    }
}
