//! Reads what some deletions would affect: the workloads that use the objects, the data that they own, and the
//! contents of Namespaces. No watch covers these, since most are not ours, so they are listed when they are needed.

use std::collections::{BTreeMap, BTreeSet};

use bundle_model::{
    deploy::{
        Ancestor, Contents, Deletion, EntryState, Impact, Inventory, OwnedData, Usage, WORKLOAD_KINDS, owners_of,
    },
    manifest::Manifest,
    object::{Lookup, ObjectId},
    render::Scope,
};
use itertools::Itertools;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Namespace, PersistentVolume, PersistentVolumeClaim, Secret},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::api::ApiResource;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    batch::run_all,
    discovery::{Discovery, api_resource},
    error::DeployError,
};
use crate::runtime::{
    client::{ApiError, Endpoint, Key, Kube},
    time,
};

/// How far up a chain of owners is followed.
const MAX_OWNER_DEPTH: usize = 8;

pub struct ImpactReader<'a> {
    kube: &'a Kube,
    discovery: &'a Discovery,
    /// What Git wants of the bundle, or of the whole push.
    wanted: Vec<&'a Manifest>,
    /// Of the bundle, for what else is leaving it, and what is already known to be in use.
    inventory: Option<&'a Inventory>,
    /// Which live objects will still be there by the time of the deletions.
    remains: &'a (dyn Fn(&Value) -> bool + Sync),
}

impl<'a> ImpactReader<'a> {
    pub fn new(kube: &'a Kube, discovery: &'a Discovery) -> Self {
        Self { kube, discovery, wanted: Vec::new(), inventory: None, remains: &|_| true }
    }

    pub fn wanting(self, manifests: impl IntoIterator<Item = &'a Manifest>) -> Self {
        Self { wanted: manifests.into_iter().collect(), ..self }
    }

    pub fn of_bundle(self, inventory: &'a Inventory) -> Self {
        Self { inventory: Some(inventory), ..self }
    }

    /// For a preview, in which other steps of the push come first.
    pub fn counting_only(self, remains: &'a (dyn Fn(&Value) -> bool + Sync)) -> Self {
        Self { remains, ..self }
    }

    pub async fn read(&self, deletions: &[Deletion<'_>]) -> Result<Impact, DeployError> {
        let open: Vec<Deletion<'_>> = deletions.iter().copied().filter(|it| it.refusal().is_none()).collect();
        let pruned: Vec<Deletion<'_>> = open.iter().copied().filter(Deletion::depends_on_usage).collect();
        let usage = self.usage(&pruned).await?;
        let unused: Vec<Deletion<'_>> = open.into_iter().filter(|it| usage.consumer_of(it.id).is_none()).collect();
        let mut contents = BTreeMap::new();
        for deletion in unused.iter().filter(|it| it.id.is_namespace()) {
            contents.insert(deletion.id.name.clone(), self.contents(deletion).await?);
        }
        let has_secrets_of_data = self.inventory.is_some_and(Inventory::has_secrets_of_data);
        Ok(Impact { owned_data: self.owned_data(&unused).await?, has_secrets_of_data, usage, contents })
    }

    /// Some whole objects, of built-in kinds that have a version `v1`.
    async fn objects<'d>(&self, ids: Vec<&'d ObjectId>) -> Result<Vec<(&'d ObjectId, Value)>, DeployError> {
        let mut objects = Vec::new();
        for id in ids {
            let api_version = bundle_model::path::join(&id.group, "v1");
            objects.extend(self.discovery.get(self.kube, id, &api_version).await?.map(|object| (id, object)));
        }
        Ok(objects)
    }

    pub async fn usage(&self, pruned: &[Deletion<'_>]) -> Result<Usage, DeployError> {
        let mut usage = Usage::default();
        if let Some(inventory) = self.inventory {
            inventory.in_use().for_each(|(id, consumer)| usage.add_known(id, consumer));
            inventory.in_state(EntryState::Leaving).for_each(|(id, _)| usage.add_leaving(id));
        }
        for deletion in pruned {
            usage.seek(deletion.id);
        }
        let has_accounts = pruned.iter().any(|deletion| deletion.id.kind == "ServiceAccount");
        let bindings = pruned.iter().map(|it| it.id).filter(|id| has_accounts && Usage::is_binding(id)).collect();
        for (id, binding) in self.objects(bindings).await? {
            usage.seek_binding(id, &binding);
        }
        let volumes = pruned.iter().map(|it| it.id).filter(|id| id.group_kind() == ("", "PersistentVolume")).collect();
        for (id, volume) in self.objects(volumes).await? {
            usage.seek_volume(id, &volume);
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

    async fn owned_data(&self, deletions: &[Deletion<'_>]) -> Result<Vec<OwnedData>, DeployError> {
        let sets = deletions.iter().filter(|it| it.depends_on_usage() && it.id.group_kind() == ("apps", "StatefulSet"));
        let sets = self.objects(sets.map(|it| it.id).collect()).await?.into_iter().map(|(_, set)| set).collect_vec();
        let mut found = Vec::new();
        for namespace in namespaces_of(deletions.iter().filter(|it| it.may_own_data()).map(|it| it.id)) {
            let mut kinds = vec![ApiResource::erase::<PersistentVolumeClaim>(&())];
            // Only a cluster-scoped object can own these.
            if namespace.is_empty() {
                kinds.extend([ApiResource::erase::<PersistentVolume>(&()), ApiResource::erase::<Namespace>(&())]);
            }
            for kind in kinds {
                self.each_metadata(&kind, namespace, |id, object| found.extend(OwnedData::of(id, object, &sets)))
                    .await?;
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

    async fn contents(&self, deletion: &Deletion<'_>) -> Result<Contents, DeployError> {
        let (namespace, contents) = (&deletion.id.name, Mutex::new(Contents::default()));
        self.add_contents(namespace, &self.discovery.namespaced_kinds(vec!["v1".into()]).await?, &contents).await?;
        // The other APIs are not asked once it is known to stay, so that one which is down holds nothing up.
        if deletion.deletes_data() || contents.lock().data.is_empty() {
            let kinds = self.discovery.namespaced_kinds(self.discovery.group_versions().await?).await?;
            self.add_contents(namespace, &kinds, &contents).await?;
        }
        Ok(contents.into_inner())
    }

    async fn add_contents(
        &self,
        namespace: &str,
        kinds: &[ApiResource],
        contents: &Mutex<Contents>,
    ) -> Result<(), DeployError> {
        let mut lists = Vec::new();
        for kind in kinds.iter().filter(|kind| Contents::counts_kind(&kind.group, &kind.kind)) {
            lists.push(self.each_metadata(kind, namespace, |id: ObjectId, object: &Value| {
                if id.is_storage() || (self.remains)(object) {
                    contents.lock().add(id, &kind.api_version, object);
                }
            }));
        }
        run_all(lists.into_iter()).await.into_iter().collect()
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
