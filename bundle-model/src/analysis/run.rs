//! A run: the checks that its spec has, and what their verdicts add up to.

use itertools::Itertools;
use regex::Regex;

use super::{arguments::Arguments, check::Check};
use crate::{
    api::{
        AnalysisPhase::{Error, Failed, Inconclusive, Running, Successful},
        AnalysisRun, AnalysisRunSpec, AnalysisRunStatus, Measurement, MetricResult, RunSummary, Time,
    },
    invalid_spec::InvalidSpec,
    text::count,
};

const MAX_METRICS: usize = 32;
/// Of all metrics together, so that the status fits in an object.
const MAX_MEASUREMENTS: usize = 1000;

pub fn checks_of(spec: &AnalysisRunSpec, arguments: &Arguments) -> Result<Vec<Check>, InvalidSpec> {
    let are_distinct = spec.metrics.iter().map(|metric| &metric.name).all_unique();
    let are_valid = are_distinct && (1..=MAX_METRICS).contains(&spec.metrics.len());
    InvalidSpec::unless(are_valid, "an analysis", "must have 1 to 32 metrics with distinct names")?;
    let mut checks: Vec<Check> = spec.metrics.iter().map(|metric| Check::of(metric, arguments)).try_collect()?;
    for rule in &spec.dry_run {
        named(&mut checks, "dryRun", &rule.metric_name)?.into_iter().for_each(|check| check.is_dry_run = true);
    }
    for rule in &spec.measurement_retention {
        // As in Argo, 0 keeps the default.
        let limit = usize::try_from(rule.limit.min(count(MAX_MEASUREMENTS) + 1)).ok().filter(|limit| *limit > 0);
        for check in named(&mut checks, "measurementRetention", &rule.metric_name)? {
            check.retention = limit.unwrap_or(check.retention);
        }
    }
    let fits = checks.iter().map(|check| check.retention).sum::<usize>() <= MAX_MEASUREMENTS;
    InvalidSpec::unless(fits, "measurementRetention", "may keep 1,000 measurements in all").map(|()| checks)
}

/// A pattern must match the whole name. Otherwise a rule for `errors` would also switch off the gate `errors-5xx`.
fn named<'a>(checks: &'a mut [Check], rule: &str, pattern: &str) -> Result<Vec<&'a mut Check>, InvalidSpec> {
    let field = format!("{rule}: {pattern}");
    let regex = Regex::new(&format!("^(?:{pattern})$"));
    let regex = regex.map_err(|_| InvalidSpec::new(&field, "is not a regular expression"))?;
    let found = checks.iter_mut().filter(|check| regex.is_match(&check.name)).collect_vec();
    InvalidSpec::unless(!found.is_empty(), &field, "matches the whole name of no metric").map(|()| found)
}

/// A measurement to take.
#[derive(Debug, PartialEq, Eq)]
pub struct Due {
    /// The index of its check.
    pub check: usize,
    /// How many attempts came before it.
    pub number: i64,
    pub at: Time,
}

/// Brings the verdicts up to date, and says what is to be measured and when.
pub fn assess(run: &AnalysisRun, status: &mut AnalysisRunStatus, checks: &[Check], now: Time) -> Vec<Due> {
    let started_at = *status.started_at.get_or_insert(now);
    status.metric_results.resize_with(checks.len(), Default::default);
    for (check, result) in checks.iter().zip(&mut status.metric_results) {
        (result.name, result.phase) = (check.name.clone(), check.verdict(result, run.spec.terminate));
        result.dry_run = check.is_dry_run;
    }
    // A dry run is waited for, so that it has all its measurements.
    let effect =
        |result: &MetricResult| if result.dry_run && result.phase != Running { Successful } else { result.phase };
    let worst = status.metric_results.iter().rev().max_by_key(|result| effect(result));
    status.phase = worst.map_or(Inconclusive, effect);
    status.message = worst.filter(|_| status.phase > Running).map(explain).unwrap_or_default();
    status.dry_run_summary = summarize(&status.metric_results.iter().filter(|result| result.dry_run).collect_vec());
    if status.phase != Running || run.spec.suspend {
        return Vec::new();
    }
    let due = |(index, (check, result)): (usize, (&Check, &MetricResult))| {
        let at = check.next_time(result, started_at);
        (result.phase == Running).then_some(Due { check: index, number: result.count + result.error, at })
    };
    checks.iter().zip(&status.metric_results).enumerate().filter_map(due).collect()
}

fn explain(result: &MetricResult) -> String {
    let last = result.measurements.iter().rev().find(|measurement| measurement.phase != Successful);
    let cause = match last {
        Some(Measurement { value, message, .. }) if message.is_empty() => format!("it measured {value}"),
        Some(measurement) => measurement.message.clone(),
        None => "it has too few measurements".into(),
    };
    format!("metric {} is {:?}: {cause}", result.name, result.phase)
}

fn summarize(results: &[&MetricResult]) -> RunSummary {
    let [successful, failed, inconclusive, error] = [Successful, Failed, Inconclusive, Error]
        .map(|phase| count(results.iter().filter(|result| result.phase == phase).count()));
    RunSummary { count: count(results.len()), successful, failed, inconclusive, error }
}
