//! The charts that kustomize inflates: `helmCharts`, its older spelling, and the plugin HelmChartInflationGenerator.
//!
//! Each is written back with only the fields that are known here, so nothing unchecked becomes an argument of Helm.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::references::folded;
use crate::{api::HelmOptions, object::Lookup, path};

const PLUGIN: &str = "HelmChartInflationGenerator";
const DEFAULT_HOME: &str = "charts";
/// Stands in for `repo`, which has a part in where kustomize looks for the chart. Helm could pull nothing from it.
const NO_REPOSITORY: &str = "downloaded";

/// The fields of `helmChartInflationGenerator` that kustomize still acts on, with their names in `helmCharts`.
const OLDER_FIELDS: [(&str, &str); 7] = [
    ("chartname", "name"),
    ("chartrepourl", "repo"),
    ("chartversion", "version"),
    ("releasename", "releaseName"),
    ("values", "valuesFile"),
    ("valueslocal", "valuesInline"),
    ("valuesmerge", "valuesMerge"),
];

#[derive(Debug, thiserror::Error)]
pub(super) enum ChartError {
    #[error("helmCharts must be a list of mappings")]
    NotAList,
    #[error("{0:?} is not a field of a chart")]
    UnknownField(String),
    #[error("a chart's {0} has the wrong type; a number that stands for text needs quotes")]
    WrongType(String),
    #[error("a chart's {field} {value:?} is not valid: it must {rule}")]
    Invalid { field: &'static str, value: String, rule: &'static str },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "they are kustomize's fields")]
pub(crate) struct HelmChart {
    #[serde(skip)]
    home: String,
    pub name: String,
    version: String,
    repo: String,
    devel: bool,
    release_name: String,
    name_template: String,
    namespace: String,
    values_file: String,
    additional_values_files: Vec<String>,
    values_inline: Map<String, Value>,
    values_merge: String,
    #[serde(rename = "includeCRDs")]
    include_crds: bool,
    skip_hooks: bool,
    skip_tests: bool,
    api_versions: Vec<String>,
    kube_version: String,
}

impl HelmChart {
    /// Where kustomize looks for it, from the kustomization's folder.
    pub fn folder(&self) -> String {
        let is_versioned = !self.version.is_empty() && !self.repo.is_empty();
        let versioned = if is_versioned { format!("{}-{}", self.name, self.version) } else { String::new() };
        path::join(&path::join(&self.home, &versioned), &self.name)
    }

    /// The options that would name the same chart in a fleet.yaml. `None` if it has no repository.
    pub fn source(&self) -> Option<HelmOptions> {
        let version = if self.devel && self.version.is_empty() { ">0.0.0-0".into() } else { self.version.clone() };
        let (repo, chart) = if self.repo.starts_with("oci://") {
            (path::join(self.repo.trim_end_matches('/'), &self.name), String::new())
        } else {
            (self.repo.clone(), self.name.clone())
        };
        (!self.repo.is_empty()).then(|| HelmOptions { chart, repo, version, ..HelmOptions::default() })
    }

    /// `debug` is dropped, since it puts rendered Secrets into errors.
    fn read(entry: &Value, home: &str, is_strict: bool) -> Result<Self, ChartError> {
        let (known, mut fields) = (json!(Self::default()), Map::new());
        for (key, value) in entry.as_object().ok_or(ChartError::NotAList)?.iter().filter(|(_, it)| !it.is_null()) {
            let key_folded = folded(key);
            match known.as_object().into_iter().flat_map(Map::keys).find(|known| folded(known) == key_folded) {
                Some(known) if Self::deserialize(json!({known: value})).is_err() => {
                    return Err(ChartError::WrongType(known.clone()));
                }
                Some(known) => drop(fields.insert(known.clone(), value.clone())),
                None if is_strict && key_folded != "debug" => return Err(ChartError::UnknownField(key.clone())),
                None => {}
            }
        }
        let mut chart = Self::deserialize(fields).map_err(|_| ChartError::NotAList)?;
        chart.home = if home.is_empty() { DEFAULT_HOME } else { home }.into();
        if chart.values_file.is_empty() {
            chart.values_file = path::join(&chart.folder(), "values.yaml");
        }
        chart.check().map(|()| chart)
    }

