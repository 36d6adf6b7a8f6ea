//! Datadog. The result is a number, a list if a v2 query is grouped, or nil if there is no data.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    error::ProbeError,
    query::{Query, Reading, SecretEntries, SecretName, bounded, duration_or, parse, unix_seconds, url},
};
use crate::{
    analysis::expression::Datum,
    api::{DatadogQuery, Time},
    http::HttpRequest,
    invalid_spec::InvalidSpec,
    object::Lookup,
};

const ADDRESS: &str = "https://api.datadoghq.com";
const EXPECTED: &str = "the result of a Datadog query";

impl DatadogQuery {
    fn is_v2(&self) -> bool {
        self.api_version == "v2"
    }

    /// How far back to look, and how long to wait.
    fn durations(&self) -> Option<(Duration, Duration)> {
        duration_or(&self.interval, Duration::from_mins(5))
            .zip(duration_or(&self.request_timeout, Duration::from_secs(10)))
    }

    fn scalar_request(&self, from: i64, to: i64) -> Value {
        let aggregator = if self.aggregator.is_empty() { "last" } else { &self.aggregator };
        let single = (!self.query.is_empty()).then_some(("query", &self.query));
        let queries = self.queries.iter().map(|(name, query)| (name.as_str(), query)).chain(single).map(
            |(name, query)| json!({"name": name, "query": query, "data_source": "metrics", "aggregator": aggregator}),
        );
        let formulas = (!self.formula.is_empty()).then(|| json!({"formula": self.formula}));
        let attributes = json!({
            "from": from.saturating_mul(1000),
            "to": to.saturating_mul(1000),
            "queries": queries.collect_vec(),
            "formulas": formulas.as_slice(),
        });
        json!({"data": {"type": "scalar_request", "attributes": attributes}})
    }
}

impl Query for DatadogQuery {
    fn check(&self, field: &str) -> Result<(), InvalidSpec> {
        InvalidSpec::if_any(&self.other, field)?;
        SecretName::check(&self.secret_ref.name, &format!("{field}.secretRef"))?;
        let uses_v2 = !self.queries.is_empty() || !self.aggregator.is_empty();
        let rules = [
            (matches!(self.api_version.as_str(), "" | "v1" | "v2"), "must have the apiVersion v1 or v2"),
            (self.query.is_empty() != self.queries.is_empty(), "needs either query or queries"),
            (self.is_v2() || !uses_v2, "needs apiVersion v2 for queries and aggregator"),
            (self.formula.is_empty() || !self.queries.is_empty(), "needs queries for a formula"),
            (self.queries.len() < 2 || !self.formula.is_empty(), "needs a formula for several queries"),
            (self.durations().is_some(), "needs durations such as 5m for interval and requestTimeout"),
        ];
        rules.into_iter().try_for_each(|(holds, problem)| InvalidSpec::unless(holds, field, problem))
    }

    fn request(&self, secret: &SecretEntries, now: Time) -> Result<HttpRequest, ProbeError> {
        let (interval, timeout) = self.durations().unwrap_or_default();
        let (address, to) = (secret.find("address").unwrap_or(ADDRESS), unix_seconds(now));
        let from = to.saturating_sub_unsigned(interval.as_secs());
        let request = if self.is_v2() {
            HttpRequest::new("POST", &url(address, "/api/v2/query/scalar", &[]), bounded(timeout))
                .with_json(&self.scalar_request(from, to))
        } else {
            let pairs = [("query", self.query.as_str()), ("from", &from.to_string()), ("to", &to.to_string())];
            HttpRequest::new("GET", &url(address, "/api/v1/query", &pairs), bounded(timeout))
        };
        Ok(request
            .with_header("DD-API-KEY", secret.require("api-key")?.into())
            .with_header("DD-APPLICATION-KEY", secret.require("app-key")?.into()))
    }

    /// A query that fails may still be answered with 200. That must not pass for one that has no data.
    fn read(&self, status: u16, body: &[u8]) -> Result<Reading, ProbeError> {
        let reply: Value = parse(status, body, EXPECTED)?;
        let errors = ["/error", "/errors", "/errors/0", "/data/errors"].map(|pointer| reply.text(pointer)).concat();
        if !errors.is_empty() || reply["status"] == "error" {
            return Err(ProbeError::Refused("Datadog", errors));
        }
        let result = if self.is_v2() { scalar(&reply) } else { last_point(&reply) };
        result.map(Into::into).ok_or(ProbeError::Unreadable(EXPECTED))
    }

    fn secret(&self) -> Option<SecretName<'_>> {
        Some(SecretName {
            is_local: self.secret_ref.namespaced,
            ..SecretName::shared(&self.secret_ref.name, "datadog")
        })
    }
}

/// Of the first series.
fn last_point(reply: &Value) -> Option<Datum> {
    reply["series"].as_array()?;
    let point = reply.items("/series/0/pointlist").last();
    Some(point.and_then(|point| point[1].as_f64()).map_or(Datum::Nil, Datum::Number))
}

fn scalar(reply: &Value) -> Option<Datum> {
    let columns = reply.pointer("/data/attributes/columns")?.as_array()?;
    let is_group = |column: &Value| column["type"] == "group";
    let values = columns.iter().find(|column| !is_group(column)).map(|column| column.items("/values"));
    let numbers = values.unwrap_or_default().iter().filter(|value| !value.is_null());
    let numbers: Vec<Datum> = numbers.map(|value| value.as_f64().map(Datum::Number)).collect::<Option<_>>()?;
    Some(match numbers.first() {
        None => Datum::Nil,
        Some(_) if columns.iter().any(is_group) => Datum::List(numbers),
        Some(only) => only.clone(),
    })
}
