//! What stays in the cluster when a bundle is removed, as docs/deleting.md and docs/charts.md have it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ballast_harness::{Cluster, wait_for};
use bundle_model::{
    api::BundleDeployment,
    object::{Lookup, ObjectId},
};
use itertools::Itertools;
use serde_json::Value;

use super::{
    api::{Discovery, Listing},
    reference::Reference,
    test_cluster::{TestCluster, is_housekeeping},
};

pub struct Remains {
    required: BTreeSet<ObjectId>,
    /// Also what was there before the install, and what hooks may leave behind.
    allowed: BTreeSet<ObjectId>,
}

/// A CRD, data or a protected object. The rules are restated here so that a fault in the product's own cannot hide.
pub fn is_never_deleted(id: &ObjectId, object: &Value) -> bool {
    id.is_crd()
        || id.is_storage()
        || object.annotation("helm.sh/resource-policy") == Some("keep")
        || object.annotation("argocd.argoproj.io/sync-options").is_some_and(|options| options.contains("Prune=false"))
}

impl Remains {
    /// From the cluster as it is before the removal, and as it was `before` the install.
    pub fn expected(cluster: &TestCluster, bundle: &str, before: Listing, releases: [&Reference; 2]) -> Result<Self> {
        let discovery = Discovery::of(cluster)?;
        let mut added = discovery.objects(cluster, "")?;
        added.retain(|id, _| !before.contains_key(id));
        let kept = added.iter().filter(|(id, listed)| is_never_deleted(id, &listed.object));
        let mut required: BTreeSet<ObjectId> = kept.map(|(id, _)| id.clone()).collect();

        let deployment: BundleDeployment = cluster.get(&Cluster::deployment_path(bundle))?;
        let declared = releases[1].ids(&discovery)?;
        if deployment.status.is_some_and(|status| status.sensitive) && required.iter().any(ObjectId::is_storage) {
            required.extend(declared.iter().filter(|id| id.is_secret()).cloned());
        }
        let mut namespaces: Vec<_> = required.iter().map(|id| ObjectId::namespace(&id.namespace)).collect();
        // One that Ballast made for the release is not an object of the bundle.
        namespaces.extend(Some(ObjectId::namespace(&releases[1].namespace)).filter(|id| !declared.contains(id)));
        required.extend(namespaces.into_iter().filter(|id| added.contains_key(id)));

        let mut allowed: BTreeSet<ObjectId> = before.into_keys().chain(required.clone()).collect();
        for release in releases {
            for hook in release.hooks.iter().filter(|hook| !hook.lists("helm.sh/hook-delete-policy", "hook-succeeded"))
            {
                let id = release.locate(&discovery, hook)?.1;
                allowed.extend([ObjectId::namespace(&id.namespace), id]);
            }
        }
        Ok(Self { required, allowed })
    }

    /// Waits for the garbage collector and the namespace controller.
    pub fn check(&self, cluster: &TestCluster) -> Result<()> {
        let live = wait_for("all else to go", || {
            let live = Discovery::of(cluster)?.objects(cluster, "")?;
            let left = live.iter().filter(|(id, listed)| !self.may_stay(id, &listed.object));
            let left: Vec<_> =
                left.map(|(id, listed)| format!("{id}, written by {}", managers(&listed.object))).collect();
            ensure!(left.is_empty(), "these are left: {left:#?}");
            Ok(live)
        })?;
        let stays = |id: &ObjectId| live.get(id).is_some_and(|it| it.object["metadata"]["deletionTimestamp"].is_null());
        let lost: Vec<_> = self.required.iter().filter(|id| !stays(id)).map(ToString::to_string).collect();
        ensure!(lost.is_empty(), "these should have been retained: {lost:#?}");
        Ok(())
    }

    fn may_stay(&self, id: &ObjectId, object: &Value) -> bool {
        let owners = object.items("/metadata/ownerReferences");
        let is_of_hook = owners.iter().any(|owner| {
            let job = ObjectId::new("batch", owner.text("/kind"), &id.namespace, owner.text("/name"));
            self.allowed.contains(&job)
        });
        self.allowed.contains(id) || is_of_hook || is_housekeeping(id, object)
    }
}

fn managers(object: &Value) -> String {
    object.items("/metadata/managedFields").iter().map(|entry| entry.text("/manager")).join(", ")
}
