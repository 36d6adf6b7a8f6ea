//! New Relic, through NerdGraph. The result is the one row of an NRQL query, or a list of several.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    error::ProbeError,
    query::{Query, Reading, SecretEntries, SecretName, bounded, parse, timeout},
};
use crate::{
    analysis::expression::Datum,
    api::{NewRelicQuery, Time},
    http::HttpRequest,
    invalid_spec::InvalidSpec,
    object::Lookup,
};

const DOCUMENT: &str = "query($account: Int!, $nrql: Nrql!, $seconds: Seconds) \
                        { actor { account(id: $account) { nrql(query: $nrql, timeout: $seconds) { results } } } }";
const EXPECTED: &str = "the result of an NRQL query";
/// For the request, beyond the time that the query may take.
const MARGIN: Duration = Duration::from_secs(10);

impl Query for NewRelicQuery {
    fn check(&self, field: &str) -> Result<(), InvalidSpec> {
        InvalidSpec::if_any(&self.other, field)?;
        SecretName::check(&self.profile, &format!("{field}.profile"))?;
        InvalidSpec::unless(!self.query.is_empty(), field, "needs a query")
    }

    fn request(&self, secret: &SecretEntries, _: Time) -> Result<HttpRequest, ProbeError> {
        let region = secret.find("region").unwrap_or("us").to_lowercase();
        let url = match (secret.find("base-url-nerdgraph"), region.as_str()) {
            (Some(url), _) => url,
            (None, "us") => "https://api.newrelic.com/graphql",
            (None, "eu") => "https://api.eu.newrelic.com/graphql",
            (None, _) => return Err(ProbeError::NoEntry("region")),
        };
        let account: u64 = secret.require("account-id")?.parse().map_err(|_| ProbeError::NoEntry("account-id"))?;
        let time = timeout(self.timeout, 5);
        let variables = json!({"account": account, "nrql": self.query, "seconds": time.as_secs()});
        Ok(HttpRequest::new("POST", url, bounded(time + MARGIN))
            .with_json(&json!({"query": DOCUMENT, "variables": variables}))
            .with_header("API-Key", secret.require("personal-api-key")?.into()))
    }

    fn read(&self, status: u16, body: &[u8]) -> Result<Reading, ProbeError> {
        let reply: Value = parse(status, body, EXPECTED)?;
        if let Some(error) = reply.items("/errors").first() {
            return Err(ProbeError::Refused("New Relic", error.text("/message").into()));
        }
        let rows = reply.pointer("/data/actor/account/nrql/results").filter(|rows| rows.is_array());
        let rows = rows.ok_or(ProbeError::Unreadable(EXPECTED))?;
        Ok(Datum::from(if let [only] = rows.items("") { only } else { rows }).into())
    }

    fn secret(&self) -> Option<SecretName<'_>> {
        Some(SecretName::shared(&self.profile, "newrelic"))
    }
}
