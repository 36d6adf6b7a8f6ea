//! Which revision `rollout undo` returns to.

use super::Set;
use crate::{api::Rollout, object::ObjectId};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UndoError {
    #[error("its template comes from its workloadRef, so undo the change there")]
    Borrowed,
    #[error("no earlier revision that was stable still has a ReplicaSet; --to-revision names any that has")]
    NoFormerStable,
    #[error("it has no revision with the number {0}")]
    NoSuchRevision(i64),
    #[error("revision {0} is the current one")]
    IsCurrent(i64),
    #[error("{0} no longer has the content that this revision read; revert the change in Git instead")]
    LostConfiguration(ObjectId),
}

/// The revision with this number. Without one, the last that was stable: an aborted canary is nothing to return to.
pub fn revision_to_restore<'a>(rollout: &Rollout, sets: &'a [Set], number: Option<i64>) -> Result<&'a Set, UndoError> {
    let status = rollout.status.clone().unwrap_or_default();
    match number {
        _ if rollout.awaits_workload() => Err(UndoError::Borrowed),
        Some(number) => match sets.iter().find(|set| set.revision == number) {
            Some(set) if set.hash == status.current_pod_hash => Err(UndoError::IsCurrent(number)),
            found => found.ok_or(UndoError::NoSuchRevision(number)),
        },
        None => {
            let newest_first = status.stable_history.iter().chain([&status.stable_rs]).rev();
            let mut earlier = newest_first.filter(|hash| **hash != status.current_pod_hash);
            earlier.find_map(|hash| sets.iter().find(|set| set.hash == *hash)).ok_or(UndoError::NoFormerStable)
        }
    }
}
