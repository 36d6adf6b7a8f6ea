//! Reads the fields that strategies have in common.

use std::time::Duration;

use serde_json::Value;

use crate::{budget::Allowance, invalid_spec::InvalidSpec, names};

/// Keeps every product of a count and a weight far inside 64 bits.
const LARGEST: i64 = 1_000_000_000;

pub(super) fn bounded(field: &str, value: i64) -> Result<i64, InvalidSpec> {
    InvalidSpec::unless((0..=LARGEST).contains(&value), field, "is negative or too large").map(|()| value)
}

pub(super) fn service(field: &str, name: &str) -> Result<Option<String>, InvalidSpec> {
    InvalidSpec::unless(name.is_empty() || names::is_dns_label(name), field, "is not the name of a Service")?;
    Ok((!name.is_empty()).then(|| name.into()))
}

pub(super) fn seconds(field: &str, value: Option<i64>, default: i64) -> Result<Duration, InvalidSpec> {
    bounded(field, value.unwrap_or(default)).map(|seconds| Duration::from_secs(seconds.unsigned_abs()))
}

/// `None` keeps aborted pods for ever.
pub(super) fn abort_delay(value: Option<i64>, default: i64) -> Result<Option<Duration>, InvalidSpec> {
    seconds("abortScaleDownDelaySeconds", value, default).map(|delay| (value != Some(0)).then_some(delay))
}

pub(super) fn allowance(field: &str, value: Option<&Value>, default: Allowance) -> Result<Allowance, InvalidSpec> {
    let allowance = value.map_or(Some(default), Allowance::parse);
    allowance.ok_or_else(|| InvalidSpec::new(field, "must be a number or a percentage"))
}

pub(super) fn revision_limit(value: Option<i64>) -> Result<i64, InvalidSpec> {
    bounded("scaleDownDelayRevisionLimit", value.unwrap_or(LARGEST))
}
