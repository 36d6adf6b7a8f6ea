//! One watch for each kind in use, shared by all bundles and selected by our label. A watch ends when
//! the last bundle lets go of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::{
    api::keys,
    deploy::Live,
    object::{Kind, ObjectId, group_of},
};
use kube::api::{ApiResource, DynamicObject};

use super::{discovery::Discovery, error::DeployError};
use crate::runtime::{
    cache::{Cache, Change},
    client::{Endpoint, Key, Kube, to_json},
    pool::Pool,
};

type Listener = dyn Fn(&ObjectId, &Change<'_, Live>) + Send + Sync;

pub struct KindWatch {
    /// With the agent's own rights, so private.
    endpoint: Endpoint,
    pub cache: Cache<Live>,
}

impl KindWatch {
    pub fn endpoint(&self, tenant: &Kube) -> Endpoint {
        self.endpoint.through(tenant)
    }

    pub fn get(&self, id: &ObjectId) -> Option<Arc<Live>> {
        self.cache.get(&key_of(id))
    }
}

pub fn key_of(id: &ObjectId) -> Key {
    Key::new(&id.namespace, &id.name)
}

fn id_of(resource: &ApiResource, key: &Key) -> ObjectId {
    ObjectId::new(&resource.group, &resource.kind, &key.namespace, &key.name)
}

pub struct Watches {
    running: Pool<Kind, KindWatch>,
    listener: Arc<Listener>,
}

impl Watches {
    pub fn new(listener: impl Fn(&ObjectId, &Change<'_, Live>) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { running: Pool::default(), listener: Arc::new(listener) })
    }

    pub fn of(&self, endpoint: Endpoint) -> Arc<KindWatch> {
        let kind = (endpoint.resource.api_version.clone(), endpoint.resource.kind.clone());
        self.running.share(kind, || self.start(endpoint))
    }

    fn start(&self, endpoint: Endpoint) -> KindWatch {
        let resource = endpoint.resource.clone();
        let reduce = move |object: DynamicObject| Ok(Live::of(&id_of(&resource, &Key::of(&object)), to_json(object)?));
        let cache = Cache::watch(&endpoint.resource.plural, endpoint.api(None), keys::OWNER, reduce);
        let (listener, resource) = (self.listener.clone(), endpoint.resource.clone());
        cache.on_change(move |change| listener(&id_of(&resource, change.key), change));
        KindWatch { endpoint, cache }
    }

    /// The bundles that have a pending claim of a StorageClass.
    pub fn owners_of_idle_claims(&self, class: &str) -> Vec<String> {
        let watches = self.running.select(|(_, kind)| kind == "PersistentVolumeClaim");
        let claims =
            watches.iter().flat_map(|it| it.cache.select(|_, live| live.idle_claim_class.as_deref() == Some(class)));
        claims.filter_map(|live| live.owner.clone()).collect()
    }

    pub fn owner_of(&self, id: &ObjectId) -> Option<String> {
        let of_kind =
            self.running.select(|(api_version, kind)| (group_of(api_version), kind.as_str()) == id.group_kind());
        of_kind.iter().find_map(|watch| watch.get(id)?.owner.clone())
    }
}

/// The watches that one bundle holds. Each has been listed, and may be of another API version if only that is served.
#[derive(Default)]
pub struct WatchSet(BTreeMap<Kind, Arc<KindWatch>>);

impl WatchSet {
    pub fn get(&self, kind: &Kind) -> Option<&KindWatch> {
        self.0.get(kind).map(Arc::as_ref)
    }

    pub fn versions(&self) -> BTreeMap<Kind, String> {
        self.0.iter().map(|(kind, watch)| (kind.clone(), watch.endpoint.resource.api_version.clone())).collect()
    }

    /// Starts watches, and waits for their lists. A kind that is not served gets none, and one that fails costs no
    /// other its watch.
    pub async fn watch(
        &mut self,
        kinds: &BTreeSet<Kind>,
        discovery: &Discovery,
        all: &Watches,
    ) -> Result<(), DeployError> {
        let (mut started, mut result) = (Vec::new(), Ok(()));
        for kind in kinds {
            match discovery.find_any_version(kind).await {
                Ok(found) => started.extend(found.map(|(endpoint, _)| (kind, all.of(endpoint)))),
                Err(error) => result = result.and(Err(error)),
            }
        }
        for (kind, watch) in started {
            match watch.cache.listed().await {
                Ok(()) => drop(self.0.insert(kind.clone(), watch)),
                Err(cause) => {
                    discovery.forget(&kind.0);
                    result = result.and(Err(DeployError::Watch { kind: kind.1.clone(), cause }));
                }
            }
        }
        result
    }

    /// The kind of a broken watch may be served in another version now, or not at all.
    pub fn drop_broken(&mut self, discovery: &Discovery) {
        self.0.extract_if(.., |_, watch| watch.cache.is_broken()).for_each(|(kind, _)| discovery.forget(&kind.0));
    }

    pub fn retain(&mut self, used: &BTreeSet<Kind>) {
        self.0.retain(|kind, _| used.contains(kind));
    }
}
