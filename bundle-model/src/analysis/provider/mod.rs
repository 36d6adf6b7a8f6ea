//! What each provider asks, and how its answer is read.

mod job;

use std::time::Duration;

pub use job::job_outcome;
use serde_json::{Value, json};

use super::{Datum, json_path};
use crate::{
    api::{Header, JobTemplate, PrometheusQuery, Provider, WebQuery},
    http::{HttpError, HttpRequest},
    invalid_spec::InvalidSpec,
    object::Lookup,
};

const LONGEST_TIMEOUT: i64 = 300;

#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Prometheus(HttpRequest),
    Web { request: HttpRequest, json_path: String },
    Job(JobTemplate),
}

/// Why a request gave no result.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    #[error("analysis may not call {0}; list it with the agent's flag --analysis-host")]
    Forbidden(String),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("Prometheus says: {0}")]
    Prometheus(String),
    #[error("the reply is not a scalar, vector or matrix")]
    NotSamples,
    #[error("the reply has nothing at {0}")]
    NothingAt(String),
    #[error("the reply is not JSON")]
    NotJson,
}

impl ProbeError {
    /// The reason, with no text from the metric or the server.
    pub(super) fn without_details(&self) -> String {
        let reason = match self {
            Self::Forbidden(_) => "analysis may not call its host; list it with the agent's flag --analysis-host",
            Self::Http(HttpError::Transport(_)) => "the request failed",
            Self::Prometheus(_) => "Prometheus refused the query",
            Self::NothingAt(_) => "the reply has nothing at its jsonPath",
            Self::Http(_) | Self::NotSamples | Self::NotJson => return self.to_string(),
        };
        format!("{reason} (details are withheld, since the metric uses a Secret)")
    }
}

impl Probe {
    pub(super) fn of(provider: &Provider, field: &str) -> Result<Self, InvalidSpec> {
        InvalidSpec::if_any(&provider.other, field)?;
        match (&provider.prometheus, &provider.web, &provider.job) {
            (Some(query), None, None) => prometheus(query, &format!("{field}.prometheus")).map(Self::Prometheus),
            (None, Some(query), None) => web(query, &format!("{field}.web")),
            (None, None, Some(job)) => Ok(Self::Job(job.clone())),
            _ => Err(InvalidSpec::new(field, "must have exactly one of prometheus, web and job")),
        }
    }

    pub fn request(&self) -> Option<&HttpRequest> {
        if let Self::Prometheus(request) | Self::Web { request, .. } = self { Some(request) } else { None }
    }

    /// The `result` in a reply.
    pub(super) fn read(&self, status: u16, body: &[u8]) -> Result<Datum, ProbeError> {
        let json = serde_json::from_slice::<Value>(body);
        match (self, json) {
            (Self::Prometheus(_), Ok(reply)) if reply["status"] == "error" => {
                Err(ProbeError::Prometheus(reply.text("/error").into()))
            }
            _ if !(200..300).contains(&status) => Err(HttpError::Status(status).into()),
            (Self::Prometheus(_), Ok(reply)) => samples(&reply["data"]).ok_or(ProbeError::NotSamples),
            (Self::Web { json_path, .. }, Ok(reply)) => json_path::find(&reply, json_path)
                .map(Into::into)
                .ok_or_else(|| ProbeError::NothingAt(json_path.clone())),
            // With a jsonPath, text is no result: a login page would pass every failureCondition.
            (Self::Web { json_path, .. }, Err(_)) if json_path.is_empty() => {
                Ok(Datum::Text(String::from_utf8_lossy(body).into()))
            }
            _ => Err(ProbeError::NotJson),
        }
    }
}

fn timeout(seconds: Option<i64>, default: i64) -> Duration {
    Duration::from_secs(seconds.filter(|seconds| *seconds > 0).unwrap_or(default).min(LONGEST_TIMEOUT).unsigned_abs())
}

fn prometheus(query: &PrometheusQuery, field: &str) -> Result<HttpRequest, InvalidSpec> {
    InvalidSpec::if_any(&query.other, field)?;
    InvalidSpec::unless(!query.address.is_empty() && !query.query.is_empty(), field, "needs an address and a query")?;
    let encoded = percent_encoding::utf8_percent_encode(&query.query, percent_encoding::NON_ALPHANUMERIC);
    let url = format!("{}/api/v1/query?query={encoded}", query.address.trim_end_matches('/'));
    Ok(HttpRequest { headers: query.headers.clone(), ..HttpRequest::new("GET", &url, timeout(query.timeout, 30)) })
}

fn web(query: &WebQuery, field: &str) -> Result<Probe, InvalidSpec> {
    InvalidSpec::if_any(&query.other, field)?;
    let method = if query.method.is_empty() { "GET" } else { &query.method };
    let (mut headers, mut body) = (query.headers.clone(), query.body.clone());
    let is_complete = !query.url.is_empty() && matches!(method, "GET" | "POST" | "PUT");
    InvalidSpec::unless(is_complete, field, "needs a url, and GET, POST or PUT")?;
    InvalidSpec::unless(body.is_empty() || query.json_body.is_empty(), field, "cannot have both body and jsonBody")?;
    if !query.json_body.is_empty() {
        body = json!(query.json_body).to_string();
        headers.retain(|header| !header.key.eq_ignore_ascii_case("content-type"));
        headers.push(Header { key: "Content-Type".into(), value: "application/json".into() });
    }
    InvalidSpec::unless(body.is_empty() || method != "GET", field, "cannot have a body with GET")?;
    let is_plain = json_path::parse(&query.json_path).is_some();
    InvalidSpec::unless(
        is_plain,
        &format!("{field}.jsonPath"),
        "supports only fields and indexes, in at most 1,024 bytes",
    )?;
    let request =
        HttpRequest { headers, body, ..HttpRequest::new(method, &query.url, timeout(query.timeout_seconds, 10)) };
    Ok(Probe::Web { request, json_path: query.json_path.clone() })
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
