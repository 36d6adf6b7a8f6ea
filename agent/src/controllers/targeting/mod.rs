//! The target controller: Bundle to BundleDeployments, and their status back to Bundles and Clusters.

mod clusters;
mod contents;
mod context;
mod error;
mod grants;
mod indexes;
mod placement;
mod registration;
mod surroundings;
mod teams;
mod undeploy;

use std::{sync::Arc, time::Duration};

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, Intervention, keys},
    deploy::Agent,
    hub::Grant,
    targeting::namespace_of,
};
use kube::ResourceExt;
use parking_lot::Mutex;

use self::{context::Work, grants::Grants, teams::Teams};
use crate::{
    runtime::{
        cache::{Grouping, Tally},
        client::{ApiError, Key},
        debounce::StatusDebouncer,
        fair::{Limit, Share, Workers},
        queue::{EVERY_KEY, Queue, RequeueAfter},
        store::is_deleted,
        time,
    },
    storage::{
        hub::{Hub, delay_for_bundles, repo_of_bundle, repo_of_deployment},
        inputs::InputWatches,
        records::Records,
        values::ValuesSecrets,
    },
};

pub use self::{context::TargetController, registration::Registrar};

static WORKERS: Workers = Workers::new(Limit { total: 16, per_source: 12 }, Limit { total: 16, per_source: 4 });
/// A Cluster's status changes with every one of its bundles, and nothing waits for it.
const COALESCE: Duration = Duration::from_millis(250);

impl TargetController {
    pub fn new(hub: Arc<Hub>, agent: Agent) -> Arc<Self> {
        let queue = Queue::new();
        let waker = queue.clone();
        Arc::new(Self {
            heartbeats: clusters::watch_heartbeats(&hub.kube),
            records: clusters::watch_records(&hub.kube, &agent.namespace),
            values_secrets: ValuesSecrets::watch(&hub.kube, None),
            tombstones: Records::watch(&hub.kube, None),
            replacements: Records::watch(&hub.kube, None),
            grants: Grants::watch(&hub.kube, Grant::STORE, keys::BUNDLE_NAME),
            teams: Teams::watch(&hub.kube),
            inputs: InputWatches::new(&hub.kube, move |bundle: &Key| waker.add(Work::Bundle(bundle.clone()))),
            indexes_by_repo: Grouping::new(&hub.indexes.cache, |_, index| [Key::new(&index.workspace, &index.repo)]),
            clusters_by_namespace: Grouping::new(&hub.clusters, |_, cluster| {
                [cluster.status.as_ref().map_or_else(|| namespace_of(cluster), |status| status.namespace.clone())]
            }),
            bundles_by_content: Grouping::new(&hub.bundles, |key, it| [Key::new(&key.namespace, &it.spec.contents_id)]),
            backlogs: Tally::new(&hub.deployments, |key, it| {
                it.current_status().is_none().then(|| key.namespace.clone())
            }),
            bundle_caches: Mutex::default(),
            stagings: Mutex::default(),
            bundle_debouncer: StatusDebouncer::default(),
            cluster_debouncer: StatusDebouncer::default(),
            hub,
            agent,
            queue,
        })
    }

    pub async fn run(self: Arc<Self>) {
        self.heartbeats.listed_eventually().await;
        self.records.listed_eventually().await;
        self.values_secrets.hashes.listed_eventually().await;
        self.tombstones.cache.listed_eventually().await;
        self.replacements.cache.listed_eventually().await;
        for grants in &self.grants.0 {
            grants.listed_eventually().await;
        }
        self.follow_resources();
        self.follow_surroundings();
        self.follow_records();
        self.follow_teams().await;
        for (key, _) in self.hub.schedules.entries() {
            self.queue.add(Work::Schedules { namespace: key.namespace });
        }
        self.hub.clusters.entries().into_iter().for_each(|(key, _)| self.queue.add(Work::Cluster(key)));
        self.records.all().iter().for_each(|record| self.queue.add(Work::Cluster(Key::of(&record.0))));
        for (key, _) in self.hub.groups.entries() {
            self.queue.add(Work::Groups { namespace: key.namespace });
        }
        self.hub.bundles.entries().into_iter().for_each(|(key, _)| self.queue.add(Work::Bundle(key)));
        self.hub.indexes.all().iter().for_each(|index| self.index_changed(index));
        self.queue_deleted(&self.hub.deployments.all());
        let work = |work: Work| {
            let this = self.clone();
            WORKERS.run(self.share_of(&work), move || this.work(work))
        };
        self.queue.run("targeting", EVERY_KEY, work).await;
    }

