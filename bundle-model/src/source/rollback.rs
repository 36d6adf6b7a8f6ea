//! Returns a source, or one of its bundles, to an earlier commit.
//!
//! The scan of each commit is stored as a *snapshot*. A rollback syncs that in place of the newest scan, so it needs no
//! Git server, and a GitRepo's present targets, account and namespace still apply.

use std::collections::BTreeSet;

use itertools::Itertools;
use kube_core::ResourceExt;
use serde_json::json;

use super::{Scan, ScannedBundle, sync::commit_label};
use crate::{
    api::{Bundle, Intervention, Outcome, PastCommit, Source, SourceSpec, keys},
    cause::{Cause, Reason},
    digest::Digest,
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

/// Why the commit of a rollback cannot be had.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("commit {0:.7} is the newest one")]
    Newest(String),
    #[error("{0:.7} is not in the history")]
    Unknown(String),
    #[error("that version is no longer stored, or the spec had other paths, targets or keys then")]
    NotStored,
    #[error("commit {0:.7} is not stored, and {1}")]
    Fetch(String, String),
    #[error("commit {0:.7} cannot be read in full: {1}")]
    Faulty(String, Cause),
    #[error("commit {0:.7} has no bundle {1}")]
    NoBundle(String, String),
}

/// Finds the commit of a rollback in the history. A rollback passes every gate, so it must lead back: if the commit is
/// not there, Git has to show that it is an ancestor of the newest.
pub fn admit_rollback<'a>(
    source: &'a dyn Source,
    rollback: &Intervention,
) -> Result<Option<&'a PastCommit>, Unavailable> {
    let to = &rollback.spec.to;
    let past = source.status().and_then(|status| status.history.iter().find(|it| it.commit == *to));
    match source.spec() {
        _ if *to == rollback.spec.from => Err(Unavailable::Newest(to.clone())),
        SourceSpec::GitRepo(spec) if !spec.is_oci() => Ok(past),
        _ => past.map(Some).ok_or_else(|| Unavailable::Unknown(to.clone())),
    }
}

/// Stands for the parts of a spec that a snapshot depends on. One that was made under others would remove what has been
/// added since, or deploy what has not been verified.
pub fn terms_of(source: &dyn Source) -> Digest {
    let selection = match source.spec() {
        SourceSpec::GitRepo(spec) => json!([spec.paths, spec.bundles]),
        SourceSpec::HelmOp(spec) => json!(spec.targets.iter().map(|it| &it.clusters).collect_vec()),
    };
    Digest::of(&json!([selection, source.settings().verify]))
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

    /// Whether a rollback can return to this scan.
    pub fn check_for(&self, rollback: &Intervention) -> Result<(), Unavailable> {
        let (commit, bundle) = (self.commit.clone(), &rollback.spec.bundle);
        match self.errors.first() {
            _ if self.bundles.iter().any(|it| it.name == *bundle) => Ok(()),
            Some(error) => Err(Unavailable::Faulty(commit, error.clone())),
            None if bundle.is_empty() => Ok(()),
            None => Err(Unavailable::NoBundle(commit, bundle.clone())),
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
/// itself been rolled back does not count, and neither does one that deploys the same.
pub fn rollback_target<'a>(history: &'a [PastCommit], bundle: Option<&Bundle>) -> Result<&'a PastCommit, NoTarget> {
    let changed_at = match bundle.and_then(|it| it.labels().get(keys::COMMIT)) {
        Some(label) => history.iter().position(|it| commit_label(&it.commit) == *label).ok_or(NoTarget::Unchanged)?,
        None => 0,
    };
    let (left, earlier) = history.get(changed_at..).and_then(<[_]>::split_first).ok_or(NoTarget::NoneReady)?;
    let mut good = earlier.iter().filter(|it| it.was_good() && it.commit != left.commit).peekable();
    good.peek().ok_or(NoTarget::NoneReady)?;
    good.find(|it| left.bundles_digest.is_empty() || it.bundles_digest != left.bundles_digest)
        .ok_or(NoTarget::Unchanged)
}

/// The snapshots that a source needs kept, with the files that they name. `bundles` are those of its namespace.
pub fn kept_snapshots<'a>(source: &'a dyn Source, bundles: &[&Bundle]) -> BTreeSet<&'a str> {
    let Some(status) = source.status() else { return BTreeSet::new() };
    let good = status.history.iter().skip(1).filter(|it| it.was_good()).take(KEPT_READY);
    let own = bundles.iter().filter(|bundle| source.owns(bundle.labels()));
    let targets = own.copied().map(Some).chain([None]).filter_map(|it| rollback_target(&status.history, it).ok());
    let past = status.history.iter().take(2).chain(good).chain(targets).map(|it| it.snapshot.as_str());
    past.chain([status.snapshot.as_str()]).filter(|name| !name.is_empty()).collect()
}

impl PastCommit {
    pub(crate) fn was_good(&self) -> bool {
        self.outcome == Outcome::Ready && self.rolled_back_to.is_empty()
    }
}
