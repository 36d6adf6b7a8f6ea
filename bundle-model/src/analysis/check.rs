//! One metric: when it is measured, and what its measurements add up to.

use std::time::Duration;

use serde_json::Value;

use super::{Arguments, Datum, Expression, Probe, ProbeError, Query, Reading, SecretEntries};
use crate::{
    api::{
        AnalysisPhase::{self, Error, Failed, Inconclusive, Running, Successful},
        Measurement, MeasurementMetadata, Metric, MetricResult, Time,
    },
    invalid_spec::InvalidSpec,
    text::clip,
};

const KEPT_MEASUREMENTS: usize = 10;
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(10);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Stands for what a sensitive check measured.
const WITHHELD: &str = "***";

/// A metric, checked and with its arguments and defaults filled in.
#[derive(Debug)]
pub struct Check {
    pub name: String,
    pub probe: Probe,
    /// What it calls, as far as the template says.
    pub urls: Vec<String>,
    /// It uses a Secret. The server may repeat that in any form, so nothing that it says is recorded.
    is_sensitive: bool,
    pub(super) is_dry_run: bool,
    /// How many measurements its result keeps.
    pub(super) retention: usize,
    initial_delay: Duration,
    interval: Option<Duration>,
    /// `None` is without end.
    count: Option<i64>,
    failure_limit: Option<i64>,
    inconclusive_limit: i64,
    error_limit: i64,
    streak: Option<i64>,
    success: Option<Expression>,
    failure: Option<Expression>,
}

impl Check {
    pub fn of(written: &Metric, arguments: &Arguments) -> Result<Self, InvalidSpec> {
        let whole = format!("metric {}", written.name);
        let metric = arguments.fill(written).map_err(|problem| InvalidSpec { field: whole.clone(), problem })?;
        let leaks = arguments.uses_secret(&written.provider.job);
        InvalidSpec::unless(!leaks, &whole, "would write a Secret's value into its Job; use env.valueFrom")?;
        InvalidSpec::if_any(&metric.other, &whole)?;
        let invalid = |field, problem: String| InvalidSpec { field: format!("{whole}: {field}"), problem };
        let duration = |field, text: &str| {
            let parsed = (!text.is_empty()).then(|| humantime::parse_duration(text));
            parsed.transpose().map_err(|_| invalid(field, "is not a duration such as 30s".into()))
        };
        let number = |field, value: &Option<Value>, default| {
            let parsed =
                value.as_ref().map_or(Some(default), |value| value.as_i64().or_else(|| value.as_str()?.parse().ok()));
            parsed.ok_or_else(|| invalid(field, "is not a whole number".into()))
        };
        let condition = |field, text: &str, unfilled: &String| {
            let parsed = (!text.trim().is_empty()).then(|| text.parse()).transpose();
            // The parser quotes the text that it cannot read.
            let detail = |error| if arguments.uses_secret(unfilled) { String::new() } else { format!(": {error}") };
            parsed.map_err(|error| invalid(field, format!("is not valid{}", detail(error))))
        };

        let interval = duration("interval", &metric.interval)?.map(|interval| interval.max(SHORTEST_INTERVAL));
        let count =
            Some(number("count", &metric.count, 0)?).filter(|count| *count > 0).or(interval.is_none().then_some(1));
        InvalidSpec::unless(count == Some(1) || interval.is_some(), &whole, "needs an interval for a count above 1")?;
        let probe = Probe::of(&metric.provider, &format!("{whole}: provider"))?;
        Ok(Self {
            urls: probe.as_query().map(urls_of).unwrap_or_default(),
            probe,
            initial_delay: duration("initialDelay", &metric.initial_delay)?.unwrap_or_default(),
            failure_limit: Some(number("failureLimit", &metric.failure_limit, 0)?).filter(|limit| *limit >= 0),
            inconclusive_limit: number("inconclusiveLimit", &metric.inconclusive_limit, 0)?,
            error_limit: number("consecutiveErrorLimit", &metric.consecutive_error_limit, 4)?,
            streak: Some(number("consecutiveSuccessLimit", &metric.consecutive_success_limit, 0)?)
                .filter(|limit| *limit > 0),
            success: condition("successCondition", &metric.success_condition, &written.success_condition)?,
            failure: condition("failureCondition", &metric.failure_condition, &written.failure_condition)?,
            name: if arguments.uses_secret(&written.name) { written.name.clone() } else { metric.name },
            is_sensitive: arguments.uses_secret(written),
            is_dry_run: false,
            retention: KEPT_MEASUREMENTS,
            interval,
            count,
        })
    }

    /// Whether it would end by itself, as the analysis of a step must.
    pub fn ends(&self) -> bool {
        self.count.is_some() || self.streak.is_some()
    }

