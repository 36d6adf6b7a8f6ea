//! The measurements of one metric, placed in a square from 0 to 1.

use itertools::Itertools;
use serde_json::Value;

use crate::api::{AnalysisRunStatus, Measurement, MetricResult};

/// How many of the latest measurements are drawn.
const MAX_POINTS: usize = 60;

#[derive(Debug, PartialEq)]
pub struct Plot<'a> {
    pub points: Vec<Point<'a>>,
    /// The lowest and the highest value that is drawn, each with its height. They are the labels of the axis.
    pub marks: Vec<(f64, f64)>,
    /// The number that the condition compares with, and its height.
    pub limit: Option<(f64, f64)>,
}

#[derive(Debug, PartialEq)]
pub struct Point<'a> {
    pub measurement: &'a Measurement,
    pub x: f64,
    /// From the bottom. `None` if it measured no single number, as after an error.
    pub y: Option<f64>,
}

impl<'a> Plot<'a> {
    pub fn of(result: &'a MetricResult, condition: &str) -> Self {
        let shown = &result.measurements[result.measurements.len().saturating_sub(MAX_POINTS)..];
        let limit = limit_of(condition);
        let range = shown.iter().filter_map(number).chain(limit).minmax_by(f64::total_cmp).into_option();
        let (low, high) = range.unwrap_or_default();
        // Halved, since the difference of two finite numbers may not be finite.
        let height = |value: f64| if high > low { (value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0) } else { 0.5 };
        let as_number = |index: usize| f64::from(u32::try_from(index).unwrap_or(u32::MAX));
        let across = |index: usize| if shown.len() > 1 { as_number(index) / as_number(shown.len() - 1) } else { 0.5 };
        let points = shown.iter().enumerate().map(|(index, it)| Point {
            measurement: it,
            x: across(index),
            y: number(it).map(height),
        });
        Self {
            points: points.collect(),
            marks: range.into_iter().flat_map(<[f64; 2]>::from).dedup().map(|value| (value, height(value))).collect(),
            limit: limit.map(|value| (value, height(value))),
        }
    }
}

impl AnalysisRunStatus {
    /// Drops all that may quote a value of a sensitive render. Verdicts and measured numbers stay.
    pub fn withhold(&mut self) {
        self.message.clear();
        for measurement in self.metric_results.iter_mut().flat_map(|result| &mut result.measurements) {
            let value = number(measurement).map(|it| it.to_string()).unwrap_or_default();
            *measurement = Measurement {
                value,
                phase: measurement.phase,
                finished_at: measurement.finished_at,
                ..Measurement::default()
            };
        }
    }
}

/// Its value, if that is a number or a list of one.
fn number(measurement: &Measurement) -> Option<f64> {
    let value: Value = serde_json::from_str(&measurement.value).ok()?;
    let single = if let Some([only]) = value.as_array().map(Vec::as_slice) { only } else { &value };
    single.as_f64().or_else(|| single.as_str()?.parse().ok()).filter(|it| it.is_finite())
}

/// The number in a condition that does nothing but compare the result with one.
fn limit_of(condition: &str) -> Option<f64> {
    let rest = condition.trim().strip_prefix("result")?;
    let comparison = rest.strip_prefix("[0]").unwrap_or(rest).trim_start().strip_prefix(['<', '>'])?;
    comparison.trim_start_matches('=').trim().parse().ok().filter(|it: &f64| it.is_finite())
}
