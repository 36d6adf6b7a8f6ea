//! Prometheus, and the servers that have its API. The result is a number, or the samples of all series in one list.

use serde_json::Value;

use super::{
    error::ProbeError,
    query::{Query, Reading, SecretEntries, require_success, timeout, unix_seconds, url},
};
use crate::{
    analysis::expression::{Datum, Expression, ExpressionError},
    api::{OAuth2, PrometheusQuery, RangeQuery, Time},
    http::HttpRequest,
    invalid_spec::InvalidSpec,
    object::Lookup,
};

impl Query for PrometheusQuery {
    fn check(&self, field: &str) -> Result<(), InvalidSpec> {
        InvalidSpec::if_any(&self.other, field)?;
        InvalidSpec::unless(!self.address.is_empty() && !self.query.is_empty(), field, "needs an address and a query")?;
        self.range_query.iter().try_for_each(|range| range.check(&format!("{field}.rangeQuery")))?;
        self.authentication.check(field)
    }

    fn request(&self, _: &SecretEntries, now: Time) -> Result<HttpRequest, ProbeError> {
        let query = ("query", self.query.as_str());
        let url = match &self.range_query {
            None => url(&self.address, "/api/v1/query", &[query]),
            Some(range) => {
                let [start, end] = [instant(&range.start, now)?, instant(&range.end, now)?].map(|it| it.to_string());
                let step = range.step_seconds().unwrap_or_default().to_string();
                url(&self.address, "/api/v1/query_range", &[query, ("start", &start), ("end", &end), ("step", &step)])
            }
        };
        let request = HttpRequest::new("GET", &url, timeout(self.timeout, 30));
        Ok(self.authentication.add_password(HttpRequest { headers: self.headers.clone(), ..request }))
    }

    fn read(&self, status: u16, body: &[u8]) -> Result<Reading, ProbeError> {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        if reply["status"] == "error" {
            return Err(ProbeError::Refused("Prometheus", reply.text("/error").into()));
        }
        require_success(status)?;
        Ok(Reading {
            result: samples(&reply["data"]).ok_or(ProbeError::Unreadable("a scalar, vector or matrix"))?,
            warnings: reply.items("/warnings").iter().map(|warning| warning.text("").into()).collect(),
        })
    }

    fn oauth2(&self) -> Option<&OAuth2> {
        self.authentication.oauth2.as_ref()
    }

    fn skips_verification(&self) -> bool {
        self.insecure
    }
}

impl RangeQuery {
    /// The parser's words are left out, since they quote a text that may come from a Secret.
    fn check(&self, field: &str) -> Result<(), InvalidSpec> {
        let are_times = [&self.start, &self.end].iter().all(|text| instant(text, Time::default()).is_ok());
        InvalidSpec::unless(are_times, field, r#"needs a start and an end, such as now() - duration("5m")"#)?;
        InvalidSpec::unless(self.step_seconds().is_some(), field, "needs a step, such as 1m")
    }

    fn step_seconds(&self) -> Option<f64> {
        humantime::parse_duration(&self.step).ok().filter(|step| !step.is_zero()).map(|step| step.as_secs_f64())
    }
}

fn instant(expression: &str, now: Time) -> Result<i64, ExpressionError> {
    expression.parse::<Expression>()?.time(now).map(unix_seconds)
}

fn samples(data: &Value) -> Option<Datum> {
    let number = |sample: &Value| sample.text("/1").parse().ok().map(Datum::Number);
    let series = data.items("/result").iter();
    match data.text("/resultType") {
        "scalar" => number(&data["result"]),
        "vector" => series.map(|one| number(&one["value"])).collect::<Option<_>>().map(Datum::List),
        "matrix" => series.flat_map(|one| one.items("/values")).map(number).collect::<Option<_>>().map(Datum::List),
        _ => None,
    }
}
