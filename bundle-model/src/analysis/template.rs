//! From templates to the spec of a run, and from arguments to values.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Check, Probe};
use crate::{
    api::{AnalysisRunSpec, AnalysisTemplateSpec, AnalysisUse, Argument, Metric, Rollout},
    rollout::InvalidSpec,
};

const MAX_METRICS: usize = 32;

/// The values of a run's arguments.
#[derive(Default)]
pub struct Arguments {
    values: BTreeMap<String, String>,
    secrets: Vec<String>,
}

impl Arguments {
    pub fn insert(&mut self, name: &str, value: String, is_secret: bool) {
        self.secrets.extend((is_secret && !value.trim().is_empty()).then(|| value.trim().to_owned()));
        self.values.insert(name.into(), value);
    }

    /// A text without the values that came from Secrets.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.into(), |text: String, secret| text.replace(secret, "***"))
    }

    /// Replaces `{{args.name}}` inside each string, so a value cannot change the metric's structure.
    pub(super) fn fill(&self, metric: &Metric) -> Result<Metric, String> {
        let mut json = json!(metric);
        self.fill_value(&mut json)?;
        serde_json::from_value(json).map_err(|_| "its arguments do not fit".into())
    }

    fn fill_value(&self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::String(text) => self.fill_text(text).map(|filled| *text = filled),
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill_value(item)),
            Value::Object(map) => map.values_mut().try_for_each(|item| self.fill_value(item)),
            _ => Ok(()),
        }
    }

    fn fill_text(&self, mut text: &str) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((inside, after)) = text.split_once("}}") {
            match inside.rsplit_once("{{").and_then(|(before, name)| Some((before, name.trim().strip_prefix("args.")?)))
            {
                Some((before, name)) => {
                    filled.extend([
                        before,
                        self.values.get(name).ok_or_else(|| format!("uses the argument {name}, which has no value"))?,
                    ]);
                }
                None => filled.extend([inside, "}}"]),
            }
            text = after;
        }
        Ok(filled + text)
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
        let field = format!("metric {}", check.name);
        match (&mut check.probe, other.probe) {
            (Probe::Job(job), Probe::Job(other)) => {
                InvalidSpec::unless(
                    *job == other,
                    &field,
                    "would write a Secret's value into its Job; use env.valueFrom",
                )?;
            }
            (Probe::Prometheus(request) | Probe::Web { request, .. }, other)
                if other.request().is_some_and(|other| other.url != request.url) =>
            {
                request.url.clear();
            }
            _ => {}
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
            false,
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
        ("", Some(field)) => super::provider::follow_path(&json!(rollout), &field.field_path)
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
