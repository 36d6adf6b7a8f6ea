//! What became of a GitRepo's last commits.

use super::MAX_LISTED;
use crate::{
    api::{ConditionStatus, ConditionType, GitRepoStatus, Outcome, PastCommit},
    text::clip,
};

const MAX_CAUSE: usize = 256;

/// Updates the history from the rest of the status. A commit that has been Ready stays so, since a later failure in
/// the cluster is not that commit's outcome.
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
        let (outcome, cause) = match status.failure.as_str() {
            "" if is_ready(status) => (Outcome::Ready, String::new()),
            // A pause or a retry clears the failure without fixing it, so the commit stays Failed.
            "" if head.outcome == Outcome::Failed => return history,
            "" => (Outcome::Progressing, String::new()),
            cause => (Outcome::Failed, clip(cause, MAX_CAUSE)),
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
    [ConditionType::Accepted, ConditionType::GitPolling]
        .into_iter()
        .find_map(|kind| kind.false_message(&status.conditions))
}
