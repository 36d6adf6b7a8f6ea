//! What became of a GitRepo's last commits.

use super::MAX_LISTED;
use crate::{
    api::{BundleState, ConditionStatus, ConditionType, GitRepoStatus, NonReadyResource, Outcome, PastCommit},
    deploy::is_dependency_wait,
    text::clip,
};

const MAX_CAUSE: usize = 256;

/// The history, brought up to the rest of the status. A commit that has been Ready stays so: what
/// befalls the cluster afterwards is not that commit's outcome.
pub(super) fn advance(status: &GitRepoStatus, now: &str) -> Vec<PastCommit> {
    let mut history = status.history.clone();
    if !status.commit.is_empty() && history.first().is_none_or(|head| head.commit != status.commit) {
        if let Some(head) = history.first_mut().filter(|head| head.outcome == Outcome::Progressing) {
            (head.outcome, head.finished_at) = (Outcome::Superseded, now.into());
        }
        let started_at = status.last_polling_triggered.clone();
        history.insert(0, PastCommit { commit: status.commit.clone(), started_at, ..PastCommit::default() });
        history.truncate(MAX_LISTED);
    }
    // While the next commit is being written, or the remote is away, the status is not about this commit.
    let is_about_it = status.polling_commit == status.commit && source_fault(status).is_none();
    if let Some(head) = history.first_mut().filter(|head| is_about_it && head.outcome != Outcome::Ready) {
        let (outcome, cause) = match failure(status) {
            Some(cause) => (Outcome::Failed, clip(&cause, MAX_CAUSE)),
            None if is_ready(status) => (Outcome::Ready, String::new()),
            None => (Outcome::Progressing, String::new()),
        };
        if outcome != head.outcome {
            head.finished_at = if outcome == Outcome::Progressing { String::new() } else { now.into() };
        }
        (head.outcome, head.message) = (outcome, cause);
    }
    history
}

pub(crate) fn is_ready(status: &GitRepoStatus) -> bool {
    ConditionType::Ready.find(&status.conditions).is_some_and(|ready| ready.status == ConditionStatus::True)
}

/// Why no commit can be fetched.
pub(crate) fn source_fault(status: &GitRepoStatus) -> Option<&str> {
    [ConditionType::Accepted, ConditionType::GitPolling].into_iter().find_map(|kind| kind.complaint(&status.conditions))
}

/// What has gone wrong, as opposed to being unfinished.
pub(crate) fn failure(status: &GitRepoStatus) -> Option<String> {
    let stalled = ConditionType::Stalled.find(&status.conditions).filter(|found| found.status == ConditionStatus::True);
    let of_bundle = |bundle: &NonReadyResource| {
        let cause = match bundle.bundle_state? {
            BundleState::ErrApplied if !is_dependency_wait(&bundle.message) => bundle.message.clone(),
            BundleState::NotReady => bundle.non_ready_status.iter().find(|object| object.summary.error)?.to_string(),
            _ => return None,
        };
        Some(format!("bundle {}: {cause}", bundle.name))
    };
    let listed = &status.summary.non_ready_resources;
    let is_unlisted =
        status.display.error && listed.iter().all(|bundle| bundle.bundle_state != Some(BundleState::ErrApplied));
    stalled
        .map(|stalled| stalled.message.clone())
        .or_else(|| listed.iter().find_map(of_bundle))
        .or_else(|| is_unlisted.then(|| status.display.message.clone()))
}
