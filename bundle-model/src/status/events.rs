//! The transitions that are worth a Kubernetes Event. Each is a difference between two statuses, and
//! a status is written over exactly the one before, so none is announced twice.

use std::fmt;

use crate::{
    api::{
        BundleDeploymentStatus, BundleState, BundleStatus, ClusterStatus, Condition, ConditionType, Outcome,
        RolloutPhase, RolloutStatus, SourceStatus, TransitionKind,
    },
    cause::Reason,
    state::dependency_wait,
    text::clip,
};

/// The API server's own limit.
const MAX_NOTE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum EventReason {
    NewCommit,
    CommitReady,
    CommitFailed,
    FetchFailed,
    FetchRestored,
    Paused,
    Resumed,
    Approved,
    RollbackStarted,
    RollbackEnded,
    ReleaseHalted,
    RemovalHeld,
    Deployed,
    AwaitingDependency,
    DeployFailed,
    ObjectFailed,
    Drifted,
    DriftCorrected,
    DriftResolved,
    Deleted,
    Retained,
    Removed,
    RolloutStarted,
    RolloutStepCompleted,
    RolloutPaused,
    RolloutHeld,
    RolloutOverloaded,
    RolloutDegraded,
    RolloutCompleted,
    ClusterSilent,
    ClusterConnected,
}

impl EventReason {
    pub fn is_warning(self) -> bool {
        matches!(
            self,
            Self::CommitFailed
                | Self::FetchFailed
                | Self::ReleaseHalted
                | Self::RemovalHeld
                | Self::DeployFailed
                | Self::ObjectFailed
                | Self::Drifted
                | Self::RolloutOverloaded
                | Self::RolloutDegraded
                | Self::ClusterSilent
        )
    }

