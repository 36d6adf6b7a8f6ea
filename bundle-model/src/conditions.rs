//! Builds a list of conditions whose timestamps move only when they must.

use crate::{
    api::{Condition, ConditionStatus, ConditionType},
    cause::{Cause, Reason},
    secret_words::SecretWords,
    text::{MAX_MESSAGE, clip, some_of},
};

pub(crate) struct Conditions<'a> {
    previous: &'a [Condition],
    now: &'a str,
    next: Vec<Condition>,
    secret_words: SecretWords,
}

impl<'a> Conditions<'a> {
    pub fn new(previous: &'a [Condition], now: &'a str) -> Self {
        Self { previous, now, next: Vec::new(), secret_words: SecretWords::default() }
    }

    pub fn masking(self, words: &SecretWords) -> Self {
        Self { secret_words: words.clone(), ..self }
    }

    pub fn set(&mut self, kind: ConditionType, status: ConditionStatus, reason: &str, message: &str) {
        let message = clip(&self.secret_words.mask(message), MAX_MESSAGE);
        let same_status = kind.find(self.previous).filter(|old| old.status == status);
        let same_message = same_status.filter(|old| old.message == message);
        self.next.push(Condition {
            kind: kind.name(),
            status,
            reason: reason.into(),
            last_update_time: same_message.map_or(self.now, |old| &old.last_update_time).into(),
            last_transition_time: same_status.map_or(self.now, |old| &old.last_transition_time).into(),
            message,
            observed_generation: 0,
        });
    }

    /// Sets the condition to False with the cause's reason and text, or to True if there is no cause.
    pub fn check(&mut self, kind: ConditionType, cause: Option<&Cause>) {
        match cause {
            None => self.set(kind, ConditionStatus::True, "", ""),
            Some(cause) => self.set(kind, ConditionStatus::False, &cause.reason.name(), &cause.to_string()),
        }
    }

    /// Sets a condition that is True only while there is a cause, such as `Held`. Without one it is left out.
    pub fn raise(&mut self, kind: ConditionType, cause: Option<&Cause>) {
        if let Some(cause) = cause {
            self.set(kind, ConditionStatus::True, &cause.reason.name(), &cause.to_string());
        }
    }

    /// Sets the condition to False with the notes. Without any it is left out.
    pub fn warn(&mut self, kind: ConditionType, notes: impl IntoIterator<Item = String>) {
        let message = some_of(notes, "; ");
        if !message.is_empty() {
            self.set(kind, ConditionStatus::False, &Reason::Warning.name(), &message);
        }
    }

    /// Carries the condition over from the previous status.
    pub fn keep(&mut self, kind: ConditionType) {
        self.next.extend(kind.find(self.previous).cloned());
    }

    pub fn so_far(&self) -> &[Condition] {
        &self.next
    }

    /// `kubectl wait` disregards a condition of an older generation only if it, or the status, gives that as a number.
    pub fn finish_at(self, generation: Option<i64>) -> Vec<Condition> {
        let observed_generation = generation.unwrap_or_default();
        self.next.into_iter().map(|condition| Condition { observed_generation, ..condition }).collect()
    }

    pub fn finish(self) -> Vec<Condition> {
        self.next
    }
}
