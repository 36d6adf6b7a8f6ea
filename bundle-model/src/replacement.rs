//! Putting back a BundleDeployment that was deleted by hand.
//!
//! The old one must be gone before a new one of its name can be created. In between, a [`Replacement`] is the only
//! record of the version that a paused or gated cluster runs.

use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_with::{json::JsonString, serde_as};

use crate::{
    api::{BundleDeployment, BundleDeploymentSpec, BundleDeploymentStatus, keys},
    record::Record,
};

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    /// It has the same running and staged versions, labels and annotations. It has the status too, without which a
    /// cluster would count as broken, and be exempt from `maxUnavailable`.
    #[serde_as(as = "JsonString")]
    pub deployment: BundleDeployment,
}

impl Record for Replacement {
    const STORE: &str = "replacement";
    const PREFIX: &str = "replacement-";

    fn subject(&self) -> &str {
        self.deployment.metadata.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> Option<&str> {
        Some(self.deployment.metadata.namespace.as_deref().unwrap_or_default())
    }
}

impl Replacement {
    pub fn of(deleted: &BundleDeployment) -> Self {
        let mut deployment = BundleDeployment::blank(&deleted.namespace().unwrap_or_default(), &deleted.name_any());
        deployment.metadata.labels.clone_from(&deleted.metadata.labels);
        deployment.metadata.annotations.clone_from(&deleted.metadata.annotations);
        deployment.annotations_mut().remove(keys::DELETION_REASON);
        let deployment_generation = i64::from(!deleted.spec.deployment_id.is_empty());
        deployment.spec = BundleDeploymentSpec { deployment_generation, ..deleted.spec.clone() };
        let status = deleted.status.clone().filter(|_| deleted.reports_its_version());
        deployment.status = status.map(|status| BundleDeploymentStatus { observed_generation: 1, ..status });
        Self { deployment }
    }

    /// The status that the new BundleDeployment lacks, unless that has changed or reported since it was created.
    pub fn status_for(&self, created: &BundleDeployment) -> Option<&BundleDeploymentStatus> {
        self.deployment.status.as_ref().filter(|_| created.status.is_none() && created.metadata.generation == Some(1))
    }
}
