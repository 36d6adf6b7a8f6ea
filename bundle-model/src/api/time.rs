use std::{
    ops::Add,
    time::{Duration, SystemTime},
};

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// An instant, to the millisecond, written as RFC 3339. A doc comment here would become part of every CRD.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    derive_more::Display,
)]
#[schemars(extend("format" = "date-time"))]
pub struct Time(#[schemars(with = "String")] Timestamp);

impl Time {
    pub fn from_system(time: SystemTime) -> Self {
        Self::default() + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }

    pub fn from_unix_seconds(seconds: i64) -> Self {
        Self::default() + Duration::from_secs(seconds.try_into().unwrap_or(0))
    }

    pub fn unix_seconds(self) -> i64 {
        self.0.as_second()
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }

    /// As a status shows it.
    pub fn to_seconds(self) -> String {
        Timestamp::from_second(self.0.as_second()).unwrap_or(self.0).to_string()
    }

    /// How long it is until a later instant; zero if that has passed.
    pub fn until(self, later: Self) -> Duration {
        later.0.duration_since(self.0).try_into().unwrap_or_default()
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp)
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        time.0
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let millis = self.0.as_millisecond().saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX));
        Self(Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX))
    }
}
