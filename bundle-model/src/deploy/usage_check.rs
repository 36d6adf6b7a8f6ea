//! When to ask again whether retained objects are in use. No watch shows pods, so it is whenever one of the
//! bundle's own objects changes, and otherwise ever more rarely.

use std::time::Duration;

use crate::{api::Time, digest::Digest, readiness::Health};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_mins(5);

/// The last time that it was asked.
#[derive(Debug, PartialEq)]
pub struct UsageCheck {
    /// The settings and the health of the bundle's own objects.
    seen: Vec<(Digest, Health)>,
    at: Time,
    delay: Duration,
}

impl UsageCheck {
    /// The check to make now, if one is due. Time alone brings none unless some consumer `is_unwatched`.
    pub fn next(last: Option<&Self>, seen: Vec<(Digest, Health)>, is_unwatched: bool, now: Time) -> Option<Self> {
        let delay = match last.filter(|last| last.seen == seen) {
            None => FIRST_DELAY,
            Some(last) if is_unwatched && now >= last.next_at() => (last.delay * 2).min(LONGEST_DELAY),
            Some(_) => return None,
        };
        Some(Self { seen, at: now, delay })
    }

    pub fn next_at(&self) -> Time {
        self.at + self.delay
    }
}
