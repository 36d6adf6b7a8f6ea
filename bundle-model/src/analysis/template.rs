//! From templates to the spec of a run, and from arguments to values.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Check, Probe, json_path};
use crate::{
    api::{AnalysisRunSpec, AnalysisTemplateSpec, AnalysisUse, Argument, Metric, Rollout},
    rollout::InvalidSpec,
};

const MAX_METRICS: usize = 32;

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

/// Merges templates and gives them a Rollout's arguments. Secrets stay references, so the checks
/// are good only for finding faults early, and a URL that depends on one is left empty.
pub fn run_spec(
    rollout: &Rollout,
    using: &AnalysisUse,
    templates: &[AnalysisTemplateSpec],
) -> Result<(AnalysisRunSpec, Vec<Check>), InvalidSpec> {
    let mut args: BTreeMap<&str, Argument> = BTreeMap::new();
    for template in templates {
        InvalidSpec::if_any(&template.other, "the template's spec")?;
    }
    for argument in templates.iter().flat_map(|template| &template.args).chain(&using.args) {
        if argument.value.is_some() || argument.value_from.is_some() || !args.contains_key(argument.name.as_str()) {
            args.insert(&argument.name, resolve(rollout, argument)?);
        }
    }
    let metrics: Vec<Metric> = templates.iter().flat_map(|template| template.metrics.clone()).collect();
    let are_distinct = metrics.iter().map(|metric| &metric.name).all_unique();
    InvalidSpec::unless(
        are_distinct && (1..=MAX_METRICS).contains(&metrics.len()),
        "an analysis",
        "must have 1 to 32 metrics with distinct names",
    )?;

    // Two numbers stand in for the Secrets' values. Whatever then differs depends on a Secret.
    let mut checks = check_with(&args, &metrics, "1")?;
    for (check, other) in checks.iter_mut().zip(check_with(&args, &metrics, "2")?) {
        if let Probe::Prometheus(request) | Probe::Web { request, .. } = &mut check.probe
            && other.probe.request().is_some_and(|other| other.url != request.url)
        {
            request.url.clear();
        }
    }
    Ok((AnalysisRunSpec { args: args.into_values().collect(), metrics, terminate: false, suspend: false }, checks))
}

fn check_with(args: &BTreeMap<&str, Argument>, metrics: &[Metric], stand_in: &str) -> Result<Vec<Check>, InvalidSpec> {
    let mut known = Arguments::default();
    for (name, argument) in args {
        let value = argument.value.clone().or(argument.value_from.as_ref().map(|_| stand_in.into()));
        known.insert(
            name,
            value
                .ok_or_else(|| InvalidSpec { field: format!("the argument {name}"), problem: "has no value".into() })?,
            argument.value_from.is_some(),
        );
    }
    metrics.iter().map(|metric| Check::of(metric, &known)).collect()
}

fn resolve(rollout: &Rollout, argument: &Argument) -> Result<Argument, InvalidSpec> {
    let Some(source) = argument.value_from.as_ref().filter(|source| source.secret_key_ref.is_none()) else {
        return Ok(argument.clone());
    };
    let status = rollout.status.clone().unwrap_or_default();
    let value = match (source.pod_template_hash_value.as_str(), &source.field_ref) {
        ("Stable", None) => Some(status.stable_rs),
        ("Latest", None) => Some(status.current_pod_hash),
        ("", Some(field)) => json_path::find(&json!(rollout), &field.field_path)
            .map(|found| found.as_str().map_or_else(|| found.to_string(), Into::into)),
        _ => None,
    };
    InvalidSpec::unless(
        value.is_some(),
        &format!("the argument {}", argument.name),
        "has a valueFrom that finds nothing",
    )?;
    Ok(Argument { name: argument.name.clone(), value, value_from: None })
}
