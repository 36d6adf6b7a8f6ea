//! The deploy controller: BundleDeployment to objects, and their status back.
//!
//! A [`Pass`] over one bundle [`record`]s its version, [`apply`]s what is pending between its [`hooks`],
//! [`prune`]s what has left, [`inspect`]s the cluster, [`correct`]s drift if asked to, and writes the status. At rest all
//! of that is answered from caches, with no request.

mod apply;
mod correct;
mod delete;
mod discovery;
mod draft;
mod error;
mod hooks;
mod impact;
mod inputs;
mod inspect;
mod namespace;
mod pass;
mod prune;
mod record;
mod redactor;
mod release;
mod retention;
mod watch_set;
mod watches;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bundle_model::{
    api::{BundleDeployment, RetainingBundle},
    blob::BlobKind,
    deploy::{Agent, Autoscaler, EntryState, Live, Neighbours},
    index::Index,
    object::ObjectId,
    readiness::Health,
    status::removed_bundles,
};
use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::ServiceAccount};
use kube::api::{DynamicObject, PartialObjectMeta};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::{
    delete::delete,
    discovery::Discovery,
    draft::{BundleRenderer, RenderOutcome},
    error::DeployError,
    impact::ImpactReader,
    record::read_render,
    redactor::Redactor,
    writer::apply,
};
use self::{
    pass::{Memory, Pass},
    watches::Watches,
};
use crate::{
    render::Renderer,
    runtime::{
        cache::{Cache, Change},
        client::{Key, Kube, to_json},
        debounce::StatusDebouncer,
        process::Bounds,
        queue::{Queue, RequeueAfter},
        store::Store,
    },
    storage::{blobs::Blobs, inputs::InputWatches, inventories::Inventories, records::Records},
};

const WORKERS: usize = 32;
/// A quarter of the requests that may be in flight, so that one large bundle cannot take them all.
const REQUESTS_PER_BUNDLE: usize = 8;

pub struct Settings {
    pub agent: Agent,
    pub render_bounds: Bounds,
    pub renderers: usize,
}

/// The cluster's BundleDeployments: the originals, or in a downstream cluster their mirror.
pub struct Upstream {
    /// Their files are then beside them, and not beside their Bundles.
    pub is_mirror: bool,
    pub deployments: Arc<Store<BundleDeployment>>,
    pub indexes: Arc<Records<Index>>,
    pub cluster_namespace: String,
}

pub struct DeployController {
    upstream: Upstream,
    kube: Kube,
    agent: Agent,
    discovery: Discovery,
    watches: Arc<Watches>,
    inventories: Inventories,
    renders: Blobs,
    autoscalers: Cache<Autoscaler>,
    /// The ServiceAccounts of the agent's namespace.
    accounts: Cache<()>,
    inputs: InputWatches<String>,
    renderer: Renderer,
    triggers: Arc<Triggers>,
    memories: Mutex<BTreeMap<String, Memory>>,
    debouncer: StatusDebouncer,
    /// The bundles whose status still dates from before this process. `None` until they are known.
    unvisited: watch::Sender<Option<BTreeSet<String>>>,
    removed_bundles: watch::Sender<Option<Vec<RetainingBundle>>>,
}

/// What makes a bundle's next pass happen. Keys are bundle names.
struct Triggers {
    queue: Arc<Queue<String>>,
    /// Bundles that are in a pass or have work left, which another bundle's progress may unblock.
    unsettled: Mutex<BTreeSet<String>>,
    /// Rises when a deployed CRD or Namespace becomes usable, or an account appears. A bundle that failed may have lacked it.
    foundations: AtomicU64,
    /// Bundles whose inputs have changed, until their next pass. They need not wait to try again.
    prompted: Mutex<BTreeSet<String>>,
    /// Jobs that were complete when they were deleted, by bundle, until its next pass.
    finished_jobs: Mutex<BTreeMap<String, BTreeSet<ObjectId>>>,
}

impl Triggers {
    fn prompt(&self, bundle: &str) {
        self.prompted.lock().insert(bundle.into());
        self.queue.add(bundle.into());
    }

    fn wake_unsettled(&self) {
        self.unsettled.lock().iter().for_each(|bundle| self.queue.add(bundle.clone()));
    }

