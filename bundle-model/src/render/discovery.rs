//! Kinds that Helm is told of though the cluster does not serve them: Argo's, which are converted after the
//! render, and with no cluster at all, those of Kubernetes itself.
//!
//! Helm refuses to render an object of a kind that discovery does not list. Its own offline mode is no way round
//! that: it claims APIs that have been removed, knows no kinds, and has no `lookup`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{RawRender, Scope, Scopes, canary};
use crate::{
    api::Options,
    object::{Lookup, group_of, is_built_in},
};

/// What Kubernetes 1.34 serves by default, and Ballast's own kinds.
const BUILT_IN: [(&str, &str); 23] = [
    (
        "v1",
        "Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim \
         Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
    ),
    (
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "APIService"),
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    ("authentication.k8s.io/v1", "SelfSubjectReview TokenReview"),
    (
        "authorization.k8s.io/v1",
        "LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview",
    ),
    ("autoscaling/v1", "HorizontalPodAutoscaler"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("ballast.dev/v1alpha1", "AnalysisRun AnalysisTemplate ClusterAnalysisTemplate Rollout"),
    ("batch/v1", "CronJob Job"),
    ("certificates.k8s.io/v1", "CertificateSigningRequest"),
    ("coordination.k8s.io/v1", "Lease"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
    ("events.k8s.io/v1", "Event"),
    ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io/v1", "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR"),
    ("node.k8s.io/v1", "RuntimeClass"),
    ("policy/v1", "PodDisruptionBudget"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    ("resource.k8s.io/v1", "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("storage.k8s.io/v1", "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass"),
];

const CLUSTER_SCOPED: &str = "APIService CertificateSigningRequest CSIDriver CSINode CustomResourceDefinition DeviceClass \
    FlowSchema GatewayClass IngressClass IPAddress MutatingAdmissionPolicy MutatingAdmissionPolicyBinding \
    MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration ResourceSlice \
    RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
    ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddedKinds(Scopes);

impl AddedKinds {
    pub fn argo() -> Self {
        Self::default().with(canary::converted_kinds())
    }

    pub fn built_in() -> Self {
        let kinds =
            BUILT_IN.iter().flat_map(|(api_version, kinds)| kinds.split_whitespace().map(|kind| (*api_version, kind)));
        Self::default().with(kinds)
    }

    /// With the custom kinds that a render uses, since any cluster that it is deployed to must serve them.
    pub fn and_custom_kinds_of(self, raw: &RawRender) -> Self {
        let kinds = raw.manifests.iter().map(|manifest| (manifest.api_version(), manifest.id.kind.as_str()));
        self.with(kinds.filter(|(api_version, _)| !is_built_in(group_of(api_version))))
    }

    fn with<'a>(mut self, kinds: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        self.0.extend(kinds.map(|(api_version, kind)| ((api_version.into(), kind.into()), assumed_scope(kind))));
        self
    }

    /// Whether the path is that of a discovery document which has to list some of these kinds.
    pub fn are_listed_at(&self, path: &str) -> bool {
        self.0.keys().any(|(api_version, _)| matches!(path, "/api" | "/apis") || path == path_of(api_version))
    }

    /// Whether the path is that of objects of these kinds, of which there are none.
    pub fn have_objects_at(&self, path: &str) -> bool {
        self.0.keys().any(|(api_version, kind)| {
            let rest = path.strip_prefix(&path_of(api_version)).unwrap_or_default();
            rest.split('/').any(|part| part == plural(kind))
        })
    }

    /// The cluster's own discovery document at a path, or `Null` if it has none, with these kinds added.
    pub fn add_to(&self, path: &str, document: &Value) -> Value {
        match path {
            "/api" => json!({"kind": "APIVersions", "versions": ["v1"]}),
            "/apis" if document["kind"] == "APIGroupDiscoveryList" => self.add_to_aggregated(document.clone()),
            "/apis" => json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": self.groups(document)}),
            _ => {
                let mut resources = document.items("/resources").to_vec();
                for ((_, kind), scope) in self.0.iter().filter(|((api_version, _), _)| path_of(api_version) == path) {
                    if resources.iter().all(|served| served.text("/kind") != kind) {
                        let namespaced = *scope == Scope::Namespaced;
                        resources.push(json!({"name": plural(kind), "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"]}));
                    }
                }
                let api_version = path.trim_start_matches("/apis/").trim_start_matches("/api/");
                json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": resources})
            }
        }
    }

    fn add_to_aggregated(&self, mut document: Value) -> Value {
        for (api_version, kind) in self.0.keys() {
            let Some(version) = listed_version(&mut document, api_version) else { continue };
            if version.items("/resources").iter().all(|served| served.text("/responseKind/kind") != kind) {
                let added = listed_resource(api_version, kind, &plural(kind));
                version["resources"] = version.items("/resources").iter().cloned().chain([added]).collect();
            }
        }
        document
    }

    fn groups(&self, list: &Value) -> Vec<Value> {
        let mut groups = list.items("/groups").to_vec();
        let added: BTreeSet<_> = self.0.keys().filter_map(|(api_version, _)| api_version.split_once('/')).collect();
        for (name, version) in added {
            let entry = json!({"groupVersion": format!("{name}/{version}"), "version": version});
            let group = groups.iter_mut().find(|group| group["name"] == name);
            match group.and_then(|group| group["versions"].as_array_mut()) {
                Some(versions) if versions.contains(&entry) => {}
                Some(versions) => versions.push(entry),
                None => groups.push(json!({"name": name, "versions": [entry], "preferredVersion": entry})),
            }
        }
        groups
    }
}

/// The entry of an API version in an aggregated discovery document. It is added if it is not there.
pub(super) fn listed_version<'a>(document: &'a mut Value, api_version: &str) -> Option<&'a mut Value> {
    let (group, version) = api_version.split_once('/')?;
    let group = item_of(document, "items", "/metadata/name", json!({"metadata": {"name": group}}))?;
    item_of(group, "versions", "/version", json!({"version": version, "freshness": "Current"}))
}

