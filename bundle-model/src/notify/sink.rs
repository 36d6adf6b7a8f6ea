//! What each sort of receiver must say about itself.

use std::time::Duration;

use jiff::fmt::rfc2822;
use serde_json::Value;

use super::{Notification, Receiver, ReceiverError};
use crate::{api::Time, http::HttpRequest};

/// The longest pause that a receiver may ask for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);
/// For one that says that it is overloaded, and not for how long.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_mins(1);

pub trait Sink: Sync {
    /// The keys that its Secret must have, besides the address.
    fn required_keys(&self, _receiver: &Receiver) -> &'static [&'static str] {
        &[]
    }

    fn accepts(&self, _notification: Notification<'_>) -> bool {
        true
    }

    fn request(&self, receiver: &Receiver, notification: Notification<'_>) -> Result<HttpRequest, ReceiverError>;

    /// A request that tells whether an earlier attempt has arrived, if the receiver can say.
    fn lookup(&self, _receiver: &Receiver, _notification: Notification<'_>) -> Option<HttpRequest> {
        None
    }

    /// Reads the reply to [`Self::lookup`].
    fn has_arrived(&self, _reply: &Value, _notification: Notification<'_>) -> bool {
        false
    }

    /// For an answer whose status alone would mislead.
    fn reinterpret(&self, _answer: &Answer<'_>) -> Option<Verdict> {
        None
    }

    /// The least time between two requests.
    fn spacing(&self) -> Duration {
        Duration::ZERO
    }
}

/// A receiver's reply.
#[derive(Default)]
pub struct Answer<'a> {
    pub status: u16,
    /// The header Retry-After.
    pub retry_after: &'a str,
    /// The header X-RateLimit-Reset, if X-RateLimit-Remaining is 0.
    pub limit_reset: &'a str,
    pub body: &'a [u8],
}

/// What came of one attempt. No text in it is the receiver's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Delivered,
    /// It may succeed later.
    Failed(String),
    /// The same, and nothing else may be sent before this time.
    Throttled(Time),
    /// The receiver will never take it.
    Rejected(String),
}

impl Answer<'_> {
    pub fn verdict(&self, sink: &dyn Sink, now: Time) -> Verdict {
        let answered = |hint: &str| format!("the receiver answered {}{hint}", self.status);
        sink.reinterpret(self).unwrap_or_else(|| match (self.status, self.pause(now)) {
            (200..300, _) => Verdict::Delivered,
            (_, Some(pause)) => Verdict::Throttled(now + pause.clamp(Duration::from_secs(1), LONGEST_RETRY_AFTER)),
            (429, None) => Verdict::Throttled(now + DEFAULT_RETRY_AFTER),
            (400 | 413 | 422, _) => Verdict::Rejected(answered("")),
            (300..400, _) => Verdict::Failed(answered("; no redirect is followed, so give the final address")),
            (401 | 403, _) => Verdict::Failed(answered("; check the token and its rights")),
            (404 | 410, _) => {
                Verdict::Failed(answered("; check the address, and that the token may see the repository"))
            }
            _ => Verdict::Failed(answered("")),
        })
    }

    /// For the reply to [`Sink::lookup`]. `None` says to send it, also if the token may only write.
    pub fn verdict_of_lookup(&self, sink: &dyn Sink, notification: Notification<'_>, now: Time) -> Option<Verdict> {
        let listing = || serde_json::from_slice(self.body).unwrap_or_default();
        Some(self.verdict(sink, now)).filter(|verdict| match verdict {
            Verdict::Delivered => sink.has_arrived(&listing(), notification),
            Verdict::Throttled(_) => true,
            Verdict::Failed(_) | Verdict::Rejected(_) => self.status >= 500,
        })
    }

    fn pause(&self, now: Time) -> Option<Duration> {
        let date = || Some(rfc2822::DateTimeParser::new().parse_timestamp(self.retry_after).ok()?.as_second());
        let until = || Some(now.until(Time::from_unix_seconds(date().or(self.limit_reset.parse().ok())?)));
        self.retry_after.trim().parse().ok().map(Duration::from_secs).or_else(until)
    }
}
