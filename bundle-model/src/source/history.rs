//! What a GitRepo has deployed and skipped so far. A commit alone cannot tell a base that has lost its last user from
//! an application, nor a base from an application that has gained a user.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::{Bundle, BundleDeployment, SkippedBase, Source, keys};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The commit that was synced last.
    commit: String,
    pub(super) skipped: BTreeMap<String, SkippedBase>,
    bundles: BTreeMap<String, Deployed>,
}

/// Which kustomizations a Bundle deploys with no fleet.yaml of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Deployed {
    Listed(BTreeSet<String>),
    /// It has objects and no list: it had no kustomization, or an earlier release wrote it.
    Unlisted,
}

impl History {
    /// Bundles and BundleDeployments of other sources are passed over.
    pub fn of(source: &dyn Source, bundles: &[&Bundle], deployments: &[&BundleDeployment]) -> Self {
        let has_objects = |deployment: &&&BundleDeployment| {
            let status = deployment.status.as_ref();
            status.is_some_and(|status| !status.applied_deployment_id.is_empty() || !status.resources.is_empty())
        };
        let running: BTreeSet<String> = deployments.iter().filter(has_objects).map(|it| it.name_any()).collect();
        let deployed = |bundle: &&Bundle| {
            let listed =
                bundle.annotations().get(keys::KUSTOMIZATIONS).and_then(|list| serde_json::from_str(list).ok());
            let unlisted = running.contains(&bundle.name_any()).then_some(Deployed::Unlisted);
            Some((bundle.name_any(), listed.map(Deployed::Listed).or(unlisted)?))
        };
        let own = bundles.iter().filter(|bundle| source.owns(bundle.labels()));
        let skipped = source.status().into_iter().flat_map(|status| &status.skipped_bases);
        Self {
            commit: source.status().map(|status| status.commit.clone()).unwrap_or_default(),
            skipped: skipped.map(|base| (base.path.clone(), base.clone())).collect(),
            bundles: own.filter_map(deployed).collect(),
        }
    }

    /// Whether a Bundle says that it builds this kustomization.
    pub(super) fn lists(&self, bundle: &str, part: &str) -> bool {
        matches!(self.bundles.get(bundle), Some(Deployed::Listed(parts)) if parts.contains(part))
    }

    /// Whether the bundle in `folder` deploys `part` of it already. Without a list, a folder further down may have
    /// come with `commit`, unless that is the one that is deployed. A part that `is_plain` has no kustomization, so the
    /// bundle has deployed it if it was there at all.
    pub(super) fn deploys(&self, bundle: &str, folder: &str, part: &str, is_plain: bool, commit: &str) -> bool {
        match self.bundles.get(bundle) {
            Some(Deployed::Listed(_)) => self.lists(bundle, part),
            Some(Deployed::Unlisted) => {
                !self.skipped.contains_key(part) && (part == folder || is_plain || commit == self.commit)
            }
            None => false,
        }
    }
}
