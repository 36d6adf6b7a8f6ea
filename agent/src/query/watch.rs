//! Keeps a [`Snapshot`] up to date, by watching whatever the user may.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bundle_model::{
    api::{Bundle, BundleDeployment, BundleState, Cluster, GitRepo, HelmOp, Source, keys},
    status::state_of,
    text::count,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use kube::{Resource, ResourceExt, api::DynamicObject};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    Query, QueryError, Scope, Snapshot,
    snapshot::sorted,
    team::{CONCURRENT_READS, cluster_namespaces},
    unless_forbidden,
};
use crate::runtime::{
    cache::{Cache, Stamp},
    client::{ApiError, Key, Kube, to_json},
    store::decode,
};

/// How long after a change to a Bundle its BundleDeployments are read again, while they disagree with its status.
const SETTLING: Duration = Duration::from_secs(20);

/// How often they are read while more are not Ready than the Bundle's status lists, and so can change without it.
const UNLISTED: Duration = Duration::from_secs(30);

/// The namespaces in which a user may watch each kind. An empty name stands for all.
#[derive(Clone, PartialEq, Eq)]
pub struct Coverage {
    repos: Vec<String>,
    helm_ops: Vec<String>,
    bundles: Vec<String>,
    clusters: Vec<String>,
    deployments: Vec<String>,
}

impl Coverage {
    /// Of a scope. What the user may not watch everywhere is looked for in the workspaces.
    pub async fn of(query: &Query, scope: Scope) -> Result<Self, ApiError> {
        let (kube, everywhere) = (&query.kube, [String::new()]);
        let widest: &[String] = if scope == Scope::Everywhere { &everywhere } else { &[] };
        let bundles = watchable::<Bundle>(kube, widest, &query.workspaces).await?;
        let known = if bundles == everywhere { &query.workspaces } else { &bundles };
        let (repos, helm_ops, clusters, deployments) = tokio::try_join!(
            watchable::<GitRepo>(kube, widest, known),
            watchable::<HelmOp>(kube, widest, known),
            watchable::<Cluster>(kube, widest, known),
            watchable::<BundleDeployment>(kube, &everywhere, &[]),
        )?;
        Ok(Self { repos, helm_ops, bundles, clusters, deployments })
    }

    /// Where Bundles are watched.
    pub fn namespaces(&self) -> &[String] {
        &self.bundles
    }
}

/// Those of the `preferred` namespaces in which a kind may be watched or, if there are none, those of the `others`.
async fn watchable<K: Resource<DynamicType = ()>>(
    kube: &Kube,
    preferred: &[String],
    others: &[String],
) -> Result<Vec<String>, ApiError> {
    let endpoint = kube.endpoint::<K>();
    let among = async |namespaces: &[String]| {
        let ask = async |name: &String| {
            Ok::<_, ApiError>(endpoint.may("watch", &Key::new(name, "")).await?.then(|| name.clone()))
        };
        let answers: Vec<_> = stream::iter(namespaces).map(ask).buffered(CONCURRENT_READS).try_collect().await?;
        Ok::<_, ApiError>(answers.into_iter().flatten().collect_vec())
    };
    let allowed = among(preferred).await?;
    if allowed.is_empty() { among(others).await } else { Ok(allowed) }
}

/// The watches of one kind.
struct Caches<K>(Vec<Cache<K>>);

impl<K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Send + Sync + 'static> Caches<K> {
    async fn start(kube: &Kube, namespaces: &[String], on_change: &OnChange) -> Result<Self, String> {
        let watch = |namespace: &String| {
            let api = kube.endpoint::<K>().api(Some(namespace.as_str()).filter(|name| !name.is_empty()));
            let (cache, on_change) =
                (Cache::watch(&K::plural(&()), api, "", |it: DynamicObject| decode(to_json(it)?)), on_change.clone());
            cache.on_change(move |_| on_change());
            cache
        };
        let caches = namespaces.iter().map(watch).collect_vec();
        futures::future::try_join_all(caches.iter().map(Cache::listed)).await?;
        Ok(Self(caches))
    }

    fn all(&self) -> Vec<Arc<K>> {
        sorted(self.0.iter().flat_map(Cache::all))
    }

    fn states(&self) -> impl Iterator<Item = (Stamp, Option<String>)> {
        self.0.iter().map(|cache| (cache.stamp(), cache.failure()))
    }
}

/// Called on a watch's task after each change.
pub type OnChange = Arc<dyn Fn() + Send + Sync>;

/// The BundleDeployments of one Bundle, as they were last read by name.
struct Named {
    /// The Bundle's resourceVersion, and the namespaces that were looked in.
    cause: (Option<String>, Vec<String>),
    since: Instant,
    deployments: Vec<Arc<BundleDeployment>>,
    /// When they are read again although the Bundle has not changed.
    due: Option<Instant>,
}

impl Named {
    fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }
}

pub struct SnapshotWatch {
    repos: Caches<GitRepo>,
    helm_ops: Caches<HelmOp>,
    bundles: Caches<Bundle>,
    clusters: Caches<Cluster>,
    deployments: Caches<BundleDeployment>,
    /// A team may only get its BundleDeployments by name, so each is read when its Bundle has changed.
    named: Mutex<BTreeMap<Key, Named>>,
}

