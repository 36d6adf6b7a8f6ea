//! What a bundle waits for from its siblings: the other bundles of its GitRepo in the same cluster.

use kube_core::ResourceExt;

use super::{Agent, Inventory, Neighbours, Progress};
use crate::{
    api::{BundleDeployment, BundleDeploymentStatus, DeletionReason, keys},
    cause::{Cause, Reason},
    index::{Index, StagedVersion},
    object::ObjectId,
    text::some_of,
};

/// One bundle among the others of its cluster.
pub struct BundleContext<'a> {
    pub bundle: &'a str,
    pub deployment: &'a BundleDeployment,
    pub agent: &'a Agent,
    pub neighbours: &'a Neighbours,
    /// The cluster's BundleDeployments, sorted by name.
    pub others: &'a [&'a BundleDeployment],
    /// The index of the bundle's GitRepo.
    pub index: Option<&'a Index>,
}

impl BundleContext<'_> {
    /// The bundle that is to take an object over. Another source's tenant is not waited for: it can
    /// name any object, whether or not it may ever write it.
    pub(super) fn next_owner_of(&self, id: &ObjectId) -> Option<&str> {
        let is_stranger = |other: &BundleDeployment| {
            let account = &other.spec.options.service_account;
            !account.is_empty()
                && *account != self.deployment.spec.options.service_account
                && other.source() != self.deployment.source()
        };
        self.neighbours.claimants_of(id).find(|name| !self.other(name).is_some_and(is_stranger))
    }

    pub(super) fn is_sibling(&self, other: &BundleDeployment) -> bool {
        let repo = self.deployment.label(keys::REPO_NAME);
        !repo.is_empty() && other.label(keys::REPO_NAME) == repo && other.metadata.name.as_deref() != Some(self.bundle)
    }

    pub(super) fn other(&self, name: &str) -> Option<&BundleDeployment> {
        let position = self.others.binary_search_by(|other| other.metadata.name.as_deref().cmp(&Some(name)));
        self.others.get(position.ok()?).copied()
    }

    /// Whether a bundle's inventory names the objects of this version. After `atomic` has undone it, it does not.
    fn has_recorded(&self, bundle: &str, id: &str) -> bool {
        self.neighbours.get(bundle).is_some_and(|it| it.records(id) && it.undone.is_none() && !it.has_unscoped_entry())
    }

    /// Why a bundle will not record this version by itself, if it will not.
    fn why_stuck(&self, bundle: &str, id: &str) -> Option<&'static str> {
        let Some(other) = self.other(bundle) else { return Some("has not reached this cluster") };
        match other.current_status().and_then(BundleDeploymentStatus::deploy_failure) {
            _ if other.spec.paused => Some("is paused"),
            _ if other.spec.deployment_id != id => Some("has not been released to this cluster"),
            failure => failure.map(|_| "cannot deploy"),
        }
    }

    /// Whether a sibling may be about to give up objects, since a commit is still on its way.
    pub(super) fn may_change(&self, sibling: &str) -> bool {
        let index = self.index.filter(|index| index.is_current_for(self.deployment));
        self.other(sibling).is_some_and(|other| self.is_sibling(other))
            && (index.and_then(|index| index.bundles.get(sibling)))
                .is_none_or(|it| !self.has_recorded(sibling, &it.id) && self.why_stuck(sibling, &it.id).is_none())
    }

    /// A bundle of the GitRepo, this one too, whose newest version is not rendered, and so may want any object.
    pub fn unrendered(&self, inventory: &Inventory) -> Option<String> {
        let is_behind = |it: &BundleDeployment| match &it.spec.staged_deployment_id {
            id if it.is_deleted() || id.is_empty() => false,
            id if it.name_any() == self.bundle => !inventory.records(id) || inventory.undone.is_some(),
            id => self.is_sibling(it) && !self.has_recorded(&it.name_any(), id),
        };
        self.others.iter().find(|it| is_behind(it)).map(|it| it.name_any())
    }

    /// Why nothing may be pruned yet, if an object may have moved to a sibling. See [`Index`].
    pub fn await_siblings(&self, inventory: &Inventory) -> Option<Cause> {
        let own = self.deployment;
        let is_deleted = |deployment: &BundleDeployment| deployment.metadata.deletion_timestamp.is_some();
        // An index goes with the last of a GitRepo's BundleDeployments.
        let is_last = is_deleted(own)
            && self.index.is_none()
            && self.others.iter().all(|it| !self.is_sibling(it) || is_deleted(it));
        if is_last
            || own.label(keys::REPO_NAME).is_empty()
            || DeletionReason::of(own).is_some_and(DeletionReason::is_of_whole_repo)
        {
            return None;
        }
        let wait = |reason, what: &str| Some(Cause::new(reason, format!("pruning waits {what}")));
        if !is_deleted(own) && inventory.deployment_id != own.spec.staged_deployment_id {
            return wait(Reason::Pruning, "for the bundle's newest version");
        }
        if own.annotations().get(keys::PRUNE_NOW) == Some(&own.prune_token()) {
            return None;
        }
        let advice = format!("`ballast prune {}` prunes without waiting", self.bundle);
        let Some(index) = self.index else {
            let what = format!("for the index of its GitRepo, which this cluster lacks; {advice}");
            return wait(Reason::PruneBlocked, &what);
        };
        if !index.is_current_for(own) {
            return wait(Reason::PruneWaiting, "for the rest of the commit to arrive");
        }
        if index.partial {
            let what = format!("until every bundle of the commit has been read; see the GitRepo's status, or {advice}");
            return wait(Reason::PruneBlocked, &what);
        }
        let awaited =
            index.bundles.iter().filter(|(name, it)| *name != self.bundle && !self.has_recorded(name, &it.id));
        let names = some_of(awaited.clone().map(|(name, _)| name), ", ");
        let stuck = awaited.filter_map(|(name, it)| Some(format!("{name} {}", self.why_stuck(name, &it.id)?)));
        let what = format!("for {names} to render, since objects may have moved there");
        match some_of(stuck, ", ") {
            _ if names.is_empty() => None,
            stuck if stuck.is_empty() => wait(Reason::PruneWaiting, &what),
            stuck => wait(Reason::PruneBlocked, &format!("{what}, but {stuck}; {advice}")),
        }
    }

    /// What to report of objects that other bundles hold. It is an error, unless a commit may be moving them here.
    pub fn contested(&self, held: &[(&ObjectId, &str)]) -> Progress {
        let claims = some_of(held.iter().map(|(id, owner)| format!("{id} belongs to bundle {owner}")), "; ");
        match held {
            [] => Progress::Complete,
            _ if held.iter().all(|(_, owner)| self.may_change(owner)) => Progress::waiting(claims),
            _ => Progress::Failed(Cause::new(Reason::Contested, claims)),
        }
    }
}

impl BundleDeployment {
    /// The value of [`keys::PRUNE_NOW`] that lets the staged version, or the removal, prune without waiting for its
    /// siblings. It holds for nothing that is pushed later.
    pub fn prune_token(&self) -> String {
        let StagedVersion { id, stamp } = self.staged_version();
        format!("{id}@{stamp}{}", if self.metadata.deletion_timestamp.is_some() { "/removed" } else { "" })
    }
}
