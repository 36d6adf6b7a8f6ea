//! Returns a source, or one of its bundles, to an earlier commit.
//!
//! The scan of each commit is stored as a *snapshot*. A rollback syncs that in place of the newest scan, so it needs no
//! Git server, and the source's present targets, account and namespace still apply.

use std::collections::BTreeSet;

use kube_core::ResourceExt;

use super::{Scan, ScannedBundle, sync::commit_label};
use crate::{
    api::{Bundle, Intervention, Outcome, PastCommit, SourceStatus, keys},
    cause::{Cause, Reason},
};

/// How many commits that were Ready keep their snapshot, besides the two newest.
const KEPT_READY: usize = 2;

/// Marks a bundle that is from an earlier commit.
#[derive(Clone, Debug)]
pub struct RolledBack {
    pub intervention: String,
    pub commit: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoTarget {
    #[error("no earlier commit in its history was Ready")]
    NoneReady,
    #[error("it has not changed since the oldest commit in its history")]
    Unchanged,
}

impl Scan {
    /// The stored form, which is JSON.
    pub fn to_snapshot(&self) -> serde_json::Result<Vec<u8>> {
        let bundles = self.bundles.iter().map(|it| ScannedBundle { memo: None, ..it.clone() }).collect();
        serde_json::to_vec(&Self { bundles, ..self.clone() })
    }

    pub fn from_snapshot(name: &str, json: &[u8]) -> serde_json::Result<Self> {
        Ok(Self { snapshot: name.into(), ..serde_json::from_slice(json)? })
    }

    /// Stands for a commit of which nothing is known. With its error, no Bundle is removed for being absent from it.
    pub fn unread(commit: &str) -> Self {
        let error = Cause::new(Reason::SyncFailed, format!("commit {commit:.7} has yet to be read again"));
        Self { commit: commit.into(), errors: vec![error], ..Self::default() }
    }

    /// Why a rollback cannot return to this scan.
    pub fn unfit_for(&self, rollback: &Intervention) -> Option<String> {
        let (commit, bundle) = (&self.commit, &rollback.spec.bundle);
        match self.errors.first() {
            _ if self.bundles.iter().any(|it| it.name == *bundle) => None,
            Some(error) => Some(format!("commit {commit:.7} cannot be read in full: {error}")),
            None => (!bundle.is_empty()).then(|| format!("commit {commit:.7} has no bundle {bundle}")),
        }
    }

    /// Puts the bundles of an `earlier` scan in place of its own, as far as a rollback covers them.
    pub fn roll_back(&mut self, rollback: &Intervention, earlier: &Self) {
        let is_covered = |it: &ScannedBundle| rollback.spec.bundle.is_empty() || it.name == rollback.spec.bundle;
        let mark = Some(RolledBack { intervention: rollback.name_any(), commit: earlier.commit.clone() });
        let restored = earlier.bundles.iter().filter(|it| is_covered(it));
        self.bundles.retain(|it| !is_covered(it));
        self.bundles.extend(restored.map(|it| ScannedBundle { rollback: mark.clone(), ..it.clone() }));
        if rollback.spec.bundle.is_empty() {
            (self.errors, self.rollback) = (Vec::new(), Some(rollback.name_any()));
        }
    }
}

/// The last commit that was Ready before the newest one, or before the one that last changed a `bundle`. One that has
/// itself been rolled back does not count.
pub fn rollback_target<'a>(history: &'a [PastCommit], bundle: Option<&Bundle>) -> Result<&'a PastCommit, NoTarget> {
    let changed_at = match bundle.and_then(|it| it.labels().get(keys::COMMIT)) {
        Some(label) => history.iter().position(|it| commit_label(&it.commit) == *label).ok_or(NoTarget::Unchanged)?,
        None => 0,
    };
    let (left, earlier) = history.get(changed_at..).and_then(<[_]>::split_first).ok_or(NoTarget::NoneReady)?;
    earlier.iter().find(|it| it.was_good() && it.commit != left.commit).ok_or(NoTarget::NoneReady)
}

/// The snapshots that a status needs kept, with the files that they name.
pub fn kept_snapshots(status: &SourceStatus) -> BTreeSet<&str> {
    let good = status.history.iter().skip(1).filter(|it| it.was_good()).take(KEPT_READY);
    let past = status.history.iter().take(2).chain(good).map(|it| it.snapshot.as_str());
    past.chain([status.snapshot.as_str()]).filter(|name| !name.is_empty()).collect()
}

impl PastCommit {
    pub(crate) fn was_good(&self) -> bool {
        self.outcome == Outcome::Ready && self.rolled_back_to.is_empty()
    }
}
