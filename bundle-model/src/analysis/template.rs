//! Builds the spec of each analysis that a Rollout uses from its templates, and checks it before it is due.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Arguments, Check, json_path};
use crate::{
    api::{AnalysisRunSpec, AnalysisTemplateSpec, AnalysisUse, Argument, Metric, Rollout, TemplateRef},
    invalid_spec::InvalidSpec,
};

const MAX_METRICS: usize = 32;

/// Why an analysis cannot be started.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum AnalysisFault {
    #[error("the {} {} does not exist", .0.kind(), .0.template_name)]
    Missing(TemplateRef),
    #[error(transparent)]
    Invalid(#[from] InvalidSpec),
}

/// An analysis that can be started.
pub struct Analysis {
    /// `None` is the background.
    pub step: Option<usize>,
    pub spec: AnalysisRunSpec,
    /// Good only for finding faults early: see [`run_spec`].
    pub checks: Vec<Check>,
}

fn uses(rollout: &Rollout) -> impl Iterator<Item = (Option<usize>, &AnalysisUse)> {
    rollout.spec.strategy.canary.iter().flat_map(|canary| {
        let steps = canary.steps.iter().enumerate();
        let steps = steps.filter_map(|(index, step)| Some((Some(index), step.analysis.as_ref()?)));
        steps.chain(canary.analysis.iter().map(|using| (None, using)))
    })
}

/// Every template that a Rollout names.
pub fn templates_of(rollout: &Rollout) -> BTreeSet<&TemplateRef> {
    uses(rollout).flat_map(|(_, using)| &using.templates).collect()
}

/// Each analysis of a Rollout, given its templates as whole objects.
pub fn analyses_of<'a>(
    rollout: &Rollout,
    find: impl Fn(&TemplateRef) -> Option<&'a Value>,
) -> Vec<Result<Analysis, AnalysisFault>> {
    let read = |template: &TemplateRef| -> Result<AnalysisTemplateSpec, AnalysisFault> {
        let object = find(template).ok_or_else(|| AnalysisFault::Missing(template.clone()))?;
        serde_json::from_value(object["spec"].clone()).map_err(|error| {
            let field = format!("the {} {}", template.kind(), template.template_name);
            InvalidSpec { field, problem: format!("cannot be read: {error}") }.into()
        })
    };
    let prepare = |(step, using): (Option<usize>, &AnalysisUse)| {
        let templates = using.templates.iter().map(&read).collect::<Result<Vec<_>, _>>()?;
        let (spec, checks) = run_spec(rollout, using, &templates)?;
        for check in &checks {
            let problem = "has no count, so the step that uses it would never end";
            InvalidSpec::unless(step.is_none() || check.ends(), &format!("metric {}", check.name), problem)?;
        }
        Ok(Analysis { step, spec, checks })
    };
    uses(rollout).map(prepare).collect()
}

/// Merges templates and gives them a Rollout's arguments. Secrets stay references, so the checks
/// are good only for finding faults early, and a URL that depends on one is left out.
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
    let are_valid = are_distinct && (1..=MAX_METRICS).contains(&metrics.len());
    InvalidSpec::unless(are_valid, "an analysis", "must have 1 to 32 metrics with distinct names")?;

    // Two numbers stand in for the Secrets' values. Whatever then differs depends on a Secret.
    let mut checks = check_with(&args, &metrics, "1")?;
    for (check, other) in checks.iter_mut().zip(check_with(&args, &metrics, "2")?) {
        check.urls.retain(|url| other.urls.contains(url));
    }
    Ok((AnalysisRunSpec { args: args.into_values().collect(), metrics, terminate: false, suspend: false }, checks))
}

fn check_with(args: &BTreeMap<&str, Argument>, metrics: &[Metric], stand_in: &str) -> Result<Vec<Check>, InvalidSpec> {
    let mut known = Arguments::default();
    for (name, argument) in args {
        let value = argument.value.clone().or(argument.value_from.as_ref().map(|_| stand_in.into()));
        let value = value.ok_or_else(|| InvalidSpec::new(&format!("the argument {name}"), "has no value"))?;
        known.insert(name, value, argument.value_from.is_some());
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
    let field = format!("the argument {}", argument.name);
    InvalidSpec::unless(value.is_some(), &field, "has a valueFrom that finds nothing")?;
    Ok(Argument { name: argument.name.clone(), value, value_from: None })
}
