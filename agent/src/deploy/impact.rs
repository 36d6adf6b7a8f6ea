//! Reads what some deletions would affect: the workloads that use the objects, the data that they own, and the
//! contents of Namespaces. No watch covers these, since most are not ours, so they are listed when they are needed.

use std::collections::{BTreeMap, BTreeSet};

use bundle_model::{
    deploy::{Ancestor, Consumer, Contents, Deletion, Impact, OwnedData, Usage, WORKLOAD_KINDS, owners_of},
    manifest::Manifest,
    object::{Lookup, ObjectId},
    render::Scope,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Namespace, PersistentVolume, PersistentVolumeClaim, Secret},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::api::ApiResource;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Discovery, REQUESTS_PER_BUNDLE, discovery::api_resource, error::DeployError, watches::key_of};
use crate::shared::{
    api::{ApiError, Endpoint, Key, Kube},
    time,
};

/// How far up a chain of owners is followed.
const MAX_OWNER_DEPTH: usize = 8;

pub struct ImpactReader<'a> {
    kube: &'a Kube,
    discovery: &'a Discovery,
    /// What Git wants of the bundle, or of the whole push.
    wanted: Vec<&'a Manifest>,
    /// The objects that are already known to be in use.
    in_use: Vec<(&'a ObjectId, &'a Consumer)>,
    /// Which live objects will still be there by the time of the deletions.
    remains: &'a (dyn Fn(&Value) -> bool + Sync),
}

impl<'a> ImpactReader<'a> {
    pub fn new(kube: &'a Kube, discovery: &'a Discovery) -> Self {
        Self { kube, discovery, wanted: Vec::new(), in_use: Vec::new(), remains: &|_| true }
    }

    pub fn wanting(self, manifests: impl IntoIterator<Item = &'a Manifest>) -> Self {
        Self { wanted: manifests.into_iter().collect(), ..self }
    }

    pub fn knowing(self, in_use: impl Iterator<Item = (&'a ObjectId, &'a Consumer)>) -> Self {
        Self { in_use: in_use.collect(), ..self }
    }

    /// For a preview, in which other steps of the push come first.
    pub fn counting_only(self, remains: &'a (dyn Fn(&Value) -> bool + Sync)) -> Self {
        Self { remains, ..self }
    }

