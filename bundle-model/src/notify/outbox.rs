//! Which notification to send next, and what its outcome does to the Notifier's status.

use std::time::Duration;

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{Notification, Receiver, ReceiverError, Sink, Verdict, sink_of};
use crate::{
    api::{ConditionType, Notifier, NotifierCursor, NotifierStatus, Source, Time, Transition},
    cause::{Cause, Reason},
    conditions::Conditions,
    text::count,
    view::Site,
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(5);
/// A notification that has waited this long is given up.
const LIFETIME: Duration = Duration::from_hours(24);

pub struct Outbox<'a> {
    notifier: &'a Notifier,
    pub sink: &'static dyn Sink,
    /// In the order of the status's cursors.
    sources: Vec<&'a dyn Source>,
    status: NotifierStatus,
    site: Option<&'a Site>,
    now: Time,
}

pub enum Next<'a> {
    Send(Notification<'a>),
    WaitUntil(Time),
    Idle,
}

impl<'a> Outbox<'a> {
    /// `sources` are those of the Notifier's namespace. What happened before the Notifier was created is not sent.
    pub fn new(notifier: &'a Notifier, sources: &[&'a dyn Source], site: Option<&'a Site>, now: Time) -> Self {
        let mut status = notifier.status.clone().unwrap_or_default();
        let (earlier, created) =
            (std::mem::take(&mut status.sources), notifier.creation_timestamp().map(|it| Time::from(it.0)));
        let sources = sources.iter().copied().sorted_by_key(|source| (source.kind(), source.name())).collect_vec();
        status.sources.extend(sources.iter().map(|source| {
            let uid = source.metadata().uid.clone().unwrap_or_default();
            earlier.iter().find(|cursor| cursor.uid == uid).cloned().unwrap_or_else(|| {
                let past = transitions(*source).iter().rfind(|it| Some(it.time) < created);
                let (name, sequence) = (source.kind().qualify(source.name()), past.map_or(0, |it| it.sequence));
                NotifierCursor { name, uid, sequence, ..NotifierCursor::default() }
            })
        }));
        let mut outbox = Self { notifier, sink: sink_of(notifier.spec.kind), sources, status, site, now };
        (0..outbox.sources.len()).for_each(|index| outbox.skip_unsent(index));
        outbox
    }

    /// Why nothing can be sent with this Secret.
    pub fn check(&self, receiver: &Receiver) -> Result<(), ReceiverError> {
        self.sink.required_keys(receiver).iter().try_for_each(|key| receiver.require(key).map(drop))
    }

    fn covers(&self, source: &dyn Source) -> bool {
        let labels = source.metadata().labels.clone().unwrap_or_default();
        self.notifier.spec.selector.as_ref().is_none_or(|selector| selector.matches(&labels))
    }

    fn wants(&self, notification: Notification<'_>) -> bool {
        let events = &self.notifier.spec.events;
        (events.is_empty() || events.contains(&notification.transition.kind))
            && self.covers(notification.source)
            && self.sink.accepts(notification)
    }

    fn unread(&self, index: usize) -> impl Iterator<Item = Notification<'a>> + use<'a> {
        let (source, reached, site) = (self.sources[index], self.status.sources[index].sequence, self.site);
        transitions(source).iter().filter(move |it| it.sequence > reached).map(move |transition| Notification {
            source,
            transition,
            site,
        })
    }

    /// Moves a cursor past what is not wanted, is too old, or has left the source's status.
    fn skip_unsent(&mut self, index: usize) {
        for notification @ Notification { source, transition, .. } in self.unread(index) {
            let missed = transition.sequence.saturating_sub(self.status.sources[index].sequence + 1);
            if missed > 0 && self.covers(source) {
                self.give_up(missed, format!("{} had too many transitions while the receiver was away", source.name()));
            }
            self.status.sources[index].sequence = transition.sequence - 1;
            match (self.wants(notification), transition.time + LIFETIME <= self.now) {
                (true, false) => return,
                (true, true) => self.give_up(1, "a notification could not be delivered for a day".into()),
                (false, _) => {}
            }
            self.advance(index);
        }
    }

    fn advance(&mut self, index: usize) {
        let cursor = &mut self.status.sources[index];
        (cursor.sequence, cursor.failures, cursor.error, cursor.retry_at) =
            (cursor.sequence + 1, 0, String::new(), None);
    }

    fn give_up(&mut self, number: i64, cause: String) {
        (self.status.dropped, self.status.drop_cause) = (self.status.dropped.saturating_add(number), cause);
    }

    /// Has everything that failed tried again now, as after a change to the Secret.
    pub fn retry_now(&mut self) {
        self.status.sources.iter_mut().for_each(|cursor| cursor.retry_at = None);
    }

    /// Each source's notifications go in order. One that fails holds up only its own source.
    pub fn next(&self) -> Next<'a> {
        let firsts = self.status.sources.iter().enumerate().filter_map(|(index, cursor)| {
            let due = cursor.retry_at.max(self.status.not_before).unwrap_or(self.now).max(self.now);
            Some((due, cursor.failures, self.unread(index).next()?))
        });
        match firsts.min_by_key(|(due, failures, it)| (*due, *failures, it.transition.time)) {
            Some((due, _, notification)) if due == self.now => Next::Send(notification),
            Some((due, ..)) => Next::WaitUntil(due),
            None => Next::Idle,
        }
    }

    pub fn record(&mut self, notification: Notification<'_>, verdict: Verdict, now: Time) {
        let uid = notification.source.metadata().uid.as_deref().unwrap_or_default();
        let Some(index) = self.status.sources.iter().position(|cursor| cursor.uid == uid) else { return };
        let cursor = &mut self.status.sources[index];
        (self.now, self.status.not_before) = (now, None);
        match verdict {
            Verdict::Delivered => (self.status.last_delivery_time, self.status.drop_cause) = (Some(now), String::new()),
            Verdict::Rejected(cause) => {
                self.give_up(1, format!("a notification of {} was given up: {cause}", notification.source.name()));
            }
            Verdict::Throttled(until) => {
                self.status.not_before = Some(until);
                return;
            }
            Verdict::Failed(cause) => {
                let pause = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(cursor.failures)).min(LONGEST_RETRY);
                (cursor.failures, cursor.error, cursor.retry_at) =
                    (cursor.failures.saturating_add(1), cause, Some(now + pause));
                return;
            }
        }
        self.advance(index);
        self.skip_unsent(index);
    }

    /// `fault` is why nothing can be sent at all.
    pub fn status(&self, fault: Option<&str>) -> NotifierStatus {
        let (status, now) = (&self.status, self.now.to_seconds());
        let pending =
            count((0..self.sources.len()).flat_map(|index| self.unread(index)).filter(|it| self.wants(*it)).count());
        let failing =
            status.sources.iter().find(|it| !it.error.is_empty()).map(|it| format!("{}: {}", it.name, it.error));
        let throttled = status
            .not_before
            .filter(|_| pending > 0)
            .map(|it| format!("the receiver asks for a pause until {}", it.to_seconds()));
        let trouble = throttled.or(failing).or(Some(status.drop_cause.clone()).filter(|cause| !cause.is_empty()));
        let cause = fault.map(|it| Cause::new(Reason::InvalidSpec, it));
        let mut conditions = Conditions::new(&status.conditions, &now);
        conditions
            .check(ConditionType::Ready, cause.or(trouble.map(|it| Cause::new(Reason::DeliveryFailed, it))).as_ref());
        let observed_generation = self.notifier.metadata.generation.unwrap_or_default();
        NotifierStatus { observed_generation, conditions: conditions.finish(), pending, ..status.clone() }
    }
}

fn transitions(source: &dyn Source) -> &[Transition] {
    source.status().map_or(&[], |status| &status.transitions)
}
