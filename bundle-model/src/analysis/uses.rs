//! The analyses that a Rollout uses, checked before any of them is due.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Check, run_spec};
use crate::{
    api::{AnalysisRunSpec, AnalysisTemplateSpec, AnalysisUse, Rollout, TemplateRef},
    rollout::InvalidSpec,
};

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