    fn check(&self) -> Result<(), ChartError> {
        let invalid = |field, value: &String, rule| Err(ChartError::Invalid { field, value: value.clone(), rule });
        // Kustomize makes paths of the name and the version, and writes a file there.
        if !self.name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !self.name.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c))
        {
            return invalid("name", &self.name, "be a name and no path; helmGlobals.chartHome names the folder");
        }
        if self.version.contains(|c: char| c == '/' || c.is_control()) {
            return invalid("version", &self.version, "be a version or a range");
        }
        // Helm offers this template all of Sprig.
        if self.name_template.contains("getHostByName") {
            return invalid("nameTemplate", &self.name_template, "not look up a host");
        }
        if !["", "merge", "override", "replace"].contains(&self.values_merge.as_str()) {
            return invalid("valuesMerge", &self.values_merge, "be merge, override or replace");
        }
        let arguments = [
            ("releaseName", &self.release_name),
            ("nameTemplate", &self.name_template),
            ("namespace", &self.namespace),
            ("kubeVersion", &self.kube_version),
        ];
        let mut arguments = arguments.into_iter().chain(self.api_versions.iter().map(|it| ("apiVersions", it)));
        match arguments.find(|(_, value)| value.starts_with('-')) {
            Some((field, value)) => invalid(field, value, "not start with a dash"),
            None => Ok(()),
        }
    }

    fn to_entry(&self) -> Value {
        let repo = if self.repo.is_empty() { "" } else { NO_REPOSITORY };
        json!(Self { repo: repo.into(), ..self.clone() })
    }
}

/// Returns the charts of a kustomization, and rewrites them there. `configHome` is dropped, since Helm would take its
/// plugins from that folder.
pub(super) fn of_kustomization(kustomization: &mut Value) -> Result<Vec<HelmChart>, ChartError> {
    let [globals, entries, older] =
        ["helmglobals", "helmcharts", "helmchartinflationgenerator"].map(|key| take(kustomization, key));
    let (entries, older) = (list(&entries)?, list(&older)?);
    let mut homes = older.iter().rev().map(chart_home);
    let home = if globals.is_null() { homes.find(|it| !it.is_empty()).unwrap_or("") } else { chart_home(&globals) };
    let older: Vec<Value> = older.iter().map(renamed).collect();
    let charts = entries.iter().chain(&older).map(|entry| HelmChart::read(entry, home, true));
    let charts = charts.collect::<Result<Vec<_>, _>>()?;
    if !charts.is_empty() || !globals.is_null() {
        kustomization["helmGlobals"] = json!({"chartHome": home});
        kustomization["helmCharts"] = charts.iter().map(HelmChart::to_entry).collect();
    }
    Ok(charts)
}

/// The same for the configuration of a plugin, which has one chart or none.
pub(super) fn of_plugin(plugin: &mut Value) -> Result<Option<HelmChart>, ChartError> {
    if plugin.text("/kind") != PLUGIN {
        return Ok(None);
    }
    let chart = HelmChart::read(plugin, chart_home(plugin), false)?;
    let mut entry = chart.to_entry();
    entry["chartHome"] = chart.home.as_str().into();
    for key in ["apiVersion", "kind", "metadata"] {
        entry[key] = plugin[key].take();
    }
    *plugin = entry;
    Ok(Some(chart))
}

/// Removes a key in all its spellings, and returns the last value.
fn take(document: &mut Value, key: &str) -> Value {
    let mut taken = Value::Null;
    if let Some(map) = document.as_object_mut() {
        map.retain(|spelling, value| {
            let is_meant = folded(spelling) == key;
            if is_meant {
                taken = value.take();
            }
            !is_meant
        });
    }
    taken
}

fn list(value: &Value) -> Result<&[Value], ChartError> {
    if value.is_null() || value.is_array() { Ok(value.items("")) } else { Err(ChartError::NotAList) }
}

fn field<'a>(mapping: &'a Value, key: &str) -> Option<&'a Value> {
    mapping.as_object()?.iter().find(|(spelling, _)| folded(spelling) == key).map(|(_, value)| value)
}

fn chart_home(mapping: &Value) -> &str {
    field(mapping, "charthome").map_or("", |home| home.text(""))
}

fn renamed(older: &Value) -> Value {
    OLDER_FIELDS.iter().filter_map(|(old, new)| Some((*new, field(older, old)?.clone()))).collect()
}