    /// Whether it is the only record that an object was deleted or left behind.
    pub fn records_a_removal(self) -> bool {
        matches!(self, Self::Deleted | Self::Retained | Self::Removed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub reason: EventReason,
    pub note: String,
}

impl Event {
    pub fn new(reason: EventReason, note: impl AsRef<str>) -> Self {
        Self { reason, note: clip(note.as_ref(), MAX_NOTE) }
    }

    /// As few Events as it takes to name every item after `lead`.
    pub fn listing(reason: EventReason, lead: &str, items: impl IntoIterator<Item = impl fmt::Display>) -> Vec<Self> {
        let mut notes: Vec<String> = Vec::new();
        for item in items {
            match (notes.last_mut(), format!(", {item}")) {
                (Some(note), more) if note.len() + more.len() <= MAX_NOTE => note.push_str(&more),
                _ => notes.push(format!("{lead} {item}")),
            }
        }
        notes.into_iter().map(|note| Self::new(reason, note)).collect()
    }
}

/// A status whose changes are announced.
pub trait Eventful: Default {
    /// What is true of this status. A fact keeps its reason and subject for as long as it holds.
    fn facts(&self) -> Vec<Fact>;

    /// The Events for the facts that hold now and did not hold before.
    fn events_since(&self, before: &Self) -> Vec<Event> {
        let known = before.facts();
        let was = |reason, subject: Option<&str>| {
            known.iter().any(|fact| fact.event.reason == reason && subject.is_none_or(|it| fact.subject == it))
        };
        let is_news = |fact: &Fact| {
            !was(fact.event.reason, Some(&fact.subject)) && fact.ends.is_none_or(|trouble| was(trouble, None))
        };
        self.facts().into_iter().filter(is_news).map(|fact| fact.event).collect()
    }
}

pub struct Fact {
    event: Event,
    /// Tells it from another fact of the same reason. A new note alone is no transition.
    subject: String,
    /// If set, it is announced only when it follows a fact with this reason, as a recovery follows a failure.
    ends: Option<EventReason>,
}

impl Fact {
    fn new(reason: EventReason, subject: impl Into<String>, note: impl AsRef<str>) -> Self {
        Self { event: Event::new(reason, note), subject: subject.into(), ends: None }
    }

    fn ending(trouble: EventReason, reason: EventReason, note: &str) -> Self {
        Self { ends: Some(trouble), ..Self::new(reason, "", note) }
    }

    fn while_present(kind: ConditionType, conditions: &[Condition], reason: EventReason) -> Option<Self> {
        kind.find(conditions).map(|condition| Self::new(reason, "", &condition.message))
    }
}

impl Eventful for SourceStatus {
    fn facts(&self) -> Vec<Fact> {
        let mut facts = vec![match self.source_fault() {
            Some(cause) => Fact::new(EventReason::FetchFailed, "", cause),
            None => Fact::ending(EventReason::FetchFailed, EventReason::FetchRestored, "the fetch succeeds again"),
        }];
        if let Some(head) = self.history.first() {
            let about = |reason, news: &str| Fact::new(reason, &head.commit, format!("{} {news}", head.title()));
            facts.push(about(EventReason::NewCommit, "was fetched"));
            match head.outcome {
                Outcome::Ready => facts.push(about(EventReason::CommitReady, "is ready")),
                Outcome::Failed => facts.push(about(EventReason::CommitFailed, &format!("failed: {}", head.message))),
                Outcome::Progressing | Outcome::Superseded => {}
            }
        }
        facts.extend(self.transitions.iter().filter_map(|transition| {
            let reason = match transition.kind {
                TransitionKind::Paused => EventReason::Paused,
                TransitionKind::Resumed => EventReason::Resumed,
                TransitionKind::Approved => EventReason::Approved,
                TransitionKind::RollbackStarted => EventReason::RollbackStarted,
                TransitionKind::RollbackEnded => EventReason::RollbackEnded,
                _ => return None,
            };
            Some(Fact::new(reason, transition.sequence.to_string(), transition.sentence()))
        }));
        facts
    }
}

impl Eventful for BundleStatus {
    fn facts(&self) -> Vec<Fact> {
        let held = ConditionType::Held.find(&self.conditions).and_then(|held| match held.cause().reason {
            Reason::Halted => Some(Fact::new(EventReason::ReleaseHalted, "", &held.message)),
            Reason::RemovalUnconfirmed => Some(Fact::new(EventReason::RemovalHeld, "", &held.message)),
            _ => None,
        });
        held.into_iter().collect()
    }
}

impl Eventful for BundleDeploymentStatus {
    fn facts(&self) -> Vec<Fact> {
        let release = &self.release;
        let deployed =
            (!release.is_empty()).then(|| Fact::new(EventReason::Deployed, release, format!("applied {release}")));
        let generation = self.observed_generation.to_string();
        let waiting =
            dependency_wait(self).map(|cause| Fact::new(EventReason::AwaitingDependency, &generation, cause.message));
        let failed = self.deploy_failure().map(|cause| Fact::new(EventReason::DeployFailed, generation, cause.message));
        let broken = self.failed_object().map(|entry| Fact::new(EventReason::ObjectFailed, "", entry.plainly()));
        // What is missing from a version that is still being applied has not drifted.
        let is_applied = matches!(
            self.display.state,
            Some(BundleState::Ready | BundleState::NotReady | BundleState::OutOfSync | BundleState::Modified)
        );
        let drift = is_applied.then(|| match self.modified_status.iter().find(|entry| !entry.delete) {
            Some(entry) => Fact::new(EventReason::Drifted, "", entry.plainly()),
            None => Fact::ending(EventReason::Drifted, EventReason::DriftResolved, "every object is as in Git again"),
        });
        [deployed, waiting, failed, broken, drift].into_iter().flatten().collect()
    }
}

impl Eventful for ClusterStatus {
    fn facts(&self) -> Vec<Fact> {
        vec![match ConditionType::Connected.false_message(&self.conditions) {
            Some(cause) => Fact::new(EventReason::ClusterSilent, "", cause),
            None => Fact::ending(EventReason::ClusterSilent, EventReason::ClusterConnected, "its agent is heard from"),
        }]
    }
}

impl Eventful for RolloutStatus {
    fn facts(&self) -> Vec<Fact> {
        let (hash, step) = (&self.current_pod_hash, self.current_step_index);
        let attempt = format!("{hash}/{}", self.attempt);
        let position = format!("{attempt}/{step}");
        let mut facts = Vec::new();
        if *hash != self.stable_rs && !self.abort {
            facts.push(Fact::new(EventReason::RolloutStarted, &attempt, format!("updating to revision {hash}")));
            if step > 0 {
                facts.push(Fact::new(EventReason::RolloutStepCompleted, &position, format!("step {step} is complete")));
            }
        }
        match self.phase {
            Some(RolloutPhase::Paused) => facts.push(Fact::new(EventReason::RolloutPaused, position, &self.message)),
            Some(RolloutPhase::Degraded) => facts.push(Fact::new(EventReason::RolloutDegraded, attempt, &self.message)),
            _ => {}
        }
        if !hash.is_empty() && *hash == self.stable_rs {
            facts.push(Fact::new(EventReason::RolloutCompleted, hash, format!("revision {hash} is stable")));
        }
        facts.extend(Fact::while_present(ConditionType::Held, &self.conditions, EventReason::RolloutHeld));
        facts.extend(Fact::while_present(ConditionType::Overloaded, &self.conditions, EventReason::RolloutOverloaded));
        facts
    }
}
