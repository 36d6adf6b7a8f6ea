//! A GitRepo or a HelmOp, for the reads and commands that take either.

use std::ops::Deref;

use bundle_model::api::{GitRepo, HelmOp, Source, SourceKind};
use kube::api::DynamicObject;

use super::{Query, QueryError, Scope};
use crate::runtime::{
    cache::Cache,
    client::{ApiError, Endpoint, Key, Kube, to_json},
    store::decode,
};

#[derive(PartialEq)]
pub enum AnySource {
    GitRepo(Box<GitRepo>),
    HelmOp(Box<HelmOp>),
}

impl Deref for AnySource {
    type Target = dyn Source;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::GitRepo(repo) => &**repo,
            Self::HelmOp(helm_op) => &**helm_op,
        }
    }
}

#[derive(Clone, derive_more::Deref, derive_more::Display)]
#[display("{kind} {key}")]
pub struct SourceKey {
    pub kind: SourceKind,
    #[deref]
    pub key: Key,
}

impl SourceKey {
    pub fn of(source: &dyn Source) -> Self {
        Self { kind: source.kind(), key: Key::of_source(source) }
    }

    pub fn endpoint(&self, kube: &Kube) -> Endpoint {
        match self.kind {
            SourceKind::GitRepo => kube.endpoint::<GitRepo>(),
            SourceKind::HelmOp => kube.endpoint::<HelmOp>(),
        }
    }

    /// How a command takes it.
    pub fn argument(&self) -> String {
        self.kind.qualify(&self.name)
    }

    /// The label selector for its Bundles, within its namespace.
    pub fn selector(&self) -> String {
        format!("{}={}", self.kind.label(), self.name)
    }
}

impl Query {
    /// A cluster or a role from before there were HelmOps shows none, and the rest can still be read.
    pub async fn helm_ops(&self, scope: Scope) -> Result<Vec<HelmOp>, QueryError> {
        match self.list_in_workspaces(scope).await {
            Err(QueryError::NotInstalled) => Ok(Vec::new()),
            Err(QueryError::Api(error)) if error.code() == Some(403) => Ok(Vec::new()),
            listed => listed,
        }
    }

    pub async fn read_source(&self, source: &SourceKey) -> Result<Option<AnySource>, ApiError> {
        Ok(match source.kind {
            SourceKind::GitRepo => self.get(source).await?.map(Box::new).map(AnySource::GitRepo),
            SourceKind::HelmOp => self.get(source).await?.map(Box::new).map(AnySource::HelmOp),
        })
    }

    pub async fn sources_in(&self, namespace: &str) -> Result<Vec<AnySource>, QueryError> {
        let repos = self.list::<GitRepo>(namespace, "").await?.into_iter().map(|it| AnySource::GitRepo(it.into()));
        let helm_ops = self.list::<HelmOp>(namespace, "").await?.into_iter().map(|it| AnySource::HelmOp(it.into()));
        Ok(repos.chain(helm_ops).collect())
    }

    pub fn watch_source(&self, source: &SourceKey) -> Cache<AnySource> {
        let (api, kind) = (source.endpoint(&self.kube).api(Some(&source.namespace)), source.kind);
        Cache::watch_one(source, api, move |object: DynamicObject| match kind {
            SourceKind::GitRepo => Ok(AnySource::GitRepo(Box::new(decode(to_json(object)?)?))),
            SourceKind::HelmOp => Ok(AnySource::HelmOp(Box::new(decode(to_json(object)?)?))),
        })
    }
}
