//! Graphite. The result is a list of the first series' values, without its gaps.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    error::ProbeError,
    query::{Query, Reading, SecretEntries, parse, url},
};
use crate::{
    analysis::expression::Datum,
    api::{GraphiteQuery, Time},
    http::HttpRequest,
    invalid_spec::InvalidSpec,
};

const TIMEOUT: Duration = Duration::from_secs(10);

impl GraphiteQuery {
    /// A query is usually written over several lines, so white space means nothing.
    fn parameters(&self) -> Vec<(String, String)> {
        let query: String = self.query.split_whitespace().collect();
        url::form_urlencoded::parse(query.as_bytes()).into_owned().filter(|(key, _)| key != "format").collect()
    }
}

impl Query for GraphiteQuery {
    fn check(&self, field: &str) -> Result<(), InvalidSpec> {
        InvalidSpec::if_any(&self.other, field)?;
        let is_complete = !self.address.is_empty() && self.parameters().iter().any(|(key, _)| key == "target");
        InvalidSpec::unless(is_complete, field, "needs an address, and a query with target=")
    }

    fn request(&self, _: &SecretEntries, _: Time) -> Result<HttpRequest, ProbeError> {
        let parameters = self.parameters();
        let pairs = parameters.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain([("format", "json")]);
        Ok(HttpRequest::new("GET", &url(&self.address, "/render", &pairs.collect::<Vec<_>>()), TIMEOUT))
    }

    fn read(&self, status: u16, body: &[u8]) -> Result<Reading, ProbeError> {
        #[derive(Deserialize)]
        struct Series {
            datapoints: Vec<(Option<f64>, IgnoredAny)>,
        }
        let series: Vec<Series> = parse(status, body, "a list of Graphite series")?;
        let points = series.iter().take(1).flat_map(|series| &series.datapoints);
        Ok(Datum::List(points.filter_map(|(value, _)| value.map(Datum::Number)).collect()).into())
    }
}
