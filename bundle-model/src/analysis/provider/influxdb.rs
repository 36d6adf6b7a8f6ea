//! InfluxDB 2. The result is a list of the column `_value` of every table.

use std::time::Duration;

use csv::{ReaderBuilder, StringRecord};
use serde_json::json;

use super::{
    error::ProbeError,
    query::{Query, Reading, SecretEntries, SecretName, require_success, url},
};
use crate::{
    analysis::expression::Datum,
    api::{InfluxQuery, Time},
    http::HttpRequest,
    invalid_spec::InvalidSpec,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const UNREADABLE: ProbeError = ProbeError::Unreadable("annotated CSV with a column _value");

impl Query for InfluxQuery {
    fn check(&self, field: &str) -> Result<(), InvalidSpec> {
        InvalidSpec::if_any(&self.other, field)?;
        SecretName::check(&self.profile, &format!("{field}.profile"))?;
        InvalidSpec::unless(!self.query.is_empty(), field, "needs a query")
    }

    fn request(&self, secret: &SecretEntries, _: Time) -> Result<HttpRequest, ProbeError> {
        let url = url(secret.require("address")?, "/api/v2/query", &[("org", secret.require("org")?)]);
        Ok(HttpRequest::new("POST", &url, TIMEOUT)
            .with_json(&json!({"type": "flux", "query": self.query, "dialect": {"annotations": ["datatype"]}}))
            .with_header("Authorization", format!("Token {}", secret.require("authToken")?)))
    }

    /// Each table starts with a row of types and a row of names. A query that fails midway ends in a table `error`.
    fn read(&self, status: u16, body: &[u8]) -> Result<Reading, ProbeError> {
        require_success(status)?;
        let mut reader = ReaderBuilder::new().has_headers(false).flexible(true).from_reader(body);
        let rows: Vec<StringRecord> = reader.records().collect::<Result<_, _>>().map_err(|_| UNREADABLE)?;
        let is_types = |row: &StringRecord| row.get(0) == Some("#datatype");
        let mut values = Vec::new();
        for table in rows.chunk_by(|_, next| !is_types(next)) {
            let [types, names, rows @ ..] = table else { return Err(UNREADABLE) };
            if names.get(1) == Some("error") {
                let message = rows.first().and_then(|row| row.get(1)).unwrap_or_default();
                return Err(ProbeError::Refused("InfluxDB", message.into()));
            }
            let column =
                names.iter().position(|name| name == "_value").filter(|_| is_types(types)).ok_or(UNREADABLE)?;
            for row in rows {
                values.push(types.get(column).zip(row.get(column)).and_then(cell).ok_or(UNREADABLE)?);
            }
        }
        Ok(Datum::List(values).into())
    }

    fn secret(&self) -> Option<SecretName<'_>> {
        Some(SecretName::shared(&self.profile, "influxdb"))
    }
}

fn cell((kind, text): (&str, &str)) -> Option<Datum> {
    match kind {
        _ if text.is_empty() => Some(Datum::Nil),
        "double" | "long" | "unsignedLong" => text.parse().ok().map(Datum::Number),
        "boolean" => text.parse().ok().map(Datum::Bool),
        _ => Some(Datum::Text(text.into())),
    }
}