    /// Roll-ups and indexes are the agent's own work, so they do not queue behind the Bundles that they are about.
    fn share_of(&self, work: &Work) -> Share {
        let Work::Bundle(key) = work else { return Share::default() };
        self.hub.bundles.get(key).map(|bundle| Share::of(&key.namespace, bundle.labels())).unwrap_or_default()
    }

    fn follow_resources(self: &Arc<Self>) {
        let this = self.clone();
        self.hub.bundles.on_change(move |change| {
            if change.alters(|it| (&it.metadata.uid, it.metadata.generation, it.labels(), it.annotations())) {
                this.queue.add(Work::Bundle(change.key.clone()));
            }
            if change.new.is_none() {
                this.queue_deleted(&this.hub.deployments_of_bundle(change.key));
            }
            if change.alters(is_deleted) {
                change.sides().filter_map(repo_of_bundle).for_each(|repo| this.queue_indexes(repo));
            }
        });
        let this = self.clone();
        self.hub.repos.on_change(move |change| {
            if change.alters(is_deleted)
                || change.alters(|repo| repo.status.as_ref().map(|it| (it.partial_sync, &it.bundles_digest)))
            {
                this.queue_indexes(change.key.clone());
            }
            if change.new.is_none() {
                this.queue_bundles(&change.key.namespace, is_deleted);
            }
        });
        let this = self.clone();
        self.hub.helm_ops.on_change(move |change| {
            if change.new.is_none() {
                this.queue_bundles(&change.key.namespace, is_deleted);
            }
        });
        let this = self.clone();
        self.hub.deployments.on_change(move |change| {
            change.sides().for_each(|deployment| this.deployment_changed(deployment));
            if change.alters(BundleDeployment::staged_version) {
                change.sides().filter_map(repo_of_deployment).for_each(|repo| this.queue_indexes(repo));
            }
        });
        let this = self.clone();
        self.hub.clusters.on_change(move |change| {
            if change.alters(|cluster| (&cluster.metadata.uid, &cluster.spec, cluster.labels(), cluster.annotations()))
            {
                this.queue.add(Work::Cluster(change.key.clone()));
                this.workspace_changed(&change.key.namespace);
            } else if change.alters(Cluster::is_silent) {
                this.workspace_changed(&change.key.namespace);
            }
            let groups = Work::Groups { namespace: change.key.namespace.clone() };
            this.queue.add_after(groups, COALESCE + this.hub.delay_for_clusters());
        });
        let this = self.clone();
        self.hub.groups.on_change(move |change| {
            if change.alters(|group| (&group.spec, group.labels())) {
                this.queue.add(Work::Groups { namespace: change.key.namespace.clone() });
                this.workspace_changed(&change.key.namespace);
            }
        });
    }

    fn follow_surroundings(self: &Arc<Self>) {
        let this = self.clone();
        self.hub.mappings.on_change(move |change| this.surroundings_changed(&change.key.namespace));
        let this = self.clone();
        self.hub.namespaces.on_change(move |change| {
            if this.hub.clusters.any(|cluster, _| cluster.namespace == change.key.name) {
                this.hub.mappings.entries().iter().for_each(|(key, _)| this.surroundings_changed(&key.namespace));
            }
        });
        let this = self.clone();
        self.hub.on_rules_change(move |namespace| this.queue_bundles(namespace, |_| true));
        let this = self.clone();
        self.hub.schedules.on_change(move |change| {
            if change.alters(|schedule| (&schedule.metadata.uid, schedule.metadata.generation)) {
                this.workspace_changed(&change.key.namespace);
            }
        });
        let this = self.clone();
        self.hub.interventions.on_change(move |change| {
            let is_covered = |bundle: &Bundle| change.sides().any(|it| it.covers(bundle) || !it.spec.ends.is_empty());
            this.queue_bundles(&change.key.namespace, is_covered);
            if change.sides().any(Intervention::is_for_all) {
                this.workspace_changed(&change.key.namespace);
            }
        });
    }

    /// For a change to a Cluster, a ClusterGroup or a Schedule.
    fn workspace_changed(&self, namespace: &str) {
        self.hub.users_of(namespace).iter().for_each(|user| self.surroundings_changed(user));
    }

    fn surroundings_changed(&self, namespace: &str) {
        self.queue_team(namespace);
        self.queue_bundles(namespace, |_| true);
        self.queue.add_after(Work::Schedules { namespace: namespace.into() }, self.hub.delay_for_clusters());
    }

