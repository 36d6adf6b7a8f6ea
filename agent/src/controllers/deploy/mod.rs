//! The deploy controller: BundleDeployment to objects, and their status back.
//!
//! [`bundle_model::deploy::planner`] makes every decision. `reconcile` gives it what the caches show, and `executor`
//! carries out its actions. At rest all of that is answered from caches, with no request.

mod apply;
mod batch;
mod compare;
mod context;
mod delete;
mod discovery;
mod error;
mod executor;
mod impact;
mod keys;
mod lookups;
mod namespace;
mod reconcile;
mod redactor;
mod render;
mod triggers;
mod version;
mod watches;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
};

use bundle_model::{
    api::{BundleDeployment, RetainingBundle, keys::BUNDLE_NAMESPACE},
    blob::BlobKind,
    cause::Cause,
    deploy::{Agent, Autoscaler, planner::Observed, removed_bundles},
};
use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::ServiceAccount, storage::v1::StorageClass};
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::{
    context::Context,
    lookups::Lookups,
    reconcile::{Tracked, reconcile},
    triggers::Triggers,
    watches::Watches,
};
use crate::{
    render::Renderer,
    runtime::{
        cache::Cache,
        client::{Key, Kube, to_json},
        debounce::StatusDebouncer,
        fair::{Limit, Share, Workers},
        process::Bounds,
        queue::{EVERY_KEY, RequeueAfter},
    },
    storage::{blobs::Blobs, inputs::InputWatches, inventories::Inventories},
};

pub use self::{
    apply::apply,
    context::Upstream,
    delete::delete,
    discovery::Discovery,
    error::DeployError,
    impact::ImpactReader,
    redactor::Redactor,
    render::{BundleRenderer, read_render},
    version::read_input_objects,
};

static WORKERS: Workers = Workers::new(Limit { total: 32, per_source: 24 }, Limit { total: 96, per_source: 48 });

pub struct Settings {
    pub agent: Agent,
    pub render_bounds: Bounds,
    pub renderers: usize,
}

pub struct DeployController {
    context: Context,
    triggers: Arc<Triggers>,
    tracked: Mutex<BTreeMap<String, Tracked>>,
    /// The bundles whose status still dates from before this process. `None` until they are known.
    unvisited: watch::Sender<Option<BTreeSet<String>>>,
    removed_bundles: watch::Sender<Option<Vec<RetainingBundle>>>,
}

impl DeployController {
    pub fn new(upstream: Upstream, kube: Kube, settings: Settings) -> Arc<Self> {
        let Settings { agent, render_bounds, renderers } = settings;
        let triggers = Triggers::new();
        let (listener, queue) = (triggers.clone(), triggers.queue.clone());
        let autoscalers = kube.endpoint::<HorizontalPodAutoscaler>().api(None);
        let accounts = kube.endpoint::<ServiceAccount>().api(Some(&agent.namespace));
        let storage_classes = kube.endpoint::<StorageClass>().api(None);
        let inventories = Inventories::watch(&kube, &agent.namespace);
        let renders = Blobs::watch(&kube, BlobKind::Render, Some(&agent.namespace));
        let context = Context {
            discovery: Discovery::new(kube.clone()),
            watches: Watches::new(move |id, change| listener.live_changed(id, change)),
            lookups: Lookups::new(&upstream, &inventories, &renders),
            inventories,
            renders,
            autoscalers: Cache::watch("autoscalers", autoscalers, "", |hpa: DynamicObject| {
                Ok(Autoscaler::of(&to_json(hpa)?))
            }),
            namespaces: namespace::watch_namespaces(&kube),
            accounts: Cache::watch("ServiceAccounts", accounts, "", |_: PartialObjectMeta<DynamicObject>| Ok(())),
            storage_classes: Cache::watch("StorageClasses", storage_classes, "", |class: DynamicObject| {
                Ok(class.data["volumeBindingMode"] == "WaitForFirstConsumer")
            }),
            inputs: InputWatches::new(&kube, move |bundle: &String| queue.add(bundle.clone())),
            renderer: Renderer::new(render_bounds, renderers),
            debouncer: StatusDebouncer::default(),
            upstream,
            kube,
            agent,
        };
        let (unvisited, removed_bundles) = (watch::Sender::new(None), watch::Sender::new(None));
        Arc::new(Self { context, triggers, tracked: Mutex::default(), unvisited, removed_bundles })
    }

