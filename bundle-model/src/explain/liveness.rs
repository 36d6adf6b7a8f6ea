//! Whether an agent is running, from its Lease.
//!
//! A status outlives the agent that wrote it. [`AgentStatus`] is one reading of the Lease, which is
//! enough for a warning. [`Liveness`] follows several, and so needs no agreement between clocks.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::{
    api::{Time, is_zero},
    object::Lookup,
};

/// How late a renewal may be before it is overdue.
const GRACE: Duration = Duration::from_secs(5);

/// How long a Lease lasts without a renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(pub Duration);

impl Default for Term {
    fn default() -> Self {
        Self(Duration::from_secs(30))
    }
}

impl Term {
    /// The term that a Lease states, or else the default.
    pub fn of(lease: &Value) -> Self {
        let seconds = lease.integer("/spec/leaseDurationSeconds").and_then(|seconds| seconds.try_into().ok());
        seconds.map(Duration::from_secs).map(Self).unwrap_or_default()
    }

    /// The time between two renewals.
    pub fn renewal(self) -> Duration {
        self.0 / 6
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum LeaseState {
    /// Renewed within its term.
    Held,
    /// Not renewed within its term: the agent was killed, is frozen or is cut off.
    Lapsed,
    /// The agent stopped and gave it up.
    Released,
    /// No agent has run in this namespace.
    Missing,
    /// It could not be read.
    #[default]
    Unknown,
}

/// One reading of the agent's Lease.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    /// Unset if the Lease could not be read.
    pub alive: Option<bool>,
    #[serde_with(skip_apply)]
    pub lease: LeaseState,
    pub holder: String,
    pub renew_time: Option<Time>,
    #[serde_with(skip_apply)]
    #[serde(skip)]
    pub term: Term,
    /// For people, if statuses may be out of date.
    pub warning: String,
}

impl AgentStatus {
    pub fn of(lease: Option<&Value>, now: Time) -> Self {
        let Some(lease) = lease else {
            return Self { alive: Some(false), lease: LeaseState::Missing, ..Self::default() };
        };
        let (holder, renew_time) = (lease.text("/spec/holderIdentity"), Time::parse(lease.text("/spec/renewTime")));
        let term = Term::of(lease);
        let state = match renew_time {
            _ if holder.is_empty() => LeaseState::Released,
            Some(time) if now <= time + term.0 => LeaseState::Held,
            _ => LeaseState::Lapsed,
        };
        let alive = Some(state == LeaseState::Held);
        Self { alive, lease: state, holder: holder.into(), renew_time, term, warning: String::new() }
    }
}

/// What successive readings of the Lease show.
#[derive(Clone, Debug, Default)]
pub struct Liveness {
    pub latest: AgentStatus,
    /// When a renewal was last seen, counted from the first reading.
    renewed: Option<Duration>,
    elapsed: Duration,
}

impl Liveness {
    /// Notes a reading, taken `elapsed` after the first.
    pub fn observe(&mut self, reading: AgentStatus, elapsed: Duration) {
        // An agent that has only just taken the Lease has yet to look at anything, so that is no renewal.
        let is_same_holder = !reading.holder.is_empty() && reading.holder == self.latest.holder;
        if is_same_holder && reading.renew_time != self.latest.renew_time {
            self.renewed = Some(elapsed);
        } else if !is_same_holder {
            self.renewed = self.renewed.filter(|_| reading.lease == LeaseState::Unknown);
        }
        (self.latest, self.elapsed) = (reading, elapsed);
    }

    /// Whether an agent has been seen to renew the Lease, and is not overdue to do so again.
    pub fn is_alive(&self) -> bool {
        self.renewed.is_some() && self.silence() < self.latest.term.renewal() + GRACE
    }

    /// Whether a living agent would have renewed the Lease by now. One that looks abandoned gets a short wait too,
    /// since a wrong clock or a restart can cause that.
    pub fn is_gone(&self) -> bool {
        let term = self.latest.term;
        self.silence() >= term.renewal() + if self.latest.alive == Some(false) { GRACE } else { term.0 }
    }

    fn silence(&self) -> Duration {
        self.elapsed.saturating_sub(self.renewed.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reading(holder: &str, renewed: u64, now: u64) -> AgentStatus {
        let at = |seconds| Time::default() + Duration::from_secs(seconds);
        let spec = json!({"holderIdentity": holder, "renewTime": at(renewed), "leaseDurationSeconds": 30});
        AgentStatus::of(Some(&json!({"spec": spec})), at(now))
    }

    #[test]
    fn a_lease_lapses_when_its_term_ends_and_is_released_at_once() {
        let states = [reading("a", 0, 30), reading("a", 0, 31), reading("", 0, 0)].map(|status| status.lease);
        assert_eq!(states, [LeaseState::Held, LeaseState::Lapsed, LeaseState::Released]);
    }

    #[test]
    fn the_wait_for_a_renewal_follows_the_term_that_the_lease_states() {
        for (term, wait) in [(12, 14), (120, 140)] {
            let spec = json!({"holderIdentity": "a", "renewTime": Time::default(), "leaseDurationSeconds": term});
            let is_gone_after = |seconds| {
                let (mut liveness, lease) = (Liveness::default(), json!({"spec": spec}));
                liveness.observe(AgentStatus::of(Some(&lease), Time::default()), Duration::from_secs(seconds));
                liveness.is_gone()
            };
            assert_eq!([wait - 1, wait].map(is_gone_after), [false, true], "{term}");
        }
    }

    #[test]
    fn only_a_renewal_that_is_seen_shows_life() {
        // Each reading is the holder, its renewal and the reader's clock.
        for (readings, alive, gone) in [
            (&[("a", 0, 1), ("a", 0, 20)][..], false, false),
            (&[("a", 0, 1), ("a", 5, 6)], true, false),
            (&[("a", 0, 1), ("a", 0, 31)], false, true),
            (&[("a", 0, 1), ("b", 5, 6)], false, false),
            (&[("a", 0, 1), ("a", 5, 6), ("", 5, 7)], false, false),
            (&[("a", 0, 1), ("a", 5, 6), ("a", 5, 16)], false, false),
            (&[("", 0, 1), ("", 0, 11)], false, true),
            // The reader's clock is ahead, and then behind.
            (&[("a", 0, 900), ("a", 5, 905)], true, false),
            (&[("a", 900, 0), ("a", 900, 35)], false, true),
        ] {
            let mut liveness = Liveness::default();
            for (holder, renewed, now) in readings {
                liveness.observe(reading(holder, *renewed, *now), Duration::from_secs(now - readings[0].2));
            }
            assert_eq!((liveness.is_alive(), liveness.is_gone()), (alive, gone), "{readings:?}");
        }
    }
}