    fn live_changed(&self, id: &ObjectId, change: &Change<'_, Live>) {
        let finished = change
            .old
            .filter(|old| change.new.is_none() && old.health == Health::Ready && id.group_kind() == ("batch", "Job"));
        if let Some(owner) = finished.and_then(|job| job.owner.clone()) {
            self.finished_jobs.lock().entry(owner).or_default().insert(id.clone());
        }
        if change.old == change.new
            || change.alters(|live| {
                (&live.uid, live.owned, live.whole, live.replicas, &live.health, live.is_repointing, live.work)
            })
        {
            change.sides().filter_map(|live| live.owner.clone()).for_each(|owner| self.queue.add(owner));
        }
        let is_usable = |live: &Live| matches!(live.health, Health::Ready | Health::Unjudged);
        if (id.is_crd() || id.is_namespace()) && change.new.is_some_and(is_usable) && !change.old.is_some_and(is_usable)
        {
            self.foundations.fetch_add(1, Ordering::Relaxed);
            self.wake_unsettled();
        }
    }
}

impl DeployController {
    pub fn new(upstream: Upstream, kube: Kube, settings: Settings) -> Arc<Self> {
        let Settings { agent, render_bounds, renderers } = settings;
        let triggers = Arc::new(Triggers {
            queue: Queue::new(),
            unsettled: Mutex::default(),
            foundations: 0.into(),
            prompted: Mutex::default(),
            finished_jobs: Mutex::default(),
        });
        let (listener, prompter) = (triggers.clone(), triggers.clone());
        let autoscalers = kube.endpoint::<HorizontalPodAutoscaler>().api(None);
        let accounts = kube.endpoint::<ServiceAccount>().api(Some(&agent.namespace));
        Arc::new(Self {
            discovery: Discovery::new(kube.clone()),
            watches: Watches::new(move |id, change| listener.live_changed(id, change)),
            inventories: Inventories::watch(&kube, &agent.namespace),
            renders: Blobs::watch(&kube, BlobKind::Render, Some(&agent.namespace)),
            autoscalers: Cache::watch("autoscalers", autoscalers, "", |hpa: DynamicObject| {
                Ok(Autoscaler::of(&to_json(hpa)?))
            }),
            accounts: Cache::watch("ServiceAccounts", accounts, "", |_: PartialObjectMeta<DynamicObject>| Ok(())),
            inputs: InputWatches::new(&kube, move |bundle: &String| prompter.prompt(bundle)),
            renderer: Renderer::new(render_bounds, renderers),
            memories: Mutex::default(),
            debouncer: StatusDebouncer::default(),
            unvisited: watch::Sender::new(None),
            removed_bundles: watch::Sender::new(None),
            upstream,
            kube,
            agent,
            triggers,
        })
    }

    pub async fn run(self: Arc<Self>) {
        self.inventories.cache.listed_eventually().await;
        self.renders.parts.listed_eventually().await;
        self.autoscalers.listed_eventually().await;
        self.accounts.listed_eventually().await;
        self.subscribe();
        self.publish_removed_bundles();
        let deployments = self.upstream.deployments.entries().into_iter().map(|(key, _)| key);
        let bundles = deployments.filter(|key| key.namespace == self.upstream.cluster_namespace).map(|key| key.name);
        self.unvisited.send_replace(Some(bundles.inspect(|bundle| self.triggers.queue.add(bundle.clone())).collect()));
        self.inventories.cache.all().iter().for_each(|stored| self.triggers.queue.add(stored.bundle.clone()));
        let visit = |bundle: String| {
            let this = self.clone();
            async move {
                let requeue_after = this.clone().reconcile(bundle.clone()).await;
                this.unvisited.send_if_modified(|left| left.as_mut().is_some_and(|left| left.remove(&bundle)));
                requeue_after
            }
        };
        self.triggers.queue.run("deploy", WORKERS, visit).await;
    }

    /// The bundles that have been removed and still retain objects, for the Cluster's status. `None` until they are known.
    pub fn removed_bundles(&self) -> watch::Receiver<Option<Vec<RetainingBundle>>> {
        self.removed_bundles.subscribe()
    }

    fn publish_removed_bundles(&self) {
        // Read under the channel's lock, so that an older list never replaces a newer one.
        self.removed_bundles.send_if_modified(|published| {
            let stored = self.inventories.cache.select(|_, stored| stored.is_of_removed_bundle());
            let inventories = stored.iter().filter_map(|it| Some((it.bundle.as_str(), &**it.inventory.as_ref().ok()?)));
            let removed = Some(removed_bundles(inventories));
            std::mem::replace(published, removed.clone()) != removed
        });
    }