impl SnapshotWatch {
    /// Returns once each kind is listed, or with why one cannot be.
    pub async fn start(kube: &Kube, coverage: &Coverage, on_change: &OnChange) -> Result<Self, String> {
        let (repos, helm_ops, bundles, clusters, deployments) = tokio::try_join!(
            Caches::start(kube, &coverage.repos, on_change),
            async {
                match Caches::start(kube, &coverage.helm_ops, on_change).await {
                    Err(_) if lacks_helm_ops(kube, coverage).await => Ok(Caches(Vec::new())),
                    started => started,
                }
            },
            Caches::start(kube, &coverage.bundles, on_change),
            Caches::start(kube, &coverage.clusters, on_change),
            Caches::start(kube, &coverage.deployments, on_change),
        )?;
        Ok(Self { repos, helm_ops, bundles, clusters, deployments, named: Mutex::default() })
    }

    fn states(&self) -> impl Iterator<Item = (Stamp, Option<String>)> {
        let Self { repos, helm_ops, bundles, clusters, deployments, .. } = self;
        repos
            .states()
            .chain(helm_ops.states())
            .chain(bundles.states())
            .chain(clusters.states())
            .chain(deployments.states())
    }

    /// Equal stamps mean equal snapshots. `None` if something is due to be read by name.
    pub fn stamp(&self) -> Option<Vec<Stamp>> {
        (!self.named.lock().values().any(Named::is_due)).then(|| self.states().map(|(stamp, _)| stamp).collect())
    }

    /// Why a watch keeps failing.
    pub fn failure(&self) -> Option<String> {
        self.states().find_map(|(_, failure)| failure)
    }

    pub async fn snapshot(&self, query: &Query) -> Result<Snapshot, QueryError> {
        let mut snapshot = Snapshot {
            repos: self.repos.all(),
            helm_ops: self.helm_ops.all(),
            bundles: self.bundles.all(),
            deployments: self.deployments.all(),
            clusters: self.clusters.all(),
        };
        if self.deployments.0.is_empty() {
            self.read_named(query, &snapshot).await?;
            snapshot.deployments = sorted(self.named.lock().values().flat_map(|it| it.deployments.iter().cloned()));
        }
        Ok(snapshot)
    }

    async fn read_named(&self, query: &Query, snapshot: &Snapshot) -> Result<(), QueryError> {
        let tree = snapshot.resource_tree();
        self.named.lock().retain(|key, _| tree.bundle(&key.namespace, &key.name).is_some());
        let reads = tree.sources.iter().map(|source| self.read_source(query, *source, &tree.bundles));
        stream::iter(reads).buffer_unordered(CONCURRENT_READS).try_collect().await
    }

    async fn read_source(&self, query: &Query, source: &dyn Source, bundles: &[&Bundle]) -> Result<(), QueryError> {
        let namespaces = cluster_namespaces(source).collect_vec();
        let cause_of = |bundle: &Bundle| (bundle.resource_version(), namespaces.clone());
        let is_due = |bundle: &&Bundle| {
            bundle.metadata.namespace.as_deref() == Some(source.namespace())
                && source.owns(bundle.labels())
                && self.named.lock().get(&Key::of(*bundle)).is_none_or(|it| it.cause != cause_of(bundle) || it.is_due())
        };
        let due = bundles.iter().copied().filter(is_due).collect_vec();
        let found = unless_forbidden(query.own_deployments(&[source], &due).await)?;
        let mut found = found.into_iter().map(Arc::new).into_group_map_by(|it| it.label(keys::BUNDLE_NAME).to_owned());
        for bundle in due {
            let (key, cause, mut named) = (Key::of(bundle), cause_of(bundle), self.named.lock());
            let since = named.get(&key).filter(|it| it.cause == cause).map_or_else(Instant::now, |it| it.since);
            let deployments = found.remove(&key.name).unwrap_or_default();
            let due = next_read(bundle, &deployments, since.elapsed()).map(|wait| Instant::now() + wait);
            named.insert(key, Named { cause, since, deployments, due });
        }
        Ok(())
    }
}

/// `age` is the time since the Bundle changed. Waiting that long again doubles each wait.
fn next_read(bundle: &Bundle, deployments: &[Arc<BundleDeployment>], age: Duration) -> Option<Duration> {
    let summary = &bundle.status.as_ref()?.summary;
    if age < SETTLING && !agree(bundle, deployments) {
        return Some(age);
    }
    (summary.desired_ready.saturating_sub(summary.ready) > count(summary.non_ready_resources.len())).then_some(UNLISTED)
}

/// They disagree while the Bundle's status lags, or the team's Role has yet to name one of them.
fn agree(bundle: &Bundle, deployments: &[Arc<BundleDeployment>]) -> bool {
    let ready = deployments.iter().filter(|it| state_of(it) == BundleState::Ready).count();
    let is_current = deployments.iter().all(|it| it.current_status().is_some());
    let summary = bundle.status.as_ref().map(|status| (status.summary.ready, status.summary.desired_ready));
    is_current && summary == Some((count(ready), count(deployments.len())))
}

/// Whether the cluster's CRDs are from before there were HelmOps.
async fn lacks_helm_ops(kube: &Kube, coverage: &Coverage) -> bool {
    let namespace = coverage.helm_ops.first().map_or("", String::as_str);
    kube.endpoint::<HelmOp>().list(namespace, "").await.is_err_and(|error| error.is_not_found())
}
