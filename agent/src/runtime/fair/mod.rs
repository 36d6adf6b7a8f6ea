//! Shares what is scarce, such as workers, requests and renderers, between sources.
//!
//! A reconcile runs [on behalf of](Share::scope) the GitRepo or HelmOp whose bundle it is about. Whatever it then
//! takes from a [`FairSemaphore`] or a [`Limiter`] counts for that source, with no argument passed down.

mod limiter;
mod semaphore;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::api::SourceKind;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::{
    limiter::Limiter,
    semaphore::{FairPermit, FairSemaphore, Limit},
};

/// Whom a permit counts for. The default is the agent itself.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(Option<Arc<str>>);

struct Scope {
    share: Share,
    /// The one request that a reconcile may make whatever the others hold.
    own_request: Arc<Semaphore>,
}

tokio::task_local! {
    static SCOPE: Scope;
}

impl Share {
    /// That of a Bundle or BundleDeployment with these labels. A workspace's Bundles that have no source count as one.
    pub fn of(workspace: &str, labels: &BTreeMap<String, String>) -> Self {
        let source = SourceKind::of(labels).map(|(kind, name)| kind.qualify(name));
        Self(Some(format!("{workspace}/{}", source.unwrap_or_default()).into()))
    }

    /// That of the Rollouts in a namespace, which need not come from any source.
    pub fn of_namespace(namespace: &str) -> Self {
        Self(Some(namespace.into()))
    }

    /// Runs work on this share. A task that it spawns has the agent's.
    pub async fn scope<T>(self, work: impl Future<Output = T>) -> T {
        SCOPE.scope(Scope { share: self, own_request: Semaphore::new(1).into() }, work).await
    }

    fn current() -> Self {
        SCOPE.try_with(|scope| scope.share.clone()).unwrap_or_default()
    }
}

/// Waits until the current reconcile's own request is free. Outside one, it never returns.
pub async fn own_request() -> Option<OwnedSemaphorePermit> {
    match SCOPE.try_with(|scope| scope.own_request.clone()) {
        Ok(own) => own.acquire_owned().await.ok(),
        Err(_) => std::future::pending().await,
    }
}

/// Bounds the reconciles of one controller.
pub struct Workers(Limiter);

impl Workers {
    /// `slow` is for those that have run for a while, as when they wait for a webhook or a renderer.
    pub const fn new(recent: Limit, slow: Limit) -> Self {
        Self(Limiter::new(recent, slow))
    }

    /// `reconcile` is called once it has a worker, so one that waits takes little memory.
    pub async fn run<F: Future>(&self, share: Share, reconcile: impl FnOnce() -> F) -> F::Output {
        share.scope(async { self.0.hold(self.0.acquire().await, Box::pin(reconcile())).await }).await
    }
}