    pub async fn run(self: Arc<Self>) {
        let Context { upstream, inventories, renders, autoscalers, accounts, storage_classes, .. } = &self.context;
        inventories.cache.listed_eventually().await;
        renders.parts.listed_eventually().await;
        autoscalers.listed_eventually().await;
        accounts.listed_eventually().await;
        storage_classes.listed_eventually().await;
        self.context.namespaces.listed_eventually().await;
        self.triggers.subscribe(&self.context);
        self.publish_removed_bundles();
        let deployments = upstream.deployments.entries().into_iter().map(|(key, _)| key);
        let bundles = deployments.filter(|key| key.namespace == upstream.cluster_namespace).map(|key| key.name);
        self.unvisited.send_replace(Some(bundles.inspect(|bundle| self.triggers.queue.add(bundle.clone())).collect()));
        inventories.cache.all().iter().for_each(|stored| self.triggers.queue.add(stored.bundle.clone()));
        let visit = |bundle: String| {
            let this = self.clone();
            async move {
                let requeue_after = WORKERS.run(this.share_of(&bundle), || this.reconcile(&bundle)).await;
                this.unvisited.send_if_modified(|left| left.as_mut().is_some_and(|left| left.remove(&bundle)));
                requeue_after
            }
        };
        self.triggers.queue.run("deploy", EVERY_KEY, visit).await;
    }

    /// The bundles that have been removed and still retain objects, for the Cluster's status. `None` until they are known.
    pub fn removed_bundles(&self) -> watch::Receiver<Option<Vec<RetainingBundle>>> {
        self.removed_bundles.subscribe()
    }

    fn publish_removed_bundles(&self) {
        // Read under the channel's lock, so that an older list never replaces a newer one.
        self.removed_bundles.send_if_modified(|published| {
            let stored = self.context.inventories.cache.select(|_, stored| stored.is_of_removed_bundle());
            let inventories = stored.iter().filter_map(|it| Some((it.bundle.as_str(), &**it.inventory.as_ref().ok()?)));
            let removed = Some(removed_bundles(inventories));
            std::mem::replace(published, removed.clone()) != removed
        });
    }

    /// Returns once the log masks the names that were made from Secrets.
    pub async fn masks_names(&self) {
        self.context.inventories.cache.listed_eventually().await;
    }

    /// Returns once every bundle that it started with has been reconciled.
    pub async fn caught_up(&self) {
        // The sender lives as long as `self`.
        let _ = self.unvisited.subscribe().wait_for(|left| left.as_ref().is_some_and(BTreeSet::is_empty)).await;
    }

    fn share_of(&self, bundle: &str) -> Share {
        self.context.deployment(bundle).map(|it| Share::of(it.label(BUNDLE_NAMESPACE), it.labels())).unwrap_or_default()
    }

    /// A stand-in for the BundleDeployment of a removed bundle whose inventory still retains objects.
    fn stand_in_for(&self, bundle: &str) -> Option<Arc<BundleDeployment>> {
        let stored = self.context.inventories.cache.get(&self.context.inventories.key(bundle))?;
        Some(stored.inventory.as_ref().ok()?.removed.as_ref()?.stand_in(bundle).into())
    }

    async fn reconcile(&self, bundle: &str) -> Result<RequeueAfter, Cause> {
        let mut tracked = self.tracked.lock().remove(bundle).unwrap_or_default();
        // Before anything is read, so that no change between the read and the end of the reconcile is missed.
        self.triggers.unsettled.lock().insert(bundle.into());
        let (existing, stand_in) = (self.context.deployment(bundle), self.stand_in_for(bundle));
        let observed = Observed {
            is_removed: existing.is_none(),
            finished_jobs: self.triggers.finished_jobs.lock().remove(bundle).unwrap_or_default(),
            prerequisites: self.triggers.prerequisites.load(Ordering::Relaxed),
            ..Observed::default()
        };
        if observed.is_removed {
            self.context.debouncer.forget(&Key::new(&self.context.upstream.cluster_namespace, bundle));
        }
        let was_removed = stand_in.is_some();
        let Some(deployment) = existing.or(stand_in) else {
            self.publish_removed_bundles();
            self.triggers.unsettled.lock().remove(bundle);
            return Ok(None);
        };
        let result = reconcile(&self.context, deployment, observed, &mut tracked).await;
        if was_removed || self.stand_in_for(bundle).is_some() {
            self.publish_removed_bundles();
        }
        if result.as_ref().is_ok_and(|reconciled| reconciled.is_settled) {
            self.triggers.unsettled.lock().remove(bundle);
        }
        self.tracked.lock().insert(bundle.into(), tracked);
        result.map(|reconciled| reconciled.requeue_after)
    }
}
