//! The target controller: Bundle to BundleDeployments, and their status back to Bundles and Clusters.

mod placement;
mod registration;

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use bundle_model::{
    api::{Bundle, keys},
    status::cluster_status,
    target::{Push, namespace_of},
};
use kube::ResourceExt;
use parking_lot::Mutex;
pub use registration::Registration;

use crate::shared::{
    api::{ApiError, Key},
    hub::{Hub, repo_of_bundle, repo_of_deployment},
    now,
    queue::{Queue, Revisit},
    refs,
    store::Store,
};

const WORKERS: usize = 16;
/// A Cluster's status changes with every one of its bundles, and nothing waits for it.
const COALESCE: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Bundle(Key),
    Cluster(Key),
    /// Let go of what waited for the whole of a GitRepo's push to arrive.
    Push(Key),
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bundle(key) => write!(f, "Bundle {key}"),
            Self::Cluster(key) => write!(f, "Cluster {key}"),
            Self::Push(key) => write!(f, "bundles of GitRepo {key}"),
        }
    }
}

pub struct Targeter {
    hub: Arc<Hub>,
    queue: Arc<Queue<Work>>,
    /// Bundles with a BundleDeployment to delete once their push has arrived, each after its GitRepo.
    deferred: Mutex<BTreeSet<(Key, Key)>>,
}

impl Targeter {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        Arc::new(Self { hub, queue: Queue::new(), deferred: Mutex::default() })
    }

    pub async fn run(self: Arc<Self>) {
        self.subscribe();
        self.hub.clusters.entries().into_iter().for_each(|(key, _)| self.queue.add(Work::Cluster(key)));
        self.hub.bundles.entries().into_iter().for_each(|(key, _)| self.queue.add(Work::Bundle(key)));
        self.hub.repos.entries().into_iter().for_each(|(key, _)| self.queue.add(Work::Push(key)));
        self.queue.run(WORKERS, |work| self.clone().work(work)).await;
    }

    fn subscribe(&self) {
        let queue = self.queue.clone();
        self.hub.bundles.on_change(move |change| {
            if change.alters(|bundle| {
                (&bundle.metadata.uid, bundle.metadata.generation, bundle.labels(), bundle.annotations())
            }) {
                queue.add(Work::Bundle(change.key.clone()));
            }
            if change.alters(Bundle::is_handed_on) {
                change.sides().filter_map(repo_of_bundle).for_each(|repo| queue.add(Work::Push(repo)));
            }
        });
        let queue = self.queue.clone();
        self.hub.repos.on_change(move |change| {
            if change.alters(|repo| {
                (
                    repo.metadata.generation,
                    repo.status.as_ref().map(|status| (status.partial_sync, status.git_job_status)),
                )
            }) {
                queue.add(Work::Push(change.key.clone()));
            }
        });
        let queue = self.queue.clone();
        self.hub.deployments.on_change(move |change| {
            for deployment in change.sides() {
                let named = |namespace, name| Key::new(deployment.label(namespace), deployment.label(name));
                queue.add(Work::Bundle(named(keys::BUNDLE_NAMESPACE, keys::BUNDLE_NAME)));
                queue.add_after(Work::Cluster(named(keys::CLUSTER_NAMESPACE, keys::CLUSTER)), COALESCE);
                if let Some(repo) =
                    repo_of_deployment(deployment).filter(|_| deployment.holds_prune() || deployment.holds_deploy())
                {
                    queue.add(Work::Push(repo));
                }
            }
        });
        let (queue, bundles) = (self.queue.clone(), self.hub.bundles.clone());
        self.hub.clusters.on_change(move |change| {
            if change.alters(|cluster| (&cluster.metadata.uid, &cluster.spec, cluster.labels(), cluster.annotations()))
            {
                queue.add(Work::Cluster(change.key.clone()));
                queue_bundles(&queue, &bundles, &change.key.namespace, |_| true);
            }
        });
        let (queue, bundles) = (self.queue.clone(), self.hub.bundles.clone());
        self.hub.groups.on_change(move |change| queue_bundles(&queue, &bundles, &change.key.namespace, |_| true));
        let (queue, bundles) = (self.queue.clone(), self.hub.bundles.clone());
        self.hub.contents.parts.on_change(move |change| {
            if change.new.is_none() {
                queue_bundles(&queue, &bundles, &change.key.namespace, |bundle| bundle.spec.contents_id.is_empty());
            }
        });
    }

    async fn work(self: Arc<Self>, work: Work) -> Result<Revisit, ApiError> {
        match work {
            Work::Bundle(key) => self.place(&key).await?,
            Work::Cluster(key) => self.roll_up_cluster(&key).await?,
            Work::Push(key) => self.release_holds(&key).await?,
        }
        Ok(None)
    }

    async fn roll_up_cluster(&self, key: &Key) -> Result<(), ApiError> {
        let Some(cluster) = self.hub.clusters.get(key) else { return Ok(()) };
        let deployments = self.hub.deployments.in_namespace(&namespace_of(&cluster));
        self.hub.clusters.set_status(&cluster, &cluster_status(&cluster, &refs(&deployments), &now())).await
    }

    /// The GitRepo is read first. Its status is written after its Bundles, so they are then at least as new.
    fn push_of(&self, repo: &Key, except: Option<&str>) -> Push {
        let cached = self.hub.repos.get(repo);
        Push::of(cached.as_deref(), &refs(&self.hub.bundles_of(repo)), except)
    }

    async fn release_holds(&self, repo: &Key) -> Result<(), ApiError> {
        // Read before the check: a hold that a later push sets meanwhile then fails the precondition below.
        let deployments = self.hub.deployments_of(repo);
        let push = self.push_of(repo, None);
        if push == Push::Arrived {
            let deferred: Vec<_> = self.deferred.lock().extract_if(.., |(waited_for, _)| waited_for == repo).collect();
            for (_, bundle) in deferred {
                self.queue.add(Work::Bundle(bundle));
            }
        }
        let commit = self.hub.repos.get(repo).and_then(|repo| Some(repo.status.as_ref()?.commit.clone()));
        let mut result = Ok(());
        for deployment in &deployments {
            if let Some(patch) = push.release(deployment, commit.as_deref()) {
                result = result.and(self.hub.deployments.patch_metadata(deployment, patch).await.map(drop));
            }
        }
        result
    }
}

fn queue_bundles(queue: &Queue<Work>, bundles: &Store<Bundle>, namespace: &str, test: impl Fn(&Bundle) -> bool) {
    let chosen = bundles.select(|key, bundle| key.namespace == namespace && test(bundle));
    for bundle in chosen {
        queue.add(Work::Bundle(Key::of(&*bundle)));
    }
}