    pub async fn read(&self, deletions: &[Deletion<'_>]) -> Result<Impact, DeployError> {
        let open: Vec<Deletion<'_>> = deletions.iter().copied().filter(|it| it.refusal().is_none()).collect();
        let pruned: Vec<Deletion<'_>> = open.iter().copied().filter(Deletion::depends_on_usage).collect();
        let usage = self.usage(&pruned).await?;
        let unused: Vec<&ObjectId> = open.iter().map(|it| it.id).filter(|id| usage.user_of(id).is_none()).collect();
        let mut contents = BTreeMap::new();
        for id in unused.iter().filter(|id| id.is_namespace()) {
            contents.insert(id.name.clone(), self.contents(&id.name).await?);
        }
        Ok(Impact { owned_data: self.owned_data(&unused).await?, usage, contents })
    }

    async fn usage(&self, pruned: &[Deletion<'_>]) -> Result<Usage, DeployError> {
        let mut usage = Usage::default();
        self.in_use.iter().for_each(|(id, user)| usage.add_known(id, user));
        pruned.iter().for_each(|deletion| usage.seek(deletion.id));
        if pruned.iter().any(|deletion| deletion.id.kind == "ServiceAccount") {
            for Deletion { id, .. } in pruned.iter().filter(|deletion| Usage::is_binding(deletion.id)) {
                let Some((endpoint, _)) = self.discovery.find(&(format!("{}/v1", id.group), id.kind.clone())).await?
                else {
                    continue;
                };
                let binding = endpoint.through(self.kube).get(&key_of(id)).await?;
                binding.iter().for_each(|binding| usage.seek_binding(id, binding));
            }
        }
        let custom: BTreeMap<&str, &ObjectId> =
            pruned.iter().filter(|it| !it.id.is_built_in()).map(|it| (it.live.uid.as_str(), it.id)).collect();
        for namespace in namespaces_of(custom.values().copied()) {
            for kind in [ApiResource::erase::<Secret>(&()), ApiResource::erase::<ConfigMap>(&())] {
                let note = |id: ObjectId, object: &Value| {
                    for owner in owners_of(object).iter().filter_map(|owner| custom.get(owner.uid.as_str())) {
                        usage.seek_generated(id.clone(), owner);
                    }
                };
                self.each_metadata(&kind, namespace, note).await?;
            }
        }

        self.wanted.iter().for_each(|manifest| usage.add_manifest(manifest));
        for namespace in usage.namespaces() {
            for (api_version, kind, plural) in WORKLOAD_KINDS {
                let endpoint = Endpoint { kube: self.kube.clone(), resource: api_resource(api_version, kind, plural) };
                let note = |object: Value| {
                    if (self.remains)(&object) {
                        usage.add_workload(api_version, kind, &object, time());
                    }
                };
                endpoint.for_each(&namespace, note).await.map_err(|cause| list_error(kind, cause))?;
            }
        }
        Ok(usage)
    }

    async fn owned_data(&self, owners: &[&ObjectId]) -> Result<Vec<OwnedData>, DeployError> {
        let mut found = Vec::new();
        for namespace in namespaces_of(owners.iter().copied()) {
            let mut kinds = vec![ApiResource::erase::<PersistentVolumeClaim>(&())];
            // Only a cluster-scoped object can own these.
            if namespace.is_empty() {
                kinds.extend([ApiResource::erase::<PersistentVolume>(&()), ApiResource::erase::<Namespace>(&())]);
            }
            for kind in kinds {
                self.each_metadata(&kind, namespace, |id, object| found.extend(OwnedData::of(id, object))).await?;
            }
        }
        let mut known = BTreeMap::new();
        for data in &mut found {
            let mut generation = data.owners.clone();
            for _ in 0..MAX_OWNER_DEPTH {
                for owner in std::mem::take(&mut generation) {
                    if !known.contains_key(&owner.uid) {
                        known.insert(owner.uid.clone(), self.ancestor(&data.id.namespace, &owner).await?);
                    }
                    if let Some((ancestor, above)) = known.get(&owner.uid)
                        && data.ancestors.insert(ancestor.clone())
                    {
                        generation.extend_from_slice(above);
                    }
                }
            }
        }
        Ok(found)
    }

    /// An owner, and its own owners.
    async fn ancestor(
        &self,
        namespace: &str,
        owner: &OwnerReference,
    ) -> Result<(Ancestor, Vec<OwnerReference>), DeployError> {
        let uid = owner.uid.clone();
        let Some((endpoint, scope)) =
            self.discovery.find_any_version(&(owner.api_version.clone(), owner.kind.clone())).await?
        else {
            return Ok((Ancestor { uid, definition: String::new() }, Vec::new()));
        };
        let key = Key::new(if scope == Scope::Namespaced { namespace } else { "" }, &owner.name);
        let object = endpoint.through(self.kube).get(&key).await?;
        let definition = format!("{}.{}", endpoint.resource.plural, endpoint.resource.group);
        Ok((Ancestor { uid, definition }, object.as_ref().map(owners_of).unwrap_or_default()))
    }

    async fn contents(&self, namespace: &str) -> Result<Contents, DeployError> {
        let (kinds, contents) = (self.discovery.namespaced_kinds().await?, Mutex::new(Contents::default()));
        let mut lists = Vec::new();
        for kind in kinds.iter().filter(|kind| Contents::counts_kind(&kind.group, &kind.kind)) {
            lists.push(self.each_metadata(kind, namespace, |id: ObjectId, object: &Value| {
                if id.is_storage() || (self.remains)(object) {
                    contents.lock().add(id, &kind.api_version, object);
                }
            }));
        }
        stream::iter(lists).buffered(REQUESTS_PER_BUNDLE).try_collect::<()>().await?;
        Ok(contents.into_inner())
    }

    async fn each_metadata(
        &self,
        kind: &ApiResource,
        namespace: &str,
        mut visit: impl FnMut(ObjectId, &Value),
    ) -> Result<(), DeployError> {
        let endpoint = Endpoint { kube: self.kube.for_metadata(), resource: kind.clone() };
        let identify = |object: Value| {
            let (namespace, name) = (object.text("/metadata/namespace"), object.text("/metadata/name"));
            visit(ObjectId::new(&kind.group, &kind.kind, namespace, name), &object);
        };
        endpoint.for_each(namespace, identify).await.map_err(|cause| list_error(&kind.kind, cause))
    }
}

/// The namespaces that hold what these objects may own. The empty one stands for all.
fn namespaces_of<'a>(ids: impl Iterator<Item = &'a ObjectId>) -> Vec<&'a str> {
    let all: BTreeSet<&str> = ids.map(|id| id.namespace.as_str()).collect();
    if all.contains("") { vec![""] } else { all.into_iter().collect_vec() }
}

fn list_error(kind: &str, cause: ApiError) -> DeployError {
    DeployError::Impact { kind: kind.into(), cause }
}
