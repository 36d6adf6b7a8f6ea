//! Which kinds the cluster serves. Only the API versions in use are asked about, so an aggregated API
//! that is down troubles only the bundles that need it.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    object::{Kind, ObjectId, group_of, is_built_in},
    render::{Scope, Scopes, down_versions},
};
use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIGroupList, APIResource, APIResourceList};
use kube::api::{ApiResource, GroupVersionKind};
use parking_lot::Mutex;
use serde_json::Value;

use super::{batch::run_all, error::DeployError};
use crate::runtime::client::{Endpoint, Key, Kube, found};

pub struct Discovery {
    kube: Kube,
    /// Each behind a lock of its own, so that many bundles starting together ask once.
    versions: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Vec<APIResource>>>>>,
}

impl Discovery {
    pub fn new(kube: Kube) -> Self {
        Self { kube, versions: Mutex::default() }
    }

    /// `None` is the server's own word, just given, that it does not serve the kind.
    pub async fn find(&self, (api_version, kind): &Kind) -> Result<Option<(Endpoint, Scope)>, DeployError> {
        let version = self.versions.lock().entry(api_version.clone()).or_default().clone();
        let mut resources = version.lock().await;
        let is_it = |resource: &APIResource| resource.kind == *kind && !resource.name.contains('/');
        if !resources.iter().any(is_it) {
            *resources = self.resources_of(api_version).await?;
        }
        if resources.is_empty() {
            self.forget(api_version);
        }
        Ok(resources.iter().find(|resource| is_it(resource)).map(|found| {
            let endpoint = Endpoint { kube: self.kube.clone(), resource: api_resource(api_version, kind, &found.name) };
            (endpoint, if found.namespaced { Scope::Namespaced } else { Scope::Cluster })
        }))
    }

    /// The same kind in a version that is served. An object outlives the version that it was applied in.
    pub async fn find_any_version(&self, wanted: &Kind) -> Result<Option<(Endpoint, Scope)>, DeployError> {
        let (api_version, kind) = wanted;
        let exact = self.find(wanted).await?;
        if exact.is_some() || group_of(api_version).is_empty() {
            return Ok(exact);
        }
        let group: Option<APIGroup> = self.ask(api_version, &format!("/apis/{}", group_of(api_version))).await?;
        for version in group.into_iter().flat_map(|group| group.versions) {
            if let Some(found) = self.find(&(version.group_version, kind.clone())).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Reads an object through any version that is served. One of a kind that is not served does not exist.
    pub async fn get(&self, kube: &Kube, id: &ObjectId, api_version: &str) -> Result<Option<Value>, DeployError> {
        let Some((endpoint, _)) = self.find_any_version(&id.kind_in(api_version)).await? else { return Ok(None) };
        Ok(endpoint.through(kube).get(&Key::new(&id.namespace, &id.name)).await?)
    }

    /// The scope of each of these kinds that is served. What is remembered is not trusted for custom
    /// kinds, whose definition may have been deleted or replaced.
    pub async fn scopes(&self, kinds: Vec<Kind>) -> Result<Scopes, DeployError> {
        for (api_version, _) in kinds.iter().filter(|(api_version, _)| !is_built_in(group_of(api_version))) {
            self.forget(api_version);
        }
        let mut scopes = Scopes::new();
        for kind in kinds {
            scopes.extend(self.find(&kind).await?.map(|(_, scope)| (kind, scope)));
        }
        Ok(scopes)
    }

    /// Whether the server says that this is an aggregated API which does not answer.
    pub async fn is_down(&self, api_version: &str) -> bool {
        self.kube.aggregated_discovery().await.is_ok_and(|document| down_versions(&document).contains(api_version))
    }

    /// Every API version that is served, but the core group's.
    pub async fn group_versions(&self) -> Result<Vec<String>, DeployError> {
        let groups: APIGroupList = self.kube.get("/apis").await?;
        Ok(groups.groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version).collect())
    }

    /// The kinds of some API versions whose objects are deleted with their Namespace, in one version each.
    pub async fn namespaced_kinds(&self, api_versions: Vec<String>) -> Result<Vec<ApiResource>, DeployError> {
        let lists = api_versions.into_iter().map(|api_version| async move {
            Ok::<_, DeployError>((self.resources_of(&api_version).await?, api_version))
        });
        let lists: Vec<_> = run_all(lists).await.into_iter().try_collect()?;
        let is_stored = |it: &&APIResource| {
            it.namespaced && ["list", "delete"].iter().all(|verb| it.verbs.iter().any(|served| served == verb))
        };
        let kinds = lists.iter().flat_map(|(resources, api_version)| {
            resources.iter().filter(is_stored).map(|it| api_resource(api_version, &it.kind, &it.name))
        });
        Ok(kinds.unique_by(|kind| (kind.group.clone(), kind.plural.clone())).collect())
    }

    async fn resources_of(&self, api_version: &str) -> Result<Vec<APIResource>, DeployError> {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let list: Option<APIResourceList> = self.ask(api_version, &format!("/{root}/{api_version}")).await?;
        Ok(list.map(|list| list.resources).unwrap_or_default())
    }

    pub fn forget(&self, api_version: &str) {
        self.versions.lock().remove(api_version);
    }

    async fn ask<T: serde::de::DeserializeOwned>(
        &self,
        api_version: &str,
        path: &str,
    ) -> Result<Option<T>, DeployError> {
        found(self.kube.get(path).await)
            .map_err(|cause| DeployError::Discovery { api_version: api_version.into(), cause })
    }
}

pub fn api_resource(api_version: &str, kind: &str, plural: &str) -> ApiResource {
    let version = api_version.rsplit('/').next().unwrap_or_default();
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group_of(api_version), version, kind), plural)
}
