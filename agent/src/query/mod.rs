//! Reads Ballast's resources for whoever presents them: the command line or the web view. Nothing here writes to a cluster,
//! parses a flag or prints.

mod evidence;
mod logs;
mod reader;
mod rollout;
mod snapshot;
mod source;
mod team;
mod watch;

use itertools::Itertools;
use kube::{Resource, api::DynamicObject};
use serde::de::DeserializeOwned;

pub use self::{
    evidence::{Quotes, add_evidence, trouble_of},
    logs::{LogEvent, LogLine, LogOptions, LogSummary},
    reader::{Reader, gap},
    snapshot::Snapshot,
    source::{AnySource, SourceKey},
    team::unless_forbidden,
    watch::{Coverage, OnChange, SnapshotWatch},
};
use crate::runtime::{
    cache::Cache,
    client::{ApiError, Key, Kube, found, to_json},
    store::decode,
};

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("Ballast is not installed in this cluster")]
    NotInstalled,
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// Which namespaces a read covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Workspaces,
    Everywhere,
}

/// Reads one cluster with the rights of one user.
#[derive(Clone)]
pub struct Query {
    pub kube: Kube,
    /// The namespaces in which GitRepos are looked for.
    pub workspaces: Vec<String>,
}

impl Query {
    pub fn covers(&self, scope: impl Into<Scope>, namespace: &str) -> bool {
        scope.into() == Scope::Everywhere || self.workspaces.iter().any(|workspace| workspace == namespace)
    }

    /// Reads one object of one of our kinds.
    pub async fn get<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        key: &Key,
    ) -> Result<Option<K>, ApiError> {
        self.kube.endpoint::<K>().get(key).await?.map(decode).transpose()
    }

    /// Lists one of our kinds. An empty namespace means all.
    pub async fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        namespace: &str,
        selector: &str,
    ) -> Result<Vec<K>, QueryError> {
        let objects = found(self.kube.endpoint::<K>().list(namespace, selector).await)?;
        Ok(objects.ok_or(QueryError::NotInstalled)?.into_iter().map(decode).try_collect()?)
    }

    /// Lists one of our kinds in each workspace. One that this user may not read is skipped, unless all are forbidden,
    /// since the workspaces may only be a guess.
    pub async fn list_in_workspaces<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        scope: impl Into<Scope>,
    ) -> Result<Vec<K>, QueryError> {
        if scope.into() == Scope::Everywhere {
            return self.list("", "").await;
        }
        let lists = futures::future::join_all(self.workspaces.iter().map(|namespace| self.list(namespace, ""))).await;
        let is_forbidden = |list: &Result<Vec<K>, QueryError>| list.as_ref().is_err_and(QueryError::is_forbidden);
        let is_any_open = !lists.iter().all(is_forbidden);
        lists.into_iter().filter(|list| !(is_any_open && is_forbidden(list))).flatten_ok().collect()
    }

    /// Watches one object of one of our kinds.
    pub fn watch<K>(&self, key: &Key) -> Cache<K>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Send + Sync + 'static,
    {
        let api = self.kube.endpoint::<K>().api(Some(&key.namespace));
        Cache::watch_one(key, api, |object: DynamicObject| decode(to_json(object)?))
    }
}
