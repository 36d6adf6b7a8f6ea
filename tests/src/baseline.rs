//! Returns a used control plane to the state that it started in.
//!
//! Changes are undone in etcd, so no finalizer, webhook or controller takes part. Only the kinds listed here are undone.
//! Any other change, such as a webhook or an edit of one of Ballast's CRDs, may linger in the API server's memory,
//! so the control plane is then not used again.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use axum::http::Request;
use bundle_model::object::Lookup;
use serde_json::Value;

use crate::{control_plane::ControlPlane, etcd::Snapshot, wait_for};

const CRDS: &str = "/registry/apiextensions.k8s.io/customresourcedefinitions/";
const API_SERVICES: &str = "/registry/apiregistration.k8s.io/apiservices/";

/// The keys that the API server rewrites by itself.
const SELF_MAINTAINED: [&str; 6] = [
    "/registry/configmaps/kube-system/extension-apiserver-authentication",
    "/registry/configmaps/kube-system/kube-apiserver-legacy-service-account-token-tracking",
    "/registry/flowschemas/",
    "/registry/leases/kube-system/apiserver-",
    "/registry/prioritylevelconfigurations/",
    "/registry/ranges/",
];

/// The built-in kinds whose objects can be undone, under their API paths.
const BUILT_IN: [(&str, &str); 9] = [
    (
        "/api/v1",
        "configmaps endpoints events namespaces persistentvolumeclaims persistentvolumes pods secrets serviceaccounts services",
    ),
    ("/apis/apps/v1", "controllerrevisions daemonsets deployments replicasets statefulsets"),
    ("/apis/autoscaling/v2", "horizontalpodautoscalers"),
    ("/apis/batch/v1", "cronjobs jobs"),
    ("/apis/coordination.k8s.io/v1", "leases"),
    ("/apis/discovery.k8s.io/v1", "endpointslices"),
    ("/apis/networking.k8s.io/v1", "ipaddresses networkpolicies"),
    ("/apis/policy/v1", "poddisruptionbudgets"),
    ("/apis/rbac.authorization.k8s.io/v1", "clusterrolebindings clusterroles rolebindings roles"),
];

/// What a control plane held when it started.
pub(crate) struct Baseline {
    snapshot: Snapshot,
    /// Each key, and the revision at which it last had its first value.
    revisions: BTreeMap<String, String>,
    groups: BTreeSet<String>,
    /// The API path of each kind that can be undone, by the prefix of its keys.
    collections: BTreeMap<String, String>,
}