    /// Follows the Secrets, ConfigMaps, Leases and grants beside the resources, so that a lost one is written again.
    fn follow_records(self: &Arc<Self>) {
        let this = self.clone();
        self.hub.contents.parts.on_change(move |change| {
            let content = match (change.old, change.new) {
                // Bundles that hold their own files name none.
                (_, None) => "",
                (None, Some(part)) => &part.blob,
                _ => return,
            };
            for bundle in this.bundles_by_content.entries(&Key::new(&change.key.namespace, content)).into_keys() {
                this.queue.add_after(Work::Bundle(bundle), this.hub.delay_for_clusters());
            }
        });
        let this = self.clone();
        self.heartbeats.on_change(move |change| {
            for key in this.clusters_by_namespace.entries(&change.key.namespace).into_keys() {
                // A bundle may have seen a silence that was too short for the Cluster's status to show.
                if change.old.is_none_or(|heartbeat| heartbeat.is_silent(time())) {
                    this.workspace_changed(&key.namespace);
                }
                this.queue.add(Work::Cluster(key));
            }
        });
        let this = self.clone();
        self.records.on_change(move |change| {
            if let (Some(record), None) = (change.old, change.new) {
                let key = Key::of(&record.0);
                this.workspace_changed(&key.namespace);
                this.queue.add(Work::Cluster(key));
            }
        });
        let this = self.clone();
        self.values_secrets.hashes.on_change(move |change| this.queue_deployment(change.key));
        let this = self.clone();
        self.tombstones.cache.on_change(move |change| {
            change.sides().for_each(|it| this.queue_deployment(&Key::new(&change.key.namespace, &it.bundle)));
        });
        let this = self.clone();
        self.hub.indexes.cache.on_change(move |change| change.old.into_iter().for_each(|it| this.index_changed(it)));
        for grants in &self.grants.0 {
            let queue = self.queue.clone();
            grants.on_change(move |change| {
                let bundles = change.sides().map(|grant| Key::new(&change.key.namespace, &grant.owner));
                bundles.for_each(|bundle| queue.add(Work::Bundle(bundle)));
            });
        }
    }

    fn queue_deployment(&self, deployment: &Key) {
        self.hub.deployments.get(deployment).iter().for_each(|deployment| self.deployment_changed(deployment));
    }

    fn deployment_changed(&self, deployment: &BundleDeployment) {
        let named = |namespace, name| Key::new(deployment.label(namespace), deployment.label(name));
        let settled = self.hub.delay_for_clusters();
        self.queue.add_after(Work::Bundle(named(keys::BUNDLE_NAMESPACE, keys::BUNDLE_NAME)), settled);
        let delay = COALESCE + settled * 4 + delay_for_bundles(self.hub.bundles.count());
        self.queue.add_after(Work::Cluster(named(keys::CLUSTER_NAMESPACE, keys::CLUSTER)), delay);
        if deployment.is_being_replaced() {
            self.queue.add(Work::Deleted(Key::of(deployment)));
        }
    }

    fn queue_deleted(&self, deployments: &[Arc<BundleDeployment>]) {
        for deployment in deployments.iter().filter(|deployment| deployment.is_being_replaced()) {
            self.queue.add(Work::Deleted(Key::of(&**deployment)));
        }
    }

    fn queue_bundles(&self, namespace: &str, test: impl Fn(&Bundle) -> bool) {
        for bundle in self.hub.bundles.in_namespace(namespace).iter().filter(|bundle| test(bundle)) {
            self.queue.add_after(Work::Bundle(Key::of(&**bundle)), self.hub.delay_for_clusters());
        }
    }

    async fn work(self: Arc<Self>, work: Work) -> Result<RequeueAfter, ApiError> {
        match work {
            Work::Bundle(key) => self.reconcile_bundle(&key).await,
            Work::Deleted(key) => self.release_orphan(&key).await.map(|()| None),
            Work::Cluster(key) => {
                let recorded = self.sync_record(&key).await;
                self.roll_up_cluster(&key).await.and_then(|requeue_after| recorded.map(|()| requeue_after))
            }
            Work::Groups { namespace } => self.roll_up_groups(&namespace).await.map(|()| None),
            Work::Schedules { namespace } => self.report_schedules(&namespace).await,
            Work::Team { namespace } => self.grant_to_team(&namespace).await.map(|()| None),
            Work::Indexes(key) => self.write_indexes(&key).await.map(|()| None),
        }
    }
}