/// The item of a list that agrees with `new` at `pointer`, or else `new`, added to the list.
fn item_of<'a>(parent: &'a mut Value, list: &str, pointer: &str, new: Value) -> Option<&'a mut Value> {
    let items = parent.as_object_mut()?.entry(list).or_insert(json!([])).as_array_mut()?;
    let index = items.iter().position(|item| item.text(pointer) == new.text(pointer)).unwrap_or(items.len());
    items.extend((index == items.len()).then_some(new));
    items.get_mut(index)
}

/// The entry of a kind in an aggregated discovery document.
pub(super) fn listed_resource(api_version: &str, kind: &str, plural: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    json!({
        "resource": plural,
        "singularResource": kind.to_lowercase(),
        "responseKind": {"group": group, "version": version, "kind": kind},
        "scope": if assumed_scope(kind) == Scope::Cluster { "Cluster" } else { "Namespaced" },
        "verbs": ["get", "list"],
    })
}

fn path_of(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// The plural of an added kind. It need only agree with the paths that Helm then asks for.
fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

/// What `/version` answers for a version such as `v1.34.0`.
pub fn version_document(version: &str) -> Value {
    let version = version.trim_start_matches('v');
    let mut parts = version.split('.');
    json!({"major": parts.next(), "minor": parts.next(), "gitVersion": format!("v{version}")})
}

/// The scopes that CRDs give their kinds, by group and kind.
pub type DefinedScopes = BTreeMap<(String, String), Scope>;

impl RawRender {
    /// The scopes in a cluster that has Ballast's kinds and not Argo's, and the kinds for which they are a guess.
    /// `elsewhere` has those of the CRDs outside this render.
    pub fn assumed_scopes(&self, options: &Options, elsewhere: &DefinedScopes) -> (Scopes, Vec<String>) {
        let (mut scopes, mut guessed) = (self.defined_kinds(), Vec::new());
        for (api_version, kind) in self.kinds(options) {
            let (group, key) = (group_of(&api_version), (api_version.clone(), kind.clone()));
            if scopes.contains_key(&key) || canary::is_converted(&api_version, &kind) {
                continue;
            }
            let defined = elsewhere.get(&(group.into(), kind.clone())).copied();
            scopes.insert(key, defined.unwrap_or_else(|| assumed_scope(&kind)));
            guessed.extend((defined.is_none() && !is_built_in(group) && group != "ballast.dev").then_some(kind));
        }
        (scopes, guessed)
    }
}

fn assumed_scope(kind: &str) -> Scope {
    let is_cluster_scoped = kind.starts_with("Cluster") || CLUSTER_SCOPED.split_whitespace().any(|known| known == kind);
    if is_cluster_scoped { Scope::Cluster } else { Scope::Namespaced }
}
