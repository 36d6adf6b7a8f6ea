//! The status of each object of an inventory, and which objects need a request to the server to find it.

use std::sync::Arc;

use super::{
    Autoscalers, Comparison, Drift, Entry, EntryState, IgnoreRule, IgnoreRules, Live, Progress, WaitOptions, Work,
};
use crate::{
    api::{ResourceRef, Time},
    cause::{Cause, Reason},
    manifest::Manifest,
    object::ObjectId,
    render::Rendered,
};

/// What the cluster has for one entry of the inventory.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Present(Arc<Live>, Drift),
    /// It is still in the form of an earlier version.
    Unapplied(Arc<Live>),
    Missing,
    /// It exists without this bundle's mark.
    NotOurs,
    /// It has left Git.
    Extra,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceStatus {
    pub object: ResourceRef,
    pub finding: Finding,
    /// Why a difference persists.
    pub obstacle: Option<String>,
}

/// What the server said of an object that was not as recorded.
pub enum Answer {
    Compared(Comparison),
    Missing,
    /// It exists without our label, so no watch will tell when that changes.
    Unmarked {
        recheck_at: Time,
    },
}

impl Answer {
    pub fn expiry(&self) -> Option<Time> {
        if let Self::Unmarked { recheck_at } = self { Some(*recheck_at) } else { None }
    }
}

/// One entry of a bundle's inventory, and what the watch showed of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub id: ObjectId,
    pub entry: Entry,
    pub is_served: bool,
    pub live: Option<Arc<Live>>,
    pub ignore_rule: IgnoreRule,
}

impl Subject {
    /// Whether it may have drifted or gone, which only a request to the server can confirm.
    pub fn is_suspect(&self, bundle: &str) -> bool {
        !self.ignore_rule.is_total
            && self.entry.is_applied()
            && !self.is_left_alone()
            && self.live.as_ref().is_none_or(|live| live.is_owned_by(bundle) && !self.entry.matches(live))
    }

    /// Whether it exists, and an annotation says that it may differ from Git.
    pub fn is_left_alone(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.is_unmanaged || self.entry.is_create_only)
    }

    /// Its manifest, if the render has the one that the entry records.
    pub fn manifest_in<'r>(&self, rendered: &'r Rendered) -> Option<&'r Manifest> {
        rendered.form_of(&self.id, self.entry.desired)
    }

    /// Whether an earlier answer is still about the object as it is.
    pub fn is_answered_by(&self, answer: &Answer, now: Time) -> bool {
        match (answer, &self.live) {
            (Answer::Compared(it), Some(live)) => it.desired == self.entry.desired && it.live == live.whole,
            (Answer::Missing, None) => true,
            (Answer::Unmarked { recheck_at }, None) => now < *recheck_at,
            _ => false,
        }
    }

    /// `None` for an object that a status leaves out. `denial` is why it could not be taken over.
    pub fn resource_status(
        self,
        bundle: &str,
        answer: Option<&Answer>,
        denial: Option<&String>,
        autoscalers: &Autoscalers,
    ) -> Option<ResourceStatus> {
        let is_left_alone = self.is_left_alone();
        let Self { id, entry, is_served, live, ignore_rule } = self;
        let (finding, obstacle) = match (entry.state, live) {
            (EntryState::Borrowed | EntryState::Expired | EntryState::Retained, _) => return None,
            (EntryState::Applied(_), None) if ignore_rule.is_total => return None,
            (EntryState::Leaving, live) => {
                (live.filter(|live| live.is_owned_by(bundle)).map(|_| Finding::Extra)?, None)
            }
            (_, Some(live)) if !live.is_owned_by(bundle) => {
                (Finding::NotOurs, live.owner.as_ref().map(|owner| format!("it belongs to bundle {owner}")))
            }
            (EntryState::Pending, Some(live)) => (Finding::Unapplied(live), None),
            (EntryState::Applied(_), Some(live)) => {
                let drift = if let Some(Answer::Compared(it)) = answer { it.drift.clone() } else { Drift::default() };
                let is_compared = !is_left_alone && !ignore_rule.covers("/spec/replicas");
                let replicas = autoscalers.replica_drift(&id, &entry, &live).filter(|_| is_compared);
                let drift = drift.with_replicas(replicas);
                let awaits_update = drift.is_clean() && entry.superseded.as_ref().is_some_and(|it| it.is_replaced);
                (if awaits_update { Finding::Unapplied(live) } else { Finding::Present(live, drift) }, None)
            }
            (_, None) if denial.is_some() || matches!(answer, Some(Answer::Unmarked { .. })) => {
                (Finding::NotOurs, denial.cloned())
            }
            (EntryState::Applied(_), None) if entry.expires => {
                (Finding::Missing, Some("it was not seen to succeed, and is not run again until it changes".into()))
            }
            (_, None) => (Finding::Missing, (!is_served).then(|| "the cluster does not serve its kind".into())),
        };
        Some(ResourceStatus { object: id.reference(&entry.api_version), finding, obstacle })
    }
}

impl Entry {
    /// Whether drift correction would write the object. A Job that deletes itself is not run again.
    pub fn needs_correction(&self, finding: &Finding) -> bool {
        self.is_applied()
            && match finding {
                Finding::Present(_, drift) => !drift.is_clean(),
                Finding::Unapplied(_) => false,
                Finding::Missing => !self.expires,
                Finding::NotOurs | Finding::Extra => true,
            }
    }
}

/// Whether the wait for the readiness of some entries is over, and if not, the first object that it is for.
pub fn await_readiness<'a>(
    entries: impl IntoIterator<Item = (&'a ObjectId, &'a Entry)>,
    wait_options: WaitOptions,
    ignore_rules: &IgnoreRules,
    live: impl Fn(&ObjectId) -> Option<Arc<Live>>,
) -> Result<Progress, Cause> {
    let applied = entries.into_iter().filter(|(_, entry)| entry.is_applied());
    let mut first = None;
    for (id, entry) in applied.filter(|(id, _)| wait_options.wait_for_jobs || id.group_kind() != ("batch", "Job")) {
        let live = live(id);
        let message = match &live {
            Some(live) => live.health.summary().map(|summary| summary.message.join(", ")),
            None => (!entry.expires && !ignore_rules.of(id).is_total).then(|| "it is missing".into()),
        };
        let Some(message) = message else { continue };
        if live.as_ref().is_some_and(|live| live.work == Work::Failed) {
            return Err(Cause::new(Reason::ReleaseFailed, message).about(id));
        }
        if wait_options.awaits_health && live.and_then(|live| live.health.summary()).is_some_and(|it| it.error) {
            return Ok(Progress::Failed(Cause::new(Reason::ObjectFailed, message).about(id)));
        }
        first.get_or_insert_with(|| Progress::waiting(format!("waiting for {id}: {message}")));
    }
    Ok(first.unwrap_or(Progress::Complete))
}