    /// Returns once every bundle that it started with has had a pass.
    pub async fn caught_up(&self) {
        // The sender lives as long as `self`.
        let _ = self.unvisited.subscribe().wait_for(|left| left.as_ref().is_some_and(BTreeSet::is_empty)).await;
    }

    fn subscribe(&self) {
        let (triggers, namespace) = (self.triggers.clone(), self.upstream.cluster_namespace.clone());
        self.upstream.deployments.on_change(move |change| {
            if change.key.namespace == namespace {
                triggers.queue.add(change.key.name.clone());
                triggers.wake_unsettled();
            }
        });
        let (triggers, watches) = (self.triggers.clone(), self.watches.clone());
        self.inventories.cache.on_change(move |change| {
            for stored in change.sides() {
                triggers.queue.add(stored.bundle.clone());
                // Whoever has an object that this bundle claims says so in its status.
                let claims = stored.inventory.iter().flat_map(|inventory| inventory.in_state(EntryState::Pending));
                claims.filter_map(|(id, _)| watches.owner_of(id)).for_each(|owner| triggers.queue.add(owner));
            }
            triggers.wake_unsettled();
        });
        let (triggers, watches) = (self.triggers.clone(), self.watches.clone());
        self.autoscalers.on_change(move |change| {
            change.sides().filter_map(|hpa| watches.owner_of(&hpa.target)).for_each(|owner| triggers.queue.add(owner));
        });
        let triggers = self.triggers.clone();
        self.upstream.indexes.cache.on_change(move |_| triggers.wake_unsettled());
        let triggers = self.triggers.clone();
        self.accounts.on_change(move |_| {
            triggers.foundations.fetch_add(1, Ordering::Relaxed);
            triggers.wake_unsettled();
        });
    }

    fn deployments(&self) -> Vec<Arc<BundleDeployment>> {
        self.upstream.deployments.in_namespace(&self.upstream.cluster_namespace)
    }

    /// An inventory whose BundleDeployment has gone holds on to nothing.
    fn neighbours_of(&self, bundle: &str) -> Neighbours {
        let exists =
            |name: &str| self.upstream.deployments.get(&Key::new(&self.upstream.cluster_namespace, name)).is_some();
        let others = self
            .inventories
            .cache
            .select(|_, stored| stored.bundle != bundle)
            .into_iter()
            .filter(|stored| exists(&stored.bundle));
        Neighbours(others.map(|stored| (stored.bundle.clone(), stored.inventory.clone().ok())).collect())
    }

    /// Stands for a bundle that has been removed, while its inventory retains objects.
    fn stand_in_for(&self, key: &Key) -> Option<Arc<BundleDeployment>> {
        let stored = self.inventories.cache.get(&self.inventories.key(&key.name))?;
        Some(stored.inventory.as_ref().ok()?.removed.as_ref()?.stand_in(&key.name).into())
    }

    async fn reconcile(self: Arc<Self>, bundle: String) -> Result<RequeueAfter, DeployError> {
        let mut memory = self.memories.lock().remove(&bundle).unwrap_or_default();
        // Before anything is read, so that no change between the read and the end of the pass is missed.
        self.triggers.unsettled.lock().insert(bundle.clone());
        let key = Key::new(&self.upstream.cluster_namespace, &bundle);
        let existing = self.upstream.deployments.get(&key);
        let is_removed = existing.is_none();
        if is_removed {
            self.debouncer.forget(&key);
        }
        let stand_in = self.stand_in_for(&key);
        let was_removed = stand_in.is_some();
        let Some(deployment) = existing.or(stand_in) else {
            self.publish_removed_bundles();
            self.triggers.finished_jobs.lock().remove(&bundle);
            self.triggers.unsettled.lock().remove(&bundle);
            self.triggers.prompted.lock().remove(&bundle);
            return Ok(None);
        };
        let result = Pass::run(&self, deployment, is_removed, &mut memory).await;
        if was_removed || self.stand_in_for(&key).is_some() {
            self.publish_removed_bundles();
        }
        if result.as_ref().is_ok_and(|outcome| outcome.settled) {
            self.triggers.unsettled.lock().remove(&bundle);
        }
        self.memories.lock().insert(bundle, memory);
        result.map(|outcome| outcome.requeue_after)
    }
}
