//! Deletes what nothing needs any more: stored files, snapshots and Interventions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bundle_model::{
    api::{Source, keys},
    interventions::Interventions,
    source::kept_snapshots,
    status::spent_interventions,
};
use parking_lot::Mutex;

use crate::{
    runtime::{
        attempt_all,
        cache::{Change, Tally},
        client::{ApiError, Key},
        queue::{LONGEST_SLEEP, Queue, RequeueAfter},
        refs, time,
    },
    storage::hub::Hub,
};

const DELAY: Duration = Duration::from_secs(1);
const WORKERS: usize = 4;

type FilesBySnapshot = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone)]
pub struct Collector {
    hub: Arc<Hub>,
    namespaces: Arc<Queue<String>>,
    /// By namespace. A snapshot never changes, so each is read once.
    named: Arc<Mutex<BTreeMap<String, FilesBySnapshot>>>,
    /// How many Bundles, and how many BundleDeployments, need each stored blob.
    users: Arc<[Tally<Key>; 2]>,
}

impl Collector {
    pub fn new(hub: Arc<Hub>) -> Self {
        let key = |(namespace, name): (&str, &str)| Key::new(namespace, name);
        let users = [
            Tally::new(&hub.bundles, move |_, bundle| bundle.contents().map(key)),
            Tally::new(&hub.deployments, move |_, deployment| deployment.contents().map(key)),
        ];
        Self { hub, namespaces: Queue::new(), named: Arc::default(), users: users.into() }
    }

    pub fn collect_soon(&self, namespace: &str) {
        self.namespaces.add_after(namespace.into(), DELAY);
    }

    pub async fn run(&self) {
        let this = self.clone();
        self.hub.bundles.on_change(move |change| {
            if change.alters(|bundle| bundle.metadata.generation) {
                this.collect_soon(&change.key.namespace);
            }
        });
        let this = self.clone();
        self.hub.deployments.on_change(move |change| {
            if change.alters(|deployment| deployment.metadata.generation) {
                change.sides().for_each(|deployment| this.collect_soon(deployment.label(keys::BUNDLE_NAMESPACE)));
            }
        });
        let (for_repos, for_helm_ops, this) = (self.clone(), self.clone(), self.clone());
        self.hub.repos.on_change(move |change| for_repos.source_changed(change));
        self.hub.helm_ops.on_change(move |change| for_helm_ops.source_changed(change));
        self.hub.interventions.on_change(move |change| this.collect_soon(&change.key.namespace));
        self.hub.contents.parts.entries().into_iter().for_each(|(key, _)| self.collect_soon(&key.namespace));
        self.hub.interventions.entries().into_iter().for_each(|(key, _)| self.collect_soon(&key.namespace));
        self.namespaces.run("source", WORKERS, |namespace| self.clone().collect(namespace)).await;
    }

    fn source_changed<S: Source>(&self, change: &Change<'_, S>) {
        if change.alters(|source| source.status().map(|it| (&it.history, &it.holds, &it.announced))) {
            self.collect_soon(&change.key.namespace);
        }
    }

    async fn collect(self, namespace: String) -> Result<RequeueAfter, ApiError> {
        let hub = &self.hub;
        let (all, sources) = (hub.interventions.in_namespace(&namespace), hub.sources_in(&namespace));
        let (interventions, bundles) = (Interventions::new(refs(&all), time()), hub.bundles.in_namespace(&namespace));
        let (spent, next) = spent_interventions(&interventions, &refs(&sources), &refs(&bundles));
        let deleted = attempt_all(spent.into_iter().map(|it| hub.interventions.delete(it)), WORKERS).await;
        self.collect_contents(&namespace).await.and(deleted)?;
        Ok(next.map(|next| time().until(next).min(LONGEST_SLEEP) + DELAY))
    }

    fn snapshots_in(&self, namespace: &str) -> BTreeSet<String> {
        let (sources, interventions) = (self.hub.sources_in(namespace), self.hub.interventions.in_namespace(namespace));
        let bundles = self.hub.bundles.in_namespace(namespace);
        let (sources, bundles) = (refs(&sources), refs(&bundles));
        let of_sources = sources.iter().flat_map(|source| kept_snapshots(*source, &bundles));
        of_sources.chain(interventions.iter().filter_map(|it| it.snapshot())).map(Into::into).collect()
    }

    async fn collect_contents(&self, namespace: &str) -> Result<(), ApiError> {
        let (hub, mut known) = (&self.hub, self.named.lock().remove(namespace).unwrap_or_default());
        let is_deployed = |blob: &str| self.users.iter().any(|users| users.count(&Key::new(namespace, blob)) > 0);
        let (snapshots, mut named) = (self.snapshots_in(namespace), BTreeMap::new());
        let may_be_unused = |blob: &str| !snapshots.contains(blob) && !is_deployed(blob);
        if !hub.contents.parts.any(|key, part| key.namespace == namespace && may_be_unused(&part.blob)) {
            return Ok(());
        }
        for name in &snapshots {
            let files = match known.remove(name) {
                Some(files) => Some(files),
                None => hub.read_snapshot(&Key::new(namespace, name)).await?.map(|it| it.blobs().cloned().collect()),
            };
            named.extend(files.map(|files| (name.clone(), files)));
        }
        // A snapshot that has come meanwhile may name any file. It brings another round.
        let is_in_use = |blob: &str| {
            !may_be_unused(blob)
                || named.values().any(|files| files.contains(blob))
                || self.snapshots_in(namespace) != snapshots
        };
        let collected = hub.contents.collect(namespace, |part| is_in_use(&part.blob)).await;
        self.named.lock().insert(namespace.into(), named);
        collected
    }
}
