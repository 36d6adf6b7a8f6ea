//! Which kinds the cluster serves. Only the API versions in use are asked about, so an aggregated API
//! that is down troubles only the bundles that need it.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    object::group_of,
    render::{Scope, Scopes},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList};
use kube::api::{ApiResource, GroupVersionKind};
use parking_lot::Mutex;

use super::error::DeployError;
use crate::shared::api::{Endpoint, Kube, found};

/// An API version and a kind.
pub type Kind = (String, String);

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
            let root = if api_version.contains('/') { "apis" } else { "api" };
            let list: Option<APIResourceList> = self.ask(api_version, &format!("/{root}/{api_version}")).await?;
            *resources = list.map(|list| list.resources).unwrap_or_default();
        }
        if resources.is_empty() {
            self.forget(api_version);
        }
        Ok(resources.iter().find(|resource| is_it(resource)).map(|found| {
            let gvk =
                GroupVersionKind::gvk(group_of(api_version), api_version.rsplit('/').next().unwrap_or_default(), kind);
            let endpoint =
                Endpoint { kube: self.kube.clone(), resource: ApiResource::from_gvk_with_plural(&gvk, &found.name) };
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

    /// The scope of each of these kinds that is served. What is remembered is not trusted for custom
    /// kinds, whose definition may have been deleted or replaced.
    pub async fn scopes(&self, kinds: Vec<Kind>) -> Result<Scopes, DeployError> {
        let custom = |api_version: &&String| !bundle_model::object::is_built_in(group_of(api_version));
        kinds
            .iter()
            .map(|(api_version, _)| api_version)
            .filter(custom)
            .for_each(|api_version| self.forget(api_version));
        let mut scopes = Scopes::new();
        for kind in kinds {
            scopes.extend(self.find(&kind).await?.map(|(_, scope)| (kind, scope)));
        }
        Ok(scopes)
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
