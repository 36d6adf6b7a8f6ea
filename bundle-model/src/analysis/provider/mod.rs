//! The providers: what each asks, and how its answer is read.
//!
//! To add one, declare its options in [`Provider`], implement [`Query`] for them in a file here, and add a row to
//! [`Probe::of`].

mod authentication;
mod datadog;
mod error;
mod graphite;
mod influxdb;
mod job;
mod new_relic;
mod prometheus;
mod query;
mod web;

pub use error::ProbeError;
use itertools::Itertools;
pub use job::job_outcome;
pub use query::{Query, Reading, SecretEntries, SecretName};

use crate::{
    api::{JobTemplate, Provider},
    invalid_spec::InvalidSpec,
};

#[derive(Debug)]
pub enum Probe {
    Query(Box<dyn Query>),
    Job(JobTemplate),
}

impl Probe {
    pub(super) fn of(provider: &Provider, field: &str) -> Result<Self, InvalidSpec> {
        InvalidSpec::if_any(&provider.other, field)?;
        let probes = [
            ("prometheus", provider.prometheus.clone().map(Self::query)),
            ("web", provider.web.clone().map(Self::query)),
            ("datadog", provider.datadog.clone().map(Self::query)),
            ("newRelic", provider.new_relic.clone().map(Self::query)),
            ("graphite", provider.graphite.clone().map(Self::query)),
            ("influxdb", provider.influxdb.clone().map(Self::query)),
            ("job", provider.job.clone().map(Self::Job)),
        ];
        let problem = format!("must have exactly one of {}", probes.iter().map(|(key, _)| key).join(", "));
        let given = probes.into_iter().filter_map(|(key, probe)| Some((key, probe?)));
        let (key, probe) = given.exactly_one().map_err(|_| InvalidSpec::new(field, &problem))?;
        probe.as_query().map_or(Ok(()), |query| query.check(&format!("{field}.{key}"))).map(|()| probe)
    }

    fn query(query: impl Query + 'static) -> Self {
        Self::Query(Box::new(query))
    }

    pub(super) fn as_query(&self) -> Option<&dyn Query> {
        if let Self::Query(query) = self { Some(query.as_ref()) } else { None }
    }
}