    /// What to record of a reply, or of the lack of one.
    pub fn measurement(&self, reply: Result<Reading, ProbeError>, now: Time) -> Measurement {
        // A provider's own Secret has the server's address and credentials. Only the server's words could repeat those.
        let hides_words = self.is_sensitive || self.probe.as_query().and_then(Query::secret).is_some();
        let mut metadata = MeasurementMetadata::default();
        let (value, (phase, message)) = match reply {
            Ok(Reading { result, warnings }) => {
                metadata.warnings =
                    if hides_words && !warnings.is_empty() { WITHHELD.into() } else { warnings.join("; ") };
                (if self.is_sensitive { WITHHELD.into() } else { result.to_string() }, self.judge(&result, now))
            }
            Err(error) if hides_words => (String::new(), (Error, error.without_details())),
            Err(error) => (String::new(), (Error, error.to_string())),
        };
        Measurement { phase, value, message, finished_at: Some(now), metadata }
    }

    /// The outcome of one result, and its cause.
    pub fn judge(&self, result: &Datum, now: Time) -> (AnalysisPhase, String) {
        let test = |condition: &Option<Expression>| {
            condition.as_ref().map(|condition| condition.holds_for(result, now)).transpose()
        };
        match (test(&self.success), test(&self.failure)) {
            (_, Ok(Some(true))) | (Ok(Some(false)), Ok(None)) => (Failed, String::new()),
            (Err(error), _) | (_, Err(error)) => (Error, format!("cannot evaluate the condition: {error}")),
            (Ok(Some(false)), _) => (Inconclusive, "neither condition holds".into()),
            _ if self.overlooks_absence(result) => (Inconclusive, "the result is empty or not a number".into()),
            _ => (Successful, String::new()),
        }
    }

    /// Whether the result is NaN, nil or empty, and no condition tests for that. NaN fails every comparison and an
    /// empty list passes every `all`, so either could succeed by accident.
    fn overlooks_absence(&self, result: &Datum) -> bool {
        let asks = |functions: &[&str]| {
            [&self.success, &self.failure].into_iter().flatten().any(|condition| condition.calls(functions))
        };
        let is_about_samples = self.probe.as_query().is_some_and(Query::is_about_samples);
        is_about_samples && result.lacks_data() && !asks(&["len", "default", "isNil"])
            || result.has_nan() && !asks(&["isNaN"])
    }

    /// Adds a measurement, cut to size.
    pub fn record(&self, result: &mut MetricResult, mut measurement: Measurement) {
        let phase = measurement.phase;
        match phase {
            Running => return,
            Successful => result.successful += 1,
            Failed => result.failed += 1,
            Inconclusive => result.inconclusive += 1,
            Error => result.error += 1,
        }
        result.count += i64::from(phase != Error);
        result.consecutive_error = if phase == Error { result.consecutive_error + 1 } else { 0 };
        result.consecutive_success = if phase == Successful { result.consecutive_success + 1 } else { 0 };
        for text in [&mut measurement.value, &mut measurement.message, &mut measurement.metadata.warnings] {
            *text = clip(text, 256);
        }
        result.measurements.push(measurement);
        result.measurements.drain(..result.measurements.len().saturating_sub(self.retention));
    }

    pub(super) fn verdict(&self, result: &MetricResult, terminated: bool) -> AnalysisPhase {
        let is_over = self.count.is_some_and(|count| result.count >= count);
        match self.streak {
            _ if self.failure_limit.is_some_and(|limit| result.failed > limit) => Failed,
            _ if result.inconclusive > self.inconclusive_limit => Inconclusive,
            _ if result.consecutive_error > self.error_limit => Error,
            Some(streak) if result.consecutive_success >= streak => Successful,
            _ if !is_over && !terminated => Running,
            Some(_) if is_over && self.failure_limit.is_none() => Failed,
            None if result.successful > 0 => Successful,
            None if result.failed > 0 => Failed,
            _ => Inconclusive,
        }
    }

    pub(super) fn next_time(&self, result: &MetricResult, started_at: Time) -> Time {
        match result.measurements.last().and_then(|last| Some((last.phase, last.finished_at?))) {
            None => started_at + self.initial_delay,
            Some((Error, at)) => {
                at + self.interval.map_or(RETRY_AFTER_ERROR, |interval| interval.min(RETRY_AFTER_ERROR))
            }
            Some((_, at)) => at + self.interval.unwrap_or_default(),
        }
    }
}

/// A provider whose address is in its Secret has none yet.
fn urls_of(query: &dyn Query) -> Vec<String> {
    let own = query.request(&SecretEntries::default(), Time::default()).ok().map(|request| request.url);
    own.into_iter().chain(query.oauth2().map(|client| client.token_url.clone())).collect()
}
