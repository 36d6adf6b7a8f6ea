//! Builds the spec of each analysis that a Rollout uses from its templates, and checks it before it is due.

use std::collections::{BTreeSet, VecDeque};

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Arguments, Check, checks_of, json_path};
use crate::{
    api::{AnalysisRunSpec, AnalysisTemplateSpec, AnalysisUse, Argument, Rollout, TemplateRef},
    invalid_spec::InvalidSpec,
    names,
    object::Lookup,
};

const MAX_TEMPLATES: usize = 32;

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

fn uses(rollout: &Rollout) -> Vec<(Option<usize>, AnalysisUse)> {
    let (strategy, steps) = (&rollout.spec.strategy, rollout.spec.strategy.steps());
    let of_steps = steps.iter().enumerate().filter_map(|(index, step)| Some((Some(index), step.analysis.clone()?)));
    of_steps.chain(strategy.canary.iter().filter_map(|canary| Some((None, canary.analysis.clone()?)))).collect()
}

/// Every template that a Rollout uses, as far as `find` has those that include others.
pub fn templates_of<'a>(rollout: &Rollout, find: impl Fn(&TemplateRef) -> Option<&'a Value>) -> BTreeSet<TemplateRef> {
    uses(rollout).into_iter().flat_map(|(_, using)| with_included(&using.templates, &find)).collect()
}

/// Each comes once, so a circle is harmless. It stops at one more than the limit.
fn with_included<'a>(named: &[TemplateRef], find: impl Fn(&TemplateRef) -> Option<&'a Value>) -> Vec<TemplateRef> {
    let (mut all, mut open) = (Vec::new(), VecDeque::from(named.to_vec()));
    while let Some(template) = open.pop_front().filter(|_| all.len() <= MAX_TEMPLATES) {
        if !all.contains(&template) {
            let included = find(&template).map(|object| object.items("/spec/templates")).unwrap_or_default();
            let included = included.iter().filter_map(|it| TemplateRef::deserialize(it).ok());
            open.extend(included.filter(|it| names::is_dns_subdomain(&it.template_name)));
            all.push(template);
        }
    }
    all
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
    let prepare = |(step, using): (Option<usize>, AnalysisUse)| {
        let all = with_included(&using.templates, &find);
        InvalidSpec::unless(all.len() <= MAX_TEMPLATES, "an analysis", "may use 32 templates")?;
        let templates = all.iter().map(&read).collect::<Result<Vec<_>, _>>()?;
        let (spec, checks) = run_spec(rollout, &using, &templates)?;
        for check in &checks {
            let problem = "has no count, so the step that uses it would never end";
            InvalidSpec::unless(step.is_none() || check.ends(), &format!("metric {}", check.name), problem)?;
        }
        Ok(Analysis { step, spec, checks })
    };
    uses(rollout).into_iter().map(prepare).collect()
}

/// Merges templates and gives them a Rollout's arguments. Secrets stay references, so the checks
/// are good only for finding faults early, and a URL that depends on one is left out.
pub fn run_spec(
    rollout: &Rollout,
    using: &AnalysisUse,
    templates: &[AnalysisTemplateSpec],
) -> Result<(AnalysisRunSpec, Vec<Check>), InvalidSpec> {
    let mut spec = AnalysisRunSpec { args: arguments(rollout, using, templates)?, ..AnalysisRunSpec::default() };
    for template in templates {
        InvalidSpec::if_any(&template.other, "the template's spec")?;
        let are_named = template.templates.iter().all(|it| names::is_dns_subdomain(&it.template_name));
        InvalidSpec::unless(are_named, "the template's spec.templates", "must name its templates")?;
        spec.metrics.extend_from_slice(&template.metrics);
        spec.dry_run.extend_from_slice(&template.dry_run);
        spec.measurement_retention.extend_from_slice(&template.measurement_retention);
    }
    spec.dry_run.extend_from_slice(&using.dry_run);
    spec.measurement_retention.extend_from_slice(&using.measurement_retention);

    // Two numbers stand in for the Secrets' values. Whatever then differs depends on a Secret.
    let mut checks = check_with(&spec, "1")?;
    for (check, other) in checks.iter_mut().zip(check_with(&spec, "2")?) {
        check.urls.retain(|url| other.urls.contains(url));
    }
    Ok((spec, checks))
}

/// The Rollout's value wins. Without one, the templates must agree, or one would be judged by the other's threshold.
fn arguments(
    rollout: &Rollout,
    using: &AnalysisUse,
    templates: &[AnalysisTemplateSpec],
) -> Result<Vec<Argument>, InvalidSpec> {
    let has_value = |argument: &&Argument| argument.value.is_some() || argument.value_from.is_some();
    let declared = templates.iter().flat_map(|template| &template.args);
    let names: BTreeSet<&String> = declared.clone().chain(&using.args).map(|argument| &argument.name).collect();
    let choose = |name: &String| {
        let given = using.args.iter().filter(has_value).rfind(|it| it.name == *name);
        let mut defaults = declared.clone().filter(has_value).filter(|it| it.name == *name).dedup();
        let invalid = |problem| Err(InvalidSpec::new(&format!("the argument {name}"), problem));
        match (given, defaults.next(), defaults.next()) {
            (Some(argument), ..) | (None, Some(argument), None) => resolve(rollout, argument),
            (None, None, _) => invalid("has no value"),
            (None, Some(_), Some(_)) => invalid("has different values in two templates; give it one in the Rollout"),
        }
    };
    names.into_iter().map(choose).collect()
}

fn check_with(spec: &AnalysisRunSpec, stand_in: &str) -> Result<Vec<Check>, InvalidSpec> {
    let mut known = Arguments::default();
    for Argument { name, value, value_from } in &spec.args {
        known.insert(name, value.clone().unwrap_or_else(|| stand_in.into()), value_from.is_some());
    }
    checks_of(spec, &known)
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
