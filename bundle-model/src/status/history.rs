//! The commits of a source, and what became of each.

use crate::{
    api::{Outcome, PastCommit, SourceStatus},
    text::{MAX_LISTED, clip},
};

/// The longest message in the history.
const MAX_CAUSE: usize = 256;

/// Updates the history from the rest of the status. A commit that has been Ready stays so, since a later failure in
/// the cluster is not that commit's outcome. `runs_earlier` says that some Bundle is still that of a rollback.
pub fn updated_history(status: &SourceStatus, runs_earlier: bool, now: &str) -> Vec<PastCommit> {
    let (mut history, rollback) = (status.history.clone(), status.rollbacks().next());
    // While the next commit is being written, or a rollback holds, the status is not about this commit.
    let is_deployed = status.polling_commit == status.commit && rollback.is_none() && !runs_earlier;
    let started_at = match history.first() {
        _ if status.commit.is_empty() => None,
        Some(head) if head.commit == status.commit => (is_deployed && !head.rolled_back_to.is_empty()).then_some(now),
        _ => Some(status.last_polling_triggered.as_str()),
    };
    if let Some(started_at) = started_at {
        history.first_mut().into_iter().for_each(|head| supersede(head, now));
        history.insert(
            0,
            PastCommit { commit: status.commit.clone(), started_at: started_at.into(), ..PastCommit::default() },
        );
        truncate(&mut history);
    }
    let Some(head) = history.first_mut() else { return history };
    (head.version, head.tag, head.snapshot) = (status.version.clone(), status.tag.clone(), status.snapshot.clone());
    (head.subject, head.author) = (status.subject.clone(), status.author.clone());
    if let Some(rollback) = rollback.filter(|_| status.polling_commit == status.commit) {
        supersede(head, now);
        head.rolled_back_to.clone_from(&rollback.commit);
    }
    if is_deployed && !status.partial_sync {
        head.bundles_digest.clone_from(&status.bundles_digest);
    }
    if is_deployed && status.source_fault().is_none() && head.outcome != Outcome::Ready {
        judge(head, status, now);
    }
    history
}

fn supersede(past: &mut PastCommit, now: &str) {
    if past.outcome == Outcome::Progressing {
        (past.outcome, past.finished_at) = (Outcome::Superseded, now.into());
    }
}

/// Keeps the last commit that a rollback could return to, however many have failed since.
fn truncate(history: &mut Vec<PastCommit>) {
    if let Some(good) = history.iter().position(PastCommit::was_good).filter(|at| *at >= MAX_LISTED) {
        history.swap(good, MAX_LISTED - 1);
    }
    history.truncate(MAX_LISTED);
}

fn judge(head: &mut PastCommit, status: &SourceStatus, now: &str) {
    let (outcome, cause) = match status.failure.as_str() {
        "" if status.is_ready() => (Outcome::Ready, String::new()),
        // A pause or a retry clears the failure without fixing it, so the commit stays Failed.
        "" if head.outcome == Outcome::Failed => return,
        "" => (Outcome::Progressing, String::new()),
        cause => (Outcome::Failed, clip(cause, MAX_CAUSE)),
    };
    if outcome != head.outcome {
        head.finished_at = if outcome == Outcome::Progressing { String::new() } else { now.into() };
    }
    (head.outcome, head.message) = (outcome, cause);
}
