//! The interface of a provider that is asked over HTTP, and what such providers share.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::error::ProbeError;
use crate::{
    analysis::expression::Datum,
    api::{OAuth2, Time},
    http::{HttpError, HttpRequest},
    invalid_spec::InvalidSpec,
    names,
};

const LONGEST_TIMEOUT: Duration = Duration::from_mins(5);

/// A provider's options, with the arguments filled in.
pub trait Query: Debug + Send + Sync {
    /// `field` names the options in an error.
    fn check(&self, field: &str) -> Result<(), InvalidSpec>;

    /// `secret` has the entries of [`Self::secret`].
    fn request(&self, secret: &SecretEntries, now: Time) -> Result<HttpRequest, ProbeError>;

    fn read(&self, status: u16, body: &[u8]) -> Result<Reading, ProbeError>;

    /// The Secret that has its server's address and credentials, if the options do not.
    fn secret(&self) -> Option<SecretName<'_>> {
        None
    }

    /// Where to get a token for the request.
    fn oauth2(&self) -> Option<&OAuth2> {
        None
    }

    fn skips_verification(&self) -> bool {
        false
    }

    /// Whether an empty or nil result means that there is no data.
    fn is_about_samples(&self) -> bool {
        true
    }
}

#[derive(Debug, PartialEq)]
pub struct Reading {
    pub result: Datum,
    /// From the server, such as that some data was out of reach.
    pub warnings: Vec<String>,
}

impl From<Datum> for Reading {
    fn from(result: Datum) -> Self {
        Self { result, warnings: Vec::new() }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct SecretName<'a> {
    pub name: &'a str,
    /// It is in the run's namespace, and not the agent's.
    pub is_local: bool,
}

impl<'a> SecretName<'a> {
    /// In the agent's namespace.
    pub(super) fn shared(name: &'a str, default: &'a str) -> Self {
        Self { name: if name.is_empty() { default } else { name }, is_local: false }
    }

    pub(super) fn check(name: &str, field: &str) -> Result<(), InvalidSpec> {
        InvalidSpec::unless(name.is_empty() || names::is_dns_subdomain(name), field, "does not name a Secret")
    }
}

#[derive(Default)]
pub struct SecretEntries(pub BTreeMap<String, String>);

impl SecretEntries {
    /// A Secret that was made from a file nearly always ends in a line break.
    pub(super) fn find(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn require(&self, key: &'static str) -> Result<&str, ProbeError> {
        self.find(key).ok_or(ProbeError::NoEntry(key))
    }
}

pub(super) fn timeout(seconds: Option<i64>, default: i64) -> Duration {
    bounded(Duration::from_secs(seconds.filter(|seconds| *seconds > 0).unwrap_or(default).unsigned_abs()))
}

pub(super) fn bounded(timeout: Duration) -> Duration {
    timeout.min(LONGEST_TIMEOUT)
}

/// `None` unless it is a duration above zero.
pub(super) fn duration_or(text: &str, default: Duration) -> Option<Duration> {
    if text.is_empty() { Some(default) } else { humantime::parse_duration(text).ok().filter(|it| !it.is_zero()) }
}

pub(super) fn unix_seconds(time: Time) -> i64 {
    Timestamp::from(time).as_second()
}

pub(super) fn form(pairs: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

pub(super) fn url(address: &str, path: &str, pairs: &[(&str, &str)]) -> String {
    let separator = if pairs.is_empty() { "" } else { "?" };
    format!("{}{path}{separator}{}", address.trim().trim_end_matches('/'), form(pairs))
}

pub(super) fn require_success(status: u16) -> Result<(), ProbeError> {
    if (200..300).contains(&status) { Ok(()) } else { Err(HttpError::Status(status).into()) }
}

/// The JSON of a successful reply. `expected` says what that should be.
pub(super) fn parse<T: DeserializeOwned>(status: u16, body: &[u8], expected: &'static str) -> Result<T, ProbeError> {
    require_success(status)?;
    serde_json::from_slice(body).map_err(|_| ProbeError::Unreadable(expected))
}
