//! Retained objects in statuses: the `Retained` condition at every level, and the list of a Cluster's removed bundles.

use itertools::Itertools;
use kube_core::ResourceExt;

use super::MAX_LISTED;
use crate::{
    api::{BundleDeployment, Cluster, ConditionStatus, ConditionType, RetainingBundle, keys},
    conditions::Conditions,
    text::count,
};

impl RetainingBundle {
    /// Reads the BundleDeployment's status. `None` if it retains nothing.
    pub fn of(deployment: &BundleDeployment) -> Option<Self> {
        let status = deployment.status.as_ref().filter(|status| !status.retained.is_empty())?;
        let (name, repo) = (deployment.name_any(), deployment.label(keys::REPO_NAME).into());
        Some(Self {
            name,
            repo,
            workspace: String::new(),
            retained: status.retained.clone(),
            retained_count: status.retained_count,
        })
    }

    pub fn has_data(&self) -> bool {
        self.retained.iter().any(|it| it.used_by.is_none())
    }
}

/// The objects of some bundles, each named once, and how many more there are.
pub fn describe_retained(bundles: &[RetainingBundle]) -> String {
    let listed = bundles.iter().flat_map(|bundle| &bundle.retained).sorted_by_key(|it| (it.used_by.is_some(), *it));
    let mut listed = listed.dedup();
    let named = listed.by_ref().take(MAX_LISTED).join(", ");
    let unlisted = bundles.iter().map(|it| it.retained_count.saturating_sub(count(it.retained.len())).max(0));
    match unlisted.fold(count(listed.count()), i64::saturating_add) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

impl Cluster {
    pub fn removed_bundles(&self) -> &[RetainingBundle] {
        self.status.as_ref().map_or(&[], |status| &status.removed_bundles)
    }
}

impl Conditions<'_> {
    /// Present while any of these bundles retains anything.
    pub fn retained(&mut self, bundles: impl IntoIterator<Item = RetainingBundle>) {
        let bundles: Vec<RetainingBundle> = bundles.into_iter().filter(|it| !it.retained.is_empty()).collect();
        let with_data = bundles.iter().filter(|bundle| bundle.has_data()).map(|bundle| &bundle.name).min();
        let (reason, advice) = match with_data {
            Some(name) => ("Data", format!("; `ballast prune {name}` deletes that bundle's data")),
            None => ("InUse", String::new()),
        };
        if !bundles.is_empty() {
            let message = format!("no longer in Git, and retained: {}{advice}", describe_retained(&bundles));
            self.set(ConditionType::Retained, ConditionStatus::True, reason, &message);
        }
    }
}
