//! Which revision `rollout undo` returns to.

use kube_core::ResourceExt;

use super::Set;
use crate::{
    api::{Rollout, keys},
    object::ObjectId,
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UndoError {
    #[error("its template comes from its workloadRef, so undo the change there")]
    Borrowed,
    #[error(
        "it is aborted, so stable has the traffic; after an undo the bundle's next apply would start the update again. Revert the change in Git"
    )]
    Aborted,
    #[error("its bundle has correctDrift, which would take an undo back at once; revert the change in Git")]
    Corrected,
    #[error("no earlier revision that was stable still has a ReplicaSet; --to-revision names any that has")]
    NoFormerStable,
    #[error("it has no revision with the number {0}")]
    NoSuchRevision(i64),
    #[error("revision {0} is the current one")]
    IsCurrent(i64),
    #[error(
        "{0}, which this revision read, has been pruned or has other content now; revert the change in Git instead"
    )]
    LostConfiguration(ObjectId),
}

/// The revision with this number. Without one, the last that was stable: an aborted canary is nothing to return to.
pub fn revision_to_restore<'a>(rollout: &Rollout, sets: &'a [Set], number: Option<i64>) -> Result<&'a Set, UndoError> {
    let status = rollout.status.clone().unwrap_or_default();
    match number {
        _ if rollout.awaits_workload() => Err(UndoError::Borrowed),
        _ if status.abort && rollout.labels().contains_key(keys::OWNER) => Err(UndoError::Aborted),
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
