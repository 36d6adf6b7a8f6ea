//! The index of a GitRepo in one cluster: the version of each bundle that one commit puts there.
//!
//! A commit reaches its BundleDeployments in several writes. A bundle that pruned in between could delete an object
//! that is about to turn up in another. So it prunes only once the index names its own version, and every other
//! bundle has recorded the objects of the version that the index names. An old or missing index delays that.

use std::collections::BTreeMap;

use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, json::JsonString, serde_as};

use crate::{
    api::{Bundle, BundleDeployment, keys},
    record::Record,
};

#[serde_as]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// The namespace of the GitRepo.
    pub workspace: String,
    pub repo: String,
    #[serde_as(as = "JsonString")]
    pub bundles: BTreeMap<String, StagedVersion>,
    /// Some bundle of the commit could not be read, so it may want any object.
    #[serde_as(as = "DisplayFromStr")]
    pub partial: bool,
}

/// One staging of a version in a BundleDeployment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedVersion {
    pub id: String,
    /// See [`keys::STAGED_AT`]. A revert brings back an old ID, and must not match an old index.
    pub stamp: String,
}

impl Record for Index {
    const STORE: &str = "index";
    const PREFIX: &str = "index-";

    fn subject(&self) -> &str {
        &self.repo
    }
}

impl Index {
    /// Whether the index names the BundleDeployment's newest version, or leaves it out if it is being removed.
    pub fn is_current_for(&self, deployment: &BundleDeployment) -> bool {
        let version = deployment.metadata.deletion_timestamp.is_none().then(|| deployment.staged_version());
        self.bundles.get(&deployment.name_any()) == version.as_ref()
    }
}

impl BundleDeployment {
    pub fn staged_version(&self) -> StagedVersion {
        let stamp = self.annotations().get(keys::STAGED_AT).cloned().unwrap_or_default();
        StagedVersion { id: self.spec.staged_deployment_id.clone(), stamp }
    }

    /// Makes `id` the staged version, with a stamp that this BundleDeployment has never had.
    pub fn stage(&mut self, id: &str, bundle: &Bundle) {
        if self.spec.staged_deployment_id != id {
            let stamp = self.resource_version().or_else(|| bundle.resource_version()).unwrap_or_default();
            self.annotations_mut().insert(keys::STAGED_AT.into(), stamp);
            self.spec.staged_deployment_id = id.into();
        }
    }
}