impl Baseline {
    pub fn of(plane: &ControlPlane) -> Result<Self> {
        let mut collections =
            BTreeMap::from([(CRDS.into(), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions".into())]);
        for (root, plurals) in BUILT_IN {
            for plural in plurals.split(' ') {
                let folder = match plural {
                    "services" => "services/specs",
                    "endpoints" => "services/endpoints",
                    _ => plural,
                };
                collections.insert(format!("/registry/{folder}/"), format!("{root}/{plural}"));
            }
        }
        // The server may enforce them a second longer. Ballast's own restrict only teams, which a new test has yet to create.
        for plural in ["validatingadmissionpolicies", "validatingadmissionpolicybindings"] {
            collections.insert(
                format!("/registry/{plural}/ballast-"),
                format!("/apis/admissionregistration.k8s.io/v1/{plural}"),
            );
        }
        let mut own_groups = BTreeSet::new();
        for crd in bundle_model::api::crds() {
            let (group, plural) = (crd.spec.group, crd.spec.names.plural);
            let version = &crd.spec.versions.first().context("a CRD has no version")?.name;
            collections.insert(format!("/registry/{group}/{plural}/"), format!("/apis/{group}/{version}/{plural}"));
            own_groups.insert(group);
        }
        let groups = wait_for("Ballast's groups to be served", || {
            let groups = served_groups(plane)?;
            ensure!(groups.is_superset(&own_groups), "the groups are {groups:?}");
            Ok(groups)
        })?;
        Ok(Self { revisions: plane.etcd.revisions()?, snapshot: plane.etcd.snapshot()?, groups, collections })
    }

    /// Undoes every change, and waits until the API server's caches and discovery show that. No client may be running.
    /// After an error the control plane must not be used again.
    pub fn restore(&mut self, plane: &ControlPlane) -> Result<()> {
        // By the time that it answers, the server has cancelled the requests of the clients that were killed.
        plane.cluster.text("/livez/ping")?;
        let changed = self.changed_keys(plane)?;
        let added_groups = self.added_groups(&changed)?;
        let mut newest = BTreeMap::new();
        for key in &changed {
            let collection = self.collections.iter().find(|(prefix, _)| key.starts_with(*prefix)).map(|(_, path)| path);
            // The API server removes a CRD's APIService along with it.
            if group_in(key, API_SERVICES).is_some_and(|group| added_groups.contains(group)) {
                continue;
            }
            let is_of_added_kind = added_groups.iter().any(|group| key.starts_with(&format!("/registry/{group}/")));
            ensure!(collection.is_some() || is_of_added_kind, "{key} cannot be undone");
            let revision = plane.etcd.revert(key, &self.snapshot)?;
            newest.extend(collection.map(|path| (path, revision.clone())));
            self.revisions.entry(key.clone()).and_modify(|first| *first = revision);
        }
        for (path, revision) in newest {
            plane
                .cluster
                .text(&format!("{path}?limit=1&resourceVersion={revision}&resourceVersionMatch=NotOlderThan"))?;
        }
        wait_for("discovery to drop the added groups", || {
            let groups = served_groups(plane)?;
            ensure!(groups == self.groups, "the groups are {groups:?}");
            Ok(())
        })?;
        let left = self.changed_keys(plane)?;
        ensure!(left.is_empty(), "{left:?} changed meanwhile");
        Ok(())
    }

    /// The keys that were added, changed or deleted.
    fn changed_keys(&self, plane: &ControlPlane) -> Result<BTreeSet<String>> {
        let now = plane.etcd.revisions()?;
        let keys = now.keys().chain(self.revisions.keys()).filter(|key| now.get(*key) != self.revisions.get(*key));
        Ok(keys.filter(|key| !SELF_MAINTAINED.iter().any(|prefix| key.starts_with(prefix))).cloned().collect())
    }

    /// The groups of the CRDs that were added. Fails if a CRD of a group that was there from the start has changed.
    fn added_groups<'a>(&self, changed: &'a BTreeSet<String>) -> Result<BTreeSet<&'a str>> {
        let groups: BTreeSet<&str> = changed.iter().filter_map(|key| group_in(key, CRDS)).collect();
        if let Some(group) = groups.iter().find(|group| self.groups.contains(**group)) {
            bail!("a CRD of {group} has changed");
        }
        Ok(groups)
    }
}

/// The group in the key of a CRD or an APIService, which are named `<plural>.<group>` and `<version>.<group>`.
fn group_in<'a>(key: &'a str, prefix: &str) -> Option<&'a str> {
    Some(key.strip_prefix(prefix)?.split_once('.')?.1)
}

/// The API groups that are served. Fails while the two forms of discovery disagree.
fn served_groups(plane: &ControlPlane) -> Result<BTreeSet<String>> {
    let names = |accept: &str, list: &str, name: &str| {
        let reply = plane.cluster.send(Request::get("/apis").header("accept", accept).body(Vec::new())?)?;
        let reply: Value = serde_json::from_str(&reply)?;
        anyhow::Ok(reply.items(list).iter().map(|group| group.text(name).to_owned()).collect::<BTreeSet<_>>())
    };
    let plain = names("application/json", "/groups", "/name")?;
    let aggregated =
        names("application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList", "/items", "/metadata/name")?;
    ensure!(plain == aggregated, "discovery lists {plain:?}, and in its aggregated form {aggregated:?}");
    Ok(plain)
}
