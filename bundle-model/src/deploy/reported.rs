//! An inventory as far as a BundleDeployment's status tells it, for a preview by someone who may not read the real one.

use super::{Entry, EntryState, Inventory};
use crate::{api::BundleDeployment, mask::MASK};

impl Inventory {
    /// It has no render, and knows no object to be unchanged. Objects whose names are masked are left out.
    pub fn as_reported(deployment: &BundleDeployment) -> Self {
        let status = deployment.status.clone().unwrap_or_default();
        let (release, revision) = status.release.rsplit_once(':').unwrap_or_default();
        let deployed = status.resources.iter().map(|it| (&it.object, EntryState::unverified()));
        let all = deployed.chain(status.retained.iter().map(|it| (&it.object, EntryState::Retained)));
        let named = all.filter(|(object, _)| !object.name.contains(MASK) && !object.namespace.contains(MASK));
        let entries = named.map(|(object, state)| {
            (object.into(), Entry { api_version: object.api_version.clone(), state, ..Entry::default() })
        });
        Self {
            deployment_id: status.applied_deployment_id.clone(),
            release: release.into(),
            revision: revision.parse().unwrap_or(0),
            sensitive: Some(status.sensitive),
            entries: entries.collect(),
            ..Self::default()
        }
    }
}
